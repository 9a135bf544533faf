"""Exported graphs, run in ONNX Runtime, compute what signlens's own streams do."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

import signlens
from signlens import Clip, Model, PoseSequence
from signlens.core.manifest import Label, Manifest
from signlens.core.model_file import load_shared_asset
from signlens.outputs.exporting import export_model
from signlens.recognizers.pose_embedding import PoseEncoderSession
from signlens.recognizers.pose_encoder import ENCODER_GRAPH, PoseEncoderConfig
from signlens.recognizers.prototype_head import PROTOTYPE_LABELS, PROTOTYPES
from signlens.runtime import Runtime
from tests import synthetic_hands
from tests.exported_graphs import ExportedGraph, compare_probabilities, record_window_probabilities
from tests.test_stored_models import STORED, render_sequence

MIN_AGREEMENT = 0.995


@pytest.fixture(scope="module")
def poses(model):
    """12 s at 30 frames a second, in which each hand and the face come and go, with some dropped frames."""
    rng = np.random.default_rng(0)
    shapes = [
        model.read(synthetic_hands.render_hand(shape)).hands[0].points
        for shape in synthetic_hands.FINGER_EXTENSIONS
    ]
    points = np.full((360, 2, 21, 3), np.nan, np.float32)
    for index, sides in enumerate([[0], [0], [0, 1], [], [1], [0, 1], [1], [0]]):
        for side in sides:
            swing = np.outer(np.sin(np.arange(45) / 3), [*rng.choice([0, 0, 50], 2), 0])[:, np.newaxis]
            hand = shapes[rng.integers(len(shapes))] + swing + rng.normal(0, 0.7, (45, 21, 3))
            points[45 * index : 45 * (index + 1), side] = hand * (-1, 1, 1) + (800, 60, 0) if side else hand
    points[20:28] = points[100:104, 1] = points[290] = np.nan
    faces = np.tile(np.float32([400, 110, 130]), (360, 1))
    faces[150:220] = np.nan
    return PoseSequence.from_points(points, np.arange(360) / 30, faces, (800, 480))


def export_graph(model, directory):
    export_model(model.manifest, model.assets, directory)
    onnx.checker.check_model(directory / "model.onnx", full_check=True)
    return ExportedGraph(directory)


def assert_same_probabilities(expected, actual, tolerance=0.02):
    assert len(set(expected.argmax(axis=-1).ravel())) > 1, "the input must give several classes"
    assert (expected.argmax(axis=-1) == actual.argmax(axis=-1)).mean() >= MIN_AGREEMENT
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["asl-alphabet", "asl-digits", "isl-emergency"])
def test_a_bundled_model_gives_the_same_probabilities(name, poses, tmp_path):
    model = signlens.load(name)
    if model.manifest.architecture == "prototypes":  # it would reject every synthetic sign
        model = Model(model.manifest.update_config(min_similarity=-1), model.assets)
    assert_same_probabilities(*compare_probabilities(model, export_graph(model, tmp_path), poses))


@pytest.mark.parametrize("name", ["", "-still", "-moving", "-landmarks", "-temporal", "-cnn"])
def test_a_stored_model_gives_the_same_probabilities(name, poses, tmp_path):
    """Rounding of the timestamps decides whether `MotionStream` averages 9 or 10 frames of handshapes."""
    model = signlens.load(STORED / f"format-1{name}.signlens")
    assert_same_probabilities(
        *compare_probabilities(model, export_graph(model, tmp_path), poses), tolerance=0.1
    )


def test_two_handed_signs_give_the_same_probabilities(poses, tmp_path):
    model = signlens.load(STORED / "format-1-still.signlens")
    labels = [label.model_copy(update={"pose": label.pose[:1] * 2}) for label in model.manifest.labels]
    model = Model(model.manifest.model_copy(update={"labels": labels}), model.assets)
    assert_same_probabilities(*compare_probabilities(model, export_graph(model, tmp_path), poses))


def test_a_model_extended_with_clips_exports_both_parts(poses, tmp_path):
    labels = {"first": 0, "second": 45, "third": 180}
    clips = [
        Clip(poses.points[start + offset : start + 45], label)
        for label, start in labels.items()
        for offset in (0, 3, 6)
    ]
    base = signlens.load("asl-digits")
    model = signlens.train(clips, init=base)
    graph = export_graph(model, tmp_path)
    assert_same_probabilities(*compare_probabilities(model, graph, poses))
    assert graph.metadata["base_model"] == "base-model.json"
    assert_same_probabilities(*compare_probabilities(base, ExportedGraph(tmp_path, "base-model"), poses))


def test_a_stroke_of_format_1_is_listed_as_unreadable(tmp_path):
    graph = export_graph(signlens.load(STORED / "format-1-alphabet-init.signlens"), tmp_path)
    assert graph.metadata["unreadable_labels"] == ["J", "Z"]


def test_a_word_model_reports_the_same_signs(poses, tmp_path):
    graph = load_shared_asset("pose-encoder-1.onnx")[0]["pose-encoder-1.onnx"]
    clips = [poses[start : start + 45 : 2] for start in (0, 45, 90, 180, 225, 270)]
    vectors = PoseEncoderSession(graph, Runtime()).embed_clips(clips)
    manifest = Manifest(
        architecture="pose-encoder",
        config=PoseEncoderConfig(temperature=0.1, background_similarity=0),
        labels=[Label(name=name) for name in "abcde"],
    )
    model = Model(manifest, {ENCODER_GRAPH: graph, PROTOTYPES: vectors, PROTOTYPE_LABELS: np.arange(6) % 5})
    expected, actual = compare_probabilities(model, export_graph(model, tmp_path), poses)
    assert_same_probabilities(expected[:, :-1], actual[:, :-1])


def test_a_bilstm_gives_the_same_probabilities(tmp_path):
    model = signlens.load(STORED / "format-1-bilstm.signlens")
    graph = export_graph(model, tmp_path)
    images, stream = render_sequence(["wave", None, "pat"])[::3], model.stream()
    fps, size = graph.metadata["frames_per_second"], graph.metadata["inputs"]["picture"]["shape"][1:3]
    expected = record_window_probabilities(
        lambda: [stream.push(image, i / fps) for i, image in enumerate(images)]
    )
    resized = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
    actual = graph.run_calls({"picture": np.float32([image])} for image in resized)["probabilities"]
    assert_same_probabilities(expected, actual)


def test_zeros_and_nan_are_both_absent(model, poses, tmp_path):
    graph = export_graph(model, tmp_path)
    with_nan = graph.run_poses(poses[:120])
    with_zeros = graph.run_poses(replace(poses[:120], points=np.nan_to_num(poses.points[:120])))
    for name, values in with_nan.items():
        assert np.isfinite(values).all() and np.array_equal(values, with_zeros[name])


def test_the_command_writes_a_small_alphabet_without_torch(model, video, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from signlens.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "export", "asl-alphabet", "-o", tmp_path], check=True)
    assert (tmp_path / "model.onnx").stat().st_size < 2e6
    graph = ExportedGraph(tmp_path)
    for kind, tensors in {
        "inputs": graph.session.get_inputs(),
        "outputs": graph.session.get_outputs(),
    }.items():
        assert {tensor.name: tensor.shape for tensor in tensors} == {
            name: description["shape"] for name, description in graph.metadata[kind].items()
        }
    outputs = graph.run_poses(graph.resample(model.read(video, keep_poses=True).poses))
    assert graph.decode_labels(outputs["probabilities"]) == ["L", "V", "Y"]
