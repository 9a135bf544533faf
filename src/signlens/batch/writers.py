"""Writes results: each to its own file, or all to one file or stream."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TextIO

from signlens.batch.plan import Plan
from signlens.core.errors import translate_os_errors
from signlens.core.files import write_text
from signlens.core.overwrite import NO_DIGEST, OutputFile, reserve_output
from signlens.core.results import Reading
from signlens.outputs.escaping import escape_control_characters
from signlens.outputs.formats import Format, get_header, render_document, render_reading


def write_result(output: OutputFile, reading: Reading, output_format: Format, input_digest: str) -> None:
    if output_format != "pose":
        with output.write(input_digest) as path:
            write_text(path, render_document([reading], output_format, output.path.parent))
    elif reading.poses is not None:  # a camera may be stopped before its first frame
        from signlens.media.pose_files import write_pose_file

        with output.write(input_digest) as path, translate_os_errors(output.path), path.open("wb") as file:
            write_pose_file(file, reading.poses)


@contextmanager
def open_combined_writer(plan: Plan, stdout: TextIO) -> Iterator[Callable[[Reading], None]]:
    """Reserve `plan.combined_path`, and yield a function that appends a result to it or else to `stdout`.

    An existing file is replaced at the end, and only if there was a result.
    """
    output = None
    if plan.combined_path:
        source = plan.inputs[0].input.path if len(plan.inputs) == 1 else None
        output = reserve_output(plan.combined_path, overwrite=plan.overwrite, source=source)
    if output and plan.output_format == "pose":
        yield partial(write_result, output, output_format="pose", input_digest=NO_DIGEST)
        return
    # Whether a CSV file starts with a byte order mark depends on all of its rows.
    is_buffered = plan.output_format == "csv" and (output is not None or _is_regular_file(stdout))
    buffered_readings: list[Reading] = []
    file: TextIO | None = None

    def append_text(text: str) -> None:
        nonlocal file
        with translate_os_errors(plan.combined_path or "standard output"):
            if file is None and output:
                path = cleanup.enter_context(output.write())
                file = cleanup.enter_context(
                    path.open("a", encoding="utf-8", errors="backslashreplace", newline="")
                )
            file = file or stdout
            file.write(text)
            file.flush()

    def append_reading(reading: Reading) -> None:
        if is_buffered:
            buffered_readings.append(reading)
            return
        text = render_reading(reading, plan.output_format, output.path.parent if output else None)
        if plan.output_format == "text":
            text = escape_control_characters(f"{reading.source}\t{text}" if plan.is_multiple else text)
        append_text(text if file else get_header(plan.output_format) + text)

    with ExitStack() as cleanup:
        yield append_reading
        if buffered_readings:
            append_text(render_document(buffered_readings, plan.output_format))


def _is_regular_file(stream: TextIO) -> bool:
    with suppress(OSError):  # an in-memory stream has no descriptor
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False
