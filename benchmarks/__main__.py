"""Times signlens through each interface, alternating with its peers, and updates docs/speed.md."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import commands, detectors, files, frames, inputs, landmarks, page, words
from benchmarks.harness import BenchmarkConfig

PEERS = ("mediapipe", "ultralytics")
SECTIONS = {
    **{f"frames-{name}": partial(frames.benchmark_scene, name) for name in inputs.SCENES},
    "frames-words": words.benchmark_frames,
    "frames-moving": frames.benchmark_moving_signs,
    **{f"files-{name}": partial(files.benchmark_workload, name) for name in files.WORKLOADS},
    "landmarks-writing": landmarks.benchmark_writing,
    "landmarks-found": landmarks.benchmark_detection_rate,
    "landmarks-reading": landmarks.benchmark_reading,
    "landmarks-browser": landmarks.benchmark_browser,
    "startup": commands.benchmark_startup,
    "corpus": commands.benchmark_corpus,
    "commands": commands.benchmark_dataset_commands,
    **{f"training-{name}": partial(commands.benchmark_training, name) for name in commands.TRAINING_SETS},
    "detectors-inference": detectors.benchmark_inference,
    "detectors-training": detectors.benchmark_training,
    "page": page.run_benchmark,
}


def select_sections(name: str) -> list[str]:
    """Return the section `name`, or the sections of the group `name`, such as frames."""
    if sections := [section for section in SECTIONS if name in (section, section.partition("-")[0])]:
        return sections
    raise argparse.ArgumentTypeError(f"no such section: {name}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        type=select_sections,
        metavar="SECTION",
        help=f"{', '.join(SECTIONS)}, or a group such as frames; by default all",
    )
    for peer in PEERS:
        parser.add_argument(f"--{peer}", default=f".peer/{peer}/bin/python", help=f"a Python that has {peer}")
    parser.add_argument("--detector", type=Path, help="a `detector` model; by default one is trained briefly")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=1, help="the duration of the page's four streams")
    parser.add_argument(
        "--commands-only", action="store_true", help="in files, skip Python, HTTP and the one-hand peer"
    )
    options = parser.parse_args()
    interpreters = {peer: Path(getattr(options, peer)).absolute() for peer in PEERS}
    for name in [name for group in options.sections for name in group] or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[name](
                BenchmarkConfig(
                    Path(directory),
                    options.rounds,
                    interpreters,
                    options.detector,
                    options.minutes,
                    options.commands_only,
                )
            )


if __name__ == "__main__":
    main()
