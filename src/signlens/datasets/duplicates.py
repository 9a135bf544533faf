"""Near-duplicate detection by the correlation of high-pass filtered thumbnails."""

from collections.abc import Iterator

import cv2
import numpy as np

from signlens.core.arrays import Floats, RgbImage

THUMBNAIL_SIZE = 24
MIN_DUPLICATE_CORRELATION = 0.95
_BATCH_SIZE = 512  # rows of the correlation matrix in memory


def compute_thumbnail(image: RgbImage) -> Floats:
    """Return a unit vector (THUMBNAIL_SIZE**2,) of `image`.

    Low frequencies are removed, so that a shared background or lighting does not make a duplicate.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    resized = cv2.resize(gray, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA).astype(
        np.float32
    )
    high_pass = (resized - cv2.GaussianBlur(resized, (0, 0), 2)).ravel()
    return np.asarray(high_pass / (np.linalg.norm(high_pass) + 1e-6), np.float16)


def find_near_duplicates(queries: Floats, references: Floats) -> Iterator[tuple[int, int]]:
    """Yield (query index, reference index) for the first near duplicate of each query thumbnail."""
    reference_columns = references.astype(np.float32).T
    for start in range(0, len(queries), _BATCH_SIZE):
        correlations = queries[start : start + _BATCH_SIZE].astype(np.float32) @ reference_columns
        is_duplicate = correlations > MIN_DUPLICATE_CORRELATION
        for row_index in np.flatnonzero(is_duplicate.any(axis=1)):
            yield start + int(row_index), int(is_duplicate[row_index].argmax())
