"""Validates landmarks that the caller's own tracker produced, and converts them to pixels."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np

from signlens.core.arrays import Box, Floats, ImageSize
from signlens.core.errors import SignlensError
from signlens.core.landmarks import MAX_COORDINATE, convert_face_boxes, is_hand_present
from signlens.core.poses import NO_FACE, PoseSequence

MIN_SUSPECT_INTERVAL = 3
"""Frames this far apart are probably timed in milliseconds, at up to 333 frames a second."""
MILLISECONDS_WARNING = (
    "timestamps must be seconds, but the frames are {interval:g} apart; divide milliseconds by 1000"
)
_MAX_NORMALIZED_COORDINATE = 3  # a hand may extend beyond the image
_UNKNOWN_IMAGE_SIZE = (MAX_COORDINATE, MAX_COORDINATE)


class Landmarks(NamedTuple):
    """One frame in pixels."""

    points: Floats
    """(hands, 21, 3)."""
    face: Floats
    """As `PoseFrame.face`."""
    image_size: ImageSize


def parse_landmarks(hands: object, image_size: ImageSize | None, face_box: Box | None) -> Landmarks:
    """See `Stream.push_landmarks`."""
    points = _convert_hands(hands)
    size = _UNKNOWN_IMAGE_SIZE if image_size is None else _validate_image_size(image_size)
    if not len(points):
        return Landmarks(points, NO_FACE, size)
    is_normalized = abs(points[..., :2]).max() <= _MAX_NORMALIZED_COORDINATE
    if is_normalized and image_size is None:
        raise SignlensError(
            "the landmarks are fractions of an image, so image_size=(width, height) is required"
        )
    scale = np.array([*size, size[0]] if is_normalized else [1, 1, 1], np.float32)
    face = NO_FACE
    if face_box is not None:
        box = np.asarray(face_box, np.float32)
        if box.shape != (4,) or not (abs(box) <= MAX_COORDINATE).all() or not (box[2:] > box[:2]).all():
            raise SignlensError(f"face_box must be x1, y1, x2, y2 with x1 < x2 and y1 < y2, got {face_box}")
        face = convert_face_boxes(box) * scale
    return Landmarks(points * scale, face, size)


def validate_poses(poses: PoseSequence) -> None:
    """Check a `PoseSequence` that the caller built."""
    frame_count = len(poses)
    if poses.points.shape != (frame_count, 2, 21, 3) or poses.faces.shape != (frame_count, 3):
        raise SignlensError(
            f"for {frame_count} timestamps, points must have the shape ({frame_count}, 2, 21, 3) and faces "
            f"({frame_count}, 3), got {poses.points.shape} and {poses.faces.shape}"
        )
    if not (abs(poses.points[poses.is_present]) <= MAX_COORDINATE).all():
        raise SignlensError(f"each hand's points must be all NaN, or all within {MAX_COORDINATE:,} of 0")
    if not np.isfinite(poses.timestamps).all() or (np.diff(poses.timestamps) < 0).any():
        raise SignlensError("timestamps must be finite and non-decreasing")
    if frame_count > 2 and (interval := np.median(np.diff(poses.timestamps))) >= MIN_SUSPECT_INTERVAL:
        warnings.warn(MILLISECONDS_WARNING.format(interval=interval), stacklevel=4)


def _convert_hands(hands: Any) -> Floats:  # noqa: ANN401 - MediaPipe's types are not imported
    """Return (hands, 21, 3) for the hands that are present."""
    try:
        rows = [_list_points(hand) for hand in ([] if hands is None else hands) if hand is not None]
        points = np.array([row for row in rows if len(row)], np.float64)
    except (TypeError, ValueError) as error:
        raise SignlensError(f"hands must be a list of hands, each of 21 points: {error}") from error
    if not len(points):
        return np.zeros((0, 21, 3), np.float32)
    if points.shape[1:] != (21, 3) or len(points) > 2:
        raise SignlensError(f"hands must have the shape (at most 2, 21, 3), got {points.shape}")
    if (abs(points) > MAX_COORDINATE).any():
        raise SignlensError(f"hands must be within {MAX_COORDINATE:,} of 0, got {np.nanmax(abs(points)):g}")
    return points[is_hand_present(points)].astype(np.float32)


def _list_points(hand: Any) -> Any:  # noqa: ANN401
    """MediaPipe's Solutions API wraps a hand's list in `landmark`, and its Tasks API does not."""
    if isinstance(hand, np.ndarray):
        return hand
    points = getattr(hand, "landmark", hand)
    return [(point.x, point.y, point.z) if hasattr(point, "x") else point for point in points]


def _validate_image_size(image_size: ImageSize) -> ImageSize:
    sides = [*image_size] if np.ndim(image_size) == 1 else []
    if len(sides) != 2 or not all(
        isinstance(side, numbers.Real) and 1 <= side <= MAX_COORDINATE for side in sides
    ):
        raise SignlensError(f"image_size must be (width, height) in pixels, got {image_size}")
    return round(sides[0]), round(sides[1])
