"""The streaming decoder for still signs: each hold is a sign, and pauses end words."""

import math
import statistics
from collections import deque

import numpy as np

from signlens.core.arrays import Bools, Floats
from signlens.core.poses import NO_TRACK
from signlens.decoding.frame_buffer import DECODER_FPS, FramePrediction, FrameRecords, ResamplingBuffer
from signlens.decoding.hold_config import HoldDecoderConfig
from signlens.decoding.hold_segmentation import (
    Hold,
    compute_offsets,
    filter_transitions,
    find_holds,
    split_repetitions,
)
from signlens.decoding.segments import DecoderEvent, DecoderOutput, Segment, WordBoundary


class HoldDecoder:
    def __init__(
        self, class_count: int, descriptor_shape: tuple[int, int], config: HoldDecoderConfig
    ) -> None:
        """`class_count` includes the background; `descriptor_shape` is that of each `shape_descriptor`."""
        self._config = config
        self._buffer = ResamplingBuffer(class_count, descriptor_shape)
        self._word_durations: deque[float] = deque(maxlen=5)
        """Of the latest final signs of the current word."""
        self._signing_position: Floats | None = None
        self._prediction: FramePrediction | None = None
        self._timestamp: float | None = None
        self._frame_duration = 0.0
        self._decode_index = -math.inf
        self._partial: list[Segment] = []

    def push_prediction(self, prediction: FramePrediction | None, timestamp: float) -> DecoderOutput:
        """A `prediction` of None is a frame without a hand."""
        self._frame_duration = 0.0 if self._timestamp is None else timestamp - self._timestamp
        self._prediction = prediction
        self._timestamp = timestamp
        self._buffer.add_prediction(prediction, timestamp)
        decode_index = timestamp * DECODER_FPS // self._config.decode_interval_frames
        final = self._decode_buffer(is_finished=False) if decode_index != self._decode_index else []
        self._decode_index = decode_index
        current = None
        if prediction:
            current = Segment.from_probabilities(
                prediction.probabilities, prediction.box, timestamp, timestamp
            )
        records = self._buffer.records
        finalized_until = float(records["timestamp"][0]) if len(records) else timestamp
        return DecoderOutput(final, self._partial, current, finalized_until)

    def finish_stream(self) -> DecoderOutput:
        if self._timestamp is not None:  # the last frame lasts as long as the one before it
            end = self._timestamp + max(0, self._frame_duration - 1 / DECODER_FPS)
            self._buffer.add_prediction(self._prediction, end)
        return DecoderOutput([*self._decode_buffer(is_finished=True), *self._end_word()])

    def _decode_buffer(self, is_finished: bool) -> list[DecoderEvent]:
        """Segment the whole buffer again, and remove from it the frames that are final."""
        config = self._config
        events: list[DecoderEvent] = []
        self._partial = []
        while len(records := self._buffer.records):
            holds = find_holds(records, config)
            word_stop = _find_word_stop(records, holds, config) or (len(records) if is_finished else None)
            holds = [hold for hold in holds if hold.start < (word_stop or len(records))]
            holds = filter_transitions(holds, self._word_durations, config)
            holds = [part for hold in holds for part in split_repetitions(hold, config)]
            final_holds = holds if word_stop else _get_final_holds(holds, len(records), config)
            partial_holds = holds[len(final_holds) :]
            self._partial = [_create_segment(hold) for hold in partial_holds if not self._is_lowered(hold)]
            for hold in final_holds:
                events += self._finalize_hold(hold)
            if not word_stop:
                self._buffer.discard_range(0, final_holds[-1].stop if final_holds else 0)
                break
            events += self._end_word()
            if records["track_id"][word_stop - 1] == NO_TRACK:
                self._signing_position = None
            self._buffer.discard_range(0, word_stop)
        return events

    def _finalize_hold(self, hold: Hold) -> list[DecoderEvent]:
        is_lowered = self._is_lowered(hold)
        self._signing_position = hold.compute_mean("palm_position")
        if is_lowered:
            return self._end_word()
        is_pause = len(self._word_durations) >= 2 and hold.effective_duration > max(
            self._config.word_timeout,
            self._config.pause_duration_ratio * statistics.median(self._word_durations),
        )
        self._word_durations.append(hold.effective_duration)
        return [_create_segment(hold), *(self._end_word() if is_pause else [])]

    def _is_lowered(self, hold: Hold) -> bool:
        """Test whether `hold` is the shape of a hand that has dropped to rest."""
        if self._signing_position is None:
            return False
        _, drop, _ = compute_offsets(hold.compute_mean("palm_position"), self._signing_position)
        return bool(drop > self._config.lowered_hand_distance)

    def _end_word(self) -> list[DecoderEvent]:
        has_signs = bool(self._word_durations)
        self._word_durations.clear()
        return [WordBoundary()] if has_signs else []


def _find_word_stop(records: FrameRecords, holds: list[Hold], config: HoldDecoderConfig) -> int | None:
    """Return the index after the first frame at which `word_timeout` or `no_hand_timeout` expires."""
    indices = np.arange(len(records))

    def compute_seconds_since(mask: Bools) -> Floats:
        return (indices - np.maximum.accumulate(np.where(mask, indices, -1))) / DECODER_FPS

    is_signing = np.zeros(len(records), bool)
    for hold in holds:
        is_signing[hold.start : hold.stop] = hold.effective_duration > 0.1
    is_recent = indices > len(records) - config.max_stroke_onset_duration * DECODER_FPS
    is_signing |= records["is_stroke_onset"] & is_recent
    is_present = (records["track_id"] != NO_TRACK) | ~np.isnan(records["stroke_start"])
    is_expired = compute_seconds_since(is_signing) >= config.word_timeout
    is_expired |= compute_seconds_since(is_present) >= config.no_hand_timeout
    return int(is_expired.argmax()) + 1 if is_expired.any() else None


def _get_final_holds(holds: list[Hold], frame_count: int, config: HoldDecoderConfig) -> list[Hold]:
    """Return the leading `holds` that no future frame can change."""
    for index in reversed(range(len(holds) - 1)):
        hold, next_hold = holds[index : index + 2]
        has_two_successors = index + 2 < len(holds)
        is_confirmed = has_two_successors or (
            hold.effective_duration >= config.unconditional_duration
            and next_hold.effective_duration
            >= min(config.unconditional_duration, 0.6 * hold.effective_duration)
        )
        is_stroke_onset = hold.records["is_stroke_onset"][-1]
        delay = config.max_stroke_onset_duration if is_stroke_onset else config.finalization_delay
        if is_confirmed and frame_count - hold.stop >= delay * DECODER_FPS:
            return holds[: index + 1]
    return []


def _create_segment(hold: Hold) -> Segment:
    records = hold.records
    frame_scores = (
        hold.weights * records["probabilities"][:, hold.label_index] * (records["track_id"] != NO_TRACK)
    )
    x1, y1, x2, y2 = records["box"][frame_scores.argmax()].tolist()
    start = max(0.0, float(records["timestamp"][0]))
    end = float(records["timestamp"][-1]) + 1 / DECODER_FPS
    return Segment(hold.label_index, hold.probabilities, (x1, y1, x2, y2), start, end)
