"""Train every torch architecture for a few steps on a GPU: python -m benchmarks.gpu [ARCH]...

It needs no data and downloads nothing: inputs are synthetic, and timm backbones have random weights. For
each architecture it checks that the loss falls and that the result exports to ONNX, and prints the
throughput of the fastest epoch. The exit status is 1 if any check fails.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import timm
import torch
from torch import nn

from signlens.networks.backbones import ImageClassifier
from signlens.networks.bilstm import BiLstm
from signlens.networks.detector import DecodedDetector, build_detector
from signlens.training.classification import ClassificationTask
from signlens.training.detection.augmentation import DetectionAugmenter
from signlens.training.detection.dataset import DetectionSample
from signlens.training.detection.settings import DETECTORS, DetectorSettings, SlrYoloSettings
from signlens.training.detection.task import create_detection_loop
from signlens.training.devices import select_device
from signlens.training.loop import LoopConfig, TrainingLoop
from signlens.training.onnx_export import export_onnx
from signlens.training.settings import HandsSettings

CLASS_COUNT = 3
EPOCH_COUNT = 4


@dataclass(frozen=True)
class Workload:
    create_loop: Callable[[], TrainingLoop]
    samples_per_epoch: int
    export_network: Callable[[nn.Module], np.ndarray]


def create_detection_samples(count: int) -> list[DetectionSample]:
    """Return noise images with one ellipse each, whose colour channel is its class index."""
    rng = np.random.default_rng(0)
    samples = []
    for index in range(count):
        image = rng.integers(80, size=(240, 320, 3), dtype=np.uint8)
        center = rng.integers(80, (240, 160))
        radii = rng.integers(40, 70, 2)
        class_index = index % CLASS_COUNT
        color = (255 * np.eye(3)[class_index]).tolist()
        cv2.ellipse(image, center.tolist(), radii.tolist(), 0, 0, 360, color, -1)
        box = np.concatenate([center - radii, center + radii], dtype=float)
        samples.append(DetectionSample(image, box[np.newaxis], np.array([class_index])))
    return samples


def create_detector_workload(
    settings_type: type[DetectorSettings], overrides: dict[str, object], device: str, batch_count: int
) -> Workload:
    settings = settings_type.model_validate({"epochs": EPOCH_COUNT, "device": device} | overrides)
    samples = create_detection_samples(batch_count * settings.batch_size)
    size = settings.input_size

    def create_loop() -> TrainingLoop:
        network = build_detector(settings.family, settings.network_config, size, CLASS_COUNT)
        return create_detection_loop(network, settings, DetectionAugmenter(samples, settings), samples[:8])

    def export_network(network: nn.Module) -> np.ndarray:
        inputs = {"picture": torch.zeros(1, size, size, 3)}
        return export_onnx(DecodedDetector(network), inputs, ["boxes", "scores"], dynamic_batch=False)

    return Workload(create_loop, len(samples), export_network)


def create_classifier_workload(
    build_network: Callable[[], nn.Module], batch_shape: tuple[int, ...], device: str, batch_count: int
) -> Workload:
    """The task is to memorize one random batch."""
    inputs = np.random.default_rng(0).standard_normal(batch_shape, np.float32)
    batch = inputs, np.arange(len(inputs)) % CLASS_COUNT

    def create_loop() -> TrainingLoop:
        network = build_network()
        optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
        config = LoopConfig(batches_per_epoch=batch_count, epochs=EPOCH_COUNT, device=device)
        return TrainingLoop(network, [optimizer], ClassificationTask(itertools.repeat(batch)), config)

    def export_network(network: nn.Module) -> np.ndarray:
        return export_onnx(network, {"inputs": torch.from_numpy(inputs[:1])}, ["logits"], dynamic_batch=False)

    return Workload(create_loop, batch_count * len(inputs), export_network)


def list_workloads() -> dict[str, Callable[[str, int], Workload]]:
    classifiers = {
        "cnn": (partial(ImageClassifier, HandsSettings().backbone, CLASS_COUNT), (32, 128, 128, 3)),
        "vgg16-bilstm": (partial(BiLstm, 25_088, 128, CLASS_COUNT, 0.5), (16, 12, 25_088)),
        "cnn-bilstm": (partial(BiLstm, 960, 128, CLASS_COUNT, 0.5), (16, 12, 960)),
    }
    workloads = {name: partial(create_classifier_workload, *spec) for name, spec in classifiers.items()}
    for settings_type in DETECTORS:
        workloads[settings_type.architecture] = partial(
            create_detector_workload, settings_type, {"graph": True}
        )
    workloads["slr-yolo-eager"] = partial(create_detector_workload, SlrYoloSettings, {"graph": False})
    workloads["slr-yolo-paper"] = partial(create_detector_workload, SlrYoloSettings, {"recipe": "paper"})
    return workloads


def run_workload(workload: Workload) -> str:
    """Train with one interruption and a resume from the checkpoint. Return the cells of a table row."""
    timestamps: dict[int, float] = {}

    def interrupt_second_epoch(stage: str, completed: float, total: float | None) -> None:
        if stage.startswith("Epoch 2"):
            raise InterruptedError

    def record_timestamp(stage: str, completed: float, total: float | None) -> None:
        timestamps[loop.state.progress.epoch_count] = time.perf_counter()

    with tempfile.TemporaryDirectory() as directory:
        checkpoint_path = Path(directory) / "checkpoint.safetensors"
        torch.manual_seed(0)
        with contextlib.suppress(InterruptedError):
            workload.create_loop().run_training(checkpoint_path, interrupt_second_epoch)
        loop = workload.create_loop()
        network = loop.run_training(checkpoint_path, record_timestamp)
    assert min(timestamps) == 1, "the run did not resume from its checkpoint"
    first_loss, *_, last_loss = (epoch["loss"] for epoch in loop.state.progress.history)
    assert last_loss < first_loss, f"the loss rose from {first_loss:.3f} to {last_loss:.3f}"
    graph = workload.export_network(network)
    throughput = workload.samples_per_epoch / float(np.diff(list(timestamps.values())).min())
    precision = "bf16" if loop.is_bf16 else "f32"
    return f"{precision} | {first_loss:.3f} | {last_loss:.3f} | {throughput:.0f} | {graph.nbytes / 1e6:.1f}"


@contextlib.contextmanager
def disable_pretrained_weights() -> Iterator[None]:
    create_model = timm.create_model

    def create_untrained_model(name: str, **options: object) -> nn.Module:
        return create_model(name, **options | {"pretrained": False})

    with mock.patch.object(timm, "create_model", create_untrained_model):
        yield


def main() -> int:
    workloads = list_workloads()
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ARCH", help=f"{', '.join(workloads)}; by default all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, default=16, help="batches in an epoch")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(workloads):
        parser.error(f"unknown architecture: {', '.join(sorted(unknown_names))}")
    device = select_device(arguments.device)
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{device_name}, torch {torch.__version__}")
    print("| Architecture | Precision | First loss | Last loss | Samples/s | ONNX MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    failure_count = 0
    with disable_pretrained_weights():
        for name in arguments.names or workloads:
            try:
                cells = run_workload(workloads[name](arguments.device, arguments.batches))
            except Exception:
                cells = "failed"
                failure_count += 1
                traceback.print_exc(limit=-4)
            print(f"| {name} | {cells} |", flush=True)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
