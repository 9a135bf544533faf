"""The input of the optional CNN of a `hands` model."""

from collections.abc import Sequence

import numpy as np

from signlens.core.landmarks import Hand
from signlens.core.roi import RotatedRoi

CROP_GRAPH = "crop.onnx"
CROP_SIZE = 128


def compute_crop_roi(hands: Sequence[Hand]) -> RotatedRoi:
    """Return an axis-aligned ROI around `hands`, mirrored so that the first is a right hand."""
    points = np.concatenate([hand.points[:, :2] for hand in hands])
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    x, y = ((minimum + maximum) / 2).tolist()
    size = max(float((maximum - minimum).max()) + 0.6 * hands[0].size, 2 * hands[0].size)
    return RotatedRoi(x, y, size, is_mirrored=hands[0].roi.is_mirrored)
