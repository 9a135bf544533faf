"""Training throughput beside Ultralytics, and latency, on a CUDA device: python -m benchmarks.gpu_speed

Inputs are synthetic. The GPU must be otherwise idle.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from benchmarks.gpu import CLASS_COUNT, create_detection_samples
from signlens.networks.blocks import ConvBnAct
from signlens.networks.detector import DecodedDetector, build_detector
from signlens.training.detection.augmentation import DetectionAugmenter
from signlens.training.detection.dataset import DetectionSample
from signlens.training.detection.task import create_detection_loop
from signlens.training.train import build_settings

BATCH_SIZES = 8, 64  # SLR-YOLO's, and one that fills a GPU
SAMPLE_COUNT = 1536
LATENCY_CASES = {"slr-yolo": {}, "yolov8s": {}, "yolov4-csp-transformer": {"width": 1}}


def measure_training(samples: Sequence[DetectionSample], batch_size: int) -> float:
    """Return the images per second of `yolov8s` with SLR-YOLO's recipe, after one epoch of warm-up."""
    settings = build_settings(
        "yolov8s", {"recipe": "paper", "batch": batch_size, "epochs": 2, "calm": 0, "graph": True}
    )
    network = build_detector(settings.family, settings.network_config, settings.input_size, CLASS_COUNT)
    loop = create_detection_loop(network, settings, DetectionAugmenter(samples, settings), [])
    epoch_end_times = {}
    loop.run_training(progress=lambda stage, *_: epoch_end_times.update({stage: time.perf_counter()}))
    return len(samples) / float(np.ptp(list(epoch_end_times.values())))


def write_yolo_dataset(samples: Sequence[DetectionSample], directory: Path) -> Path:
    for name in "images", "labels":
        (directory / name).mkdir()
    for index, sample in enumerate(samples):
        cv2.imwrite(str(directory / f"images/{index}.jpg"), sample.image)
        corners = sample.boxes.reshape(2, 2) / sample.image.shape[1::-1]
        values = [*sample.class_indices, *corners.mean(axis=0), *np.ptp(corners, axis=0)]
        (directory / f"labels/{index}.txt").write_text(" ".join(map(str, values)))
    (directory / "validation.txt").write_text("./images/0.jpg\n")
    names = list(map(str, range(CLASS_COUNT)))
    config = {"path": str(directory), "train": "images", "val": "validation.txt", "names": names}
    (directory / "data.yaml").write_text(json.dumps(config))
    return directory / "data.yaml"


def measure_peer_training(python: str, samples: Sequence[DetectionSample]) -> list[float]:
    """Return Ultralytics' images per second for each of BATCH_SIZES, in the last two thirds of an epoch."""
    with tempfile.TemporaryDirectory() as directory:
        data = write_yolo_dataset(samples, Path(directory))
        requests = [
            {
                "data": str(data),
                "input_size": 640,
                "batch_size": batch_size,
                "warmup_batches": len(samples) // batch_size // 3,
                "timed_batches": 2 * len(samples) // batch_size // 3 - 1,
                "device": "0",
            }
            for batch_size in BATCH_SIZES
        ]
        output = subprocess.check_output(
            [python, Path(__file__).with_name("ultralytics_peer.py")],
            input="\n".join(map(json.dumps, requests)),
            cwd=directory,
            text=True,
        )
    return [1 / float(line) for line in output.split()]


def measure_milliseconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(50):
        start_time = time.perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


@torch.no_grad()
def measure_latency(arch: str, overrides: dict[str, int]) -> tuple[float, float]:
    """Return the milliseconds for one image in f16, without NMS: in eager mode, and as a CUDA graph."""
    settings = build_settings(arch, {"recipe": "paper"} | overrides)
    size = settings.input_size
    network = DecodedDetector(build_detector(settings.family, settings.network_config, size, 26)).eval()
    for block in [module for module in network.modules() if isinstance(module, ConvBnAct)]:
        block[0], block[1] = nn.utils.fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    network.to("cuda", torch.float16, memory_format=torch.channels_last)
    image = 255 * torch.rand(1, size, size, 3, device="cuda", dtype=torch.float16)
    eager_milliseconds = measure_milliseconds(lambda: network(image))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        network(image)
    return eager_milliseconds, measure_milliseconds(graph.replay)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_speed", description=__doc__)
    parser.add_argument("--peer", default=sys.executable, help="a Python interpreter that has ultralytics")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for arch, overrides in LATENCY_CASES.items():
        eager, graphed = measure_latency(arch, overrides)
        print(f"{arch}: {eager:.1f} ms eager, {graphed:.1f} ms as a CUDA graph", flush=True)
    samples = create_detection_samples(SAMPLE_COUNT)
    for batch_size in BATCH_SIZES:
        print(
            f"signlens, batch {batch_size}: {measure_training(samples, batch_size):.0f} images/s", flush=True
        )
    for batch_size, throughput in zip(
        BATCH_SIZES, measure_peer_training(arguments.peer, samples), strict=True
    ):
        print(f"Ultralytics, batch {batch_size}: {throughput:.0f} images/s")


if __name__ == "__main__":
    main()
