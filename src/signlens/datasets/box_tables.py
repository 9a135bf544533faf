"""CSV exports of annotation tools: TensorFlow Object Detection, Keras RetinaNet and one-hot classes."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from signlens.core.errors import SignlensError
from signlens.datasets.boxes import AnnotatedImage, create_annotation, parse_image_size, parse_number
from signlens.datasets.dataset import Annotation, Dataset, parse_split
from signlens.datasets.file_index import IMAGE_SUFFIXES, FileIndex
from signlens.datasets.tables import (
    TABLE_SUFFIXES,
    Row,
    detect_delimiter,
    find_header,
    iterate_records,
    read_table,
    read_text_if_valid,
    warn_of_unused_columns,
)
from signlens.datasets.voc import CORNER_TAGS

_BOX_COLUMNS = ("file_name", *CORNER_TAGS, "label")  # also the column order of RetinaNet's table
_OPTIONAL_COLUMNS = ("width", "height", "split")
_ONE_HOT_FILE_NAME = "_classes.csv"
_UNLABELED_CLASS = "Unlabeled"  # Roboflow's column for images without a class


def read_box_tables(index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    images = []
    for path in index.list_annotation_files(TABLE_SUFFIXES):
        with dataset.collect_errors():
            text = read_text_if_valid(path)
            if path.name.lower() == _ONE_HOT_FILE_NAME:
                index.used_files.add(path)
                images += _read_one_hot_table(path, text, index, dataset)
            elif rows := _read_headerless_rows(path, text, dataset):
                index.used_files.add(path)
                images += _convert_rows(path, rows, index, dataset)
            elif find_header(text, _BOX_COLUMNS) or path.name.lower() == "_annotations.csv":
                index.used_files.add(path)
                rows = read_table(path, dataset.errors, _BOX_COLUMNS)
                warn_of_unused_columns(dataset, path, rows, _BOX_COLUMNS + _OPTIONAL_COLUMNS)
                images += _convert_rows(path, rows, index, dataset)
    return images


def _read_headerless_rows(path: Path, text: str, dataset: Dataset) -> list[tuple[int, Row]]:
    """Read RetinaNet's table. Returns no rows for a table of another kind."""
    if find_header(text, ["file_name"]):
        return []
    try:
        records = list(iterate_records(path, text, detect_delimiter(text)))
    except SignlensError:
        return []
    column_count = len(_BOX_COLUMNS)
    if not any(
        len(cells) >= column_count
        and PureWindowsPath(cells[0]).suffix.lower() in IMAGE_SUFFIXES
        and all(parse_number(cell) >= 0 for cell in cells[1:5])
        and not any(cells[column_count:])
        for _, cells in records
    ):
        return []
    rows = []
    for line_number, cells in records:
        if len(cells) < column_count or any(cells[column_count:]):
            dataset.errors.append(f"{path}:{line_number}: expected the cells {', '.join(_BOX_COLUMNS)}")
        else:
            rows.append((line_number, dict(zip(_BOX_COLUMNS, cells, strict=False))))
    return rows


def _convert_rows(
    path: Path, rows: list[tuple[int, Row]], index: FileIndex, dataset: Dataset
) -> list[AnnotatedImage]:
    rows_by_name: dict[str, list[tuple[int, Row]]] = defaultdict(list)
    for line_number, row in rows:
        rows_by_name[row["file_name"]].append((line_number, row))
    # Some tools write fractions of the image's size instead of pixels.
    is_normalized = not any(parse_number(row[column]) > 2 for _, row in rows for column in CORNER_TAGS)
    images = []
    for name, image_rows in rows_by_name.items():
        with dataset.collect_errors():
            first_line_number, first_row = image_rows[0]
            image_path = _find_image(name, path, first_line_number, index)
            size = parse_image_size(first_row.get("width"), first_row.get("height"), image_path)
            annotations = tuple(
                create_annotation(
                    row["label"],
                    [parse_number(row[column]) for column in CORNER_TAGS],
                    (1, 1) if is_normalized else size,
                    f"{path}:{line_number}",
                )
                for line_number, row in image_rows
                if any(row[column] for column in _BOX_COLUMNS[1:])  # a name alone is a background image
            )
            split = parse_split(first_row.get("split", "")) or index.get_annotation_file_split(path)
            images.append(AnnotatedImage(image_path, path, annotations, split, size))
    return images


def _read_one_hot_table(path: Path, text: str, index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    """Read Roboflow's multi-label classification table: a file name, then a 0 or 1 for each class."""
    if not (header := find_header(text, ["file_name"])):
        raise SignlensError(f"{path}: expected UTF-8 text with a header of filename and the class names")
    labels, split = header.cells[1:], index.get_annotation_file_split(path)
    images = []
    for line_number, (name, *flags) in iterate_records(path, text, header.delimiter, header.line_number):
        with dataset.collect_errors():
            flags_by_label = {label: flag for label, flag in zip(labels, flags, strict=False) if label}
            if len(flags) != len(labels) or not set(flags_by_label.values()) <= {"0", "1"}:
                raise SignlensError(f"{path}:{line_number}: expected a 0 or 1 for each class")
            flags_by_label.pop(_UNLABELED_CLASS, None)
            image_path = _find_image(name, path, line_number, index)
            if annotations := tuple(
                Annotation(label) for label, flag in flags_by_label.items() if flag == "1"
            ):
                images.append(AnnotatedImage(image_path, path, annotations, split))
    return images


def _find_image(name: str, path: Path, line_number: int, index: FileIndex) -> Path:
    if not (image_path := index.find_image(name, path)):
        raise SignlensError(f"{path}:{line_number}: {name or 'the file name'} is missing")
    return image_path
