"""Live frames against MediaPipe Hands, which gets decoded frames and returns only landmarks."""

import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

import signlens
from benchmarks.harness import FPS, BenchmarkConfig, measure_seconds, record_speedup, start_peer
from benchmarks.inputs import SCENES, iterate_scene_frames
from signlens.core.model_names import DEFAULT_MODEL
from tests.serving import ServerProcess, encode_jpeg

TWO_HANDS = "MediaPipe, 2 hands"
ONE_HAND = "MediaPipe, 1 hand"
AVX2 = "Python, AVX2 in f32"


def measure_stream(frames_path: Path, model_names: Sequence[str] = (DEFAULT_MODEL,)) -> dict[str, float]:
    """Return the means per frame, with the same keys as the peer."""
    images = np.load(frames_path)
    reader = signlens.Reader(model_names)
    reader.stream().push(images[0], 0)
    stream = reader.stream()
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    hand_counts = [len(stream.push(image, index / FPS).hands) for index, image in enumerate(images)]
    return {
        "seconds": (time.perf_counter() - start_time) / len(images),
        "cpu_seconds": (time.process_time() - start_cpu_time) / len(images),
        "hand_count": np.mean(hand_counts),
    }


def measure_websocket(server: ServerProcess, jpegs: Sequence[bytes]) -> dict[str, float]:
    """Return the mean round trip from sending a JPEG to receiving its update."""
    with connect(server.stream_url, proxy=None, compression=None) as socket:
        start_time = time.perf_counter()
        for index, frame in enumerate(jpegs):
            socket.send(json.dumps({"seconds": index / FPS}))
            socket.send(frame)
            socket.recv()
        return {"seconds": (time.perf_counter() - start_time) / len(jpegs)}


def _restrict_to_avx2() -> None:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"


def benchmark_scene(name: str, config: BenchmarkConfig) -> None:
    scene = SCENES[name]
    images = list(iterate_scene_frames(name))
    np.save(path := config.temporary_directory / "frames.npy", images)
    with ExitStack() as stack:
        peer = stack.enter_context(start_peer(config, "mediapipe"))
        runners = {TWO_HANDS: partial(peer, paths=[path]), "Python": partial(measure_stream, path)}
        if scene.hand_count == 1:
            server = stack.enter_context(ServerProcess(config.temporary_directory / "vocabularies"))
            avx2_process = stack.enter_context(
                ProcessPoolExecutor(1, get_context("spawn"), _restrict_to_avx2)
            )
            runners |= {
                ONE_HAND: partial(peer, paths=[path], max_hands=1),
                AVX2: lambda: avx2_process.submit(measure_stream, path).result(),
                "WebSocket": partial(measure_websocket, server, [*map(encode_jpeg, images)]),
            }
        rounds = [{side: run() for side, run in runners.items()} for _ in range(config.round_count)]

    def get_column(side: str, key: str = "seconds") -> list[float]:
        return [results[side][key] for results in rounds]

    print(
        "Hands per frame:", {side: round(rounds[0][side]["hand_count"], 2) for side in (TWO_HANDS, "Python")}
    )
    for peer_name in [side for side in (TWO_HANDS, ONE_HAND) if side in runners]:
        for interface in [side for side in ("Python", AVX2, "WebSocket") if side in runners]:
            key = (scene.title, interface, peer_name)
            record_speedup("frames", key, get_column(peer_name), get_column(interface))
        if scene.hand_count == 1:
            key = (scene.title, "Python, CPU time", peer_name)
            record_speedup(
                "frames", key, get_column(peer_name, "cpu_seconds"), get_column("Python", "cpu_seconds")
            )


def benchmark_moving_signs(config: BenchmarkConfig) -> None:
    """Compare `isl-emergency` with the VGG16-BiLSTM paper's feature extractor. It needs the train extra."""
    import timm
    import torch

    np.save(path := config.temporary_directory / "frames.npy", list(iterate_scene_frames("two-hands")))
    extract_features = torch.inference_mode()(timm.create_model("vgg16").features.eval())
    batch = torch.rand(1, 3, 224, 224)
    rounds = [
        (
            min(measure_seconds(extract_features, batch) for _ in range(3)),
            measure_stream(path, ["isl-emergency"])["seconds"],
        )
        for _ in range(config.round_count)
    ]
    key = ("Two hands, `isl-emergency`", "Python", "VGG-16 in f32")
    record_speedup("frames", key, *zip(*rounds, strict=True))
