"""Per-frame predictions at a fixed rate, so that hold decoding is independent of the input's frame rate."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from signlens.core.arrays import Box, Floats
from signlens.core.poses import NO_TRACK

DECODER_FPS = 30
_MAX_BLEND_SECONDS = 0.13  # a prediction lasts until the next one, and blends into it for at most this long
_MAX_FRAME_SECONDS = 4
_CAPACITY = 20 * DECODER_FPS


@dataclass(frozen=True, slots=True, eq=False)
class FramePrediction:
    probabilities: Floats
    """(labels + 1,), with the background class last."""
    box: Box
    palm_position: Floats
    """(3,): the palm's center x, center y and length in pixels."""
    shape_descriptor: Floats
    """(K, D): vectors whose mean displacement, in palm lengths, measures a change of handshape."""
    track_id: int = 0
    stroke_start: float | None = None
    """For a letter that is drawn in the air: its start timestamp. It lasts until this frame."""
    is_stroke_onset: bool = False
    """Whether a stroke could start from this handshape."""
    is_repeated: bool = False
    """Whether the tracker reused an earlier measurement for this frame."""


FrameRecords = NDArray[np.void]
"""A structured array with `timestamp` and the fields of `FramePrediction`; `stroke_start` is NaN for None."""


class ResamplingBuffer:
    """Holds the frames that the decoder has not finalized, at DECODER_FPS."""

    def __init__(self, class_count: int, descriptor_shape: tuple[int, int]) -> None:
        record_type = [
            ("probabilities", "f4", class_count),
            ("palm_position", "f4", 3),
            ("shape_descriptor", "f4", descriptor_shape),
            ("timestamp", "f8"),
            ("stroke_start", "f8"),
            ("box", "f4", 4),
            ("track_id", "i8"),
            ("is_stroke_onset", "?"),
        ]
        self._records: FrameRecords = np.zeros(_CAPACITY, record_type)
        self._count = 0
        self._next_frame_index: int | None = None
        self._previous: FramePrediction | None = None
        self._previous_timestamp = -math.inf

    @property
    def records(self) -> FrameRecords:
        return self._records[: self._count]

    def add_prediction(self, prediction: FramePrediction | None, timestamp: float) -> None:
        """Fill the buffer up to `timestamp`. A `prediction` of None is a frame without a hand."""
        elapsed = timestamp - self._previous_timestamp
        if prediction and prediction.is_repeated and elapsed < _MAX_BLEND_SECONDS:
            return  # these frames are interpolated when the next measurement arrives
        last_index = math.floor(timestamp * DECODER_FPS + 0.1)
        if self._next_frame_index is None:
            self._append_record(last_index / DECODER_FPS, None, prediction, 1)
        else:
            blend_duration = min(_MAX_BLEND_SECONDS, elapsed) + 1e-9
            first_index = max(self._next_frame_index, last_index - _MAX_FRAME_SECONDS * DECODER_FPS)
            for index in range(first_index, last_index + 1):
                weight = min(1, max(0, 1 - (timestamp - index / DECODER_FPS) / blend_duration))
                self._append_record(index / DECODER_FPS, self._previous, prediction, weight)
        self._next_frame_index = last_index + 1
        self._previous = prediction
        self._previous_timestamp = timestamp
        if prediction and prediction.stroke_start is not None:
            records = self.records
            is_in_stroke = records["timestamp"] >= prediction.stroke_start - 0.5 / DECODER_FPS
            is_in_stroke &= np.isnan(records["stroke_start"])
            records["probabilities"][is_in_stroke] = prediction.probabilities
            records["stroke_start"][is_in_stroke] = prediction.stroke_start

    def discard_range(self, start: int, stop: int) -> None:
        remainder = self.records[stop:].copy()
        self._count = start + len(remainder)
        self.records[start:] = remainder

    def _append_record(
        self, timestamp: float, before: FramePrediction | None, after: FramePrediction | None, weight: float
    ) -> None:
        """Append the linear interpolation from `before` (`weight` 0) to `after` (`weight` 1)."""
        if self._count == _CAPACITY:  # only one very long hold fills the buffer, and its middle is redundant
            self.discard_range(_CAPACITY // 4, _CAPACITY // 2)
        index = self._count
        self._count += 1
        nearest = after if weight >= 0.5 else before
        if nearest is None:
            self._records[index] = (0, 1, 0, timestamp, np.nan, 0, NO_TRACK, False)
            return
        if not (before and after and before.track_id == after.track_id):
            before = after = nearest
        self._records[index] = (
            before.probabilities + weight * (after.probabilities - before.probabilities),
            before.palm_position + weight * (after.palm_position - before.palm_position),
            before.shape_descriptor + weight * (after.shape_descriptor - before.shape_descriptor),
            timestamp,
            np.nan if nearest.stroke_start is None else nearest.stroke_start,
            nearest.box,
            nearest.track_id,
            nearest.is_stroke_onset,
        )
