"""Peer processes, timers, and the speedup rows of docs/speed.md."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipes.doc_tables import update_table

FPS = 30
DOCUMENT = "speed.md"
SIGNLENS = [sys.executable, "-m", "signlens"]
PeerClient = Callable[..., Any]
"""Sends its keyword arguments to a peer, and returns the peer's measurement."""


@dataclass(frozen=True)
class BenchmarkConfig:
    temporary_directory: Path
    round_count: int
    peer_interpreters: dict[str, Path]
    """By peer name: the Python of the environment that has the peer."""
    detector_path: Path | None
    minutes: float
    commands_only: bool = False
    """Whether the group `files` times only the command, against MediaPipe with two hands allowed."""

    def get_peer_command(self, peer: str) -> list[Path]:
        return [self.peer_interpreters[peer], Path(__file__).with_name(f"{peer}_peer.py")]


@contextmanager
def start_peer(config: BenchmarkConfig, peer: str) -> Iterator[PeerClient]:
    """Run `peer` in its own process, which times each request itself."""
    log_path = config.temporary_directory / f"{peer}.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            config.get_peer_command(peer),
            cwd=config.temporary_directory,
            env=os.environ | {"YOLO_CONFIG_DIR": str(config.temporary_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):

        def send_request(**request: object) -> object:
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            if not (response := process.stdout.readline()):
                raise RuntimeError(f"{peer} exited:\n{log_path.read_text()}")
            return json.loads(response)

        yield send_request


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def run_command(*command: object) -> bytes:
    """Return the command's standard output."""
    return subprocess.run([*map(str, command)], check=True, capture_output=True).stdout


def record_speedup(
    marker: str, key: tuple[str, str, str], peer_seconds: Sequence[float], signlens_seconds: Sequence[float]
) -> None:
    """Write a row to the table `marker`. `key` is the workload, the signlens interface and the peer.

    The times are by round. Each ratio is of two consecutive measurements, which cancels slow drift.
    """
    ratios = sorted(peer / own for peer, own in zip(peer_seconds, signlens_seconds, strict=True))
    speedup = f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
    header = ["Workload", "Interface", "Peer", "Peer's time", "signlens", "Speedup (range)"]
    row = [*key, format_median_time(peer_seconds), format_median_time(signlens_seconds), speedup]
    update_table(DOCUMENT, marker, header, [row], key_columns=len(key))


def format_median_time(seconds: Sequence[float]) -> str:
    median = statistics.median(seconds)
    return f"{1000 * median:.1f} ms" if median < 0.5 else f"{median:.1f} s"
