"""The 21 hand landmarks, in MediaPipe's order, and their geometry."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from signlens.core.arrays import Bools, Box, Floats
from signlens.core.roi import RotatedRoi, compute_roi_angle

LANDMARK_NAMES = [
    "WRIST",
    *(f"THUMB_{joint}" for joint in ("CMC", "MCP", "IP", "TIP")),
    *(
        f"{finger}_{joint}"
        for finger in ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
        for joint in ("MCP", "PIP", "DIP", "TIP")
    ),
]
MAX_COORDINATE = 1_000_000
"""The limit for landmarks from outside, which keeps their squares and products finite."""
WRIST = 0
INDEX_TIP = 8
FINGERS = np.arange(1, 21).reshape(5, 4)
"""Landmark indices of the thumb and each finger, from base to tip."""
PALM = [0, 1, 5, 9, 13, 17]
PARENTS = np.array([WRIST, *(index for finger in FINGERS for index in (WRIST, *finger[:3]))])
"""Each landmark's parent in the kinematic tree."""
BONES = [
    *((int(finger[joint]), int(finger[joint + 1])) for finger in FINGERS for joint in range(3)),
    *zip(PALM, [*PALM[1:], WRIST], strict=True),
]
"""The pairs of landmarks that a drawing connects."""

EMBEDDING_SIZE = 1344
NO_EMBEDDING = np.zeros(EMBEDDING_SIZE, np.float16)
"""The embedding of a hand that is known only by its landmarks."""

# Without the fingertips, so that the ROI stays still while the fingers move.
_ROI_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]


@dataclass(frozen=True, eq=False)
class Hand:
    """One hand in one image."""

    points: Floats
    """(21, 3): x and y in pixels of the upright image; depth relative to the wrist, at the same scale."""
    presence: float
    """The probability that this is a hand."""
    rightness: float
    """The probability that it is a right hand. In a mirrored image a left hand counts as a right one."""
    embedding: Floats
    """(EMBEDDING_SIZE,): pooled activations of the landmark network."""
    roi: RotatedRoi
    """The landmark network's input. It is mirrored for a left hand."""
    track: int = 0
    """The track ID, which is constant from frame to frame for the same hand."""

    @property
    def box(self) -> Box:
        """The bounding box of the landmarks."""
        x1, y1 = self.points[:, :2].min(axis=0).tolist()
        x2, y2 = self.points[:, :2].max(axis=0).tolist()
        return x1, y1, x2, y2

    @cached_property
    def center(self) -> Floats:
        """(2,): the palm's center in pixels."""
        center: Floats = self.points[PALM, :2].mean(axis=0)
        return center

    @cached_property
    def size(self) -> float:
        """The palm length in pixels."""
        return float(compute_palm_size(self.points))

    def scale_coordinates(self, factor: float) -> "Hand":
        """Return this hand in an image that is `factor` times as large."""
        roi = replace(self.roi, x=self.roi.x * factor, y=self.roi.y * factor, size=self.roi.size * factor)
        return replace(self, points=self.points * factor, roi=roi)

    def compute_next_roi(self, is_mirrored: bool) -> RotatedRoi:
        return compute_hand_roi(self.points, self.size, is_mirrored)


def compute_hand_roi(points: Floats, palm_size: float, is_mirrored: bool) -> RotatedRoi:
    """Return the ROI that frames `points` (21, 3) as the landmark network's training crops did."""
    xy = points[:, :2]
    knuckle_center = (xy[5] + xy[13]) / 4 + xy[9] / 2
    angle = compute_roi_angle(knuckle_center - xy[WRIST])
    axes = RotatedRoi(0, 0, 1, angle).axes
    aligned = xy[_ROI_LANDMARKS] @ axes.T
    minimum, maximum = aligned.min(axis=0), aligned.max(axis=0)
    x, y = ((minimum + maximum) / 2 - (0, (maximum[1] - minimum[1]) / 10)) @ axes
    # Without the lower bound, a fist that points at the camera would shrink the ROI until it is cropped.
    size = max(2 * float((maximum - minimum).max()), 2.65 * palm_size)
    return RotatedRoi(float(x), float(y), size, angle, is_mirrored)


def is_hand_present(points: Floats) -> Bools:
    """Test each hand of `points` (..., 21, 3). NaN, or one repeated point, is an absent hand."""
    is_finite = (abs(points) < np.inf).all(axis=(-2, -1), keepdims=True)
    palms = np.where(is_finite, points[..., PALM, :2], 0)
    is_present: Bools = (palms.max(axis=-2) - palms.min(axis=-2)).sum(axis=-1) > 1e-9
    return is_present


def convert_face_boxes(boxes: Floats) -> Floats:
    """Convert `boxes` (..., 4) from x1, y1, x2, y2 to center x, center y and width."""
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:3] - boxes[..., :1]], axis=-1)


def compute_palm_size(points: Floats) -> Floats:
    """Estimate the distance from wrist to knuckles of `points` (..., 21, 3), invariant to rotation."""
    size: Floats = 2.2 * np.sqrt(points[..., PALM, :].var(axis=-2).sum(axis=-1)) + 1e-6
    return size


def compute_palm_positions(points: Floats) -> Floats:
    """Return (..., 3): the palm's center x, center y and length, for `points` (..., 21, 3)."""
    sizes = compute_palm_size(points)[..., np.newaxis]
    return np.concatenate([points[..., PALM, :2].mean(axis=-2), sizes], axis=-1)


def normalize_points(points: Floats) -> Floats:
    """Center `points` (..., 21, 3) on the palm, and scale them to palm lengths."""
    centered: Floats = points - points[..., PALM, :].mean(axis=-2, keepdims=True)
    return (centered / compute_palm_size(points)[..., np.newaxis, np.newaxis]).astype(np.float32)
