import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from signlens.cli.options import ClusterOption, ModelsOption, OverwriteOption
from signlens.cli.terminal import print_error, print_status, show_progress
from signlens.core.model_names import DEFAULT_MODEL

if TYPE_CHECKING:
    from signlens.batch.runner import BatchRunner
    from signlens.core.results import Reading, Word

INTERRUPTED_STATUS = 130


def read(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT", help="A photo, a video, a .pose file, a directory, camera:0 or a stream URL."
        ),
    ],
    model: ModelsOption = None,
    output_format: Annotated[
        Literal["text", "json", "csv", "srt", "vtt", "eaf", "pose"] | None,
        Option("--format", "-f", help="The output format. [default: from the suffix of --output, else text]"),
    ] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="A file, or a directory that gets one file per input."),
    ] = None,
    annotate: Annotated[
        str | None,
        Option(metavar="PATH", help="A file or directory for copies with boxes, skeletons and captions."),
    ] = None,
    overwrite: OverwriteOption = False,
    speak: Annotated[bool, Option("--speak", help="Speak each word with the system's voice.")] = False,
    words: Annotated[
        Path | None, Option(metavar="FILE", help="A list of names or words to correct spelling against.")
    ] = None,
    actions: Annotated[
        bool, Option("--actions", help="Enable the optional signs for space and delete.")
    ] = False,
    threshold: Annotated[
        float | None,
        Option(
            metavar="SCORE", help="The minimum score of a written sign, from 0 to 1. [default: the model's]"
        ),
    ] = None,
    word_timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="The pause that ends a spelled word, from 0.2 to 10. [default: 1.3; 0.5 without a hand]",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        Option(
            "--jobs", "-j", metavar="N", min=1, max=256, help="Files to read at once. [default: one per core]"
        ),
    ] = None,
    cluster: ClusterOption = None,
) -> None:
    """Read signs as text. Ctrl-C stops, and keeps the text so far.

    If --output is a directory, a rerun skips the files whose results are up to date.
    """
    from signlens.batch.jobs import ReaderConfig
    from signlens.batch.plan import build_plan
    from signlens.batch.runner import BatchRunner

    config = ReaderConfig(tuple(model or [DEFAULT_MODEL]), words, actions, threshold, word_timeout)
    plan = build_plan(
        inputs,
        output_format=output_format,
        output=output,
        annotate=annotate,
        overwrite=overwrite,
        dependency_paths=config.dependency_paths,
    )
    if plan.output_format == "pose":
        needs_text = annotate or speak
        config = replace(config, keep_poses=True) if needs_text else ReaderConfig((), keep_poses=True)
    use_workers = plan.is_corpus and not speak
    if cluster and plan.inputs and not use_workers:
        raise BadParameter(
            "requires several files, a directory for --output, and no --speak", param_hint="--cluster"
        )
    with show_progress() as progress:
        runner = BatchRunner(plan, config, 1 if speak else jobs, progress, print_status, print_error)
        exit_status = _read_in_workers(runner, cluster) if use_workers else _read_in_process(runner, speak)
    raise Exit(exit_status)


def _read_in_workers(runner: "BatchRunner", cluster_address: str | None) -> int:
    try:
        return 1 if runner.run_in_workers(cluster_address) else 0
    except KeyboardInterrupt:
        print_status("Stopped. Run the same command to resume.")
        return INTERRUPTED_STATUS


def _read_in_process(runner: "BatchRunner", speak: bool) -> int:
    from signlens.outputs.speech import Speaker

    plan = runner.plan
    speaker = Speaker() if speak else None

    def speak_word(word: "Word") -> None:
        if speaker:
            speaker.speak_text(word.spoken)

    def show_candidates(reading: "Reading") -> None:
        if reading.candidates and plan.output_format == "text" and sys.stderr.isatty():
            candidates = ", ".join(
                f"{'/'.join([candidate.label, *candidate.synonyms])} {candidate.score:.0%}"
                for candidate in reading.candidates
            )
            print_status(f"  If the clip is one sign: {candidates}")

    with _catch_first_interrupt() as stop_event:
        error_count = runner.run_in_process(sys.stdout, stop_event, speak_word, show_candidates)
    if speaker:
        speaker.close()
    # Ctrl-C is the normal way to end a live source.
    if stop_event.is_set() and any(planned.input.path for planned in plan.inputs):
        return INTERRUPTED_STATUS
    return 1 if error_count else 0


@contextmanager
def _catch_first_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the yielded event; the second raises `KeyboardInterrupt`."""
    stop_event = threading.Event()

    def request_stop(*_: object) -> None:
        stop_event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous_handler = signal.signal(signal.SIGINT, request_stop)
    try:
        yield stop_event
    finally:
        signal.signal(signal.SIGINT, previous_handler)
