"""Landmarks out and in: .pose files, `PoseSequence` and `push_landmarks`."""

import io
import json
import shutil
import struct
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pose_format import Pose
from pose_format.pose_visualizer import PoseVisualizer
from pose_format.utils.generic import detect_known_pose_format, normalize_hands_3d

import signlens
from signlens import Clip, CutOffError, PoseSequence, SignlensError
from signlens.core.landmarks import LANDMARK_NAMES
from signlens.core.poses import LEFT, RIGHT
from signlens.datasets import read_dataset
from signlens.media.pose_files import MAX_FILE_BYTES, write_pose_file
from tests import synthetic_hands
from tests.pose_files import build_hand_components, build_holistic_components, encode_pose_file
from tests.test_elan import format_eaf

TEXT = "LV Y"


@pytest.fixture(scope="module")
def poses(model, video):
    return model.read(video, keep_poses=True).poses


def encode_poses(poses):
    write_pose_file(buffer := io.BytesIO(), poses)
    return buffer.getvalue()


def save_poses(path, poses):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_poses(poses))
    return path


def list_timed_labels(reading):
    return [(sign.label, round(sign.start, 2), round(sign.end, 2)) for sign in reading.signs]


def test_pose_format_opens_and_draws_the_output(run, video, poses, tmp_path):
    assert run("read", video, "--output", tmp_path / "v.pose").status == 0
    pose = Pose.read((tmp_path / "v.pose").read_bytes())
    assert detect_known_pose_format(pose) == "holistic"
    assert (pose.header.dimensions.width, pose.header.dimensions.height) == (480, 400)
    assert (pose.body.fps, len(pose.body)) == (pytest.approx(15, abs=0.01), 48)
    right = pose.get_components(["RIGHT_HAND_LANDMARKS"])
    assert right.header.components[0].points[7:10] == [
        "INDEX_FINGER_DIP",
        "INDEX_FINGER_TIP",
        "MIDDLE_FINGER_MCP",
    ]
    np.testing.assert_allclose(
        right.body.data[:, 0].filled(np.nan) * (1, 1, 480), poses.points[:, RIGHT], atol=1e-3
    )
    assert right.body.confidence[:24].min() > 0.5 and not right.body.confidence[24:36].any()
    assert not pose.get_components(["LEFT_HAND_LANDMARKS"]).body.confidence.any()
    assert (next(iter(PoseVisualizer(pose).draw())) != 255).any()
    with np.errstate(all="ignore"):
        normalize_hands_3d(pose, left_hand=False)
    assert run("read", tmp_path / "v.pose").out == f"{TEXT}\n"


def test_a_file_holds_exactly_the_landmarks_in_process(model, poses):
    points = poses.points.copy()
    points[:, LEFT] = points[:, RIGHT] * (-1, 1, 1) + (480, 40, 0)
    two_hands = PoseSequence.from_points(points, poses.timestamps, np.tile([9.0, 8, 7], (48, 1)), (480, 400))
    for expected in (poses, two_hands):
        reading = model.read(encode_poses(expected), keep_poses=True)
        for name, array in expected.to_arrays().items():
            np.testing.assert_allclose(reading.poses.to_arrays()[name], array, atol=1e-4, err_msg=name)
        assert list_timed_labels(reading) == list_timed_labels(model.read(expected))


def test_landmarks_are_kept_only_on_request(model, video, photo, poses):
    np.testing.assert_array_equal(signlens.extract_poses(video).points, poses.points)
    assert model.read(video).poses is None and model.read(photo).poses is None


def test_a_variable_frame_rate_keeps_its_times(model, tmp_path):
    frames = synthetic_hands.render_spelling(["L", "V", None, "Y"], fps=30)
    frames = [frame for index, frame in enumerate(frames) if index < 24 or index % 3 == 0]
    reading = model.read(synthetic_hands.save_video(tmp_path / "v.mp4", frames), keep_poses=True)
    assert reading.poses.fps == pytest.approx(30, abs=0.4)
    assert reading.poses.duration == pytest.approx(3.13, abs=0.05)
    from_file = model.read(encode_poses(reading.poses))
    assert from_file.text == TEXT and list_timed_labels(from_file) == list_timed_labels(
        model.read(reading.poses)
    )
    assert from_file.signs[-1].start == pytest.approx(reading.signs[-1].start, abs=0.1)


def test_a_recording_spans_chunks_and_stops_at_its_limit(model, video, poses, monkeypatch):
    monkeypatch.setattr("signlens.pose.recording._CHUNK_FRAMES", 7)
    monkeypatch.setattr("signlens.reader.MAX_FRAME_COUNT", 21)
    with pytest.raises(CutOffError, match="limit of 21 frames") as error:
        model.read(video, keep_poses=True)
    np.testing.assert_array_equal(error.value.reading.poses.points, poses.points[:21])


def test_a_photo_becomes_one_frame(run, photo, tmp_path):
    assert run("read", photo, "-o", tmp_path / "l.pose").status == 0
    expected, actual = (
        json.loads(run("read", path, "-f", "json").out) for path in (photo, tmp_path / "l.pose")
    )
    assert (actual["text"], actual["signs"][0]["box"]) == ("L", expected["signs"][0]["box"])


VARIANTS = {
    "holistic": lambda points: build_holistic_components(points),
    "depth in pixels": lambda points: build_hand_components(points),
    "other point names": lambda points: build_hand_components(points, [f"p{index}" for index in range(21)]),
    "reordered points": lambda points: build_hand_components(points[:, :, ::-1], LANDMARK_NAMES[::-1]),
    "fractions of the image": lambda points: build_hand_components(points / (480, 400, 480)),
    "normalized by the shoulders": lambda points: build_hand_components(
        (points - (240, 300, 0)) / (90, 90, 90 * 480)
    ),
    "one component": lambda points: {"RIGHT_HAND_LANDMARKS": (LANDMARK_NAMES, points[:, RIGHT])},
    "second person": lambda points: build_hand_components(np.stack([points * np.nan, points], axis=1)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_tools_files_give_the_same_handshapes(model, poses, variant):
    reading = model.read(encode_pose_file(VARIANTS[variant](poses.points)), keep_poses=True)
    np.testing.assert_allclose(reading.poses.normalized_points, poses.normalized_points, atol=1e-3)
    assert reading.text == TEXT


def test_version_one_is_read(model, poses):
    content = encode_pose_file(build_hand_components(poses.points))
    content = content.replace(struct.pack("<fIH", 15, 48, 1), struct.pack("<HHH", 15, 48, 1))
    assert model.read(struct.pack("<f", 0.1) + content[4:]).text == TEXT


def test_landmarks_without_depth_get_a_warning(model, poses, caplog):
    reading = model.read(encode_pose_file(build_hand_components(poses.points[..., :2])), keep_poses=True)
    np.testing.assert_allclose(reading.poses.points[..., :2], poses.points[..., :2])
    assert "no depth" in caplog.text


@pytest.mark.parametrize("component", ["FACE_LANDMARKS", "POSE_LANDMARKS"])
def test_the_face_comes_from_holistics_mesh_or_body(model, poses, component):
    content = encode_pose_file(build_holistic_components(poses.points, component))
    assert model.read(content, keep_poses=True).poses.faces[0] == pytest.approx((240, 105, 112), abs=9)


def test_each_bad_file_gets_one_line(run, poses, tmp_path):
    content = encode_poses(poses)
    hands = build_hand_components(poses.points)
    causes = {
        "the file is empty": b"",
        "damaged or cut off": content[:-100],
        "is damaged or": content[:40],
        "does not match its frame count": content + bytes(8),
        "damaged": b"not a pose file",
        "version 0.1 or 0.2": struct.pack("<f", 7) + content[4:],
        "no frames": encode_pose_file(build_hand_components(poses.points[:0])),
        "frame rate must be from 1 to 1000, got 0": encode_pose_file(hands, fps=0),
        "got nan": encode_pose_file(hands, fps=np.nan),
        "got 'BODY'": encode_pose_file({"BODY": hands["LEFT_HAND_LANDMARKS"]}),
        "must have 21 points, got 2": encode_pose_file(
            build_hand_components(poses.points[:, :, :2], ["a", "b"])
        ),
        "coordinate over": encode_pose_file(build_hand_components(poses.points * 1e30)),
        "frames is over the limit": encode_pose_file({"BODY": ([], np.zeros((2_000_000, 0, 3)))}),
        "over the limit of 4 GiB": content,
    }
    paths = [tmp_path / f"{index}.pose" for index in range(len(causes))]
    for path, case in zip(paths, causes.values(), strict=True):
        path.write_bytes(case)
    with paths[-1].open("ab") as sparse_file:
        sparse_file.truncate(MAX_FILE_BYTES + 1)
    result = run("read", *paths, save_poses(tmp_path / "valid.pose", poses))
    assert result.status == 1 and result.out.endswith(f"\t{TEXT}\n")
    for line, path, cause in zip(result.err.splitlines(), paths, causes, strict=True):
        assert line.startswith(f"signlens: {path}: ") and cause in line


def test_a_corpus_is_converted_in_place_and_not_read_twice(run, video, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for name in "ab":
        shutil.copy(video, corpus / f"{name}.mp4")
    assert run("read", corpus, "-f", "pose", "-o", corpus, "--jobs", 1).status == 0
    assert "2 of 2 results are up to date" in run("read", corpus, "-f", "pose", "-o", corpus).err
    (corpus / "a.mp4").unlink()
    assert run("read", corpus).out == f"{corpus / 'a.pose'}\t{TEXT}\n{corpus / 'b.mp4'}\t{TEXT}\n"


def test_pose_output_follows_the_rules_for_outputs(run, photo, poses, tmp_path):
    path = tmp_path / "other.pose"
    path.write_bytes(b"from another tool")
    assert run("read", photo, "-o", path).status == 1 and path.read_bytes() == b"from another tool"
    assert run("read", photo, "-o", path, "--overwrite").status == 0
    assert run("read", path, "-o", path, "--overwrite").status == 2
    for options in (["-f", "pose"], ["-f", "pose", "-o", tmp_path / "a.txt"], ["-f", "json", "-o", path]):
        assert run("read", photo, *options).status == 2
    assert run("read", photo, photo, "-o", path).status == 2
    result = run("read", path, "--annotate", tmp_path / "a.mp4")
    assert (result.status, result.out) == (1, "L\n") and "no images for --annotate" in result.err


def test_a_model_of_pixels_refuses_landmarks(poses):
    model = signlens.load("tests/stored/format-1-bilstm.signlens")
    with pytest.raises(SignlensError, match="reads only images"):
        model.read(poses)
    with pytest.raises(SignlensError, match="reads only images"):
        model.stream().push_landmarks([], 0)


def test_elan_spans_cut_a_pose_file_whose_video_is_absent(run, model, poses, tmp_path):
    save_poses(tmp_path / "v.pose", poses)
    (tmp_path / "v.eaf").write_text(
        format_eaf({"Gloss": [(0, 800, "L"), (800, 1600, "V"), (2400, 3200, "Y")]})
    )
    assert signlens.evaluate(model, tmp_path).accuracy == 1
    report = json.loads(run("check", tmp_path, "--format", "json").out)
    assert [example["start"] for example in report["examples"]] == [0, 0.8, 2.4] and not report["errors"]
    (tmp_path / "v.eaf").write_text(format_eaf({"Gloss": [(3000, 5000, "L")]}))
    with pytest.raises(SignlensError, match="past the video's end"):
        signlens.evaluate(model, tmp_path)


def test_a_video_and_its_pose_file_are_one_example(poses, video, tmp_path):
    for name in ("a/1.pose", "a/2.pose"):
        save_poses(tmp_path / name, poses)
    shutil.copy(video, tmp_path / "a/1.mp4")
    assert [example.path.name for example in read_dataset(tmp_path).examples] == ["1.mp4", "2.pose"]
    (tmp_path / "a/1.eaf").write_text(format_eaf({"Gloss": [(0, 800, "L")]}, media=["1.mov"]))
    assert [example.path.name for example in read_dataset(tmp_path).examples] == ["1.mp4"]


def test_pose_files_are_trained_on_evaluated_and_compared(run, poses, tmp_path):
    rng = np.random.default_rng(0)
    for label, frame_index in {"one": 5, "two": 18}.items():
        for index in range(4):
            points = poses.points[[frame_index] * 20] + rng.normal(0, 1, (20, 2, 21, 3))
            sequence = PoseSequence.from_points(points, image_size=poses.image_size)
            save_poses(tmp_path / f"signs/{label}/{index}.pose", sequence)
    data, model_path = tmp_path / "signs", tmp_path / "m.signlens"
    assert run("train", data, "-o", model_path, "--set", "steps=80").status == 0
    assert json.loads(run("evaluate", data, "-m", model_path, "-f", "json").out)["accuracy"] == 1
    assert run("evaluate", data, "--report", tmp_path / "report").status == 0
    assert "100.0%" in run("compare", data, "--folds", 2, "--set", "steps=80").out


@pytest.mark.parametrize("name", ["asl-alphabet", "asl-digits"])
def test_batched_reading_equals_reading_frame_by_frame(poses, name, monkeypatch):
    monkeypatch.setattr("signlens.stream._CHUNK_FRAMES", 40)
    points = np.concatenate([poses.points] * 2)
    points[30:70, LEFT] = poses.points[5, RIGHT] * (-1, 1, 1) + (480, 60, 0)
    sequence = PoseSequence.from_points(points, image_size=poses.image_size)
    batched, single = (
        signlens.load(name).stream().read_poses(frames) for frames in (sequence, iter(sequence))
    )
    assert batched.text == single.text != "" and list_timed_labels(batched) == list_timed_labels(single)


def convert_to_mediapipe(hand):
    return [SimpleNamespace(x=x / 480, y=y / 400, z=z / 480) for x, y, z in hand.points]


HAND_FORMS = {
    "tasks": lambda hands: [convert_to_mediapipe(hand) for hand in hands],
    "solutions": lambda hands: (
        [SimpleNamespace(landmark=convert_to_mediapipe(hand)) for hand in hands] or None
    ),
    "holistic": lambda hands: [None, convert_to_mediapipe(hands[0]) if hands else []],
    "pixels": lambda hands: np.array([np.full((21, 3), np.nan), *(hand.points for hand in hands)]),
    "left hand": lambda hands: [hand.points * (-1, 1, 1) + (480, 0, 0) for hand in hands],
}


@pytest.mark.parametrize("form", HAND_FORMS)
def test_a_stream_takes_mediapipes_landmarks(model, poses, form):
    stream = model.stream()
    for frame in poses:
        update = stream.push_landmarks(HAND_FORMS[form](frame.hands), 100 + frame.timestamp, (480, 400))
    assert update.hands[0].size == pytest.approx(frame.hands[0].size, rel=1e-3)
    reading = stream.finish()
    assert reading.text == TEXT and reading.signs[-1].start == pytest.approx(102.4, abs=0.2)


def test_invalid_landmarks_name_the_parameter_and_leave_the_stream_usable(model, poses):
    hand, stream = poses.points[0, RIGHT], model.stream()
    for message, (hands, options) in {
        "image_size=": ([hand / 480], {}),
        "image_size must": ([hand], {"image_size": (400, 480, 3)}),
        r"got \(21, 3\)": (hand, {}),
        r"got \(3, 21, 3\)": ([hand] * 3, {}),
        "list of hands": ("hands", {}),
        "within": ([hand * np.inf], {}),
        "face_box": ([hand], {"face_box": (5, 5, 1, 1)}),
    }.items():
        with pytest.raises(SignlensError, match=message):
            stream.push_landmarks(hands, 5, **options)
    assert len(stream.push_landmarks([hand], 0).hands) == 1


def test_the_default_model_reads_clips_and_sequences_in_any_unit(model, poses):
    assert model.read(Clip(poses.points / 480, rate=15)).text == TEXT
    assert model.read(PoseSequence.from_points(poses.points / 480)).text == TEXT
    assert model.read(poses[30:]).signs[0].start == pytest.approx(2.4, abs=0.2)
    assert model.read(poses[:0]).text == ""
    with pytest.raises(SignlensError, match="non-decreasing"):
        model.read(poses[::-1])
    with pytest.raises(SignlensError, match="must have the shape"):
        model.read(replace(poses, points=poses.points[..., :2]))


def test_milliseconds_get_one_warning(model, poses):
    image = synthetic_hands.render_hand(None)
    with pytest.warns(UserWarning, match="33 apart; divide milliseconds by 1000") as records:
        image_stream, landmark_stream = model.stream(), model.stream()
        for index in range(10):
            image_stream.push(image, 33 * index)
            landmark_stream.push_landmarks([], 33 * index)
        model.read(replace(poses[:3], timestamps=33.0 * np.arange(3)))
    assert [record.filename for record in records] == [__file__] * 3
    with warnings.catch_warnings(action="error"):
        stream = model.stream()
        for seconds in (1e9, 1e9 + 10, 1e9 + 10.1, 1e9 + 20, 1e9 + 30, 1e9 + 40):
            stream.push_landmarks([], seconds)
