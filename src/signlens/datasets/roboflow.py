"""Corrects the inflated boxes of the augmented copies in a Roboflow export.

Roboflow rotates and shears a box's corners and takes their bounding box. The train split then has looser
boxes than were annotated, and than the other splits have. The export's README states the angles.
"""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from signlens.core.files import read_text
from signlens.datasets.dataset import Annotation, Dataset, Example

log = logging.getLogger("signlens")
README_FILE_NAME = "README.roboflow.txt"
_MAX_ANGLE_DEGREES = 45
_BORDER_TOLERANCE = 0.002  # fraction of the image


def correct_roboflow_boxes(dataset: Dataset) -> Dataset:
    """Shrink the boxes by the mean inflation, since the angles of each copy are not recorded."""
    directories = {example.path.parent for example in dataset.examples if _is_augmented_copy(example)}
    inflations = {directory: factor for directory in directories if (factor := _read_inflation(directory))}
    for factor in sorted(set(inflations.values())):
        log.info(f"correcting a box inflation of about {factor - 1:.0%}, computed from {README_FILE_NAME}")

    def correct_example(example: Example) -> Example:
        if not _is_augmented_copy(example) or not (factor := inflations.get(example.path.parent)):
            return example
        return replace(example, annotations=tuple(_shrink_box(a, factor) for a in example.annotations))

    return replace(dataset, examples=[correct_example(example) for example in dataset.examples])


def _is_augmented_copy(example: Example) -> bool:
    return ".rf." in example.path.name and "train" in example.path.absolute().parts[-3:-1]


def _read_inflation(directory: Path) -> float | None:
    """Return the mean scale factor of a square box's side, for uniformly distributed angles.

    `directory` is train or train/images. Returns None if the README states no rotation or shear.
    """
    paths = (parent / README_FILE_NAME for parent in directory.absolute().parents[:2])
    text = next((read_text(path) for path in paths if path.is_file()), "")
    # Augmentations of the boxes' content are listed after those of whole images.
    text = text.partition("bounding boxes of each image")[0]
    rotations, shears = (np.linspace(0, _parse_max_angle(text, name), 101) for name in ("rotation", "shear"))
    if not rotations.any() and not shears.any():
        return None
    return float((np.cos(rotations) + np.sin(rotations)).mean() * (1 + np.tan(shears)).mean())


def _parse_max_angle(text: str, augmentation_name: str) -> float:
    """Return radians."""
    match = re.search(rf"Random {augmentation_name} of between -(\d{{1,3}})", text)
    return math.radians(min(_MAX_ANGLE_DEGREES, int(match[1]))) if match else 0


def _shrink_box(annotation: Annotation, inflation: float) -> Annotation:
    """The width grew in proportion to the height, and vice versa. An edge clipped at the border is kept."""
    if not annotation.box or annotation.is_polygon:  # a polygon rotates with its object
        return annotation
    box = np.array(annotation.box)
    size = (box[2:] - box[:2]).clip(0)
    inset = np.minimum((1 - 1 / inflation) * size[::-1], size / 2) / 2
    is_inside = abs(box - 0.5) < 0.5 - _BORDER_TOLERANCE
    x1, y1, x2, y2 = np.where(is_inside, box + np.concatenate([inset, -inset]), box).tolist()
    return replace(annotation, box=(x1, y1, x2, y2))
