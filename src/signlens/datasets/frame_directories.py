"""Clips that were saved as a directory of numbered frames."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from signlens.core.errors import SignlensError
from signlens.core.files import list_files
from signlens.datasets.dataset import Dataset, Example, parse_split
from signlens.datasets.duplicates import compute_thumbnail
from signlens.media import open_photo, photos

MIN_FRAME_COUNT = 5
_MIN_FRAME_CORRELATION = 0.5  # median over the thumbnails of consecutive frames


def list_frame_paths(directory: Path) -> list[Path]:
    """List the images in `directory`, sorted by the numbers in their names."""
    paths = list_files(directory, photos.SUFFIXES)
    return sorted(paths, key=lambda path: [int(digits) for digits in re.findall(r"\d+", path.stem)])


def join_frames(examples: list[Example], dataset: Dataset) -> list[Example]:
    """Replace the images of each frame directory by one example.

    A subdirectory of a label directory is a clip if its images are numbered and consecutive ones are similar.
    """
    examples_by_directory = defaultdict(list)
    for example in examples:
        examples_by_directory[example.path.parent].append(example)
    joined, clip_directories = [], []
    for directory, frames in examples_by_directory.items():
        is_below_label = frames[0].label not in ("", directory.name) and not parse_split(directory.name)
        if is_below_label and _is_frame_sequence([frame.path for frame in frames]):
            clip_directories.append(directory)
            joined.append(replace(frames[0], path=directory))
        else:
            joined += frames
    dataset.add_warning("read as clips, not as photos", clip_directories)
    return joined


def _is_frame_sequence(paths: list[Path]) -> bool:
    name_patterns = {re.sub(r"\d+", "/", path.name) for path in paths}
    if (
        len(paths) < MIN_FRAME_COUNT
        or len(name_patterns) > 1
        or paths[0].suffix.lower() not in photos.SUFFIXES
    ):
        return False
    try:
        first_paths = list_frame_paths(paths[0].parent)[:MIN_FRAME_COUNT]
        thumbnails = [compute_thumbnail(open_photo(path).image) for path in first_paths]
    except SignlensError:
        return False  # reported when the example is opened
    correlations = [float(first @ second) for first, second in itertools.pairwise(thumbnails)]
    return bool(np.median(correlations) > _MIN_FRAME_CORRELATION)
