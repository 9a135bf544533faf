"""Segments frames into holds, the intervals in which a hand keeps one shape, and selects the signs."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from signlens.core.arrays import Floats, Ints
from signlens.core.poses import NO_TRACK
from signlens.decoding.frame_buffer import DECODER_FPS, FrameRecords
from signlens.decoding.hold_config import HoldDecoderConfig


@dataclass(frozen=True, eq=False)
class Kinematics:
    """The hand's speed at each of `records`."""

    records: FrameRecords
    config: HoldDecoderConfig

    @cached_property
    def palm_speed(self) -> Floats:
        before, after, durations = self._difference_windows
        positions = self.records["palm_position"]
        distances: Floats = np.linalg.norm(compute_offsets(positions[after], positions[before]), axis=1)
        return distances / durations

    @cached_property
    def stability(self) -> Floats:
        """From 0 for a fast or absent hand to 1 for a still one. A stroke has 1 throughout."""
        before, after, durations = self._difference_windows
        descriptors = self.records["shape_descriptor"]
        shape_speed = compute_shape_distance(descriptors[after], descriptors[before]) / durations
        speed = shape_speed + self.config.translation_weight * self.palm_speed
        is_present = self.records["track_id"] != NO_TRACK
        stability = is_present / (1 + (speed / self.config.half_stability_speed) ** 2)
        return np.where(np.isnan(self.records["stroke_start"]), stability, 1)

    @cached_property
    def _difference_windows(self) -> tuple[Ints, Ints, Floats]:
        """The ends and duration of 0.1 s around each frame. Over less, jitter would dominate the speed."""
        indices = np.arange(len(self.records))
        track_ids = self.records["track_id"]
        before = np.maximum(indices - 2, 0)
        after = np.minimum(indices + 1, len(indices) - 1)
        before = np.where(track_ids[before] == track_ids, before, indices)
        after = np.where(track_ids[after] == track_ids, after, indices)
        return before, after, np.maximum(after - before, 1) / DECODER_FPS


@dataclass(frozen=True, eq=False)
class Hold:
    """The frames `start:stop` of `kinematics`."""

    kinematics: Kinematics
    start: int
    stop: int

    @property
    def records(self) -> FrameRecords:
        return self.kinematics.records[self.start : self.stop]

    @cached_property
    def weights(self) -> Floats:
        weights: Floats = self.kinematics.stability[self.start : self.stop] + 1e-6
        return weights

    @cached_property
    def probabilities(self) -> Floats:
        return self.compute_mean("probabilities")

    @cached_property
    def label_index(self) -> int:
        return int(self.probabilities[:-1].argmax())

    @property
    def score(self) -> float:
        return float(self.probabilities[self.label_index])

    @cached_property
    def effective_duration(self) -> float:
        """The duration in seconds, weighted by stability and by the probability of any sign."""
        return float(self.weights.sum() * (1 - self.probabilities[-1])) / DECODER_FPS

    @property
    def is_stroke(self) -> bool:
        return not np.isnan(self.records["stroke_start"][0])

    def compute_mean(self, field: str) -> Floats:
        """Average `field` of the records, weighted by stability."""
        mean: Floats = np.einsum("t,t...", self.weights, self.records[field]) / self.weights.sum()
        return mean


def compute_offsets(palm_positions: Floats, origins: Floats) -> Floats:
    """Return the displacement right, down and toward the camera, in palm lengths."""
    offsets: Floats = (palm_positions - origins) / ((palm_positions[..., 2:] + origins[..., 2:]) / 2 + 1e-6)
    return offsets


def compute_shape_distance(descriptors: Floats, other_descriptors: Floats) -> Floats:
    """Return the mean Euclidean distance between the vectors of shape descriptors (..., K, D)."""
    differences = descriptors - other_descriptors
    distances: Floats = np.sqrt(np.einsum("...d,...d", differences, differences)).mean(axis=-1)
    return distances


def find_holds(records: FrameRecords, config: HoldDecoderConfig) -> list[Hold]:
    """Return every run of stable frames with one label, however short."""
    kinematics = Kinematics(records, config)
    probabilities = records["probabilities"]
    is_held = kinematics.stability > config.min_stability
    is_held &= probabilities[:, -1] < config.max_background_probability
    labels = np.where(is_held, probabilities[:, :-1].argmax(axis=1), -1)
    is_boundary = (np.diff(labels) != 0) | (np.diff(np.nan_to_num(records["stroke_start"], nan=-1)) != 0)
    boundaries = [0, *(np.flatnonzero(is_boundary) + 1).tolist(), len(records)]
    holds = [Hold(kinematics, start, stop) for start, stop in pairwise(boundaries) if labels[start] >= 0]
    return merge_holds(holds, config)


def merge_holds(holds: list[Hold], config: HoldDecoderConfig) -> list[Hold]:
    """Join adjacent `holds` that are the same sign."""
    merged: list[Hold] = []
    for hold in holds:
        while merged and _is_same_sign(merged[-1], hold, config):
            hold = Hold(hold.kinematics, merged.pop().start, hold.stop)
        merged.append(hold)
    return merged


def filter_transitions(
    holds: list[Hold], previous_durations: Sequence[float], config: HoldDecoderConfig
) -> list[Hold]:
    """Drop the `holds` of one word that are short relative to their neighbors, which adapts to the tempo.

    `previous_durations` are those of the word's signs that are already final.
    """
    holds = [hold for hold in holds if hold.score >= config.threshold]
    holds = merge_holds([hold for hold in holds if hold.effective_duration >= config.min_duration], config)
    while holds:
        durations = [*previous_durations, *(hold.effective_duration for hold in holds)]
        # The score is a factor, so that an uncertain shape must be held longer.
        strengths = {
            index: hold.effective_duration * hold.score
            for index, hold in enumerate(holds, len(previous_durations))
            if not hold.is_stroke
        }
        if (index := find_transition(durations, strengths, config)) is None:
            break
        del holds[index - len(previous_durations)]
        holds = merge_holds(holds, config)
    return holds


def find_transition(
    durations: Sequence[float], strengths: Mapping[int, float], config: HoldDecoderConfig
) -> int | None:
    """Return the index of the sign that is furthest under the duration that its neighbors require, if any.

    `durations` are those of one word's signs. `strengths` has the weighted duration of each index to test.
    """
    ratios = {
        index: strength / _compute_min_duration(durations, index, config)
        for index, strength in strengths.items()
    }
    return min(ratios, key=ratios.__getitem__) if min(ratios.values(), default=1) < 1 else None


def split_repetitions(hold: Hold, config: HoldDecoderConfig) -> list[Hold]:
    """Split a double letter: a `hold` in which the hand slides, bounces, or re-forms the sign."""
    if hold.is_stroke:
        return [hold]
    # The turning point of a bounce is briefly still, and must not count as a rest.
    movements = _find_repetition_movements(hold, config, min_rest_frames=4)
    if not movements and hold.effective_duration < config.fast_repeat_duration:
        movements = _find_repetition_movements(hold, config, min_rest_frames=2)[:1]
    starts = [hold.start, *(hold.start + stop for _, stop in movements)]
    stops = [*(hold.start + start for start, _ in movements), hold.stop]
    parts = [Hold(hold.kinematics, start, stop) for start, stop in zip(starts, stops, strict=True)]
    # A hand that settles into a sign also moves between two rests, but the first rest is short.
    min_duration = config.min_repeat_fraction * max(part.effective_duration for part in parts)
    repetitions = [
        part
        for part in parts
        if part.effective_duration >= min_duration and part.label_index == hold.label_index
    ]
    return repetitions if len(repetitions) > 1 else [hold]


def _is_same_sign(first: Hold, second: Hold, config: HoldDecoderConfig) -> bool:
    if first.is_stroke or second.is_stroke:
        return bool(first.records["stroke_start"][0] == second.records["stroke_start"][0])
    gap = (second.start - first.stop) / DECODER_FPS
    if first.label_index == second.label_index:
        return gap <= config.max_gap
    # The more each hold supports the other's label, the more their shapes may differ.
    ambiguity = min(
        float(first.probabilities[second.label_index]) / first.score,
        float(second.probabilities[first.label_index]) / second.score,
    )
    distance = compute_shape_distance(
        first.compute_mean("shape_descriptor"), second.compute_mean("shape_descriptor")
    )
    return gap < 0.3 and float(distance) < config.same_shape_distance * (0.5 + min(1.5, 8 * ambiguity))


def _compute_min_duration(durations: Sequence[float], index: int, config: HoldDecoderConfig) -> float:
    neighbor_durations = [*durations[max(0, index - 3) : index], *durations[index + 1 : index + 3]]
    if not neighbor_durations:
        return config.min_isolated_duration
    is_inner = 0 < index < len(durations) - 1
    fraction = config.inner_duration_fraction if is_inner else config.edge_duration_fraction
    return min(config.unconditional_duration, fraction * statistics.median_low(neighbor_durations))


def _find_repetition_movements(
    hold: Hold, config: HoldDecoderConfig, min_rest_frames: int
) -> list[tuple[int, int]]:
    """Return the start and stop, relative to `hold.start`, of each movement that repeats the sign."""
    is_resting = hold.kinematics.palm_speed[hold.start : hold.stop] < config.max_rest_speed
    is_resting &= hold.weights > 0.5
    runs = np.flatnonzero(np.diff(is_resting, prepend=False, append=False)).reshape(-1, 2).tolist()
    rests = [(start, stop) for start, stop in runs if stop - start >= min_rest_frames]
    movements = []
    for (_, start), (stop, _) in pairwise(rests):
        records = hold.records[start - 2 : stop + 2]
        is_one_hand = (records["track_id"] == records["track_id"][0]).all()
        if (
            stop - start <= config.max_gap * DECODER_FPS
            and is_one_hand
            and is_repetition(
                records["palm_position"], records["shape_descriptor"], hold.effective_duration, config
            )
        ):
            movements.append((start, stop))
    return movements


def is_repetition(
    palm_positions: Floats, shapes: Floats, hold_duration: float, config: HoldDecoderConfig
) -> bool:
    """Test whether a movement of at least 4 frames, within a hold, is a slide, a bounce or a release."""
    # A long hold drifts further, so it needs a longer slide.
    min_slide_distance = min(0.75, 0.25 + 0.22 * hold_duration)
    trajectory = compute_offsets(palm_positions, palm_positions[0])
    horizontal, vertical, _ = np.abs(trajectory[-1])
    excess_path_lengths = (
        np.linalg.norm(trajectory, axis=1)
        + np.linalg.norm(trajectory - trajectory[-1], axis=1)
        - np.linalg.norm(trajectory[-1])
    )
    shape_changes = np.minimum(
        compute_shape_distance(shapes, shapes[0]), compute_shape_distance(shapes, shapes[-1])
    )
    is_slide = horizontal > min_slide_distance and vertical < 0.6 * horizontal
    # The third and fourth largest values, so that a tracking glitch of a frame or two is ignored.
    is_bounce = np.sort(excess_path_lengths)[-3] / 2 > config.min_bounce_distance
    is_release = np.sort(shape_changes)[-4] > config.min_release_distance
    return bool(is_slide or is_bounce or is_release)
