"""The output types of every decoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from signlens.core.arrays import Box, Floats


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """One sign in a stream. A prediction for a single image has `start == end`."""

    label_index: int
    probabilities: Floats
    """(labels + 1,), with the background class last."""
    box: Box
    start: float
    """In seconds, as is `end`."""
    end: float
    is_uncertain: bool = field(default=False, kw_only=True)
    """Whether it is a candidate instead of written text. It can still displace another model's signs."""
    evidence: float | None = field(default=None, kw_only=True)
    """Replaces `score` in `merge_weight`, for a model that can be sure of a sign and unsure of its label."""

    @classmethod
    def from_probabilities(cls, probabilities: Floats, box: Box, start: float, end: float) -> "Segment":
        """Select the most probable label other than the background."""
        return cls(int(probabilities[:-1].argmax()), probabilities, box, start, end)

    @property
    def score(self) -> float:
        return float(self.probabilities[self.label_index])

    @property
    def merge_weight(self) -> float:
        """Times the duration, it ranks overlapping segments of different streams."""
        return self.score if self.evidence is None else self.evidence


@dataclass(frozen=True)
class WordBoundary:
    """The end of a fingerspelled word."""


DecoderEvent = Segment | WordBoundary


@dataclass(frozen=True, slots=True, eq=False)
class DecoderOutput:
    """The state of a decoder after one frame, or at the end of its stream."""

    final: Sequence[DecoderEvent] = ()
    """The events that became final. Each is reported once."""
    partial: Sequence[DecoderEvent] = ()
    """The current hypothesis for the frames after those, which may still change."""
    current: Segment | None = None
    """The prediction for the latest frame alone."""
    finalized_until: float = math.inf
    """No later output contains a segment that starts before this timestamp."""
    clip_probabilities: Floats | None = None
    """(labels,), at the end of a stream: the posterior if the whole stream is one sign. A label that the
    recognizer cannot rank has a probability of 0."""


def join_outputs(outputs: Sequence[DecoderOutput]) -> DecoderOutput:
    """Return one stream's consecutive `outputs` as one."""
    return replace(outputs[-1], final=[event for output in outputs for event in output.final])
