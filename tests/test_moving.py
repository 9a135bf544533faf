"""Teaching from clips, on synthetic signs. Every assertion is on inputs that were not trained on."""

import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import signlens
from signlens import Clip, SignlensError
from signlens.core.landmarks import EMBEDDING_SIZE
from signlens.core.parallel import ignore_progress
from signlens.core.poses import PoseFrame, PoseSequence
from signlens.datasets import Annotation, Dataset, Example, read_dataset
from signlens.datasets.pose_extraction import ExtractedPoses, extract_example_poses
from signlens.media import open_media
from signlens.pose.face_tracker import FaceTracker
from signlens.pose.track_assignment import assign_track_ids
from signlens.recognizers.motion_features import compute_relative_positions
from signlens.runtime import Runtime
from signlens.training.motion.trainer import PrototypeTrainer
from signlens.training.settings import HandsSettings
from signlens.training.validation import ignore_mistake
from tests import synthetic_hands
from tests.synthetic_signs import create_landmarks, detect_hand, render_signs, write_clips

PHOTO_SHAPES = {"phone": "Y", "ell": "L"}


def push_frames(model, frames, **options):
    stream = model.stream(**options)
    return [(timestamp, stream.push(image, timestamp)) for image, timestamp in frames], stream.finish()


def select_examples(directory, labels):
    return Dataset([example for example in read_dataset(directory).examples if example.label in labels])


def create_clips(names, signer=None):
    return [
        Clip(create_landmarks(name, duration), name, 25, signer)
        for name in names
        for duration in (1.3, 1.6, 2)
    ]


def read_landmarks(model, names):
    return model.read(Clip(np.concatenate([create_landmarks(name, 1.5) for name in names]), rate=25)).text


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = write_clips(tmp_path_factory.mktemp("moving"), ["wave", "pat", "rock", "shake"])
    return synthetic_hands.create_label_directories(directory, PHOTO_SHAPES)


@pytest.fixture(scope="module")
def mixed_model(dataset_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "mixed.signlens"
    signlens.train(select_examples(dataset_directory, ["wave", "pat", "rock", "phone"])).save(path)
    return signlens.load(path)


@pytest.fixture(scope="module")
def unseen_video(tmp_path_factory):
    """Each sign of the data set but rock, and an untaught one, at another size and position."""
    names = ["shake", None, "Y", None, "wave", None, "L", None, "peace"]
    frames = render_signs(names, fps=12, duration=1.5, size=75, center=(0.45, 0.5))
    return synthetic_hands.save_video(tmp_path_factory.mktemp("unseen") / "signs.mp4", frames)


@pytest.fixture(scope="module")
def landmark_model():
    return signlens.train(create_clips(["wave", "pat", "rock"]), scored=0)


@pytest.mark.parametrize(("still_count", "moving_count"), list(itertools.product(range(3), range(3)))[1:])
def test_small_vocabulary_writes_only_its_own_signs(
    dataset_directory, unseen_video, still_count, moving_count
):
    labels = ["phone", "ell"][:still_count] + ["wave", "shake"][:moving_count]
    model = signlens.train(select_examples(dataset_directory, labels), scored=0)
    reading = model.stream().read_poses(extract_example_poses(Example(unseen_video, ()), 0).sequence)
    expected = [label for label in ["shake", "phone", "wave", "ell"] if label in labels]
    if still_count and not moving_count:  # a model of photos alone reads a handshape even while it moves
        assert set(reading.text.split()) == set(expected)
    else:
        assert reading.text.split() == expected


def test_empty_vocabulary_is_an_error():
    with pytest.raises(SignlensError):
        signlens.train(Dataset([]))


def test_training_detects_which_signs_move(mixed_model):
    labels = mixed_model.manifest.labels
    assert {label.name: (label.training_source, bool(label.motion)) for label in labels} == {
        "pat": ("clips", True),
        "phone": ("photos", False),
        "rock": ("clips", False),
        "wave": ("clips", True),
    }
    skeletons = [hand for label in labels for hands in [label.pose, *label.motion] for hand in hands]
    assert all(np.ptp(np.array(skeleton)[:, 2]) > 0 for skeleton in skeletons)
    texts = [
        mixed_model.read(synthetic_hands.render_hand(shape)).text for shape in ("Y", "horns", "open", "V")
    ]
    assert texts == ["phone", "rock", "", ""]


@pytest.mark.parametrize(("fps", "x_step"), [(8, 1), (20, -1)])
def test_each_sign_in_a_stream_is_written_once(mixed_model, fps, x_step):
    frames = render_signs(["wave", "pat", None, "Y", "rock", None, "L"], fps, size=70, center=(0.4, 0.5))
    _, reading = push_frames(mixed_model, [(image[:, ::x_step], timestamp) for image, timestamp in frames])
    assert reading.text == "wave pat phone rock"
    assert [sign.start for sign in reading.signs] == pytest.approx([0, 1.6, 4.8, 6.4], abs=0.5)


def test_word_is_shown_while_signed_and_final_within_a_second(mixed_model):
    updates, _ = push_frames(mixed_model, render_signs(["wave", None]))
    assert updates[22][1].text == "wave"
    assert 1.6 < next(timestamp for timestamp, update in updates if update.finished) < 2.6


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["wave", "wave"], "wave wave"),
        (["wave", None, "wave"], "wave wave"),
        (["rock", None, "rock"], "rock rock"),
        (["rock", "L", "rock"], "rock rock"),
        (["rock"] * 8, "rock"),
    ],
)
def test_repetition_is_written_twice_and_a_long_hold_once(landmark_model, names, expected):
    assert read_landmarks(landmark_model, names) == expected


def test_jump_in_timestamps_is_a_pause(landmark_model):
    frames = list(assign_track_ids(create_landmarks("wave"), 25))
    later_frames = [PoseFrame(frame.timestamp + 1e7, frame.image_size, frame.hands) for frame in frames]
    reading = landmark_model.stream().read_poses(frames + later_frames)
    assert reading.text == "wave wave"
    assert [sign.start for sign in reading.signs] == pytest.approx([0, 1e7], abs=0.4)


def test_position_relative_to_the_face_distinguishes_signs(tmp_path):
    def create_sequence(name, duration, face):
        points = assign_track_ids(create_landmarks(name, duration), 25).points
        poses = PoseSequence.from_points(points, np.arange(len(points)) / 25, image_size=(4000, 4000))
        x, y, size = np.nanmean(poses.palm_positions, axis=(0, 1))
        face_box = (x + face[0] * size, y + face[1] * size, np.nan if np.isnan(face[0]) else 1.8 * size)
        return replace(poses, faces=np.tile(np.float32(face_box), (len(poses), 1)))

    signs = {"high": ("pat", (1, 0.5)), "low": ("pat", (1, -3)), "rock": ("rock", (2, -1))}
    poses = {
        Example(tmp_path / f"{label}{duration}", (Annotation(label),)): ExtractedPoses(
            "", np.zeros(1), create_sequence(name, duration, face), is_clip=True
        )
        for label, (name, face) in signs.items()
        for duration in (1.3, 1.6, 2)
    }
    trainer = PrototypeTrainer(HandsSettings(scored=0), None, ignore_progress, ignore_mistake)
    model = trainer.train(Dataset(list(poses)), poses)
    queries = [("pat", (1.3, 0.2)), ("pat", (0.7, -2.6)), ("rock", (1, -2)), ("rock", (np.nan, np.nan))]
    texts = [model.stream().read_poses(create_sequence(name, 1.5, face)).text for name, face in queries]
    assert texts == ["high", "low", "rock", "rock"]
    assert model.read(synthetic_hands.render_hand("horns")).text == "rock"


def test_hand_embedding_distinguishes_signs_with_equal_landmarks(tmp_path):
    rng = np.random.default_rng(0)
    appearances = dict(zip(["wave", "hello", "pat", "rock"], rng.random((4, EMBEDDING_SIZE)), strict=True))

    def create_sequence(label, duration):
        poses = assign_track_ids(create_landmarks(label.replace("hello", "wave"), duration), 25)
        embeddings = appearances[label] + rng.normal(0, 0.1, (len(poses), 2, EMBEDDING_SIZE))
        return replace(poses, embeddings=embeddings.astype(np.float16))

    poses = {
        Example(tmp_path / f"{label}{signer}", (Annotation(label),), signer=str(signer)): ExtractedPoses(
            "", np.zeros(1), create_sequence(label, 1.3 + signer / 10), is_clip=True
        )
        for label in appearances
        for signer in range(5)
    }
    trainer = PrototypeTrainer(HandsSettings(scored=0, views=1), None, ignore_progress, ignore_mistake)
    trainer.train(Dataset(list(poses)), poses).save(tmp_path / "m.signlens")
    model = signlens.load(tmp_path / "m.signlens")
    texts = [model.stream().read_poses(create_sequence(label, 1.55)).text for label in appearances]
    assert texts == list(appearances)
    assert read_landmarks(model, ["pat"]) == "pat"


def test_batched_and_single_frames_give_the_same_signs(landmark_model):
    points = np.concatenate([create_landmarks(name, 1.5) for name in ["wave", "pat", None, "rock"]])
    poses = assign_track_ids(points, 25)
    signs = landmark_model.stream().read_poses(poses).signs
    assert len(signs) == 3 and signs == landmark_model.stream().read_poses(iter(poses)).signs


def test_sign_with_photos_and_a_moving_clip_is_read_in_a_photo(dataset_directory):
    examples = select_examples(dataset_directory, ["phone"]).examples
    clip = select_examples(dataset_directory, ["shake"]).examples[0]
    model = signlens.train(Dataset([*examples, replace(clip, annotations=(Annotation("phone"),))]), scored=0)
    assert model.manifest.labels[0].motion and model.read(synthetic_hands.render_hand("Y")).text == "phone"


def test_score_is_of_the_written_text():
    clips = create_clips(["wave", "pat", "rock"], "ana") + create_clips(["wave", "pat", "rock"], "ben")
    scores = {score.measure: score for score in signlens.train(clips).manifest.scores}
    assert (
        scores["accuracy"].value == 1 and "18 held-out examples, split by signer" in scores["accuracy"].data
    )
    assert "too few" in scores["accuracy"].data and scores["false caption rate"].value <= 0.1
    # Every first candidate is still right, but nothing is written.
    scores = {score.measure: score.value for score in signlens.train(clips, threshold=1).manifest.scores}
    assert (scores["accuracy"], scores["silence rate"], scores["wrong text rate"]) == (0, 1, 0)


def test_signs_that_are_too_alike_are_named(caplog):
    copies = [Clip(clip.points * 2, "hello", 25) for clip in create_clips(["wave"])]
    signlens.train(create_clips(["wave", "rock"]) + copies)
    assert "hello and wave" in caplog.text and "rock" not in caplog.text


def test_clip_gives_candidates_and_shares_a_transcript_with_spelling(run, mixed_model, tmp_path):
    model_path = tmp_path / "mixed.signlens"
    mixed_model.save(model_path)
    video = synthetic_hands.save_video(tmp_path / "pat.mp4", render_signs(["pat"], size=75))
    result = json.loads(run("read", video, "-m", model_path, "-f", "json").out)
    assert (result["text"], result["candidates"][0]["label"]) == ("pat", "pat")
    video = synthetic_hands.save_video(tmp_path / "both.mp4", render_signs(["L", "V", "wave"]))
    assert run("read", video, "-m", "asl-alphabet", "-m", model_path).out == "LV wave\n"


def test_init_adds_a_moving_sign_and_keeps_the_others(mixed_model, tmp_path):
    model = signlens.train(write_clips(tmp_path, ["peace"]), init=mixed_model, scored=0)
    _, reading = push_frames(model, render_signs(["peace", None, "wave", None, "pat", None, "Y"], size=75))
    assert reading.text == "peace wave pat phone"


def test_init_adds_a_moving_sign_to_the_alphabet(dataset_directory, unseen_video, tmp_path):
    signlens.train(select_examples(dataset_directory, ["shake"]), init="asl-alphabet").save(
        tmp_path / "m.signlens"
    )
    model = signlens.load(tmp_path / "m.signlens")
    assert model.labels == [*signlens.load().labels, "shake"]
    assert model.read(synthetic_hands.render_hand("Y")).text == "Y"
    assert push_frames(model, render_signs(["L", "V", "shake", None, "Y"], size=75))[1].text == "LV shake Y"


def test_alphabet_of_photos_and_clips_spells_words(tmp_path):
    synthetic_hands.create_label_directories(tmp_path, {"L": "L", "V": "V"})
    (write_clips(tmp_path, ["wave"]) / "wave").rename(tmp_path / "Z")
    model = signlens.train(tmp_path, scored=0)
    frames = render_signs(["L", "V", "wave", "V"], size=75)
    assert push_frames(model, frames, word_timeout=3)[1].text == "LVZV"


def test_clips_without_a_hand_or_over_the_limit_are_named(run, dataset_directory, tmp_path, caplog):
    assert run("check", dataset_directory).status == 0
    directory = shutil.copytree(dataset_directory, tmp_path / "data")
    synthetic_hands.save_video(directory / "rock/one frame.mp4", render_signs(["rock"])[:1])
    synthetic_hands.save_video(directory / "rock/no hand.mp4", render_signs([None]))
    assert len(signlens.train(directory, scored=0).labels) == 6
    assert "no hand.mp4" in caplog.text and "one frame.mp4" not in caplog.text
    frames = [(synthetic_hands.render_hand(None), timestamp) for timestamp in (0, 300, 600)]
    synthetic_hands.save_video(directory / "rock/long.mp4", frames)
    with pytest.raises(SignlensError, match=r"long\.mp4: .*30 s.*time spans"):
        signlens.train(directory)


def test_landmarks_are_read_at_any_scale_rate_and_handedness(landmark_model):
    mirrored = {name: create_landmarks(name, fps=50, size=300) * (-1, 1, 1) for name in landmark_model.labels}
    mirrored["wave"][30:45] = np.nan
    clips = [Clip(points, name, 50) for name, points in mirrored.items()]
    assert signlens.evaluate(landmark_model, clips).word_error_rate == 0
    with pytest.raises(SignlensError, match="shape"):
        Clip(np.zeros((5, 63)))


def test_handedness_is_estimated_from_landmarks():
    points = create_landmarks("rock")
    assert next(iter(assign_track_ids(points, 25))).hands[0].rightness > 0.7
    assert next(iter(assign_track_ids(points * (-1, 1, 1), 25))).hands[0].rightness < 0.3


def test_face_offset_is_the_same_for_either_hand():
    points = np.full((1, 2, 21, 3), np.nan, np.float32)
    points[0, 0] = detect_hand("L").points
    face = np.array([[340, 100, 100]], np.float32)
    right = compute_relative_positions(PoseSequence.from_points(points, faces=face))[0, 0, 3:]
    mirrored = PoseSequence.from_points(points[:, ::-1] * (-1, 1, 1), faces=face * (-1, 1, 1))
    assert compute_relative_positions(mirrored)[0, 1, 3:] == pytest.approx(right, abs=1e-4)
    assert right[0] > 0.5 and right[1] < -0.5


def test_recorded_face_is_located(data):
    with open_media(data / "asl-words/help.mkv") as video:
        image = next(video.frames).image
    face, shifted = (FaceTracker(Runtime()).track_face(np.roll(image, shift, axis=1), 0) for shift in (0, 60))
    assert 40 < face[2] < 200 and shifted - face == pytest.approx((60, 0, 0), abs=15)
    assert np.isnan(FaceTracker(Runtime()).track_face(synthetic_hands.render_hand(None), 0)).all()
