"""Run the papers' experiments that have no stored scores, or regenerate the tables of docs/papers.md."""

import argparse
import math
import sys
from functools import partial
from pathlib import Path

from recipes.papers import bilstm
from recipes.papers.archives import ARCHIVE_BUILDERS, load_archive
from recipes.papers.detectors import get_weights_path, run_detector
from recipes.papers.experiments import list_runs
from recipes.papers.scheduler import Job, Scores, load_scores, run_jobs
from recipes.papers.tables import write_tables

SCORES_PATH = Path(__file__).with_name("scores.json")


def list_jobs(scores: Scores, device: str) -> list[Job]:
    """A pretraining with stored scores runs again if its weights are needed and are not in the cache."""
    runs = [run for run in list_runs() if run.key not in scores]
    bases = [run.base for run in runs if run.base and not get_weights_path(run.base).exists()]
    jobs = [
        Job(run.key, partial(run_detector, run, device), run.base and run.base.key) for run in bases + runs
    ]
    jobs[len(bases) : len(bases)] = [
        Job(key, partial(function, device))
        for key, function in bilstm.EXPERIMENTS.items()
        if key not in scores
    ]
    return list({job.key: job for job in jobs}.values())


def main() -> int:
    parser = argparse.ArgumentParser("python -m recipes.papers", description=__doc__)
    parser.add_argument("command", choices=["prepare", "train", "tables"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no run after this time")
    parser.add_argument("--only", default="", help="run the experiments whose key contains this text")
    parser.add_argument("--scores", type=Path, default=SCORES_PATH)
    arguments = parser.parse_args()
    if arguments.command == "tables":
        write_tables(load_scores(arguments.scores))
        return 0
    for name in ARCHIVE_BUILDERS:
        load_archive(name)
    if arguments.command == "prepare":
        return 0
    jobs = list_jobs(load_scores(arguments.scores), arguments.device)
    jobs = [job for job in jobs if arguments.only in job.key]
    return int(run_jobs(jobs, arguments.scores, arguments.processes, arguments.seconds) > 0)


if __name__ == "__main__":
    sys.exit(main())
