"""Results and tables on standard output; messages and progress on standard error."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from signlens.core.errors import translate_os_errors
from signlens.core.parallel import Progress, ignore_progress
from signlens.outputs.escaping import escape_control_characters

if TYPE_CHECKING:
    from signlens.evaluation.tables import Table

_UNLIMITED_WIDTH = 10_000  # in columns: a table in a pipe or file is not wrapped


def print_output(text: str = "") -> None:
    with translate_os_errors("standard output"):
        sys.stdout.write(f"{escape_control_characters(text)}\n")
        sys.stdout.flush()


def print_status(text: str) -> None:
    with suppress(OSError):  # a failure of standard error cannot be reported, and must not end the work
        sys.stderr.write(f"{escape_control_characters(text)}\n")


def print_error(error: Exception) -> None:
    for line in str(error).split("\n"):
        print_status(f"signlens: {line}")


def show_tables(tables: "Sequence[Table]") -> None:
    import rich.table
    from rich.console import Console
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, color_system=None)
    for table in tables:
        columns = [rich.table.Column(overflow="fold") for _ in table.header]
        grid = rich.table.Table.grid(*columns, padding=(0, 0, 0, 2), pad_edge=True)
        for row in [table.header, *table.rows]:
            grid.add_row(*(Text(escape_control_characters(cell)) for cell in row))
        lines = ("".join(segment.text for segment in line) for line in console.render_lines(grid, pad=False))
        print_output("\n".join([table.title, *map(str.rstrip, lines), ""]))


class _DeduplicatingHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed_messages:
            self._printed_messages.add(message)
            print_status(f"note: {message}")


def configure_logging() -> None:
    """Print each distinct message of the `signlens` logger once."""
    logger = logging.getLogger("signlens")
    logger.handlers = [
        handler for handler in logger.handlers if not isinstance(handler, _DeduplicatingHandler)
    ]
    logger.addHandler(_DeduplicatingHandler())
    logger.setLevel(logging.INFO)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show one progress bar, for the current stage, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as display:

        def update_progress(stage: str, completed: float, total: float | None) -> None:
            if display.tasks and (display.tasks[0].total != total or completed < display.tasks[0].completed):
                display.remove_task(display.task_ids[0])
            if not display.tasks:
                display.add_task("", total=total)
            display.update(
                display.task_ids[0], description=escape_control_characters(stage), completed=completed
            )

        yield update_progress
