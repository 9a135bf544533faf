"""Diagnoses why no sign is recognized in a frame."""

from typing import Literal

from signlens.core.arrays import RgbImage
from signlens.core.results import Update

Hint = Literal["too_dark", "no_hand", "at_edge", "too_far", "not_a_sign"]
MIN_BRIGHTNESS = 45  # mean pixel value, 0..255
EDGE_MARGIN_FRACTION = 0.01  # of the image's width or height
MIN_PALM_FRACTION = 0.06  # palm length over the image's longer side


def get_frame_hint(image: RgbImage, update: Update) -> Hint | None:
    """Return the first applicable cause, or None if `update` has a current sign."""
    if update.current:
        return None
    if image[::16, ::16].mean() < MIN_BRIGHTNESS:
        return "too_dark"
    if not update.hands:
        return "no_hand"
    highest_hand = min(update.hands, key=lambda hand: hand.center[1])  # the other may be at rest
    normalized_points = highest_hand.points[:, :2] / image.shape[1::-1]
    if normalized_points.min() < EDGE_MARGIN_FRACTION or normalized_points.max() > 1 - EDGE_MARGIN_FRACTION:
        return "at_edge"
    return "too_far" if highest_hand.size < MIN_PALM_FRACTION * max(image.shape) else "not_a_sign"
