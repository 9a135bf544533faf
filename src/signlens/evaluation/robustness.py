"""Accuracy on corrupted copies of the photos."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Box, RgbImage
from signlens.core.parallel import Progress
from signlens.datasets import Example
from signlens.evaluation.metrics import compute_accuracy
from signlens.evaluation.predictions import ExamplePrediction, predict_examples
from signlens.model import Model

MAX_PHOTO_COUNT = 300


def _add_occlusion(image: RgbImage, box: Box, rng: Generator) -> RgbImage:
    """Cover a ninth of `box` with a grey patch."""
    extent = np.subtract(box[2:], box[:2])
    start = np.array(box[:2]) + rng.uniform(0, 2 / 3, 2) * extent
    x1, y1 = start.astype(int)
    x2, y2 = (start + extent / 3).astype(int)
    result = image.copy()
    result[y1:y2, x1:x2] = 128
    return result


def _add_clutter(image: RgbImage, box: Box, rng: Generator) -> RgbImage:
    """Draw coloured lines outside `box`."""
    result = image.copy()
    height, width = image.shape[:2]
    for _ in range(60):
        start, end = rng.integers((width, height), size=(2, 2)).tolist()
        cv2.line(
            result, start, end, rng.integers(256, size=3).tolist(), int(rng.integers(1, 2 + width // 25))
        )
    x1, y1, x2, y2 = map(int, box)
    result[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return result


def _reduce_light(image: RgbImage, box: Box, rng: Generator) -> RgbImage:
    """Divide the brightness by 5, and add sensor noise."""
    return (image / 5 + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)


def _apply_blur(image: RgbImage, box: Box, rng: Generator) -> RgbImage:
    """Apply a Gaussian blur whose sigma is a fiftieth of the longer side of `box`."""
    return np.asarray(
        cv2.GaussianBlur(image, (0, 0), max(box[2] - box[0], box[3] - box[1], 25) / 50), np.uint8
    )


CORRUPTIONS: dict[str, Callable[[RgbImage, Box, Generator], RgbImage]] = {
    "occlusion": _add_occlusion,
    "clutter": _add_clutter,
    "dim light": _reduce_light,
    "blur": _apply_blur,
}


def measure_robustness(
    model: Model,
    predictions: Sequence[ExamplePrediction],
    progress: Progress,
    conditions: Sequence[str] = tuple(CORRUPTIONS),
) -> dict[str, float]:
    """Return the accuracy under each of `conditions`, on at most MAX_PHOTO_COUNT evenly spaced photos."""
    photos = [prediction for prediction in predictions if prediction.image_size]
    if not photos:
        return {}
    photos = photos[:: math.ceil(len(photos) / MAX_PHOTO_COUNT)]
    baselines = {photo.example: photo for photo in photos}

    def apply_corruption(condition: str, image: RgbImage, example: Example) -> RgbImage:
        rng = np.random.default_rng(zlib.crc32(image[::16, ::16].tobytes()))
        return CORRUPTIONS[condition](image, _locate_sign(image, baselines[example]), rng)

    accuracies = {"unchanged": compute_accuracy(photos)}
    for condition in conditions:
        transform = partial(apply_corruption, condition)
        corrupted = predict_examples(model, list(baselines), progress, f"With {condition}", transform)
        accuracies[condition] = compute_accuracy(corrupted)
    return accuracies


def _locate_sign(image: RgbImage, prediction: ExamplePrediction) -> Box:
    """Return the reference box, else the predicted box, else the centre, in pixels of `image`."""
    height, width = image.shape[:2]
    original_width, _ = prediction.image_size or (width, height)
    annotations = prediction.example.annotations
    boxes = [
        np.array(box) for annotation in annotations if (box := annotation.get_pixel_box((width, height)))
    ]
    boxes += [np.array(sign.box) * width / original_width for sign in prediction.reading.signs]
    x1, y1, x2, y2 = boxes[0].clip(0) if boxes else (width / 4, height / 4, 3 * width / 4, 3 * height / 4)
    return x1, y1, x2, y2
