"""Semi-Markov decoding: selects the non-overlapping segments of a stream with the highest total gain.

Time advances in fixed steps. At each step the caller scores the segments that end there, each as a whole,
so a sign is not split into parts that resemble other signs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Box, Floats, Ints
from signlens.core.manifest import Label
from signlens.decoding.segments import DecoderEvent, DecoderOutput, Segment, WordBoundary, join_outputs


@dataclass(frozen=True)
class SegmentalDecoderConfig:
    """Gains and costs are in units of similarity times seconds."""

    threshold: float
    """The minimum score of a written segment."""
    step_seconds: float
    word_timeout: float | None = None
    """The seconds without a sign after which a word boundary is emitted; None for no boundaries."""
    min_similarity: float = 0.2
    """The similarity at which a segment gains nothing. It is below that of a written sign, so that an
    unknown sign is selected and rejected whole instead of being searched for a matching part."""
    insertion_cost: float = 0.2
    short_duration_cost: float = 0.05
    """For each squared log unit by which a segment is shorter than its label's median duration."""
    long_duration_cost: float = 3
    """The same beyond a moving sign's maximum duration, which makes a repetition two segments."""
    min_local_fraction: float = 0.25
    """Of a segment's similarity, which each short part of it should have."""
    min_still_local_fraction: float = 0.65
    """The same for a still sign, every part of which should match."""
    mismatch_cost: float = 1.2
    """For each second and unit by which a short part of a segment is under its minimum. It keeps a sign
    from absorbing a different handshape, which barely changes the whole segment's similarity."""
    local_step_count: int = 3
    finalization_delay: float = 0.8
    """The seconds after its end at which a segment becomes final, while a hand is visible."""
    no_hand_delay: float = 0.4
    """The same once the hands are gone."""
    max_continuation_gap: float = 0.55
    """Two segments with one label are one sign if they are this close, a hand stays visible, and the sign
    is not repeated."""
    min_repetition_fraction: float = 0.85
    """The occurrences of a repeated moving sign average at least this fraction of the median duration. Only
    their total counts, since the boundary between two cyclic movements is arbitrary."""


@dataclass(frozen=True, slots=True, eq=False)
class SegmentCandidates:
    """The S segments that end with one step. The last class is the background."""

    step_counts: Ints
    """(S,)."""
    similarities: Floats
    """(S, labels + 1)."""
    probabilities: Floats
    """(S, labels + 1)."""
    get_box: Callable[[int], Box]
    """By candidate index. Few candidates are ever selected, so boxes are computed on demand."""


@dataclass(frozen=True, slots=True, eq=False)
class _Step:
    candidates: SegmentCandidates
    gains: Floats


class SegmentalDecoder:
    def __init__(
        self,
        labels: Sequence[Label],
        max_durations: Sequence[float],
        config: SegmentalDecoderConfig,
        max_step_count: int,
    ) -> None:
        """`max_durations` are by label, in seconds. No candidate has more than `max_step_count` steps."""
        self._config = config
        self._max_step_count = max_step_count
        self._durations = np.array([label.median_duration or 1 for label in labels] + [1], np.float32)
        # A still sign and the background may last for any time.
        limits = [
            limit if label.motion else math.inf for label, limit in zip(labels, max_durations, strict=True)
        ]
        self._max_durations = np.array([*limits, math.inf], np.float32)
        self._min_local_fractions = np.where(
            np.isfinite(self._max_durations), config.min_local_fraction, config.min_still_local_fraction
        )
        self._first_step_index = 0
        self._steps: list[_Step | None] = []
        """From `_first_step_index` on. None is a step without hands."""
        self._totals = [0.0]
        """The best total gain of the first n of `_steps`."""
        self._choices: list[int | None] = []
        """For each step, the candidate that ends there on its best path."""
        self._open_segments: list[Segment] = []
        """At most one: a committed segment that the next one may continue."""
        self._last_emitted: Segment | None = None
        self._is_word_open = False
        self._flush_timestamp = -math.inf
        """When the hands were last gone."""
        self._local_similarities = np.ones((max_step_count, len(labels) + 1), np.float32)
        """For the latest steps, the latest first."""

    def push_steps(self, first_index: int, steps: Sequence[SegmentCandidates | None]) -> DecoderOutput:
        """Add consecutive `steps`, from the time `first_index * step_seconds`. Skipped ones have no hands."""
        config = self._config
        no_hand_steps = round(config.no_hand_delay / config.step_seconds)
        outputs = []
        if first_index != self._first_step_index + len(self._steps):
            outputs.append(self._commit_steps(len(self._steps)))
            self._first_step_index = first_index
        for index, candidates in enumerate(steps, 1):
            self._local_similarities[1:] = self._local_similarities[:-1]
            self._local_similarities[0] = self._get_local_similarities(candidates) if candidates else 1
            self._steps.append(self._score_candidates(candidates) if candidates else None)
            self._extend_paths()
            if not any(self._steps[-no_hand_steps:]):
                outputs.append(self._commit_steps(len(self._steps)))
            elif index == len(steps):
                delay_steps = round(config.finalization_delay / config.step_seconds)
                outputs.append(self._commit_steps(len(self._steps) - delay_steps))
        return join_outputs(outputs)

    def finish_stream(self) -> DecoderOutput:
        return DecoderOutput(self._commit_steps(len(self._steps)).final)

    def _get_local_similarities(self, candidates: SegmentCandidates) -> Floats:
        index = np.abs(candidates.step_counts - self._config.local_step_count).argmin()
        similarities: Floats = candidates.similarities[index]
        return similarities

    def _score_candidates(self, candidates: SegmentCandidates) -> _Step:
        """Each candidate is scored as its most similar class."""
        config, step_counts = self._config, candidates.step_counts
        classes, similarities = candidates.similarities.argmax(axis=1), candidates.similarities.max(axis=1)
        durations = step_counts * config.step_seconds
        shortfalls = similarities * self._min_local_fractions[classes] - self._local_similarities[:, classes]
        is_inside = np.arange(self._max_step_count)[:, np.newaxis] < step_counts
        costs = (
            config.insertion_cost
            + config.short_duration_cost * np.log(np.minimum(1, durations / self._durations[classes])) ** 2
            + config.long_duration_cost * np.log(np.maximum(1, durations / self._max_durations[classes])) ** 2
            + config.mismatch_cost * config.step_seconds * (shortfalls.clip(0, 1) * is_inside).sum(axis=0)
        )
        return _Step(candidates, durations * (similarities - config.min_similarity) - costs)

    def _extend_paths(self) -> None:
        for index in range(len(self._choices), len(self._steps)):
            best_total, choice = self._totals[index], None
            if step := self._steps[index]:
                pairs = zip(step.candidates.step_counts.tolist(), step.gains.tolist(), strict=True)
                for candidate_index, (step_count, gain) in enumerate(pairs):
                    start = index + 1 - step_count
                    if start >= 0 and self._totals[start] + gain > best_total:
                        best_total, choice = self._totals[start] + gain, candidate_index
            self._totals.append(best_total)
            self._choices.append(choice)

    def _trace_best_path(self) -> list[tuple[int, Segment]]:
        """Return the segments in time order, each with the number of steps up to its end."""
        path = []
        stop = len(self._steps)
        while stop:
            step, choice = self._steps[stop - 1], self._choices[stop - 1]
            if step is None or choice is None:
                stop -= 1
                continue
            candidates = step.candidates
            start = stop - int(candidates.step_counts[choice])
            segment = Segment.from_probabilities(
                candidates.probabilities[choice],
                candidates.get_box(choice),
                self._get_timestamp(start),
                self._get_timestamp(stop),
            )
            path.append((stop, segment))
            stop = start
        return path[::-1]

    def _commit_steps(self, step_limit: int) -> DecoderOutput:
        """Fix the segments of the best path that end within the first `step_limit` steps."""
        path = self._trace_best_path()
        committed = [segment for stop, segment in path if stop <= step_limit]
        pending = [segment for stop, segment in path if stop > step_limit]
        decided_until = self._get_timestamp(step_limit)
        is_flushed = step_limit == len(self._steps)
        # No future candidate starts more than `_max_step_count` steps ago.
        discarded_count = max(
            [0, step_limit if is_flushed else step_limit - self._max_step_count]
            + [stop for stop, _ in path if stop <= step_limit]
        )
        if discarded_count:
            self._first_step_index += discarded_count
            del self._steps[:discarded_count]
            self._totals, self._choices = [0.0], []
            self._extend_paths()

        closed = self._join_continuations([*self._open_segments, *committed])
        partial = self._join_continuations([*closed[-1:], *pending])
        is_continued = bool(closed) and partial[0].end > closed[-1].end
        self._open_segments = [closed.pop()] if is_continued else []
        if closed and not is_continued:
            partial = partial[1:]
        final: list[DecoderEvent] = []
        for segment in closed:
            if not self._is_continuation(self._last_emitted, segment):
                final.append(segment)
                self._is_word_open = True
            self._last_emitted = segment
        partial = [segment for segment in partial if not self._is_continuation(self._last_emitted, segment)]
        if self._has_word_ended(partial, decided_until):
            self._is_word_open = False
            final.append(WordBoundary())
        if is_flushed:
            self._flush_timestamp = self._get_timestamp(0)
        open_start = min((segment.start for segment in self._open_segments), default=math.inf)
        return DecoderOutput(final, partial, finalized_until=min(open_start, self._get_timestamp(0)))

    def _join_continuations(self, segments: Sequence[Segment]) -> list[Segment]:
        """Drop the segments under the threshold, and merge the parts of a sign that outlasts a candidate."""
        joined: list[Segment] = []
        for segment in segments:
            if segment.score < max(self._config.threshold, 1e-6):
                continue
            if joined and self._is_continuation(joined[-1], segment):
                best = max(joined[-1], segment, key=lambda part: part.score)
                joined[-1] = replace(best, start=joined[-1].start, end=segment.end)
            else:
                joined.append(segment)
        return joined

    def _is_continuation(self, previous: Segment | None, segment: Segment) -> bool:
        config, index = self._config, segment.label_index
        if previous is None or previous.label_index != index:
            return False
        if (
            segment.start - previous.end > config.max_continuation_gap
            or previous.end <= self._flush_timestamp <= segment.start
        ):
            return False
        min_repeated_duration = 2 * config.min_repetition_fraction * self._durations[index]
        return bool(segment.end - previous.start <= max(self._max_durations[index], min_repeated_duration))

    def _has_word_ended(self, partial: Sequence[Segment], decided_until: float) -> bool:
        timeout = self._config.word_timeout
        if timeout is None or not self._is_word_open or not self._last_emitted:
            return False
        next_start = min([decided_until, *(segment.start for segment in partial)])
        return next_start - self._last_emitted.end >= timeout

    def _get_timestamp(self, step_count: int) -> float:
        return max(0, self._first_step_index + step_count) * self._config.step_seconds
