"""Delimited text files, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.core.files import read_text
from signlens.datasets.dataset import Dataset, parse_split

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
# A synonym stands for its column only if the table lacks the standard name.
_SYNONYMS = {
    "file_name": ("filename", "file", "file_path", "filepath", "path", "image", "image_path", "video"),
    "label": ("class", "class_name", "category", "gloss", "sign", "labels"),
    "signer": ("signer_id", "participant", "participant_id", "subject", "subject_id", "speaker", "person"),
    "split": ("set", "subset", "partition"),
    "start": ("start_time", "begin", "begin_time"),
    "end": ("end_time", "stop"),
    "transcript": ("transcription",),
}
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 20
_MAX_HEADER_LENGTH = 100_000
_FORMULA_ESCAPE = re.compile(r"^'(?='*\s*[=+@-])")  # prevents a spreadsheet from evaluating the cell
_TIME_PATTERN = re.compile(
    r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?((?:\d{1,20}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d\d?)?)", re.ASCII
)

Row = dict[str, str]
"""Cells by normalized column name."""


@dataclass(frozen=True)
class Header:
    line_number: int
    delimiter: str
    cells: list[str]
    """As written."""

    @property
    def columns(self) -> list[str]:
        """The normalized names, with synonyms replaced."""
        names = [_normalize_name(cell) for cell in self.cells]
        for column, synonyms in _SYNONYMS.items():
            if column not in names:
                names = [column if name in synonyms else name for name in names]
        return names


def read_table(
    path: Path, errors: list[str], required_columns: Sequence[str] = ("file_name",)
) -> list[tuple[int, Row]]:
    """Return each row with its line number. Malformed rows are appended to `errors`."""
    text = read_text(path)
    if not (header := find_header(text, required_columns)):
        raise SignlensError(f"{path}: no header with the columns {', '.join(required_columns)}")
    columns = header.columns
    records = [
        (line_number, cells)
        for line_number, cells in iterate_records(path, text, header.delimiter, header.line_number)
        if cells != header.cells  # concatenated tables repeat the header
    ]
    _restore_non_split_columns(columns, header, [cells for _, cells in records])
    for column in filter(None, columns):
        if columns.count(column) > 1:
            names = " and ".join(
                cell for cell, name in zip(header.cells, columns, strict=True) if name == column
            )
            raise SignlensError(
                f"{path}:{header.line_number}: the columns {names} both mean {column}; rename one of them"
            )
    rows = []
    for line_number, cells in records:
        row = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        if any(cells[len(columns) :]):
            errors.append(f"{path}:{line_number}: {len(cells)} cells under a header of {len(columns)}")
        elif any("\n" in row.get(name, "") for name in ("file_name", "label", "signer")):
            errors.append(f"{path}:{line_number}: a cell spans several lines; is a quote unclosed?")
        else:
            rows.append((line_number, row))
    return rows


def read_text_if_valid(path: Path) -> str:
    """Read a file that may be unrelated to the data set. Returns "" if it is not UTF-8 text."""
    try:
        return read_text(path)
    except SignlensError:
        return ""


def find_header(text: str, required_columns: Collection[str]) -> Header | None:
    """Find the first line that has `required_columns`. Title lines may precede it."""
    lines = text.split("\n", _MAX_HEADER_LINE_NUMBER)[:_MAX_HEADER_LINE_NUMBER]
    for line_number, line in enumerate(lines, 1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            reader = csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True)
            header = Header(line_number, delimiter, [cell.strip() for cell in next(reader)])
            if set(required_columns) <= set(header.columns):
                return header
    return None


def detect_delimiter(text: str) -> str:
    """Return the delimiter of a table without a header. A comma may also be a decimal separator."""
    lines = [line for line in text.split("\n", _MAX_HEADER_LINE_NUMBER)[:-1] or [text] if line.strip()]
    return next((d for d in "\t;|" if 2 * sum(line.count(d) > 1 for line in lines) >= len(lines)), ",")


def iterate_records(
    path: Path, text: str, delimiter: str, skipped_line_count: int = 0, *, has_quoting: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty record in `text`."""
    reader = csv.reader(
        io.StringIO(text).readlines()[skipped_line_count:],
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
    )
    try:
        for record in reader:
            if any(cells := [_FORMULA_ESCAPE.sub("", cell.strip()) for cell in record]):
                yield skipped_line_count + reader.line_num, cells
    except csv.Error as error:
        raise SignlensError(f"{path}:{skipped_line_count + reader.line_num}: {error}") from error


def warn_of_unused_columns(
    dataset: Dataset, path: Path, rows: Iterable[tuple[int, Row]], used_columns: Collection[str]
) -> None:
    """Warn of each column that has a value and is not in `used_columns`."""
    names = {name: None for _, row in rows for name, cell in row.items() if cell and name not in used_columns}
    if names:
        dataset.warnings.append(
            f"{path}: columns not used: {', '.join(name or '(unnamed)' for name in names)}"
        )


def parse_time(cell: str) -> float | None:
    """Parse a number or [h:]m:s into seconds. Returns None for any other text."""
    if not (match := _TIME_PATTERN.fullmatch(cell)):
        return None
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def parse_span(row: Row, location: str) -> tuple[float, float] | None:
    """Parse the `start` and `end` columns. Returns None if both are empty."""
    start_cell, end_cell = row.get("start", ""), row.get("end", "")
    if not start_cell and not end_cell:
        return None
    start, end = parse_time(start_cell), parse_time(end_cell)
    if start is None or end is None:
        cell = start_cell if start is None else end_cell
        raise SignlensError(
            f"{location}: start and end must be seconds, such as 12.5 or 0:12.5, not '{cell}'"
        )
    if start >= end:
        raise SignlensError(f"{location}: the end is not after the start")
    return start, end


def _normalize_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _restore_non_split_columns(columns: list[str], header: Header, records: list[list[str]]) -> None:
    """A column named `set` that holds no split name means something else, such as a recording session."""
    for index, name in enumerate(map(_normalize_name, header.cells)):
        values = (cell for cells in records for cell in cells[index : index + 1])
        if name in _SYNONYMS["split"] and not any(map(parse_split, values)):
            columns[index] = name
