"""Brightness and color transforms that raise the recall of the hand networks."""

import cv2
import numpy as np

from signlens.core.arrays import RgbImage

_INTENSITIES = np.arange(256) / 255
TARGET_BRIGHTNESS = 0.45
_SKIN_TONE_MATRIX = np.outer([1.15, 0.95, 0.8], [0.299, 0.587, 0.114])  # RGB to luma, then to a skin color


def apply_gain(image: RgbImage, gain: float = 4) -> RgbImage:
    """Multiply the shadows by `gain`. The tone curve compresses highlights instead of clipping them."""
    lookup_table = 255 * gain * _INTENSITIES / (1 + (gain - 1) * _INTENSITIES)
    return np.asarray(cv2.LUT(image, lookup_table.round().astype(np.uint8)), np.uint8)


def normalize_brightness(crop: RgbImage) -> RgbImage:
    """Brighten a square hand `crop` whose center is underexposed or backlit."""
    size = len(crop)
    palm_region = crop[size * 3 // 8 : size * 3 // 4 : 4, size * 3 // 8 : size * 5 // 8]
    brightness = max(0.02, float(palm_region.mean()) / 255)
    if brightness >= TARGET_BRIGHTNESS:
        return crop
    return apply_gain(crop, TARGET_BRIGHTNESS * (1 - brightness) / (brightness * (1 - TARGET_BRIGHTNESS)))


def apply_skin_tone(image: RgbImage) -> RgbImage:
    """Map every color to a shade of skin, so that detection depends on shape alone."""
    return np.asarray(cv2.transform(image, _SKIN_TONE_MATRIX), np.uint8)


def swap_red_and_green(image: RgbImage) -> RgbImage:
    """Make the hand the more skin-colored region where the background is redder than the hand."""
    return np.ascontiguousarray(image[..., [1, 0, 2]])
