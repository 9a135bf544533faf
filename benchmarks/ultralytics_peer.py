"""Times Ultralytics in its own environment, offline. It serves the JSON requests of a benchmark on stdin."""

import contextlib
import functools
import json
import os
import socket
import sys
import time

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
sys.modules["openvino_telemetry"] = None
socket.getaddrinfo = lambda *arguments, **options: []  # it looks up fonts even in offline mode
responses = sys.stdout
sys.stdout = sys.stderr

import numpy as np  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402

settings.update(sync=False)


@functools.cache
def load_openvino_model() -> YOLO:
    """It is untrained, so it detects nothing and has the least post-processing."""
    return YOLO(YOLO("yolo26n.yaml").export(format="openvino", imgsz=320), task="detect")


def measure_inference(frames_path: str) -> float:
    """Return the seconds per frame."""
    model = load_openvino_model()
    frames = np.load(frames_path)
    for frame in frames[:5]:
        model.predict(frame, imgsz=320, verbose=False)
    start_time = time.perf_counter()
    for frame in frames:
        model.predict(frame, imgsz=320, verbose=False)
    return (time.perf_counter() - start_time) / len(frames)


def measure_training(
    data: str, input_size: int, batch_size: int, warmup_batches: int, timed_batches: int, device: str = "cpu"
) -> float:
    """Return the seconds per training image."""
    model = YOLO("yolov8s.yaml")
    batch_end_times = []
    gpu_options = {}
    if device != "cpu":
        YOLO("yolo26n.yaml").save("yolo26n.pt")  # its mixed precision check would download this file
        # As in a long run: decoded images in RAM, and gradients accumulated as they are after the warm-up.
        gpu_options = {"cache": "ram", "optimizer": "SGD", "warmup_epochs": 0, "deterministic": False}

    def record_batch(trainer: object) -> None:
        if gpu_options and len(batch_end_times) in (warmup_batches, warmup_batches + timed_batches):
            torch.cuda.synchronize()
        batch_end_times.append(time.perf_counter())
        if len(batch_end_times) > warmup_batches + timed_batches:
            raise StopIteration

    model.add_callback("on_train_batch_end", record_batch)
    with contextlib.suppress(StopIteration):
        model.train(
            data=data,
            imgsz=input_size,
            batch=batch_size,
            device=device,
            plots=False,
            pretrained=False,
            val=False,
            **gpu_options,
        )
    return (batch_end_times[-1] - batch_end_times[warmup_batches]) / timed_batches / batch_size


for line in sys.stdin:
    request = json.loads(line)
    measure = measure_inference if "frames_path" in request else measure_training
    print(measure(**request), file=responses, flush=True)
