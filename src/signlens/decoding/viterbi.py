"""Sign spotting: online Viterbi decoding over one state for each label and one for the background."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Box, Floats, Ints
from signlens.core.manifest import Label
from signlens.decoding.segments import DecoderOutput, Segment


@dataclass(frozen=True)
class ViterbiDecoderConfig:
    """Times are in seconds. Costs are log probabilities times seconds, independent of the frame rate."""

    threshold: float = 0.5
    """The minimum score of a segment."""
    entry_cost: float = 0.3
    entry_cost_per_second: float = 0.25
    """Times a label's median duration, so that part of another sign does not trigger a long sign."""
    finalization_margin: float = 0.25
    """A segment is final once continuing it would cost this much more than the best path."""
    probability_floor: float = 0.02
    min_duration: float = 0.25
    max_step_duration: float = 0.25
    background_lookback: float = 0.7
    """The end of a background run that stays open, since a sign may yet be found to start in it."""
    max_buffered_steps: int = 150


@dataclass(frozen=True, slots=True, eq=False)
class WindowPrediction:
    """A classifier's output for a sliding window."""

    timestamp: float
    """The time within the window that the prediction is for."""
    probabilities: Floats
    """(labels + 1,), with the background class last."""
    box: Box
    weight: float = 1.0
    """From 0 to 1: how much the prediction discriminates between labels."""


@dataclass(frozen=True, slots=True, eq=False)
class _Step:
    start: float
    end: float
    prediction: WindowPrediction
    backpointers: Ints
    """For each state, the previous state on its best path."""


class ViterbiDecoder:
    def __init__(self, labels: Sequence[Label], config: ViterbiDecoderConfig) -> None:
        self._config = config
        durations = np.array([min(3, label.median_duration or 1) for label in labels])
        self._entry_costs = np.append(config.entry_cost + config.entry_cost_per_second * durations, 0)
        self._background_index = len(labels)
        self._path_scores: Floats = np.append(np.full(len(labels), -np.inf), 0)
        self._steps: list[_Step] = []
        self._finalized_until = 0.0
        self._partial: list[Segment] = []
        self._current: Segment | None = None

    def push_predictions(self, predictions: Sequence[WindowPrediction]) -> DecoderOutput:
        """`predictions` is empty for a frame that the recognizer skips."""
        final = []
        for prediction in predictions:
            self._advance_trellis(prediction)
            final += self._decode_buffer(is_finished=False)
            self._current = Segment.from_probabilities(
                prediction.probabilities, prediction.box, prediction.timestamp, prediction.timestamp
            )
        return DecoderOutput(final, self._partial, self._current, self._finalized_until)

    def finish_stream(
        self, predictions: Sequence[WindowPrediction] = (), clip_probabilities: Floats | None = None
    ) -> DecoderOutput:
        """`predictions` are those that were waiting for lookahead."""
        final = [*self.push_predictions(predictions).final]
        if self._steps:
            final += self._decode_buffer(is_finished=True)
        return DecoderOutput(final, clip_probabilities=clip_probabilities)

    def _advance_trellis(self, prediction: WindowPrediction) -> None:
        previous_end = self._steps[-1].end if self._steps else self._finalized_until
        start = max(previous_end, prediction.timestamp - self._config.max_step_duration)
        end = max(start, prediction.timestamp)
        scores = self._path_scores
        entry_scores = scores.max() - self._entry_costs
        backpointers = np.where(entry_scores > scores, scores.argmax(), np.arange(len(scores)))
        self._path_scores = np.maximum(entry_scores, scores) + (end - start) * self._compute_emissions(
            prediction
        )
        self._steps.append(_Step(start, end, prediction, backpointers))

    def _compute_emissions(self, prediction: WindowPrediction) -> Floats:
        """Return log emission scores. A low `prediction.weight` equalizes those of the plausible labels."""
        emissions: Floats = np.log(prediction.probabilities + self._config.probability_floor)
        is_plausible = prediction.probabilities[:-1] > self._config.probability_floor
        emissions[:-1] += (1 - prediction.weight) * (emissions[:-1].max() - emissions[:-1]) * is_plausible
        return emissions

    def _backtrack_runs(self) -> list[tuple[int, list[_Step]]]:
        """Return the best path as runs of one state."""
        states = [int(self._path_scores.argmax())]
        for step in self._steps[:0:-1]:
            states.append(int(step.backpointers[states[-1]]))
        groups = itertools.groupby(zip(reversed(states), self._steps, strict=True), key=lambda pair: pair[0])
        return [(state, [step for _, step in group]) for state, group in groups]

    def _decode_buffer(self, is_finished: bool) -> list[Segment]:
        """Return the segments that became final, and remove their steps from the buffer."""
        config = self._config
        runs = self._backtrack_runs()
        final_count = len(runs) if is_finished else self._count_final_runs([state for state, _ in runs])
        segments = [self._create_segment(state, steps) for state, steps in runs]
        self._partial = [segment for segment in segments[final_count:] if segment]

        last_state, last_steps = runs[-1]
        discard_count = sum(len(steps) for _, steps in runs[:final_count])
        if not discard_count and len(self._steps) > config.max_buffered_steps:
            self._merge_oldest_steps()
        elif last_state == self._background_index and final_count == len(runs) - 1:
            cutoff = last_steps[-1].end - config.background_lookback
            discard_count += sum(step.end < cutoff for step in last_steps)
        del self._steps[:discard_count]
        self._finalized_until = self._steps[0].start if self._steps else last_steps[-1].end
        return [segment for segment in segments[:final_count] if segment]

    def _count_final_runs(self, states: list[int]) -> int:
        can_continue = self._path_scores > self._path_scores.max() - self._config.finalization_margin
        can_continue[self._background_index] = False
        count = len(states) - 1
        while count and can_continue[states[count - 1]]:
            count -= 1
        return count

    def _merge_oldest_steps(self) -> None:
        """Bound the memory that one very long sign takes."""
        first, second = self._steps[:2]
        probabilities = np.average(
            [first.prediction.probabilities, second.prediction.probabilities],
            axis=0,
            weights=[step.end - step.start + 1e-9 for step in (first, second)],
        )
        prediction = WindowPrediction(second.end, probabilities, second.prediction.box)
        self._steps[:2] = [_Step(first.start, second.end, prediction, first.backpointers)]

    def _create_segment(self, state: int, steps: list[_Step]) -> Segment | None:
        start, end = steps[0].start, steps[-1].end
        if state == self._background_index or end - start < self._config.min_duration:
            return None
        step_probabilities = np.array([step.prediction.probabilities for step in steps])
        weights = [(step.end - step.start) * step.prediction.weight + 1e-9 for step in steps]
        probabilities = np.average(step_probabilities, axis=0, weights=weights)
        label_index = int(probabilities[:-1].argmax())
        if probabilities[label_index] < self._config.threshold:
            return None
        box = steps[step_probabilities[:, label_index].argmax()].prediction.box
        return Segment(label_index, probabilities, box, start, end)
