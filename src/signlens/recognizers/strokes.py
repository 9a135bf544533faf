"""Detects strokes: letters that a fingertip draws in the air, such as ASL's J and Z."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats, softmax
from signlens.core.landmarks import FINGERS, Hand, compute_palm_size, normalize_points
from signlens.core.mlp import Mlp
from signlens.core.poses import interpolate_points
from signlens.pose.features import compute_finger_extension, compute_palm_axes

STROKE_LENGTH = 24
"""The number of frames that a window is resampled to."""
WINDOW_DURATIONS = np.array([0.3, 0.45, 0.65, 0.9, 1.3, 1.8, 2.5])
MIN_RELATIVE_EXTENSION = 0.25  # palm lengths
MIN_TRAJECTORY_EXTENT = 0.55  # palm lengths
MIN_SCORE = 0.8
FOLLOW_THROUGH_SECONDS = 0.5
MATCH_INTERVAL_SECONDS = 0.06  # a stroke matches for several times as long
_TRAJECTORY_POINT_COUNT = 16
_LANDMARK_JITTER = 0.03  # palm lengths


def compute_relative_extension(poses: Floats, finger: int) -> Floats:
    """Return how much further `finger` extends than the other three fingers, in the units of `poses`."""
    extensions = compute_finger_extension(poses)
    difference: Floats = extensions[..., finger] - np.delete(extensions, [0, finger], axis=-1).max(axis=-1)
    return difference


def compute_stroke_features(points: Floats, finger: int) -> Floats:
    """Return (N, features) for right-hand `points` (N, STROKE_LENGTH, 21, 3) at uniform times.

    The fingertip's trajectory is parameterized by arc length, so it is invariant to speed and position.
    """
    count = len(points)
    palm_sizes = np.median(compute_palm_size(points), axis=1)[:, np.newaxis, np.newaxis]
    tips = points[:, :, FINGERS[finger, 3], :2] / palm_sizes
    step_lengths = np.maximum(np.linalg.norm(np.diff(tips, axis=1), axis=2) - _LANDMARK_JITTER, 1e-4)
    arc_lengths = np.pad(step_lengths.cumsum(axis=1), ((0, 0), (1, 0)))
    fractional_indices = np.array(
        [
            np.interp(np.linspace(0, row[-1], _TRAJECTORY_POINT_COUNT), row, np.arange(STROKE_LENGTH))
            for row in arc_lengths
        ]
    )
    rows = np.arange(count)[:, np.newaxis]
    before = np.minimum(fractional_indices.astype(int), STROKE_LENGTH - 2)
    weights = (fractional_indices - before)[..., np.newaxis]
    trajectories = tips[rows, before] + weights * (tips[rows, before + 1] - tips[rows, before])
    extents = np.ptp(trajectories, axis=1).max(axis=1)[:, np.newaxis] + 1e-3
    trajectories = (trajectories - trajectories.mean(axis=1, keepdims=True)) / extents[..., np.newaxis]

    poses = normalize_points(points[rows, fractional_indices[:, ::3].round().astype(int)])
    features = [
        trajectories,
        np.diff(trajectories, axis=1),
        np.log(extents),
        compute_relative_extension(poses, finger),
        compute_palm_axes(poses)[:, :, 1:],
        np.tile(np.eye(5)[finger], (count, 1)),
    ]
    return np.concatenate([feature.reshape(count, -1) for feature in features], axis=1, dtype=np.float32)


@dataclass
class StrokeMatch:
    stroke_index: int
    score: float
    start: float
    last_match_timestamp: float
    start_position: Floats
    """The fingertip's x and y in pixels, as is `end_position`."""
    end_position: Floats


@dataclass(frozen=True, slots=True)
class _HistoryEntry:
    timestamp: float
    hand: Hand
    extensions: list[float]
    """For each stroke, the relative extension of its finger in palm lengths."""


class StrokeDetector:
    """Follows one hand. `fingers` gives the drawing finger of each stroke class of `mlp`."""

    def __init__(self, mlp: Mlp, fingers: list[int]) -> None:
        self._mlp = mlp
        self._fingers = fingers
        self._history: deque[_HistoryEntry] = deque()
        self._onset_timestamps = [deque[float](maxlen=8) for _ in fingers]
        self._match: StrokeMatch | None = None
        self._attempt_timestamp = -math.inf

    @property
    def is_stroke_onset(self) -> bool:
        """Whether the latest handshape is one that a stroke starts from."""
        return max(self._history[-1].extensions) > MIN_RELATIVE_EXTENSION

    def push_hand(self, hand: Hand, timestamp: float) -> StrokeMatch | None:
        """Return the stroke that the hand is completing, or at whose end it still rests."""
        if self._history and self._history[-1].hand is hand:  # the tracker did not measure it again
            return self._match
        self._append_history(hand, timestamp)
        if timestamp - self._attempt_timestamp >= MATCH_INTERVAL_SECONDS:
            self._attempt_timestamp = timestamp
            for stroke_index in range(len(self._fingers)):
                self._update_match(stroke_index)
        if self._match and self._advance_follow_through(self._match):
            self._match = None
            self._history = deque([self._history[-1]])
            for timestamps in self._onset_timestamps:
                timestamps.clear()
        return self._match

    def _append_history(self, hand: Hand, timestamp: float) -> None:
        extensions = [
            float(compute_relative_extension(hand.points, finger)) / hand.size for finger in self._fingers
        ]
        for index, extension in enumerate(extensions):
            was_extended = (
                bool(self._history) and self._history[-1].extensions[index] > MIN_RELATIVE_EXTENSION
            )
            if extension > MIN_RELATIVE_EXTENSION and not was_extended:
                self._onset_timestamps[index].append(timestamp)
        self._history.append(_HistoryEntry(timestamp, hand, extensions))
        while timestamp - self._history[0].timestamp > WINDOW_DURATIONS[-1] + 0.2:
            self._history.popleft()

    def _get_fingertip(self, entry: _HistoryEntry, stroke_index: int) -> Floats:
        return entry.hand.points[FINGERS[self._fingers[stroke_index], 3], :2]

    def _update_match(self, stroke_index: int) -> None:
        score, first = self._score_windows(stroke_index)
        if score < MIN_SCORE:
            return
        last = self._history[-1]
        end_position = self._get_fingertip(last, stroke_index)
        if self._match and self._match.stroke_index == stroke_index:
            self._match.score = max(score, self._match.score)
            self._match.last_match_timestamp = last.timestamp
            self._match.end_position = end_position
            return
        # The preceding hold is part of the stroke: an I that goes on to draw a J is not an I.
        onsets = [onset for onset in self._onset_timestamps[stroke_index] if onset <= first.timestamp]
        start = max(onsets, default=first.timestamp)
        start_position = self._get_fingertip(first, stroke_index)
        self._match = StrokeMatch(stroke_index, score, start, last.timestamp, start_position, end_position)

    def _advance_follow_through(self, match: StrokeMatch) -> bool:
        """Extend `match.end_position` while the fingertip continues. Return whether the stroke is over."""
        entry = self._history[-1]
        position = self._get_fingertip(entry, match.stroke_index)
        elapsed = entry.timestamp - match.last_match_timestamp
        distance = math.dist(position, match.start_position)
        stroke_extent = math.dist(match.end_position, match.start_position)
        is_returning = distance < 0.75 * stroke_extent
        if elapsed < FOLLOW_THROUGH_SECONDS and distance > stroke_extent:
            match.end_position = position
        is_displaced = math.dist(position, match.end_position) > 0.9 * entry.hand.size
        has_departed = is_displaced and (is_returning or elapsed > FOLLOW_THROUGH_SECONDS)
        is_retracted = entry.extensions[match.stroke_index] < 0.05
        return elapsed > 2 * MATCH_INTERVAL_SECONDS and (has_departed or is_retracted)

    def _score_windows(self, stroke_index: int) -> tuple[float, _HistoryEntry]:
        """Return the best score among the windows that end at the latest entry, and that window's start."""
        history = self._history
        timestamps = np.array([entry.timestamp for entry in history])
        start_indices = [
            index
            for index in np.unique(np.searchsorted(timestamps, timestamps[-1] - WINDOW_DURATIONS - 0.01))
            if timestamps[-1] - timestamps[index] > 0.2
            and history[index].extensions[stroke_index] > MIN_RELATIVE_EXTENSION
        ]
        if not start_indices:
            return 0.0, history[-1]
        finger = self._fingers[stroke_index]
        first_hand = history[start_indices[0]].hand
        points = np.array([entry.hand.points for entry in history])
        tips = points[:, FINGERS[finger, 3], :2]
        min_extent = MIN_TRAJECTORY_EXTENT * first_hand.size
        start_indices = [index for index in start_indices if np.ptp(tips[index:], axis=0).max() > min_extent]
        if not start_indices:
            return 0.0, history[-1]

        window_timestamps = np.linspace(timestamps[start_indices], timestamps[-1], STROKE_LENGTH, axis=1)
        windows = interpolate_points(points, timestamps, window_timestamps, max_gap_seconds=math.inf)
        if first_hand.roi.is_mirrored:
            windows[..., 0] *= -1
        scores = softmax(self._mlp(compute_stroke_features(windows, finger)))[:, stroke_index]
        return float(scores.max()), history[start_indices[scores.argmax()]]
