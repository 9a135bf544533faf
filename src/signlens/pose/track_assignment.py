"""Gives track IDs and handedness to landmarks that come without images."""

import itertools

import numpy as np

from signlens.core.arrays import Floats, sigmoid
from signlens.core.landmarks import (
    FINGERS,
    NO_EMBEDDING,
    Hand,
    compute_hand_roi,
    compute_palm_size,
    is_hand_present,
    normalize_points,
)
from signlens.core.poses import CANVAS_SIZE, PoseFrame, PoseSequence, compute_canvas_transform
from signlens.pose.features import compute_palm_axes

_NEW_TRACK_COST = 1.2
_RIGHTNESS_DECAY = 0.7  # per frame


class TrackAssigner:
    """Matches each frame's hands to two tracks, by position and handedness."""

    def __init__(self) -> None:
        self._tracks: dict[int, tuple[Floats, float]] = {}
        """By track ID: the latest landmarks, and the moving average of the right-hand probability."""

    def assign_tracks(self, points: Floats) -> list[Hand]:
        """`points` is (hands, 21, 3) for at most two hands, in any order."""
        detections = list(zip(points, _estimate_rightness(points).tolist(), strict=True))

        def compute_total_cost(track_ids: tuple[int, ...]) -> float:
            return sum(map(_compute_association_cost, detections, map(self._tracks.get, track_ids)))

        track_ids = min(itertools.permutations((0, 1), len(detections)), key=compute_total_cost)
        hands = []
        for (hand_points, rightness), track_id in zip(detections, track_ids, strict=True):
            _, average = self._tracks.get(track_id, (hand_points, rightness))
            average = _RIGHTNESS_DECAY * average + (1 - _RIGHTNESS_DECAY) * rightness
            self._tracks[track_id] = hand_points, average
            roi = compute_hand_roi(hand_points, float(compute_palm_size(hand_points)), average < 0.5)
            hands.append(Hand(hand_points, 1, rightness, NO_EMBEDDING, roi, track_id))
        return hands


def assign_track_ids(points: Floats, fps: float) -> PoseSequence:
    """Track `points` (frames, hands, 21, 3), in any unit. NaN, or one repeated point, is an absent hand."""
    is_present = is_hand_present(points)
    if is_present.any():
        scale, offset = compute_canvas_transform(points[is_present][..., :2])
        points = points * scale + offset
    assigner = TrackAssigner()
    frames = [
        PoseFrame(index / fps, (CANVAS_SIZE, CANVAS_SIZE), assigner.assign_tracks(points[index, mask]))
        for index, mask in enumerate(is_present)
    ]
    return PoseSequence.from_frames(frames, keep_embeddings=False)


def _estimate_rightness(points: Floats) -> Floats:
    """Fingers and thumb flex toward the palm's side, which gives the chirality of `points` (N, 21, 3)."""
    poses = normalize_points(points)
    palm_normals = compute_palm_axes(poses)[:, 2, :, np.newaxis]
    return sigmoid(12 * (poses[:, [1, 2, *FINGERS[:, 3]]] @ palm_normals).mean(axis=(1, 2)))


def _compute_association_cost(detection: tuple[Floats, float], track: tuple[Floats, float] | None) -> float:
    """Return the mean landmark distance in hand extents, plus the difference in handedness."""
    if track is None:
        return _NEW_TRACK_COST
    (points, rightness), (track_points, track_rightness) = detection, track
    distance = np.linalg.norm(points[:, :2] - track_points[:, :2], axis=1).mean()
    return float(min(2, distance / np.ptp(points[:, :2], axis=0).max()) + abs(rightness - track_rightness))
