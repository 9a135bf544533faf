"""Time and memory of the commands that have no peer, on small and large inputs."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.harness import (
    DOCUMENT,
    SIGNLENS,
    BenchmarkConfig,
    format_median_time,
    measure_seconds,
    run_command,
)
from benchmarks.inputs import write_photos, write_video
from recipes.data import DATA
from recipes.doc_tables import update_table

# Title, data set, and the number of labels and of files per label; None for the whole data set.
TRAINING_SETS = {
    "digits": ("50 photos of `asl-digits`", "asl-digits", (10, 5)),
    "letters": ("`asl-letters-yolo`, 1,512 photos", "asl-letters-yolo", None),
    "bengali": ("`bengali-letters`, 11,061 photos", "bengali-letters", None),
    "clips": ("30 clips of `home-gestures`", "home-gestures", (10, 3)),
}


def benchmark_startup(config: BenchmarkConfig) -> None:
    (photo,) = write_photos(config.temporary_directory, 1)
    commands = {
        "import signlens": [sys.executable, "-c", "import signlens"],
        "signlens --help": [*SIGNLENS, "--help"],
        "signlens signs": [*SIGNLENS, "signs"],
        "signlens read photo.jpg": [*SIGNLENS, "read", photo],
    }
    rows = [
        [
            f"`{name}`",
            format_median_time([measure_seconds(run_command, *command) for _ in range(config.round_count)]),
        ]
        for name, command in commands.items()
    ]
    update_table(DOCUMENT, "startup", ["Command", "Time"], rows)


def record_command(marker: str, title: str, *arguments: object, cache_directory: Path | None = None) -> None:
    """Run signlens once, and write its time and the peak total RSS of its processes to the table `marker`."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache_directory)} if cache_directory else {})
    peak_bytes = 0
    start_time = time.perf_counter()
    process = psutil.Popen(
        [*SIGNLENS, *map(str, arguments)],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    row = [title, f"{time.perf_counter() - start_time:.1f} s", f"{peak_bytes / 2**20:.0f} MB"]
    update_table(DOCUMENT, marker, ["Workload", "Time", "Memory"], [row])


def benchmark_corpus(config: BenchmarkConfig) -> None:
    clips = sorted((DATA / "home-gestures").glob("*/*_1.mp4"))[::7][:10]
    for count in (30, 300):
        (directory := config.temporary_directory / f"corpus-{count}").mkdir()
        for index in range(count):
            shutil.copyfile(clips[index % len(clips)], directory / f"{index}.mp4")
        for title in (f"{count} clips of about 2 s, to ELAN files", f"{count} clips, rerun"):
            record_command(
                "corpus", title, "read", directory, "--format", "eaf", "--output", directory / "results"
            )
    for seconds in (6, 60):
        paths = write_video(config.temporary_directory, seconds)
        record_command("corpus", f"One 720p video of {seconds} s", "read", *paths)


def copy_subset(source: Path, destination: Path, label_count: int, files_per_label: int) -> Path:
    """Copy evenly spaced files of the first `label_count` label directories of `source`."""
    label_directories = sorted(filter(Path.is_dir, source.iterdir()))[:label_count]
    for directory in label_directories:
        (destination / directory.name).mkdir(parents=True)
        paths = sorted(directory.iterdir())
        for path in paths[:: len(paths) // files_per_label][:files_per_label]:
            shutil.copyfile(path, destination / directory.name / path.name)
    return destination


def benchmark_training(name: str, config: BenchmarkConfig) -> None:
    """Time `train` with compiled networks, but with no cached features."""
    title, dataset_name, subset = TRAINING_SETS[name]
    directory = config.temporary_directory
    data = copy_subset(DATA / dataset_name, directory / "data", *subset) if subset else DATA / dataset_name
    warm_up = [*SIGNLENS, "read", *write_photos(directory, 1)]
    subprocess.run(
        warm_up, env=os.environ | {"XDG_CACHE_HOME": str(directory)}, check=True, capture_output=True
    )
    record_command(
        "training", title, "train", data, "--output", directory / "a.signlens", cache_directory=directory
    )


def benchmark_dataset_commands(config: BenchmarkConfig) -> None:
    """`train` runs first and extracts the poses, so that the other commands find them cached."""
    for files_per_label in (5, 50):
        directory = config.temporary_directory / str(files_per_label)
        data = copy_subset(DATA / "bengali-letters/train", directory / "data", 10, files_per_label)
        for command, *options in [
            ("train", "--output", directory / "a.signlens"),
            ("evaluate", "--model", directory / "a.signlens"),
            ("check",),
            ("label", "--output", directory / "boxes"),
            ("compare", "--folds", 3),
        ]:
            title = f"`{command}`, {10 * files_per_label} photos"
            record_command("training", title, command, data, *options, cache_directory=directory)
