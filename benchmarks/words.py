"""Live frames through asl-words, against MediaPipe Hands, which returns only landmarks."""

from functools import partial

import numpy as np

from benchmarks.frames import TWO_HANDS, measure_stream, measure_websocket
from benchmarks.harness import BenchmarkConfig, record_speedup, start_peer
from benchmarks.inputs import iterate_scene_frames
from tests.serving import ServerProcess, encode_jpeg

BOTH_MODELS = "Two hands, `asl-words` and `asl-alphabet`"


def benchmark_frames(config: BenchmarkConfig) -> None:
    images = list(iterate_scene_frames("two-hands"))
    np.save(path := config.temporary_directory / "frames.npy", images)
    server_options = "--model", "asl-words", "--model", "asl-alphabet"
    with (
        start_peer(config, "mediapipe") as peer,
        ServerProcess(config.temporary_directory / "vocabularies", *server_options) as server,
    ):
        runners = {
            ("Two hands, `asl-words`", "Python"): partial(measure_stream, path, ["asl-words"]),
            (BOTH_MODELS, "Python"): partial(measure_stream, path, ["asl-words", "asl-alphabet"]),
            (BOTH_MODELS, "WebSocket"): partial(measure_websocket, server, [*map(encode_jpeg, images)]),
        }
        rounds = [
            [peer(paths=[path])["seconds"], *(run()["seconds"] for run in runners.values())]
            for _ in range(config.round_count)
        ]
    peer_seconds, *columns = zip(*rounds, strict=True)
    for key, seconds in zip(runners, columns, strict=True):
        record_speedup("frames", (*key, TWO_HANDS), peer_seconds, seconds)
