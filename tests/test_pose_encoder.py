"""The `pose-encoder` architecture, on synthetic landmarks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import signlens
from recipes.asl_words.measures import join_clips
from signlens.core.manifest import Label
from signlens.core.packed_motions import pack_motions, unpack_motion
from signlens.core.pose_windows import WINDOW_FRAMES, State
from signlens.core.poses import POSE_FPS, PoseSequence
from signlens.decoding.spans import find_spans
from signlens.networks.pose_encoder import EncoderConfig, PoseEncoder
from signlens.pose.tracker import PoseTracker
from signlens.recognizers.pose_embedding import PoseEncoderSession
from signlens.recognizers.pose_encoder import REQUIREMENTS
from signlens.recognizers.prototype_head import PROTOTYPE_LABELS, PROTOTYPES, PrototypeHead
from signlens.runtime import Runtime
from signlens.training.pose_encoder.alignment import ALIGNMENT_FRAMES, align_clips
from signlens.training.pose_encoder.clips import TrainingClip, create_clip, mirror_hands
from signlens.training.pose_encoder.export import export_encoder
from signlens.training.pose_encoder.motions import average_motion
from signlens.training.pose_encoder.packaging import calibrate_head
from signlens.training.pose_encoder.windows import WindowConfig, WindowSampler
from tests import synthetic_hands

FACE = np.array([320, 120, 100], np.float32)
# For each sign: whether each finger is extended, and the amplitude of the hand's oscillation in pixels.
SIGNS = {
    "wave": ((1, 1, 1, 1, 1), (40, 0)),
    "knock": ((0, 0, 0, 0, 0), (0, 30)),
    "point": ((0, 1, 0, 0, 0), (25, 25)),
}


def create_hand(extended_fingers):
    """(21, 3) in pixels from the wrist: an upright right hand."""
    points = [(0, 0, 0)]
    for finger_index, is_extended in enumerate(extended_fingers):
        x, y = (22 - 11 * finger_index, -48) if finger_index else (22, -12)
        offsets = (
            [(0, 0), (-16, -2), (-30, -4), (-42, -6)]
            if is_extended
            else [(0, 0), (-6, -14), (6, -20), (16, -14)]
        )
        points += [(x, y + offset, depth) for offset, depth in offsets]
    return np.array(points, np.float32)


def perform_sign(name, seed=0, frame_count=18):
    """(T, 2, 21, 3): 4 empty frames, a rise of 4, the sign from frame 8, a fall of 4 and 4 empty frames."""
    rng = np.random.default_rng(seed)
    extended_fingers, amplitude = SIGNS[name]
    path = np.sin(np.linspace(0, 4 * np.pi, frame_count))[:, None] * amplitude + rng.normal((250, 240), 8)
    drops = np.array([(0, 200), (0, 150), (0, 100), (0, 50)])
    path = np.concatenate([path[0] + drops, path, path[-1] + drops[::-1]])
    hands = np.full((len(path) + 8, 2, 21, 3), np.nan, np.float32)
    hands[4:-4, 0] = create_hand(extended_fingers) + np.pad(path, ((0, 0), (0, 1)))[:, None]
    return hands + rng.normal(0, 0.5, hands.shape).astype(np.float32)


def create_poses(name, **options):
    return PoseSequence.from_points(perform_sign(name, **options), image_size=(640, 480))


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    clips = [
        signlens.Clip(perform_sign(name, seed), name, POSE_FPS, signer=f"signer-{seed % 4}")
        for name in SIGNS
        for seed in range(8)
    ]
    model = signlens.train(clips, arch="pose-encoder", size=32, stages=1, batch=16, epochs=200, rate=0.02)
    path = tmp_path_factory.mktemp("pose-encoder") / "model.signlens"
    model.save(path)
    return signlens.load(path)


def test_trained_model_reads_a_new_clip_and_reports_held_out_scores(trained_model):
    for name in SIGNS:
        reading = trained_model.stream().read_poses(create_poses(name, seed=99))
        assert reading.text == reading.candidates[0].label == name
        assert (reading.signs[0].start, reading.signs[0].end) == pytest.approx((8 / 15, 25 / 15), abs=0.35)
    scores = {score.measure: score for score in trained_model.manifest.scores}
    assert scores["top-1"].value == 1 and "signer" in scores["accuracy"].data


def test_sign_made_twice_is_written_twice_within_the_latency(trained_model):
    names = ["wave", "wave", "knock", "point"]
    poses, _, sign_ends = join_clips([create_poses(name, seed=99) for name in names], has_rests=True)
    stream = trained_model.stream()
    written = [(sign.label, frame.timestamp) for frame in poses for sign in stream.push_pose(frame).finished]
    assert [label for label, _ in written[:3]] == names[:3]
    assert all(0 < timestamp - end < 0.8 for (_, timestamp), end in zip(written, sign_ends, strict=False))
    assert stream.finish().text == " ".join(names)


def test_sign_longer_than_the_window_is_written_once(trained_model):
    hands = perform_sign("wave", frame_count=19)
    hands = np.concatenate([hands[:8], *[hands[8:26]] * 8, hands[26:]])
    assert trained_model.stream().read_poses(PoseSequence.from_points(hands)).text == "wave"


def test_sign_before_a_gap_in_the_timestamps_is_kept(trained_model):
    first, second = create_poses("wave")[:26], create_poses("knock")
    frames = [*first, *replace(second, timestamps=second.timestamps + 60)]
    assert trained_model.stream().read_poses(frames).text == "wave knock"


def test_sign_under_the_threshold_is_offered_and_not_written(trained_model):
    stream = trained_model.stream(threshold=1)
    updates = [stream.push_pose(frame) for frame in create_poses("knock")]
    reading = stream.finish()
    assert reading.text == "" and not any(update.text or update.pending for update in updates)
    assert [sign.label for sign in reading.uncertain_signs] == ["knock"]
    assert [sign for update in updates for sign in update.candidates] == reading.uncertain_signs


def test_stream_without_hands_has_no_candidates(trained_model):
    assert trained_model.stream().read_poses(create_poses("wave")[:4]).candidates == []
    assert trained_model.stream().finish().candidates == []


def test_word_list_limits_the_vocabulary(trained_model):
    reader = signlens.Reader(trained_model, words=["KNOCK", "unknown"])
    assert reader.stream().read_poses(create_poses("knock")).text == "knock"
    reading = reader.stream().read_poses(create_poses("wave"))
    assert reading.text == "" and [candidate.label for candidate in reading.candidates] == ["knock"]
    with pytest.raises(signlens.SignlensError, match="word list has no word"):
        signlens.Reader(trained_model, words=["unknown"])


def test_photos_are_refused(trained_model, photo):
    with pytest.raises(signlens.SignlensError, match="only videos"):
        trained_model.read(photo)


def test_exported_graph_matches_torch_and_ignores_origin_scale_and_mirroring():
    torch.manual_seed(0)
    encoder = PoseEncoder(EncoderConfig(width=32, stage_count=1, embedding_size=16)).eval()
    hands = perform_sign("point", frame_count=WINDOW_FRAMES - 16)
    hands[10:30, 1] = create_hand((1, 1, 1, 1, 1)) + np.array([380, 330, 0])
    faces = np.tile(FACE, (WINDOW_FRAMES, 1))
    expected = encoder(torch.tensor(hands[None]), torch.tensor(faces[None])).embeddings[0].detach().numpy()
    moved, mirrored, no_face, empty = (
        PoseEncoderSession(export_encoder(encoder), Runtime())
        .encode_windows(
            np.stack([3 * hands + (900, 40, 0), mirror_hands(hands), hands, hands * np.nan]),
            np.stack([3 * faces + (900, 40, 0), faces * (-1, 1, 1), faces * np.nan, faces * np.nan]),
        )
        .embeddings
    )
    assert moved == pytest.approx(expected, abs=5e-3) and mirrored == pytest.approx(expected, abs=5e-3)
    assert np.isfinite([no_face, empty]).all() and no_face != pytest.approx(expected, abs=5e-3)


def test_clip_span_excludes_the_rise_and_fall_and_a_left_hand_becomes_dominant():
    clip = create_clip(perform_sign("wave"), FACE)
    assert clip.span == (8, 26)
    left_clip = create_clip(mirror_hands(perform_sign("wave")), FACE * (-1, 1, 1))
    np.testing.assert_allclose(left_clip.hands, clip.hands, atol=1e-5)
    assert create_clip(np.zeros((9, 2, 21, 3)), FACE) is None


def test_window_labels_match_the_frames_that_they_mark():
    def create_constant_clip(class_index):
        hands = np.full((20, 2, 21, 3), -1, np.float32)
        hands[3:17] = class_index
        return TrainingClip(hands, (5, 14), (class_index,))

    torch.manual_seed(0)
    clips = [create_constant_clip(index) for index in range(4)]
    windows = WindowSampler(clips, WindowConfig(mixing_probability=0), torch.device("cpu")).sample_windows(64)
    is_interior = windows.span_masks & (windows.boundary_distances > 0).all(dim=-1)[:, None]
    window_indices, slots, frames = is_interior.nonzero(as_tuple=True)
    values = windows.hands[window_indices, frames, 0, 0, 0]
    assert len(values) > 500 and torch.equal(values, windows.class_indices[window_indices, slots, 0].float())
    assert torch.equal(windows.states == State.SIGN, windows.span_masks.any(dim=1))


def test_alignment_follows_a_delay_and_separates_different_signs():
    wave, knock = (create_clip(perform_sign(name), FACE) for name in ("wave", "knock"))
    delayed = replace(wave, hands=wave.hands[np.arange(-2, len(wave.hands) - 2).clip(0)])
    paths, costs = align_clips([wave, delayed, knock], np.array([(0, 1), (0, 2)]))
    assert np.median(paths[0] - np.arange(ALIGNMENT_FRAMES)) in (2, 3)
    assert costs[0] < costs[1] / 3


def test_typical_motion_is_an_average_and_survives_packing():
    clip = create_clip(perform_sign("wave"), FACE)
    clips = [
        replace(clip, hands=clip.hands + np.array([offset, 0, 0]), signer=str(offset))
        for offset in (-0.1, 0.1)
    ]
    motion = average_motion(clips)
    assert motion.shape == (9, 1, 21, 2)
    assert motion[0, 0, 9] == pytest.approx(2 * clip.hands[8, 0, 9, :2], abs=0.1)
    assets = pack_motions([average_motion(clips[:1]), motion])
    assert unpack_motion(Label(name="a"), 0, assets).motion == []
    assert np.array(unpack_motion(Label(name="b"), 1, assets).motion) == pytest.approx(motion, abs=0.02)


def test_spans_split_at_inactive_steps_and_at_predicted_boundaries():
    timestamps = np.arange(14) / 7.5
    expected = [slice(0, 5), slice(5, 9), slice(11, 14)]
    activity, distances = np.zeros(14), np.zeros((14, 2))
    for steps in expected:
        activity[steps] = 1
        distances[steps] = abs(timestamps[steps, None] - timestamps[[steps.start, steps.stop - 1]])
    spans = find_spans(timestamps, activity, distances)
    assert [span.steps for span in spans] == expected
    assert (spans[1].start, spans[1].end) == pytest.approx((timestamps[5], timestamps[8]))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (None, ["father", "thank you"]),
        (["Dad"], ["dad"]),
        (["THANK-YOU"], ["thank you"]),
        (["you dad"], ["dad", "you"]),
    ],
)
def test_synonyms_share_one_entry_and_word_lists_match_phrases(words, expected):
    labels = [Label(name="dad", synonyms=["father"]), Label(name="father", synonyms=["dad"])]
    labels += [Label(name="thank you"), Label(name="you")]
    assets = {PROTOTYPES: np.eye(4), PROTOTYPE_LABELS: np.arange(4)}
    probabilities = PrototypeHead(labels, assets, 0.05, 0, words).classify_embedding(
        np.array([0.6, 0.62, 0.4, 0])
    )
    ranked = [labels[index].name for index in np.argsort(-probabilities) if probabilities[index] > 0]
    assert ranked[:2] == expected and not {"dad", "father"} <= set(ranked)
    assert (probabilities[:2].sum() > 0.9) == (expected[0] != "thank you")


def test_calibration_recovers_the_temperature():
    rng = np.random.default_rng(0)
    similarities = rng.uniform(0, 0.9, (1500, 10))
    targets = (similarities / 0.12 + rng.gumbel(size=similarities.shape)).argmax(axis=1)
    config = calibrate_head(similarities, np.eye(10, dtype=bool)[targets], unknown_fraction=0)
    assert config.temperature == pytest.approx(0.12, rel=0.1)


def test_tracker_finds_a_second_hand_within_two_frames():
    size = (720, 400)
    left_image = np.ascontiguousarray(
        synthetic_hands.render_hand("open", position=(0.72, 0.6), image_size=size)[:, ::-1]
    )
    one_hand = synthetic_hands.render_hand("L", position=(0.7, 0.55), image_size=size)
    two_hands = synthetic_hands.render_hand("L", position=(0.7, 0.55), image_size=size, background=left_image)
    tracker = PoseTracker(Runtime(), REQUIREMENTS)
    frames = [
        tracker.track_frame(image, index / POSE_FPS)
        for index, image in enumerate([one_hand, two_hands, two_hands])
    ]
    assert [len(frame.hands) for frame in frames] == [1, 1, 2]
