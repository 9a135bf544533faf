"""Files against a loop of OpenCV and MediaPipe Hands. Both sides decode, and commands include start-up."""

import json
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

import signlens
from benchmarks.frames import ONE_HAND, TWO_HANDS
from benchmarks.harness import SIGNLENS, BenchmarkConfig, measure_seconds, record_speedup, run_command
from benchmarks.inputs import write_photos, write_video
from signlens.core.parallel import map_in_threads
from tests.serving import ServerProcess

MAX_CONCURRENCY = 2  # the server's limit on a small machine
WORKLOADS: dict[str, tuple[str, Callable[[Path], list[Path]]]] = {
    "short-video": ("3 s of 720p video", partial(write_video, seconds=3)),
    "long-video": ("30 s of 720p video", partial(write_video, seconds=30)),
    "one-photo": ("One VGA photo", partial(write_photos, count=1)),
    "many-photos": ("1,000 VGA photos", partial(write_photos, count=1000)),
    "large-photos": ("40 photos of 18 megapixels", partial(write_photos, count=40, size=(5184, 3456))),
}


def measure_peer(config: BenchmarkConfig, paths: list[Path], max_hands: int) -> tuple[float, float]:
    """Return the seconds of the peer's whole process, and of its loop alone."""
    start_time = time.perf_counter()
    result = json.loads(run_command(*config.get_peer_command("mediapipe"), max_hands, *paths))
    return time.perf_counter() - start_time, result["seconds"] * result["image_count"]


def read_concurrently(read_file: Callable[[Path], object], paths: list[Path]) -> None:
    list(map_in_threads(read_file, paths, min(MAX_CONCURRENCY, len(paths))))


def run_read_command(paths: list[Path], output_directory: Path) -> None:
    shutil.rmtree(output_directory, ignore_errors=True)
    source = paths[0] if len(paths) == 1 else paths[0].parent
    output_format = "srt" if paths[0].suffix == ".mp4" else "json"
    run_command(*SIGNLENS, "read", source, "--format", output_format, "--output", f"{output_directory}/")


def benchmark_workload(name: str, config: BenchmarkConfig) -> None:
    title, write_inputs = WORKLOADS[name]
    (input_directory := config.temporary_directory / "inputs").mkdir()
    paths = write_inputs(input_directory)
    reader = signlens.Reader([signlens.load()], parallel=len(paths) > 1)
    peer_rounds = defaultdict(list)
    signlens_rounds = defaultdict(list)
    with (
        ServerProcess(config.temporary_directory / "vocabularies") as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as client,
    ):

        def post_file(path: Path) -> None:
            client.post("api/read", content=path.read_bytes()).raise_for_status()

        reader.read(paths[0])
        post_file(paths[0])
        interfaces = {
            "Python": partial(read_concurrently, reader.read, paths),
            "HTTP": partial(read_concurrently, post_file, paths),
            "Command": partial(run_read_command, paths, config.temporary_directory / "results"),
        }
        peers = {TWO_HANDS: 2, ONE_HAND: 1}
        if config.commands_only:
            del interfaces["Python"], interfaces["HTTP"], peers[ONE_HAND]
        for _ in range(config.round_count):
            for peer_name, max_hands in peers.items():
                peer_rounds[peer_name].append(measure_peer(config, paths, max_hands))
            for interface, run in interfaces.items():
                signlens_rounds[interface].append(measure_seconds(run))
    for peer_name, rounds in peer_rounds.items():
        process_seconds, loop_seconds = zip(*rounds, strict=True)
        for interface, seconds in signlens_rounds.items():
            peer_seconds = process_seconds if interface == "Command" else loop_seconds
            record_speedup("files", (title, interface, peer_name), peer_seconds, seconds)
