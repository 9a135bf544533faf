"""metadata.csv: labels, signers, splits, time spans and transcripts for the files of any format."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.datasets.boxes import parse_number
from signlens.datasets.dataset import (
    UNLABELED,
    Annotation,
    Dataset,
    Example,
    find_split_in_name,
    get_label_key,
    parse_split,
)
from signlens.datasets.file_index import FileIndex
from signlens.datasets.tables import (
    TABLE_SUFFIXES,
    Row,
    find_header,
    parse_span,
    read_table,
    read_text_if_valid,
    warn_of_unused_columns,
)
from signlens.media import SUFFIXES

METADATA_FILE_NAME = "metadata.csv"
_COLUMNS = ("file_name", "label", "signer", "split", "start", "end", "transcript")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_INPUT = re.compile(rf"\d{{1,4}}([-./]\d{{1,4}}){{1,2}}|{_MONTH}[- ]?\d{{1,4}}|\d\d?[- ]?{_MONTH}", re.I)
# Month names are localized, so any short word is accepted.
_DATE_OUTPUT = re.compile(
    r"\d\d?[-.] ?[^\W\d]{3,5}\.?(-\d\d)?|[^\W\d]{3,5}\.?[- ]\d\d|\d{1,4}([-./]\d{1,4}){2}"
)


def apply_metadata(dataset: Dataset, index: FileIndex, annotated_videos: Collection[Path]) -> None:
    """Update `dataset.examples` from the metadata tables. `annotated_videos` need no label."""
    examples_by_path = {example.path: example for example in dataset.examples}
    listed: dict[tuple[Path, object], Example] = {}
    ignored_label_locations = []
    tables = _list_metadata_tables(index)
    for table in tables:
        index.used_files.add(table)
        with dataset.collect_errors():
            rows = read_table(table, dataset.errors)
            warn_of_unused_columns(dataset, table, rows, _COLUMNS)
            table_split = find_split_in_name(table.stem)
            for line_number, row in rows:
                with dataset.collect_errors():
                    location, name = f"{table}:{line_number}", row["file_name"]
                    path = _find_row_file(name, table, index, location)
                    base = examples_by_path.get(path, Example(path, UNLABELED))
                    example = _apply_row(replace(base, split=table_split or base.split), row, location)
                    if example.annotations == UNLABELED and (example.span or path not in annotated_videos):
                        raise SignlensError(f"{location}: no label")
                    if listed.setdefault((path, example.span), example) != example:
                        raise SignlensError(f"{location}: {name} is listed twice, with different values")
                    if _is_label_ignored(row.get("label", ""), example):
                        ignored_label_locations.append(location)
    dataset.add_warning("labels not used, since the image's box annotations differ", ignored_label_locations)
    dataset.add_warning(
        "labels that a spreadsheet may have converted to dates",
        sorted({e.label for e in listed.values() if re.fullmatch(rf"\d\d?-{_MONTH}", e.label, re.I)}),
    )

    listed_paths = {path for path, _ in listed}
    unlisted = [example for example in dataset.examples if example.path not in listed_paths]
    if index.named_file in tables and index.named_file.name.lower() != METADATA_FILE_NAME:
        unlisted = [replace(example, annotations=UNLABELED) for example in unlisted]
    elif listed:
        dataset.add_warning(
            f"not in {tables[0].name}, so without a signer",
            (example.path for example in unlisted if example.annotations != UNLABELED),
        )
    dataset.examples = sorted([*listed.values(), *unlisted], key=lambda example: example.path)


def _list_metadata_tables(index: FileIndex) -> list[Path]:
    """List the named table, or else each metadata.csv, or else the tables named after a split."""
    paths = [path for path in index.list_files(TABLE_SUFFIXES) if path not in index.used_files]
    standard_paths = [path for path in paths if path.stem.lower() == "metadata"]
    if index.named_file in paths and index.named_file not in standard_paths:
        return [index.named_file]
    if standard_paths or index.is_restricted:
        return standard_paths
    return [
        path
        for path in paths
        if find_split_in_name(path.stem) and find_header(read_text_if_valid(path), ["file_name"])
    ]


def _find_row_file(name: str, table: Path, index: FileIndex, location: str) -> Path:
    path = index.resolve_path(name, table.parent)
    # Other tables name files relative to a directory of images.
    if not path and table.name.lower() != METADATA_FILE_NAME:
        path = index.find_media_file(name, table, SUFFIXES)
    if not path:
        raise SignlensError(f"{location}: {name} is missing" if name else f"{location}: no file_name")
    return path


def _apply_row(example: Example, row: Row, location: str) -> Example:
    split = example.split
    if (split_cell := row.get("split")) and not (split := parse_split(split_cell)):
        raise SignlensError(f"{location}: split must be train, valid or test, not {split_cell}")
    transcript = tuple(get_label_key(row.get("transcript", "")).split()) or None
    label = row.get("label") or " ".join(transcript or ())
    annotations = example.annotations
    if label and annotations and not annotations[0].box and not _is_spreadsheet_form(label, example.label):
        annotations = (Annotation(label),)
    return replace(
        example,
        annotations=annotations,
        signer=row.get("signer") or None,
        split=split,
        span=parse_span(row, location),
        transcript=transcript,
    )


def _is_label_ignored(cell: str, example: Example) -> bool:
    labels = [annotation.label for annotation in example.annotations]
    return bool(cell) and not any(cell == label or _is_spreadsheet_form(cell, label) for label in labels)


def _is_spreadsheet_form(cell: str, label: str) -> bool:
    """Whether a spreadsheet would save `label` as `cell`: 010 as 10, true as TRUE, 1-2 as 02-Jan."""
    if label.lower() in ("true", "false"):
        return cell == label.upper()
    if label.startswith(("=", "+", "-", "@")) and cell.startswith("#"):  # #NAME? and its translations
        return True
    if _DATE_INPUT.fullmatch(label) and _DATE_OUTPUT.fullmatch(cell):
        label_numbers, cell_numbers = ({int(n) % 100 for n in re.findall(r"\d+", t)} for t in (label, cell))
        missing_numbers = label_numbers - cell_numbers
        has_month_name = any(map(str.isalpha, cell))
        return not missing_numbers or (
            has_month_name and len(missing_numbers) == 1 and max(missing_numbers) <= 12
        )
    # Scientific notation keeps as few as three digits.
    tolerance = 0.005 if "E+" in cell else 0
    is_decimal = re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", label, re.ASCII)
    return bool(is_decimal) and math.isclose(parse_number(cell), parse_number(label), rel_tol=tolerance)
