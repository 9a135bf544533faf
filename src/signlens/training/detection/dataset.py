"""Images with their boxes, decoded once and memory-mapped at the resolution that training needs."""

import math
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np

from signlens.core.arrays import Floats, Ints, RgbImage
from signlens.core.boxes import clip_boxes, compute_areas
from signlens.core.cache import get_cache_directory
from signlens.core.errors import translate_os_errors
from signlens.core.manifest import Manifest
from signlens.core.parallel import Progress, map_collecting_errors
from signlens.datasets.dataset import Annotation, Dataset, Example, raise_errors
from signlens.datasets.duplicates import compute_thumbnail
from signlens.media import open_photo

# Two classes are mirror images if the cosine similarity of one's mean thumbnail, flipped, to the other's
# is above this value, and exceeds both the unflipped similarity and the class's own symmetry by the margin.
_MIN_FLIPPED_SIMILARITY = 0.6
_FLIPPED_SIMILARITY_MARGIN = 0.25
_MAX_THUMBNAILS_PER_CLASS = 50


@dataclass(frozen=True, eq=False)
class DetectionSample:
    image: RgbImage
    boxes: Floats
    """(boxes, 4): xyxy in pixels of `image`."""
    class_indices: Ints
    """(boxes,)."""


@contextmanager
def open_sample_store(
    dataset: Dataset, manifest: Manifest, input_size: int, progress: Progress
) -> Iterator[dict[Example, DetectionSample]]:
    """Yield every example's sample. Images are mapped from a temporary file and need not fit in RAM."""
    directory = get_cache_directory("training")
    lock = threading.Lock()
    errors = list(dataset.errors)
    with translate_os_errors(directory), tempfile.TemporaryFile(dir=directory) as file:

        def write_image(example: Example) -> tuple[int, tuple[int, ...]]:
            image = _downscale_image(open_photo(example.path).image, example, input_size)
            with lock:
                offset = file.tell()
                file.write(image.tobytes())
            return offset, image.shape

        locations = map_collecting_errors(write_image, dataset.examples, errors, progress, "Reading images")
        raise_errors(errors)
        file.flush()
        pixels = np.asarray(np.memmap(file, np.uint8, "r"))
        yield {
            example: _create_sample(
                pixels[offset : offset + math.prod(shape)].reshape(shape), example, manifest
            )
            for example, (offset, shape) in locations.items()
        }


def list_sign_annotations(example: Example, manifest: Manifest) -> list[Annotation]:
    """Return the annotations of `example` that are not background."""
    return [
        annotation
        for annotation in example.annotations
        if manifest.get_class_index(annotation.label) < len(manifest.labels)
    ]


def _downscale_image(image: RgbImage, example: Example, input_size: int) -> RgbImage:
    """Keep 1.25 to 4 times `input_size`: more for small boxes, which augmentation zooms in on."""
    boxes = [annotation.box for annotation in example.annotations if annotation.box]
    min_box_side = min((max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes), default=1)
    max_side = input_size * np.clip(0.8 / max(min_box_side, 0.01), 1.25, 4)
    scale = max_side / max(image.shape)
    if scale >= 1:
        return image
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def _create_sample(image: RgbImage, example: Example, manifest: Manifest) -> DetectionSample:
    image_size = image.shape[1], image.shape[0]
    annotations = list_sign_annotations(example, manifest)
    boxes = np.array([annotation.get_pixel_box(image_size) for annotation in annotations]).reshape(-1, 4)
    boxes = clip_boxes(boxes, np.array([0, 0, *image_size]))
    class_indices = np.array([manifest.get_class_index(annotation.label) for annotation in annotations], int)
    has_area = compute_areas(boxes) >= 1
    return DetectionSample(image, boxes[has_area], class_indices[has_area])


def find_flip_sensitive_classes(samples: Iterable[DetectionSample]) -> set[int]:
    """Return the classes that a horizontal flip turns into another, such as pointing left and right."""
    crops_by_class: dict[int, list[RgbImage]] = defaultdict(list)
    for sample in samples:
        boxes = sample.boxes.astype(int)
        for (x1, y1, x2, y2), class_index in zip(boxes, sample.class_indices.tolist(), strict=True):
            crops_by_class[class_index].append(sample.image[y1 : y2 + 1, x1 : x2 + 1])
    class_crops = [crops[:_MAX_THUMBNAILS_PER_CLASS] for crops in crops_by_class.values()]
    templates = np.array([_compute_template(crops) for crops in class_crops])
    flipped_templates = np.array([_compute_template(map(np.fliplr, crops)) for crops in class_crops])
    flipped_similarity = flipped_templates @ templates.T
    baseline = np.maximum(templates @ templates.T, np.diag(flipped_similarity))
    is_pair = flipped_similarity > np.maximum(_MIN_FLIPPED_SIMILARITY, baseline + _FLIPPED_SIMILARITY_MARGIN)
    is_in_pair = (is_pair | is_pair.T).any(axis=1)
    return set(np.array(list(crops_by_class))[is_in_pair].tolist())


def _compute_template(crops: Iterable[RgbImage]) -> Floats:
    """Return the mean thumbnail of `crops`, normalized to unit length."""
    mean = np.mean([compute_thumbnail(crop) for crop in crops], axis=0, dtype=float)
    template: Floats = mean / (np.linalg.norm(mean) + 1e-9)
    return template
