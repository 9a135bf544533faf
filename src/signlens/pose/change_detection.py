"""Frame differencing. A hand cannot appear or move without changing pixels, which are cheap to compare."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from signlens.core.arrays import Bools, RgbImage, get_image_size
from signlens.core.landmarks import Hand

CHANGE_THRESHOLD = 0.3
"""The difference at which a pixel counts as changed, in standard deviations of the reference image."""
ACTIVE_SCENE_FRACTION = 0.02
"""The fraction of changed pixels from which a scene is searched at the shortest interval."""
_THUMBNAIL_SIZE = 48
_HAND_MARGIN_PIXELS = 2  # of the thumbnail


def compute_change_mask(image: RgbImage, reference: RgbImage) -> Bools:
    # This runs for each hand of each frame. NumPy's std and its comparison with a float take 5 times as long.
    std = cv2.meanStdDev(reference.reshape(len(reference), -1))[1].item()
    return np.asarray(cv2.absdiff(image, reference) > int(CHANGE_THRESHOLD * std))


class SearchScheduler:
    """Spaces palm detector runs further apart the less the scene has changed since the last one."""

    def __init__(self, disable_backoff: bool) -> None:
        self._disable_backoff = disable_backoff
        self._search_timestamp = -math.inf
        self._reference: RgbImage | None = None

    def record_search(self, image: RgbImage, timestamp: float) -> None:
        self._search_timestamp = timestamp
        self._reference = None if self._disable_backoff else _downsample_image(image)

    def is_search_due(
        self,
        image: RgbImage,
        timestamp: float,
        min_interval: float,
        max_interval: float,
        tracked_hands: Sequence[Hand] = (),
    ) -> bool:
        """A search is due after `min_interval` seconds in an active scene, `max_interval` in a static one.

        Changes inside `tracked_hands` are ignored.
        """
        elapsed = timestamp - self._search_timestamp
        if self._reference is None or not min_interval <= elapsed < max_interval:
            return elapsed >= min_interval
        change_mask = compute_change_mask(_downsample_image(image), self._reference)
        margins = np.repeat([-_HAND_MARGIN_PIXELS, _HAND_MARGIN_PIXELS + 1], 2)
        for hand in tracked_hands:
            box = np.multiply(hand.box, _THUMBNAIL_SIZE) // np.tile(get_image_size(image), 2)
            x1, y1, x2, y2 = (box + margins).clip(0).astype(int)
            change_mask[y1:y2, x1:x2] = False
        return bool(elapsed * change_mask.mean() >= min_interval * ACTIVE_SCENE_FRACTION)


def _downsample_image(image: RgbImage) -> RgbImage:
    """Subsample first: area averaging of a whole large frame would cost as much as a network."""
    subsampled = cv2.resize(image, (2 * _THUMBNAIL_SIZE, 2 * _THUMBNAIL_SIZE))
    thumbnail = cv2.resize(subsampled, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail, np.uint8)
