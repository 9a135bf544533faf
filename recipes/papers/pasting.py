"""Pastes tracked hands on the backgrounds of other photos."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from recipes.papers.archives import Photo
from signlens.core.arrays import Floats, RgbImage, get_image_size
from signlens.core.landmarks import BONES, PALM
from signlens.training.detection.dataset import DetectionSample

_COLOR_BINS = 16
_WRIST, _MIDDLE_KNUCKLE = 0, 9


def paste_hands(
    photos: Sequence[Photo], backgrounds: Sequence[Photo], rng: Generator
) -> list[DetectionSample]:
    """Return a copy of each of `photos` that has landmarks, with another background and exposure."""
    strips = [strip for photo in backgrounds if min((strip := _crop_background(photo.sample)).shape[:2]) > 48]
    samples = []
    for photo in photos:
        if np.isfinite(photo.landmarks).all():
            image = photo.sample.image
            background = cv2.resize(strips[rng.integers(len(strips))], get_image_size(image))
            if rng.random() < 0.5:
                background = np.ascontiguousarray(background[..., rng.permutation(3)])
            mask = _segment_hand(image, photo.landmarks)
            hand = cv2.convertScaleAbs(image, alpha=rng.uniform(0.4, 1.2))
            pasted = cv2.blendLinear(hand, background, mask, 1 - mask)
            samples.append(DetectionSample(pasted, photo.sample.boxes, photo.sample.class_indices))
    return samples


def _crop_background(sample: DetectionSample) -> RgbImage:
    """Return the largest strip that is beside or above the sign. The arm is usually below it."""
    if not len(sample.boxes):
        return sample.image
    x1, y1, x2, _ = sample.boxes[0].astype(int)
    return max(sample.image[:, :x1], sample.image[:, x2:], sample.image[:y1], key=lambda strip: strip.size)


def _segment_hand(image: RgbImage, landmarks: Floats) -> Floats:
    """Return a mask in 0..1: the skeleton, and the pixels near it whose colour is more typical of it."""
    palm_size = max(np.ptp(landmarks[PALM], axis=0).max(), np.ptp(landmarks, axis=0).max() / 2.5)
    points = landmarks.round().astype(np.int32)
    core = np.zeros(image.shape[:2], np.uint8)
    cv2.polylines(core, list(points[BONES]), False, 1, max(1, int(0.17 * palm_size)))
    cv2.fillConvexPoly(core, cv2.convexHull(points[PALM]), 1)
    region = core.copy()
    cv2.polylines(region, list(points[BONES]), False, 1, max(1, int(0.6 * palm_size)))
    elbow = points[_WRIST] + 3 * (points[_WRIST] - points[_MIDDLE_KNUCKLE])
    cv2.line(region, points[_WRIST].tolist(), elbow.tolist(), 1, max(1, int(1.2 * palm_size)))
    channels, ranges = [0, 1, 2], [0, 256] * 3
    hand_counts, other_counts = (
        cv2.calcHist([image], channels, mask, [_COLOR_BINS] * 3, ranges).ravel()
        for mask in (core, 1 - region)
    )
    is_hand_color = hand_counts / core.sum() >= 0.3 * other_counts / max(1, other_counts.sum())
    bins = (image // (256 // _COLOR_BINS)).astype(np.int32)
    color_indices = (bins[..., 0] * _COLOR_BINS + bins[..., 1]) * _COLOR_BINS + bins[..., 2]
    mask = cv2.medianBlur(core | (region & is_hand_color[color_indices]), 5)
    return cv2.blur(mask.astype(np.float32), (3, 3))
