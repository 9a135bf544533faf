"""Geometric and photometric augmentation of hand crops. Its results are cached with the extracted poses."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from signlens.core.arrays import RgbImage
from signlens.core.landmarks import BONES, PALM, Hand
from signlens.core.roi import RotatedRoi
from signlens.pose.hand_detector import LANDMARK_INPUT_SIZE, HandDetector

_CROP_SHAPE = (LANDMARK_INPUT_SIZE, LANDMARK_INPUT_SIZE)
# Sampling noise for each crop would cost more than the landmark network, so crops take slices of this.
_SENSOR_NOISE = (
    np.random.default_rng(0).normal(size=(2 * LANDMARK_INPUT_SIZE, LANDMARK_INPUT_SIZE, 3)).astype(np.float32)
)


def augment_hand_crop(detector: HandDetector, image: RgbImage, hand: Hand, rng: Generator) -> Hand:
    """Estimate the landmarks and embedding of `hand` again, from a jittered ROI with augmented pixels."""
    best_roi = hand.compute_next_roi(hand.roi.is_mirrored)
    x, y = rng.normal((best_roi.x, best_roi.y), 0.03 * best_roi.size)
    size = best_roi.size * rng.lognormal(0, 0.1)
    roi = replace(best_roi, x=x, y=y, size=size, angle=rng.normal(best_roi.angle, 0.15))
    # The landmark network sometimes predicts the wrong handedness, so the classifier must tolerate that.
    if rng.random() < 0.25:
        roi = roi.flip_horizontally()
    crop = _apply_random_affine(roi.crop_image(image, LANDMARK_INPUT_SIZE), rng)
    if rng.random() < 0.3:
        crop = _darken_hand(crop, hand, roi, rng)
    return detector.estimate_crop_landmarks(apply_photometric_noise(crop, rng), roi)


def _apply_random_affine(crop: RgbImage, rng: Generator) -> RgbImage:
    """Stretch and shear `crop` about its center."""
    stretch = rng.lognormal(0, 0.07)
    linear = np.array([[stretch, rng.normal(0, 0.06)], [rng.normal(0, 0.06), 1 / stretch]])
    matrix = np.column_stack([linear, LANDMARK_INPUT_SIZE / 2 * (1 - linear.sum(axis=1))])
    return np.asarray(cv2.warpAffine(crop, matrix, _CROP_SHAPE, borderMode=cv2.BORDER_REPLICATE), np.uint8)


def _darken_hand(crop: RgbImage, hand: Hand, roi: RotatedRoi, rng: Generator) -> RgbImage:
    """Multiply the hand's pixels by a random gain, to simulate darker skin or backlight."""
    mask_size = LANDMARK_INPUT_SIZE // 4
    unit_points = (hand.points[:, :2] - (roi.x, roi.y)) @ roi.axes.T / roi.size + 0.5
    points = (unit_points * mask_size).astype(np.int32)
    mask = np.full((mask_size, mask_size, 3), 255, np.uint8)
    gain = (255 * rng.uniform(0.15, 0.7) * np.array([1, 0.9, 0.85])).tolist()
    cv2.polylines(mask, list(points[BONES]), False, gain, mask_size // 7)
    cv2.fillConvexPoly(mask, cv2.convexHull(points[PALM]), gain)
    blurred_mask = cv2.resize(cv2.blur(mask, (5, 5)), _CROP_SHAPE)
    return np.asarray(cv2.multiply(crop, blurred_mask, scale=1 / 255), np.uint8)


def apply_photometric_noise(crop: RgbImage, rng: Generator) -> RgbImage:
    """Randomize exposure, gamma, color balance, haze, resolution and sensor noise."""
    haze = rng.uniform(0, 0.5)
    if rng.random() >= 0.35:
        haze = 0
    gain = rng.lognormal(-0.15, 0.3) * rng.lognormal(0, 0.1, 3)
    levels = (np.arange(256)[:, np.newaxis] / 255) ** rng.lognormal(0, 0.3) * gain
    levels = (1 - haze) * levels + haze * rng.uniform(0.2, 0.8) * rng.lognormal(0, 0.2, 3)
    result = cv2.LUT(crop, (255 * levels.clip(0, 1)).astype(np.uint8)[np.newaxis])
    if rng.random() < 0.5:
        resolution = int(rng.integers(48, 160))
        kernel_size = max(1, len(crop) // resolution)
        result = cv2.resize(cv2.blur(result, (kernel_size, kernel_size)), (resolution, resolution))
        result = cv2.resize(result, crop.shape[1::-1])
    if rng.random() < 0.4:
        noise = np.resize(_SENSOR_NOISE[rng.integers(LANDMARK_INPUT_SIZE) :][: len(crop)], crop.shape)
        result = cv2.addWeighted(result, 1, noise, rng.uniform(1, 7), 0, dtype=cv2.CV_8U)
    return np.asarray(result, np.uint8)
