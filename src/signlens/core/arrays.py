"""Array type aliases, and activation functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RgbImage = NDArray[np.uint8]
"""RGB pixels with the EXIF orientation applied, shape (height, width, 3)."""

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2 in pixels of the upright image."""

ImageSize = tuple[int, int]
"""Width and height in pixels."""


def get_image_size(image: RgbImage) -> ImageSize:
    return image.shape[1], image.shape[0]


def sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def softmax(logits: Floats) -> Floats:
    """Normalize `logits` to probabilities along the last axis."""
    probabilities: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities
