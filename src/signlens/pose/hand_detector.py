"""Detects hands in one image: palm detection, then landmark regression."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from signlens.core.arrays import RgbImage, get_image_size
from signlens.core.landmarks import BONES, PALM, Hand
from signlens.core.manifest import DEFAULT_HAND_NETWORKS, HandNetworks
from signlens.core.roi import RotatedRoi, compute_roi_distance
from signlens.pose import photometric
from signlens.pose.palm_detector import (
    NETWORK_DIRECTORY,
    PALM_INPUT_SIZE,
    HandProposal,
    PalmDetector,
)
from signlens.runtime import IntermediateOutput, Runtime, TfliteNetwork

LANDMARK_NETWORK = TfliteNetwork(
    NETWORK_DIRECTORY / "hand_landmark_full.tflite",
    {
        "points": "Identity",
        "presence": "Identity_1",
        "rightness": "Identity_2",
        # The last layer encodes little beyond the landmarks. These also encode finger contact
        # and a second hand.
        "middle_embedding": IntermediateOutput(channels=672, size=14),
        "late_embedding": IntermediateOutput(channels=672, size=7),
    },
    prune=True,
)
LANDMARK_INPUT_SIZE = 224
MIN_PRESENCE = 0.7
MIN_ROI_PIXELS = 32  # fingers are about two pixels wide at this size
_MIN_PRESENCE_TO_REFINE = 0.2
_MIN_PRESENCE_UNVERIFIED = 0.9  # for an ROI that did not converge, or that no palm detection supports
_MAX_REFINEMENT_STEPS = 4
_CONVERGED_ROI_DISTANCE = 0.2
_SECOND_HAND_REGION_SIZE = 7  # in palm lengths
_GRID_ROI_FRACTION = 0.65  # of the image's shorter side
_GRID_STRIDE = 0.45  # in ROI sizes; the landmark network still finds a hand that is half of this off center
_MAX_GRID_LENGTH = 6
_MAX_GRID_CANDIDATES = 2
_MASK_COLOR = (128, 128, 128)
_DEPTH_SCALE = 0.4  # of the network's z relative to its x and y


@dataclass(frozen=True)
class SearchTransform:
    """A test-time augmentation of the palm detector's input."""

    scale: float = 1.0
    """The ROI's size as a fraction of the image's longer side."""
    transform_colors: Callable[[RgbImage], RgbImage] | None = None
    angle: float = 0.0
    shift: float = 0.0
    """The ROI's offset along the image's longer side, as a fraction of that side."""

    def compute_roi(self, image: RgbImage) -> RotatedRoi:
        width, height = get_image_size(image)
        is_mirrored = _is_left_half_brighter(image)
        x_sign = -1 if is_mirrored else 1
        x, y = (0.5 + x_sign * self.shift, 0.5) if width >= height else (0.5, 0.5 + self.shift)
        size = self.scale * max(width, height)
        return RotatedRoi(x * width, y * height, size, x_sign * self.angle, is_mirrored)


IDENTITY_TRANSFORM = SearchTransform()
# In descending order of the number of missed hands that each recovers.
FALLBACK_TRANSFORMS = (
    SearchTransform(2.1),
    SearchTransform(1.2, photometric.swap_red_and_green),
    SearchTransform(0.55),
    SearchTransform(1.5, photometric.apply_gain),
    SearchTransform(1.6, photometric.apply_skin_tone),
    SearchTransform(0.55, shift=-0.23),
    SearchTransform(0.55, shift=0.23),
    SearchTransform(1.0, photometric.apply_skin_tone),
    SearchTransform(1.3, angle=1.0),
    SearchTransform(1.3, angle=-1.0),
)


class HandDetector:
    """Stateless and thread-safe."""

    def __init__(self, runtime: Runtime, networks: HandNetworks = DEFAULT_HAND_NETWORKS) -> None:
        self._is_format_1 = is_format_1 = networks == "mediapipe-1"
        self.crop_image = RotatedRoi.crop_image if is_format_1 else RotatedRoi.crop_symmetrically
        self._palm_detector = PalmDetector(runtime, np.float32 if is_format_1 else np.float64)
        self._landmark_session = runtime.create_tflite_session(
            replace(LANDMARK_NETWORK, prune=not is_format_1)
        )

    def detect_photo_hands(self, image: RgbImage, search_second_hand: bool = False) -> list[Hand]:
        """As `detect_hands`, with a last search that is too slow for video.

        In a dim, blurred or cluttered photo the palm detector fails before the landmark network does, so the
        latter scans a grid.
        """
        hands = self.detect_hands(image, search_second_hand)
        if hands or self._is_format_1:
            return hands
        candidates = [self.estimate_landmarks(image, roi) for roi in _list_grid_rois(image)]
        for candidate in sorted(candidates, key=lambda hand: -hand.presence)[:_MAX_GRID_CANDIDATES]:
            hand = self.refine_roi(image, candidate.compute_next_roi(candidate.roi.is_mirrored))
            if hand and hand.presence > _MIN_PRESENCE_UNVERIFIED:
                return [hand]
        return []

    def detect_hands(self, image: RgbImage, search_second_hand: bool = False) -> list[Hand]:
        """Return one person's hands, the largest first, trying each transform until one finds a hand."""
        for transform in (IDENTITY_TRANSFORM, *FALLBACK_TRANSFORMS):
            if hands := self.detect_in_region(image, transform):
                hands = select_primary_hands(hands)
                if search_second_hand and len(hands) == 1:
                    hands += self.detect_second_hand(image, hands[0])
                return hands
        return self._detect_close_up(image)

    def detect_second_hand(
        self, image: RgbImage, hand: Hand, region_size: float = _SECOND_HAND_REGION_SIZE
    ) -> list[Hand]:
        """Return the other hand in a square of `region_size` palm lengths about `hand`, or nothing.

        The palm detector often reports only one of two touching hands, so `hand` is painted out first.
        """
        x, y = hand.points[:, :2].mean(axis=0).tolist()
        region = RotatedRoi(x, y, region_size * hand.size, 0, hand.roi.is_mirrored)
        crop = self.crop_image(region, image, PALM_INPUT_SIZE, cv2.BORDER_CONSTANT)
        unit_points = (hand.points[:, :2] - (x, y)) @ region.axes.T / region.size + 0.5
        points = (unit_points * PALM_INPUT_SIZE).round().astype(np.int32)
        finger_width = round(0.3 * PALM_INPUT_SIZE / region_size)
        cv2.polylines(crop, list(points[BONES]), False, _MASK_COLOR, finger_width)
        cv2.fillConvexPoly(crop, cv2.convexHull(points[PALM]), _MASK_COLOR)
        for proposal in self._palm_detector.detect_palms(crop, region)[:2]:
            other = self.refine_roi(image, proposal.roi) if proposal.roi.size > 0.4 * hand.roi.size else None
            if other and not is_same_hand(other, hand) and is_plausible_pair(hand, other):
                return [other]
        return []

    def detect_in_region(
        self, image: RgbImage, transform: SearchTransform, known_hands: Sequence[Hand] = ()
    ) -> list[Hand]:
        """Run the palm detector once under `transform`, and return the hands other than `known_hands`."""
        region = transform.compute_roi(image)
        crop = self.crop_image(region, image, PALM_INPUT_SIZE, cv2.BORDER_CONSTANT)
        if transform.transform_colors:
            crop = transform.transform_colors(crop)
        proposals = self._palm_detector.detect_palms(crop, region)
        hands = list(known_hands)
        for proposal in sorted(proposals, key=lambda proposal: -proposal.score * proposal.roi.size):
            if hands and not _is_additional_hand(proposal, hands):
                continue
            hand = self.refine_roi(image, proposal.roi)
            if hand and not any(is_same_hand(hand, other) for other in hands):
                hands.append(hand)
        return hands[len(known_hands) :]

    def refine_roi(self, image: RgbImage, roi: RotatedRoi) -> Hand | None:
        """Alternate between estimating landmarks and fitting `roi` to them, until the ROI converges.

        Returns None if `roi.size` is under MIN_ROI_PIXELS or the presence score is too low.
        """
        if roi.size < MIN_ROI_PIXELS:
            return None
        hand = self.estimate_landmarks(image, roi)
        for step in range(_MAX_REFINEMENT_STEPS):
            if hand.presence < _MIN_PRESENCE_TO_REFINE:
                return None
            next_roi = hand.compute_next_roi(is_mirrored=hand.rightness < 0.5)
            if step > 0 and compute_roi_distance(hand.roi, next_roi) < _CONVERGED_ROI_DISTANCE:
                return hand if hand.presence > MIN_PRESENCE else None
            hand = self.estimate_landmarks(image, next_roi)
        return hand if hand.presence > _MIN_PRESENCE_UNVERIFIED else None

    def estimate_landmarks(self, image: RgbImage, roi: RotatedRoi) -> Hand:
        return self.estimate_crop_landmarks(self.crop_image(roi, image, LANDMARK_INPUT_SIZE), roi)

    def estimate_crop_landmarks(self, crop: RgbImage, roi: RotatedRoi) -> Hand:
        """Run the landmark network on `crop`, which is `roi` of an image at LANDMARK_INPUT_SIZE."""
        inputs = {"image": photometric.normalize_brightness(crop)[np.newaxis]}
        outputs = self._landmark_session.run_inference(inputs)
        points = outputs["points"].reshape(21, 3) / LANDMARK_INPUT_SIZE
        rightness = outputs["rightness"].item()
        return Hand(
            points=np.column_stack([roi.map_to_image(points[:, :2]), points[:, 2] * roi.size / _DEPTH_SCALE]),
            presence=outputs["presence"].item(),
            rightness=1 - rightness if roi.is_mirrored else rightness,
            embedding=np.concatenate([outputs["middle_embedding"], outputs["late_embedding"]], axis=None),
            roi=roi,
        )

    def _detect_close_up(self, image: RgbImage) -> list[Hand]:
        """Detect a hand that fills the image, which the palm detector misses."""
        for angle in (0, math.pi / 2, -math.pi / 2, math.pi):
            roi = SearchTransform(1.1, angle=angle).compute_roi(image)
            hand = self.refine_roi(image, roi)
            if hand and hand.presence > _MIN_PRESENCE_UNVERIFIED and hand.roi.size > 0.4 * roi.size:
                return [hand]
        return []


_create_cached_detector = functools.cache(HandDetector)
_compilation_lock = threading.Lock()


def get_hand_detector(runtime: Runtime, networks: HandNetworks = DEFAULT_HAND_NETWORKS) -> HandDetector:
    """Return the detector that all callers with these arguments share, compiling it on the first call."""
    with _compilation_lock:
        return _create_cached_detector(runtime, networks)


def is_same_hand(hand: Hand, other: Hand) -> bool:
    mean_distance = np.linalg.norm(hand.points[:, :2] - other.points[:, :2], axis=1).mean()
    return bool(mean_distance < 0.16 * max(hand.roi.size, other.roi.size))


def is_plausible_pair(hand: Hand, other: Hand) -> bool:
    """Test whether two hands can be one person's: similar in size, within reach, of opposite handedness."""
    smaller_size, larger_size = sorted([hand.roi.size, other.roi.size])
    is_same_side = min(hand.rightness, other.rightness) > 0.95 or max(hand.rightness, other.rightness) < 0.05
    is_within_reach = math.dist(hand.center, other.center) < 4 * larger_size
    return smaller_size > 0.5 * larger_size and is_within_reach and not is_same_side


def select_primary_hands(hands: Sequence[Hand]) -> list[Hand]:
    """Return the largest of `hands`, and the same person's other hand if it is among them."""
    primary, *others = sorted(hands, key=lambda hand: -hand.roi.size * hand.presence)
    return [primary, *[other for other in others if is_plausible_pair(primary, other)][:1]]


def _is_additional_hand(proposal: HandProposal, hands: Sequence[Hand]) -> bool:
    """Test whether `proposal` justifies a run of the landmark network when `hands` are already known."""
    is_covered = any(hand.roi.contains_point((proposal.roi.x, proposal.roi.y), 0.4) for hand in hands)
    return proposal.score > 0.5 and proposal.roi.size > 0.4 * hands[0].roi.size and not is_covered


def _list_grid_rois(image: RgbImage) -> list[RotatedRoi]:
    """Return upright, overlapping ROIs that cover `image`."""
    sides = np.array(get_image_size(image))
    size = _GRID_ROI_FRACTION * float(sides.min())
    margin = size / 3
    counts = ((sides - 2 * margin) / (_GRID_STRIDE * size) + 1).round().clip(max=_MAX_GRID_LENGTH).astype(int)
    xs, ys = (
        np.linspace(margin, side - margin, count).tolist() for side, count in zip(sides, counts, strict=True)
    )
    is_mirrored = _is_left_half_brighter(image)
    return [RotatedRoi(x, y, size, 0, is_mirrored) for x in xs for y in ys]


def _is_left_half_brighter(image: RgbImage) -> bool:
    """Choose a canonical flip, so that an image and its mirror image reach the networks as equal pixels."""
    width, height = get_image_size(image)
    rows = image[:: 1 + height // 24]
    left_columns = slice(0, width // 2, 1 + width // 96)
    return bool(rows[:, left_columns].sum() > rows[:, ::-1][:, left_columns].sum())
