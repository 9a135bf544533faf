"""The pruning of the hand networks, their cache, and a model's choice among them."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import signlens
from signlens import runtime
from signlens.core.cache import get_cache_directory
from signlens.core.parallel import prefetch_items
from signlens.pose.hand_detector import LANDMARK_INPUT_SIZE, LANDMARK_NETWORK, HandDetector, get_hand_detector
from signlens.pose.palm_detector import NETWORK_DIRECTORY
from signlens.pose.tracker import InputRequirements, PoseTracker
from signlens.runtime import Runtime, TfliteNetwork, ov
from tests.synthetic_hands import render_hand


def set_networks(model, networks):
    return signlens.Model(model.manifest.model_copy(update={"hand_networks": networks}), model.assets)


@pytest.fixture(scope="module")
def hand():
    return get_hand_detector(Runtime()).detect_hands(render_hand("L"))[0]


def test_pruning_removes_a_third_of_the_weights_and_keeps_the_landmarks(hand):
    core, crop = ov.Core(), hand.roi.crop_image(render_hand("L"), LANDMARK_INPUT_SIZE)[np.newaxis]
    models = core.read_model(LANDMARK_NETWORK.path), LANDMARK_NETWORK.read_model(core)
    original_count, pruned_count = (
        sum(node.data.size for node in model.get_ops() if node.get_type_name() == "Constant")
        for model in models
    )
    assert pruned_count < 2 / 3 * original_count
    original, pruned = (
        core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}) for model in models
    )
    np.testing.assert_allclose(pruned(crop)[0], original(crop / np.float32(255))["Identity"], atol=0.01)


def test_photo_without_a_detected_palm_is_scanned_unless_the_model_has_format_1(monkeypatch):
    monkeypatch.setattr(HandDetector, "detect_hands", lambda *_: [])
    detector = get_hand_detector(Runtime())
    assert len(detector.detect_photo_hands(render_hand("L"))) == 1
    assert not detector.detect_photo_hands(render_hand(None))
    assert not get_hand_detector(Runtime(), "mediapipe-1").detect_photo_hands(render_hand("L"))


def test_models_share_the_oldest_networks_that_one_of_them_names(model):
    old_model, image = set_networks(model, "mediapipe-1"), render_hand("L")
    for models, networks in [([model], "mediapipe-2"), ([model, old_model], "mediapipe-1")]:
        reader = signlens.Reader(models)
        (expected,) = get_hand_detector(Runtime(), networks).detect_hands(image)
        for result in (reader.read(image), reader.stream().push(image, 0)):
            np.testing.assert_array_equal(result.hands[0].points, expected.points)


def test_format_1_model_keeps_its_networks():
    for path in (Path(__file__).with_name("stored")).glob("*.signlens"):
        assert signlens.load(path).manifest.hand_networks == "mediapipe-1"


def test_mirrored_video_gives_mirrored_tracks():
    trackers = [PoseTracker(Runtime(), InputRequirements(hands=True)) for _ in range(2)]
    for index in range(6):
        image = np.roll(render_hand("L"), 7 * index, axis=1)
        (hand,) = trackers[0].track_frame(image, index / 10).hands
        (mirrored,) = trackers[1].track_frame(image[:, ::-1].copy(), index / 10).hands
        np.testing.assert_allclose(image.shape[1] - mirrored.points[:, 0], hand.points[:, 0], atol=1e-3)


def test_compiled_network_is_cached_by_its_options_and_a_damaged_file_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    network = TfliteNetwork(
        NETWORK_DIRECTORY / "face_detection_short_range.tflite", {"logits": "classificators"}
    )

    def compute_logits():
        inputs = {"image": np.full((1, 128, 128, 3), 90, np.uint8)}
        return Runtime().create_tflite_session(network).run_inference(inputs)["logits"]

    expected = compute_logits()
    (path,) = get_cache_directory("compiled").iterdir()
    path.write_bytes(path.read_bytes()[:1000])
    np.testing.assert_array_equal(compute_logits(), expected)
    monkeypatch.delattr(TfliteNetwork, "read_model")
    np.testing.assert_array_equal(compute_logits(), expected)
    assert runtime._compute_cache_name(replace(network, input_range=(-1, 1))) != path.name


def test_prefetching_keeps_the_order_of_items_and_errors_and_stops_its_thread():
    closed_flags = []

    def generate_items():
        try:
            yield from range(10)
            raise signlens.SignlensError("cut off")
        finally:
            closed_flags.append(True)

    thread_count = threading.active_count()
    items = prefetch_items(generate_items(), 3)
    assert [next(items) for _ in range(10)] == list(range(10))
    with pytest.raises(signlens.SignlensError, match="cut off"):
        next(items)
    items = prefetch_items(generate_items(), 3)
    assert next(items) == 0
    items.close()
    assert closed_flags == [True, True] and threading.active_count() <= thread_count
