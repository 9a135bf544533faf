"""The command line. A command imports its implementation only when it runs, so that --help is fast."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from signlens.cli import check, compare, evaluate, export, label, read, serve, signs, train
from signlens.cli.terminal import configure_logging, print_error, print_output
from signlens.core.errors import SettingError, SignlensError, translate_os_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    read.read,
    serve.serve,
    signs.signs,
    train.train,
    evaluate.evaluate,
    compare.compare,
    check.check,
    label.label,
    export.export,
):
    app.command()(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_output(f"signlens {version('signlens')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Reads signs from a camera, video or photo as text and speech, and learns your own."""


def main() -> None:
    # Idle BLAS threads spin for 2**N cycles, on the cores that the hand networks need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    atexit.register(gc.freeze)  # skips the collections at exit, a fifth of the time of reading one photo
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # its descriptor was closed at startup
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors="replace"))  # noqa: PTH123, SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    configure_logging()
    try:
        _run_app()
    except SignlensError as error:
        _flush_or_discard_stdout()
        if not isinstance(error.__cause__, BrokenPipeError):  # as in `signlens read . | head`
            print_error(error)
        sys.exit(2 if isinstance(error, SettingError) else 1)


def _run_app() -> None:
    """Report an `OSError` that no command translated, such as a full disk under --help, in one line."""
    try:
        app(prog_name="signlens")
    except OSError as error:
        with translate_os_errors(error.filename or "system error"):
            raise


def _flush_or_discard_stdout() -> None:
    """Python flushes again at exit, and would report the same failure with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
