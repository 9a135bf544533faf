"""Runs experiments in several processes, which keeps a GPU busy while some of them score or load."""

import json
import multiprocessing
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from signlens.core.files import write_text

Scores = dict[str, dict[str, Any]]
"""By job key."""


@dataclass(frozen=True)
class Job:
    key: str
    function: Callable[[], dict[str, Any]]
    dependency_key: str | None = None


def load_scores(path: Path) -> Scores:
    return json.loads(path.read_text()) if path.exists() else {}


def run_jobs(jobs: Sequence[Job], scores_path: Path, process_count: int, max_seconds: float) -> int:
    """Run `jobs` in order, and store each result at once. None starts after `max_seconds`.

    Returns the number of jobs that failed or did not start.
    """
    deadline = time.monotonic() + max_seconds
    scores = load_scores(scores_path)
    pending = list(jobs)
    running: dict[Future[dict[str, Any]], str] = {}
    unfinished_keys = {job.key for job in jobs}
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as executor:
        while True:
            ready = [job for job in pending if job.dependency_key not in unfinished_keys]
            if time.monotonic() < deadline:
                for job in ready[: process_count - len(running)]:
                    running[executor.submit(job.function)] = job.key
                    pending.remove(job)
            if not running:
                return len(unfinished_keys)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                if error := future.exception():
                    print(f"{key} failed:", *traceback.format_exception(error), flush=True)
                    continue
                scores[key] = future.result()
                unfinished_keys.remove(key)
                print(key, scores[key], flush=True)
                lines = (f" {json.dumps(name)}: {json.dumps(scores[name])}" for name in sorted(scores))
                write_text(scores_path, "{\n" + ",\n".join(lines) + "\n}\n")
