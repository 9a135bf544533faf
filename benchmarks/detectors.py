"""Detectors against Ultralytics."""

import contextlib
import json
import shutil
import string
import time
from pathlib import Path

import numpy as np

import signlens
from benchmarks.harness import BenchmarkConfig, measure_seconds, record_speedup, start_peer
from benchmarks.inputs import VGA, iterate_scene_frames, letterbox_image
from recipes.data import DATA
from signlens.media import open_photo

INPUT_SIZE = 128
BATCH_SIZE = 32
WARMUP_BATCHES = 2
TIMED_BATCHES = 12


def benchmark_inference(config: BenchmarkConfig) -> None:
    """A briefly trained detector is slower than a converged one, since low scores trigger refinement."""
    if config.detector_path:
        model = signlens.load(config.detector_path)
    else:
        model = signlens.train(DATA / "asl-letters-yolo", arch="detector", minutes=3)
    photos = sorted((DATA / "asl-letters-strangers").glob("?/*.jpg"))[::4]
    workloads = {
        "720p frame to boxes": list(iterate_scene_frames("spelling", 120)),
        "VGA frame to boxes": [letterbox_image(open_photo(path).image, VGA) for path in photos],
    }
    with start_peer(config, "ultralytics") as peer:
        for title, images in workloads.items():
            np.save(path := config.temporary_directory / "frames.npy", images)
            model.read(images[0])
            rounds = [
                (peer(frames_path=path), measure_seconds(list, map(model.read, images)) / len(images))
                for _ in range(config.round_count)
            ]
            record_speedup("detectors", (title, "Python", "YOLO26n"), *zip(*rounds, strict=True))


def measure_training(data: Path) -> float:
    """Return the seconds per training image."""
    batch_end_times = []

    def record_batch(stage: str, done: float, total: float | None) -> None:
        if stage.startswith("Epoch"):
            batch_end_times.append(time.perf_counter())
        if len(batch_end_times) > WARMUP_BATCHES + TIMED_BATCHES:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        signlens.train(
            data, arch="yolov8s", recipe="paper", size=INPUT_SIZE, batch=BATCH_SIZE, progress=record_batch
        )
    return (batch_end_times[-1] - batch_end_times[WARMUP_BATCHES]) / TIMED_BATCHES / BATCH_SIZE


def benchmark_training(config: BenchmarkConfig) -> None:
    data = config.temporary_directory / "letters"
    shutil.copytree(DATA / "asl-letters-yolo/train", data / "train", copy_function=shutil.copyfile)
    dataset_config = {
        "path": str(data),
        "train": "train",
        "val": "train",
        "names": list(string.ascii_uppercase),
    }
    (data / "data.yaml").write_text(json.dumps(dataset_config))
    request = {
        "data": data / "data.yaml",
        "input_size": INPUT_SIZE,
        "batch_size": BATCH_SIZE,
        "warmup_batches": WARMUP_BATCHES,
        "timed_batches": TIMED_BATCHES,
    }
    with start_peer(config, "ultralytics") as peer:
        rounds = [(peer(**request), measure_training(data)) for _ in range(config.round_count)]
    record_speedup("detectors", ("Training, per image", "Python", "YOLOv8s"), *zip(*rounds, strict=True))
