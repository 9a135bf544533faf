"""Writing and reading .pose files, and exported models in a browser."""

import json
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import signlens
from benchmarks.frames import TWO_HANDS
from benchmarks.harness import (
    DOCUMENT,
    FPS,
    SIGNLENS,
    BenchmarkConfig,
    measure_seconds,
    record_speedup,
    run_command,
)
from benchmarks.inputs import SCENES, write_video
from recipes.data import DATA
from recipes.doc_tables import update_table
from signlens.core.poses import PoseSequence
from signlens.media.pose_files import write_pose_file
from tests.example_page import open_example_page, read_recording

SCENES_BY_MODEL = {
    "asl-alphabet": "spelling",
    "asl-digits": "one-hand",
    "isl-emergency": "two-hands",
    "asl-words": "two-hands",
}
CORPUS_FILE_COUNT = 20
FILE_SECONDS = 180


def save_poses(poses: PoseSequence, path: Path) -> None:
    with path.open("wb") as file:
        write_pose_file(file, poses)


def track_scene(scene_name: str, seconds: int) -> PoseSequence:
    """Return the landmarks of the scene's first clip, repeated for `seconds`."""
    poses = signlens.extract_poses(min(DATA.glob(SCENES[scene_name].pattern)))
    indices = np.arange(seconds * FPS)
    return replace(poses[indices % len(poses)], timestamps=indices / FPS)


def benchmark_writing(config: BenchmarkConfig) -> None:
    output_path = config.temporary_directory / "v.pose"
    for name in ("one-hand", "spelling", "two-hands"):
        (path,) = write_video(config.temporary_directory, 30, name)
        rounds = []
        for _ in range(config.round_count):
            start_time = time.perf_counter()
            peer = json.loads(run_command(*config.get_peer_command("mediapipe"), 2, path))
            process_seconds = time.perf_counter() - start_time
            command_seconds = measure_seconds(
                run_command, *SIGNLENS, "read", path, "-o", output_path, "--overwrite"
            )
            start_time = time.perf_counter()
            save_poses(signlens.extract_poses(path), output_path)
            python_seconds = time.perf_counter() - start_time
            rounds.append(
                (peer["seconds"] * peer["image_count"], python_seconds, process_seconds, command_seconds)
            )
        columns = list(zip(*rounds, strict=True))
        title = SCENES[name].title
        record_speedup("landmarks-writing", (title, "Python", TWO_HANDS), *columns[:2])
        record_speedup("landmarks-writing", (title, "Command", TWO_HANDS), *columns[2:])


def benchmark_detection_rate(config: BenchmarkConfig) -> None:
    """On the original clips. After a cut to another person, the tracker ignores new hands for 1.5 s."""
    for name, stride in {"asl-spelling": 8, "asl-words-popsign": 10, "home-gestures": 15}.items():
        paths = sorted((DATA / name).rglob("*.mp4"))[::stride]
        peer = json.loads(run_command(*config.get_peer_command("mediapipe"), 2, *paths))
        has_hand = np.concatenate([signlens.extract_poses(path).has_hand for path in paths])
        rates = peer["frames_with_hand"] / peer["image_count"], has_hand.mean()
        row = [f"`{name}`", len(paths), peer["image_count"], *(f"{rate:.1%}" for rate in rates)]
        update_table(DOCUMENT, "landmarks-found", ["Data", "Clips", "Frames", "MediaPipe", "signlens"], [row])


def benchmark_reading(config: BenchmarkConfig) -> None:
    (corpus := config.temporary_directory / "corpus").mkdir()
    header = ["Model", "Interface", "Workload", "Times real time"]
    for name, scene_name in SCENES_BY_MODEL.items():
        model = signlens.load(name)
        save_poses(track_scene(scene_name, FILE_SECONDS), path := config.temporary_directory / "v.pose")
        seconds = statistics.median(measure_seconds(model.read, path) for _ in range(config.round_count))
        rows = [[f"`{name}`", "Python", f"{FILE_SECONDS // 60} minutes", round(FILE_SECONDS / seconds)]]
        if name == "asl-alphabet":
            for index in range(CORPUS_FILE_COUNT):
                shutil.copyfile(path, corpus / f"{index}.pose")
            seconds = measure_seconds(
                run_command, *SIGNLENS, "read", corpus, "-f", "eaf", "-o", corpus / "results"
            )
            workload = f"{CORPUS_FILE_COUNT} such files"
            rows.append([f"`{name}`", "Command", workload, round(CORPUS_FILE_COUNT * FILE_SECONDS / seconds)])
        update_table(DOCUMENT, "landmarks-reading", header, rows, key_columns=2)


def benchmark_browser(config: BenchmarkConfig) -> None:
    for name, scene_name in SCENES_BY_MODEL.items():
        model = signlens.load(name)
        (directory := config.temporary_directory / name).mkdir()
        with open_example_page(model, directory) as driver:
            _, milliseconds = read_recording(driver, track_scene(scene_name, 40), directory / "a.json")
        row = [
            f"`{name}`",
            f"{(directory / 'model/model.onnx').stat().st_size / 1e6:.2f} MB",
            f"{milliseconds} ms",
        ]
        update_table(DOCUMENT, "landmarks-browser", ["Model", "Graph", "Time a frame"], [row])
