"""End-to-end tests of detector training, reading and export, on synthetic hands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import signlens
from signlens.core.boxes import compute_iou, suppress_non_maxima
from signlens.core.cache import get_cache_directory
from signlens.recognizers.detector import DetectorConfig
from signlens.training.detection.settings import DETECTORS
from signlens.training.train import build_settings
from tests import synthetic_hands
from tests.test_detector_parts import NO_AUGMENTATION

pytest.importorskip("torch")
STORED_DIRECTORY = Path(__file__).with_name("stored")
TINY_SETTINGS = {"size": 64, "width": 0.125, "depth": 0.2, "batch": 8}
TINY_OPTIONS = [f"--set={key}={value}" for key, value in TINY_SETTINGS.items()]


def create_yolo_dataset(root, count=4, frame=(480, 400)):
    """Write `count` images each of L and V, with YOLO boxes."""
    rng = np.random.default_rng(0)
    for index in range(2 * count):
        center = rng.uniform((0.35, 0.5), (0.6, 0.65))
        size = rng.uniform(0.2, 0.26) * frame[0]
        image = synthetic_hands.render_hand(
            "LV"[index % 2], position=center, palm_size=size, image_size=frame
        )
        synthetic_hands.save_image(root / f"{index}.jpg", image)
        box = np.array([0.25, -0.45, 1.7, 2.1]).reshape(2, 2) * size / frame + [center, (0, 0)]
        (root / f"{index}.txt").write_text(" ".join(map(str, [index % 2, *box.ravel()])))
    (root / "classes.txt").write_text("L\nV\n")
    return root


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    return create_yolo_dataset(tmp_path_factory.mktemp("small_dataset"))


@pytest.fixture(scope="module")
def detector_path(tmp_path_factory):
    """Trained on label directories, so its boxes are model-labelled."""
    directory = tmp_path_factory.mktemp("detector")
    data = synthetic_hands.create_label_directories(
        directory / "data", {"L": "L", "V": "V", "Y": "Y"}, count=6
    )
    signlens.train(data, arch="detector", size=128, batch=8, epochs=45).save(directory / "m.signlens")
    return directory / "m.signlens"


# The last architecture of a family is the one with its optional blocks.
@pytest.mark.parametrize("arch", {spec.family: spec.architecture for spec in DETECTORS}.values())
def test_architecture_overfits_eight_images(small_dataset, arch):
    settings = TINY_SETTINGS | NO_AUGMENTATION | {"epochs": 80, "rate": 0.01, "close_ups": False}
    if "yolo" not in arch:
        settings["width"] = 0.5
    model = signlens.train(small_dataset, arch=arch, **settings)
    assert signlens.evaluate(model, small_dataset).map50 > 0.95


def test_detector_reads_photo_and_video_without_torch(detector_path, photo, video):
    program = (
        "import sys, signlens; model = signlens.load(sys.argv[1]);"
        "print([model.read(path).text for path in sys.argv[2:]], 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, detector_path, photo, video], text=True)
    assert output == "['L', 'LV Y'] False\n"


def test_small_sign_in_wide_frame_is_localized(detector_path, model):
    """Takes the median of five positions: after so little training, one box depends on CPU rounding."""
    detector = signlens.load(detector_path)
    ious = []
    for center in (0.7, 0.6), (0.3, 0.5), (0.5, 0.7), (0.85, 0.6), (0.15, 0.7):
        image = synthetic_hands.render_hand("V", position=center, palm_size=130, image_size=(1280, 720))
        expected_box = np.array(model.read(image).signs[0].box)
        boxes = [np.array(sign.box) for sign in detector.read(image).signs if sign.label == "V"]
        ious.append(compute_iou(boxes[0], expected_box) if len(boxes) == 1 else 0)
    assert np.median(ious) > 0.5


def test_exported_graphs_give_same_boxes_in_onnx_runtime(run, detector_path, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    assert run("export", detector_path, "--output", tmp_path).status == 0
    assert (tmp_path / "model-int8.onnx").stat().st_size < (tmp_path / "model.onnx").stat().st_size / 3
    metadata = json.loads((tmp_path / "model.json").read_text())
    size = metadata["input"]["shape"][1]
    detector = signlens.load(detector_path)
    for file_name, min_iou in [("model.onnx", 0.96), ("model-int8.onnx", 0.88)]:
        session = onnxruntime.InferenceSession(tmp_path / file_name)
        for label in "LVY":
            image = synthetic_hands.render_hand(label)
            padded = np.pad(image, ((40, 40), (0, 0), (0, 0)))
            resized = cv2.resize(padded, (size, size), interpolation=cv2.INTER_AREA)
            inputs = {metadata["input"]["name"]: resized[None].astype(np.float32)}
            boxes, scores = session.run(list(metadata["outputs"]), inputs)
            actual = suppress_non_maxima(boxes[0] * 480 / size - (0, 40, 0, 40), scores[0])[0]
            expected = detector.read(image).signs[0]
            assert metadata["labels"][actual.scores.argmax()] == expected.label == label
            assert compute_iou(actual.box, np.array(expected.box)) > min_iou


@pytest.mark.parametrize("name", ["format-1-detector", "format-1-timm-detector"])
def test_format_1_detector_exports_and_has_current_tensor_names(run, name, tmp_path, monkeypatch):
    import onnx
    import timm

    from signlens.networks.detector import build_detector
    from signlens.training.detection.transfer import STATE_DICT_PREFIX, export_state_dict

    path = STORED_DIRECTORY / f"{name}.signlens"
    assert run("export", path, "--output", tmp_path).status == 0
    onnx.checker.check_model(tmp_path / "model-int8.onnx")

    create_model = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **options: create_model(name, **options)
    )
    model = signlens.load(path)
    config = model.manifest.get_config(DetectorConfig)
    family = build_settings(model.manifest.architecture, {}).family
    network = build_detector(family, config.network_config, config.input_size, len(model.labels))
    assert {key for key in model.assets if key.startswith(STATE_DICT_PREFIX)} == set(
        export_state_dict(network)
    )


def test_init_transfers_weights_of_shared_labels(detector_path, tmp_path):
    data = synthetic_hands.create_label_directories(tmp_path, {"horns": "horns", "V": "V", "Y": "Y"}, count=2)
    model = signlens.train(data, arch="detector", init=detector_path, size=128, epochs=1, rate=1e-9)
    assert [model.read(synthetic_hands.render_hand(label)).text for label in "VY"] == ["V", "Y"]
    with pytest.raises(signlens.SignlensError, match="only 0% of the weights match"):
        signlens.train(data, arch="yolov3", init=detector_path, **TINY_SETTINGS)


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_resumed_run_equals_uninterrupted_run(small_dataset, optimizer):
    settings = TINY_SETTINGS | {"arch": "yolov5s", "epochs": 4, "optimizer": optimizer, "device": "cpu"}

    def interrupt_training(stage, completed, total):
        if stage == "Epoch 2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        signlens.train(small_dataset, progress=interrupt_training, **settings)
    stages = []
    resumed = signlens.train(small_dataset, progress=lambda stage, *_: stages.append(stage), **settings)
    assert [stage for stage in stages if "Epoch" in stage] == ["Epoch 2", "Epoch 3", "Epoch 4"]
    expected = signlens.train(small_dataset, **settings)
    assert all(np.array_equal(resumed.assets[name], values) for name, values in expected.assets.items())


def test_nan_loss_stops_training_and_saves_recovery_model(small_dataset, monkeypatch):
    def inject_nan(stage, completed, total):
        if stage == "Epoch 2":
            monkeypatch.setattr("signlens.training.detection.losses.OBJECTNESS_LEVEL_WEIGHTS", (np.nan,) * 3)

    with pytest.raises(signlens.SignlensError, match="epoch 3: the object loss is nan") as error:
        signlens.train(small_dataset, arch="yolov5s", epochs=5, progress=inject_nan, **TINY_SETTINGS)
    assert len(signlens.load(str(error.value).partition("--init ")[2]).manifest.history) == 2
    assert any(get_cache_directory("training").glob("*.safetensors"))


def test_paper_recipe_trains_on_irregular_data_and_writes_report(run, tmp_path):
    data = create_yolo_dataset(tmp_path / "data", count=1)
    (data / "1.txt").write_text("0 0.5 0.5 0 0\n")
    synthetic_hands.save_image(data / "large.jpg", cv2.resize(synthetic_hands.render_hand("L"), (5200, 3500)))
    (data / "large.txt").write_text("0 0.5 0.5 0.4 0.5\n")
    synthetic_hands.save_image(data / "empty.jpg", synthetic_hands.render_hand(None))
    (data / "empty.txt").write_text("")
    options = ["--arch", "slr-yolo", "--set", "recipe=paper", "--set", "epochs=2", *TINY_OPTIONS]
    result = run("train", data, "-o", tmp_path / "m.signlens", "--report", tmp_path / "report", *options)
    assert result.status == 0
    assert "boxes with no area" in result.err and "1.jpg" in result.err
    assert signlens.load(tmp_path / "m.signlens").labels == ["L"]
    assert "Training loss" in (tmp_path / "report/report.html").read_text()
    assert (tmp_path / "report/augmented.png").exists()


def test_patience_stops_training_early(tmp_path, monkeypatch):
    from signlens.training.detection import task

    scores = iter([0.5, 0.8, *[0.3] * 50])
    monkeypatch.setattr(task, "compute_map_metrics", lambda detections, samples: {"mAP50": next(scores)})
    monkeypatch.setattr(task, "MIN_BATCHES_PER_VALIDATION", 1)
    data = create_yolo_dataset(tmp_path, 10)
    model = signlens.train(data, arch="yolov3", epochs=50, patience=2, validation=0.5, **TINY_SETTINGS)
    assert [epoch.map50 for epoch in model.manifest.history] == [0.5, 0.8, 0.3, 0.3]
    assert "held-out examples, split by source" in model.manifest.scores[0].data


@pytest.mark.parametrize(
    ("options", "expected_choice"),
    [
        (["--arch", "yolo9"], "yolov4-csp-transformer"),
        (["--arch", "yolov8s", "--set", "cbam=neck"], "ghost"),
        (["--arch", "yolov5s", "--set", "box_loss=l1"], "focal-ciou"),
        (["--arch", "yolov5s", "--set", "device=cuda:99"], "auto, cpu"),
    ],
)
def test_invalid_option_error_lists_valid_choices(run, small_dataset, tmp_path, options, expected_choice):
    result = run("train", small_dataset, "-o", tmp_path / "m.signlens", *options)
    assert result.status == 2
    assert expected_choice in result.err


def test_two_processes_train_one_model(tmp_path):
    data = create_yolo_dataset(tmp_path / "data", 8)
    output = tmp_path / "m.signlens"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["-m", "signlens", "train", data, "-o", output, "--arch=yolov8s", "--set=epochs=3"]
    result = subprocess.run(
        [*torchrun, *rendezvous, *command, *TINY_OPTIONS],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Saved 2 signs") == 1
    assert "2 processes" in result.stderr
    assert len(signlens.load(output).manifest.history) == 3
