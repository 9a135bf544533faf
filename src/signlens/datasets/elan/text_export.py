"""ELAN's "Tab-delimited Text" export, with a row for each annotation or a column for each tier."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from signlens.core.errors import SignlensError
from signlens.datasets.elan.document import ElanDocument, MediaLink, Tier, TierAnnotation
from signlens.datasets.tables import detect_delimiter, iterate_records, parse_time

# The words before the dash are localized.
_TIME_HEADER = re.compile(r"(.+) - (hh:mm:ss\.ms|ss\.msec|msec|.*(?:PAL|NTSC).*)", re.IGNORECASE)
_MEDIA_COMMENT = re.compile(r'"?#(.+?) -- offset: (-?\d{1,15})')
_DOCUMENT_COMMENT = re.compile(r'"?#(.+\.eaf)"?', re.IGNORECASE)
_UNESCAPED_QUOTE = re.compile(r'(?m)(?:^|\t)"(?!(?:[^"\t\n]|"")*"(?:\t|$))')
_SMPTE_TIME = re.compile(r"\d+:\d\d:\d\d[:;]\d\d")
_SAMPLE_ROW_COUNT = 50
_TIME_TOLERANCE = 0.002
_MIN_LONGEST_DURATION_MS = 50
_MAX_TIME_MS = 10**15

_Record = tuple[int, list[str]]


@dataclass(frozen=True)
class _Layout:
    """The meaning of the columns, as indices."""

    start_column: int
    end_column: int
    is_milliseconds: bool
    value_columns: dict[int, str]
    """The tier name of each column of values. `tier_column` takes precedence."""
    tier_column: int | None = None
    participant_column: int | None = None
    is_end_duration: bool = False


def parse_text_export(path: Path, text: str, errors: list[str]) -> list[ElanDocument]:
    """Return a document for each .eaf file that was exported, or none if `text` is not an export."""
    delimiter = detect_delimiter(re.sub(r'(?m)^"?#.*', "", text))
    # With tabs, ELAN writes a value's quotation marks as they are, but a spreadsheet escapes them.
    has_quoting = delimiter != "\t" or not _UNESCAPED_QUOTE.search(text)
    records = list(iterate_records(path, text, delimiter, has_quoting=has_quoting))
    rows = [cells for _, cells in records if not _is_comment(cells)]
    header = next(
        (cells for cells in rows[:_SAMPLE_ROW_COUNT] if any(map(_TIME_HEADER.fullmatch, cells))), None
    )
    layout = _parse_header(header, path) if header else _infer_layout(rows)
    if layout is None:
        return []
    if header:
        header_line_number = next(line_number for line_number, cells in records if cells is header)
        records = [
            (line_number, cells)
            for line_number, cells in records
            if _is_comment(cells) or (line_number > header_line_number and cells != header)
        ]
    documents: dict[tuple[str, tuple[MediaLink, ...]], ElanDocument] = {}
    for stem, links, (line_number, cells) in _assign_documents(records, path.stem):
        document = documents.setdefault((stem, links), ElanDocument(path, stem, [], list(links)))
        try:
            _add_row(document, cells, layout)
        except SignlensError as error:
            errors.append(f"{path}:{line_number}: {error}")
    for document in documents.values():
        _validate_times(document)
    return list(documents.values())


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", '"#')) and not any(cells[1:])


def _assign_documents(
    records: Sequence[_Record], default_stem: str
) -> Iterator[tuple[str, tuple[MediaLink, ...], _Record]]:
    """Yield each row with its document's stem and media. Comment lines or a last column name those."""
    stem, links = default_stem, tuple[MediaLink, ...]()
    for is_comment, group in itertools.groupby(records, key=lambda record: _is_comment(record[1])):
        if is_comment:
            comments = [cells[0] for _, cells in group]
            links = tuple(MediaLink(m[1], "", int(m[2])) for m in map(_MEDIA_COMMENT.match, comments) if m)
            names = [match[1] for match in map(_DOCUMENT_COMMENT.fullmatch, comments) if match]
            stem = PureWindowsPath(names[0]).stem if names else default_stem
            continue
        for line_number, cells in group:
            last_cell = next(filter(None, reversed(cells)))
            row_stem = PureWindowsPath(last_cell).stem if last_cell.lower().endswith(".eaf") else stem
            yield row_stem, links, (line_number, cells)


def _parse_header(header: list[str], path: Path) -> _Layout:
    time_columns: dict[str, tuple[int, str]] = {}  # ELAN's order is begin, end, duration
    other_columns = {}
    for index, cell in enumerate(header):
        if match := _TIME_HEADER.fullmatch(cell):
            if match[2].lower() in ("hh:mm:ss.ms", "ss.msec", "msec"):
                time_columns.setdefault(match[1], (index, match[2].lower()))
        elif cell and cell.lower() not in ("file", "file path"):
            other_columns[index] = cell
    if len(time_columns) < 2:
        raise SignlensError(f"{path}: export begin and end times as hh:mm:ss.ms, ss.msec or msec")
    # In a spreadsheet, the columns may have been reordered.
    start_name, end_name, *_ = sorted(
        time_columns, key=lambda name: (name != "Begin Time", name == "Duration")
    )
    (start_column, unit), (end_column, _) = time_columns[start_name], time_columns[end_name]
    indices = {name.lower(): index for index, name in other_columns.items()}
    tier_column, participant_column = indices.get("tier"), indices.get("participant")
    value_columns = {
        i: name for i, name in other_columns.items() if i not in (tier_column, participant_column)
    }
    if tier_column is not None:
        value_columns = dict(itertools.islice(value_columns.items(), 1))
    is_end_duration = end_name.lower().startswith(("dur", "dauer", "duur"))
    return _Layout(
        start_column,
        end_column,
        unit == "msec",
        value_columns,
        tier_column,
        participant_column,
        is_end_duration,
    )


def _infer_layout(rows: list[list[str]]) -> _Layout | None:
    """Infer the columns of an export without a header.

    They are [tier] [participant] begin end [duration] value, with each time in one to four formats.
    """
    sample = rows[:_SAMPLE_ROW_COUNT]

    def rank_candidate(candidate: tuple[int, int, int]) -> tuple[int, int, int]:
        start_column, format_count, time_count = candidate
        return (
            sum(_matches_layout(cells, *candidate) for cells in sample),
            format_count * time_count,
            start_column,
        )

    best = max(itertools.product((0, 1, 2), (1, 2, 3, 4), (2, 3)), key=rank_candidate)
    if 2 * rank_candidate(best)[0] <= len(sample):
        return None
    start_column, format_count, time_count = best
    end_column = start_column + format_count
    time_cells = [cell for cells in rows for cell in cells[start_column : end_column + 1 : format_count]]
    return _Layout(
        start_column,
        end_column,
        is_milliseconds=not any(re.fullmatch(r"\d+[.,:][\d.,:]+", cell) for cell in time_cells),
        value_columns={start_column + format_count * time_count: "default"},
        tier_column=0 if start_column > 0 else None,
        participant_column=1 if start_column > 1 else None,
    )


def _matches_layout(cells: list[str], start_column: int, format_count: int, time_count: int) -> bool:
    value_column = start_column + format_count * time_count
    # A table of measurements has numbers where an export has its tier name and value.
    if len(cells) <= value_column or re.fullmatch(r"-?\d+[.,:][\d.,:]+", cells[value_column]):
        return False
    if start_column > 0 and parse_time(cells[0]) is not None:
        return False
    times = []
    for column in range(start_column, value_column, format_count):
        if (time := parse_time(cells[column])) is None:
            return False
        for cell in cells[column + 1 : column + format_count]:
            other = parse_time(cell)
            is_equal = (
                other is not None and min(abs(other - time), abs(other / 1000 - time)) < _TIME_TOLERANCE
            )
            if not is_equal and not _SMPTE_TIME.fullmatch(cell):
                return False
        times.append(time)
    start, end, *durations = times
    return start < end and all(abs(duration - (end - start)) < _TIME_TOLERANCE for duration in durations)


def _add_row(document: ElanDocument, cells: list[str], layout: _Layout) -> None:
    def get_cell(column: int | None) -> str:
        return cells[column] if column is not None and column < len(cells) else ""

    def get_milliseconds(column: int) -> int:
        time = parse_time(get_cell(column))
        if time is None or time > _MAX_TIME_MS:
            raise SignlensError(f"column {column + 1} must be a time, not '{get_cell(column)}'")
        return round(time if layout.is_milliseconds else 1000 * time)

    start_ms, end_ms = get_milliseconds(layout.start_column), get_milliseconds(layout.end_column)
    if layout.is_end_duration:
        end_ms += start_ms
    for column, column_name in layout.value_columns.items():
        name = get_cell(layout.tier_column) or column_name
        participant = get_cell(layout.participant_column) or None
        tier = next((t for t in document.tiers if (t.name, t.participant) == (name, participant)), None)
        if tier is None:
            document.tiers.append(tier := Tier(name, participant))
        # With a column for each tier, an empty cell means that the row belongs to another tier.
        if (value := get_cell(column)) or len(layout.value_columns) == 1:
            tier.annotations.append(TierAnnotation(start_ms, end_ms, value))


def _validate_times(document: ElanDocument) -> None:
    annotations = [annotation for tier in document.tiers for annotation in tier.annotations]
    if not annotations:
        return
    if max(annotation.end_ms - annotation.start_ms for annotation in annotations) < _MIN_LONGEST_DURATION_MS:
        raise SignlensError(f"{document.path}: whole numbers are read as milliseconds; write seconds as 1.0")
    # The export does not record whether "add master media time offset" was selected. A time before the
    # offset proves that it was not.
    offset_ms = document.media_links[0].time_origin_ms if document.media_links else 0
    if offset_ms and all(annotation.start_ms >= offset_ms for annotation in annotations):
        raise SignlensError(
            f"{document.path}: the times may or may not include the media offset of {offset_ms} ms; use the "
            ".eaf file, or export with the offset added and without media header lines"
        )
