"""The `--report` directory of train, evaluate and compare."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from signlens.cli.terminal import print_status

_PAGE_FILE_NAME = "report.html"
REPORT_FILE_NAMES = (_PAGE_FILE_NAME, "scores.json")
SAMPLE_SHEET_FILE_NAME = "augmented.png"


@contextmanager
def stage_report(
    directory: Path | None, overwrite: bool, file_names: Sequence[str] = REPORT_FILE_NAMES
) -> Iterator[Path | None]:
    """Apply the overwrite rule to `directory`, and yield the temporary directory to write the report into."""
    from signlens.core.overwrite import OutputDirectory

    if directory is None:
        yield None
        return
    with OutputDirectory(directory, overwrite=overwrite).write_files(file_names) as temporary_directory:
        yield temporary_directory
    print_status(f"Report: {directory / _PAGE_FILE_NAME}")
