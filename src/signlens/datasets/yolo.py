"""YOLO: a text file of normalized boxes, polygons or key points for each image."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.core.files import is_existing_path, read_text
from signlens.datasets.boxes import AnnotatedImage, create_annotation, parse_number, warn_of_multiple_splits
from signlens.datasets.dataset import SPLITS, Annotation, Dataset, find_split
from signlens.datasets.file_index import IMAGE_SUFFIXES, FileIndex
from signlens.datasets.tables import read_text_if_valid
from signlens.datasets.yolo_config import YoloConfig, is_name_list, read_yolo_configs

_BOX_VALUE_COUNT = 4
_HAND_KEYPOINT_COUNT = 21
_MAX_COORDINATE = 2  # boxes may extend outside the image; larger values are pixels
_KEYPOINT_MARGIN = 0.05  # how far a key point may be outside its box, as a fraction of the image
_NUMERIC_ROW = re.compile(r"\s*\d[\d.]*([ \t]+[-+.,\deE]+){4}")


def read_yolo(index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    if not index.list_files({".txt"}) and not index.list_files({".yaml", ".yml", ".data"}):
        return []
    error_count = len(dataset.errors)
    configs = read_yolo_configs(index, dataset)
    if len(dataset.errors) > error_count or (index.is_restricted and not configs):
        return []
    images, multi_split_paths, unlisted_paths = [], [], []
    config_errors: dict[str, None] = {}
    for image_path in index.list_files(IMAGE_SUFFIXES):
        if not (label_path := _find_label_file(image_path, index)):
            continue
        try:
            config = _select_config(configs, image_path, label_path, index)
        except SignlensError as error:
            config_errors[str(error)] = None
            index.used_files.add(label_path)
            continue
        if config is None:
            continue
        index.used_files.update([label_path, config.path, *config.source_files])
        splits = config.splits.get(image_path, set())
        directory_split = index.get_directory_split(image_path)
        if not splits and config.splits and not config.has_missing_entries:
            if index.is_restricted:
                continue
            if not directory_split:
                unlisted_paths.append(image_path)
        if len(splits) > 1:
            multi_split_paths.append(image_path)
        split = directory_split if directory_split in splits else min(splits, key=SPLITS.index, default=None)
        annotations = _read_label_file(label_path, config, dataset)
        images.append(AnnotatedImage(image_path, label_path, annotations, split))
    dataset.errors += config_errors
    warn_of_multiple_splits(dataset, multi_split_paths)
    dataset.add_warning("in no split of the YOLO configuration", unlisted_paths)
    _report_configs(configs, images, index, dataset)
    _report_orphan_label_files(images, index, dataset)
    return images


def _find_label_file(image_path: Path, index: FileIndex) -> Path | None:
    """Replace a directory named `images` by `labels`, the innermost first, or look beside the image."""
    sibling_path = image_path.with_suffix(".txt")
    parts = sibling_path.parts
    candidates = [
        Path(*parts[:depth], "labels", *parts[depth + 1 :])
        for depth in reversed(range(len(parts)))
        if parts[depth].lower() in ("images", "jpegimages")
    ]
    is_outside_root = not image_path.is_relative_to(index.root) or ".." in parts
    for path in [*candidates, sibling_path, sibling_path.parent / "labels" / sibling_path.name]:
        if is_outside_root and is_existing_path(path):
            return index.add_file(path)
        if (label_path := index.get_file(path)) and not is_name_list(label_path):
            return label_path
    return None


def _select_config(
    configs: Sequence[YoloConfig], image_path: Path, label_path: Path, index: FileIndex
) -> YoloConfig | None:
    """Select the configuration that lists `image_path`, or else the nearest one above `label_path`.

    Returns None if there is none and `label_path` is unrelated text, such as a caption.
    """
    label_directories = index.get_directory_names(label_path)

    def get_depth(config: YoloConfig) -> int:
        """Return -1 if `config` is not above the label file."""
        directories = index.get_directory_names(config.path)
        if label_directories[: len(directories)] != directories:
            return -1
        # LabelImg saves classes.txt among the label files, where it does not start another export.
        return directories.index("labels") if "labels" in directories else len(directories)

    ranks = {
        config: (image_path in config.splits, get_depth(config), -config.precedence) for config in configs
    }
    candidates = [config for config in configs if ranks[config] >= (False, 0)]
    if not candidates and len(configs) == 1:  # a configuration beside the export, not above it
        candidates = list(configs)
    if not candidates:
        if not _NUMERIC_ROW.match(read_text_if_valid(label_path)):
            return None
        raise SignlensError(
            f"{label_path.parent}: YOLO label files, but no data.yaml or classes.txt names their classes"
        )
    best = max(candidates, key=lambda config: (ranks[config], len(config.path.parts)))
    for other in candidates:
        is_tied = ranks[other] == ranks[best] and other.path.parent == best.path.parent
        if is_tied and other.labels != best.labels:
            raise SignlensError(
                f"{best.path} and {other.path} name the classes differently; name one of them as the data set"
            )
    return best


def _report_configs(
    configs: Sequence[YoloConfig], images: Sequence[AnnotatedImage], index: FileIndex, dataset: Dataset
) -> None:
    used_configs = [config for config in configs if config.path in index.used_files]
    # A list that repeats the names in use is not an unread annotation file.
    index.used_files.update(
        config.path
        for config in configs
        if is_name_list(config.path) and any(config.labels == used.labels for used in used_configs)
    )
    has_image_without_split = any(
        not image.split and not find_split(index.get_directory_names(image.path)) for image in images
    )
    if has_image_without_split:
        dataset.add_warning(
            "a split's path matches no image, so some images have no split",
            (config.path for config in used_configs if config.has_missing_entries),
        )


def _report_orphan_label_files(images: Sequence[AnnotatedImage], index: FileIndex, dataset: Dataset) -> None:
    label_directories = {image.annotation_file.parent for image in images}
    for path in index.list_files({".txt"}):
        is_candidate = path.parent in label_directories and path not in index.used_files
        if is_candidate and _NUMERIC_ROW.match(read_text_if_valid(path)):
            index.used_files.add(path)
            dataset.errors.append(f"{path}: its image is missing")


def _read_label_file(path: Path, config: YoloConfig, dataset: Dataset) -> tuple[Annotation, ...]:
    annotations = []
    with dataset.collect_errors():
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            if cells := line.split():
                with dataset.collect_errors():
                    annotations.append(_parse_row(cells, config, f"{path}:{line_number}"))
    return tuple(annotations)


def _parse_row(cells: list[str], config: YoloConfig, location: str) -> Annotation:
    class_id, *values = map(parse_number, cells)
    if len(values) < _BOX_VALUE_COUNT or not all(map(math.isfinite, [class_id, *values])):
        raise SignlensError(f"{location}: expected a class id, then x y width height, separated by spaces")
    if class_id % 1 or not config.labels.get(int(class_id)):
        raise SignlensError(f"{location}: class id {class_id:g} has no name in {config.path}")
    has_track_id = cells[-1].isdecimal()
    extra_count = len(values) - _BOX_VALUE_COUNT
    if config.keypoint_value_count is None:
        is_polygon = extra_count > 1 and not _is_box_with_extra_values(values, has_track_id=has_track_id)
    elif extra_count < 2 or 0 <= extra_count - config.keypoint_value_count <= 2:
        is_polygon = False
    else:
        raise SignlensError(
            f"{location}: {extra_count} values follow the box, but kpt_shape in {config.path} "
            f"requires {config.keypoint_value_count}"
        )
    if is_polygon and len(values) % 2 and not has_track_id:
        raise SignlensError(
            f"{location}: expected x y pairs of a polygon; for key points, set kpt_shape in data.yaml"
        )
    coordinates = values[: len(values) // 2 * 2] if is_polygon else values[:_BOX_VALUE_COUNT]
    if max(coordinates) > _MAX_COORDINATE:
        raise SignlensError(f"{location}: coordinates must be normalized to 0..1, not pixels")
    if not is_polygon:
        x, y, width, height = coordinates
        coordinates = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return create_annotation(
        config.labels[int(class_id)], coordinates, (1, 1), location, is_polygon=is_polygon
    )


def _is_box_with_extra_values(values: Sequence[float], *, has_track_id: bool) -> bool:
    """Distinguish a polygon from a box with a confidence and track id, or with undeclared key points."""
    x, y, width, height, *extra_values = values
    if len(extra_values) == 2:
        is_inside_image = min(x - width / 2, y - height / 2, 1 - x - width / 2, 1 - y - height / 2) > -0.01
        return has_track_id and extra_values[1] >= 1 and is_inside_image
    for dimension_count in (3, 2):
        point_count, remainder = divmod(len(extra_values), dimension_count)
        points = [extra_values[i * dimension_count : (i + 1) * dimension_count] for i in range(point_count)]
        has_visibility_flags = point_count > 2 and all(point[2:] in ([0], [1], [2]) for point in points)
        has_layout = has_visibility_flags or point_count % _HAND_KEYPOINT_COUNT == 0
        visible_points = [point for point in points if any(point[:2]) and point[2:] != [0]]
        if (
            has_layout
            and remainder <= has_track_id
            and all(
                abs(point[0] - x) <= width / 2 + _KEYPOINT_MARGIN
                and abs(point[1] - y) <= height / 2 + _KEYPOINT_MARGIN
                for point in visible_points
            )
        ):
            return True
    return False
