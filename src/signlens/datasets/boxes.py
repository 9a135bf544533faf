"""What the readers of bounding box formats share: coordinates, EXIF orientation and merging."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from signlens.core.arrays import Box
from signlens.core.errors import SignlensError
from signlens.datasets.dataset import SPLITS, Annotation, Dataset, Example, Split
from signlens.media import open_photo
from signlens.media.photos import read_stored_layout

Size = tuple[float, float]
"""Width and height in pixels."""
_BOX_TOLERANCE = 0.02  # fraction of the image; formats round coordinates differently
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class AnnotatedImage:
    """What one annotation file states about one image."""

    path: Path
    annotation_file: Path
    annotations: tuple[Annotation, ...]
    split: Split | None = None
    stated_size: Size | None = None


def parse_number(text: str | None) -> float:
    """Parse a number with a decimal point or comma. Returns NaN if `text` is not a number."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        return math.nan


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of the upright image. A JPEG file is not decoded."""
    if layout := read_stored_layout(path):
        width, height, orientation = layout
        return (height, width) if orientation in _TRANSPOSING_ORIENTATIONS else (width, height)
    return open_photo(path).original_size


def parse_image_size(width_text: str | None, height_text: str | None, path: Path) -> Size:
    """Return the stated size, or that of the image at `path` if it is missing or 0, as LabelImg can write."""
    width, height = parse_number(width_text), parse_number(height_text)
    return (width, height) if 0 < width < math.inf and 0 < height < math.inf else read_image_size(path)


def create_annotation(
    label: str, coordinates: Sequence[float], size: Size, location: str, *, is_polygon: bool = False
) -> Annotation:
    """Create the annotation whose box bounds `coordinates`: x, y, x, y, ... in pixels of `size`."""
    xs = [x / size[0] for x in coordinates[0::2]]
    ys = [y / size[1] for y in coordinates[1::2]]
    if not label:
        raise SignlensError(f"{location}: the label is empty")
    if not xs or len(xs) != len(ys) or not all(map(math.isfinite, xs + ys)):
        raise SignlensError(f"{location}: a coordinate is missing or is not a finite number")
    return Annotation(label, (min(xs), min(ys), max(xs), max(ys)), is_polygon)


def apply_exif_orientation(images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
    """Transform the boxes that a tool drew on stored pixels, ignoring the EXIF orientation.

    For a transposing orientation, the stated size shows which pixels the tool displayed. Other orientations
    follow the majority of those.
    """
    orientations: dict[Path, int] = {}
    uses_stored_pixels: dict[Path, bool] = {}
    for image in images:
        if image.stated_size and (layout := read_stored_layout(image.path)):
            width, height, orientations[image.path] = layout
            if orientations[image.path] in _TRANSPOSING_ORIENTATIONS and width != height:
                is_stated_landscape = image.stated_size[0] > image.stated_size[1]
                uses_stored_pixels[image.path] = is_stated_landscape == (width > height)
    majority = 2 * sum(uses_stored_pixels.values()) > len(uses_stored_pixels)

    def orient_image(image: AnnotatedImage) -> AnnotatedImage:
        if image.path not in orientations or not uses_stored_pixels.get(image.path, majority):
            return image
        annotations = tuple(
            replace(annotation, box=annotation.box and _orient_box(annotation.box, orientations[image.path]))
            for annotation in image.annotations
        )
        return replace(image, annotations=annotations)

    return [orient_image(image) for image in images]


def merge_annotated_images(images: Iterable[AnnotatedImage], dataset: Dataset) -> list[Example]:
    """Create one example for each image. Where annotation files disagree, the first in `images` is used.

    A disagreement between files of one format is an error, since neither has precedence.
    """
    versions_by_path: dict[Path, list[AnnotatedImage]] = defaultdict(list)
    for image in images:
        versions_by_path[image.path].append(image)
    conflicts: dict[tuple[Path, Path], Path] = {}
    overridden_files: dict[str, None] = {}
    examples, multi_split_paths = [], []
    for path, (first, *others) in versions_by_path.items():
        for other in others:
            if _have_equal_annotations(first, other):
                continue
            if other.annotation_file.suffix == first.annotation_file.suffix:
                conflicts.setdefault((first.annotation_file, other.annotation_file), path)
            else:
                overridden_files[f"{other.annotation_file} (differs from {first.annotation_file})"] = None
        splits = [split for split in SPLITS if any(image.split == split for image in [first, *others])]
        if len(splits) > 1:
            multi_split_paths.append(path)
        examples.append(Example(path, first.annotations, split=next(iter(splits), None)))
    dataset.errors += [
        f"{first_file} and {other_file} annotate {path} differently; name one of them as the data set"
        for (first_file, other_file), path in conflicts.items()
    ]
    dataset.add_warning("annotations not used, since another format has precedence", overridden_files)
    warn_of_multiple_splits(dataset, multi_split_paths)
    return examples


def warn_of_multiple_splits(dataset: Dataset, paths: Iterable[Path]) -> None:
    dataset.add_warning("assigned to several splits, of which only one is used", paths)


def _orient_box(box: Box, orientation: int) -> Box:
    x1, y1, x2, y2 = (box[1], box[0], box[3], box[2]) if orientation in _TRANSPOSING_ORIENTATIONS else box
    if orientation in (2, 3, 6, 7):
        x1, x2 = 1 - x2, 1 - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = 1 - y2, 1 - y1
    return x1, y1, x2, y2


def _have_equal_annotations(first: AnnotatedImage, second: AnnotatedImage) -> bool:
    def is_match(a: Annotation, b: Annotation) -> bool:
        if a.box and b.box:
            return a.label == b.label and math.dist(a.box, b.box) <= _BOX_TOLERANCE
        return a == b

    return len(first.annotations) == len(second.annotations) and all(
        any(is_match(a, b) for b in second.annotations) for a in first.annotations
    )
