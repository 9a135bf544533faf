"""Maps a model's label indices to its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.manifest import Label, Manifest
from signlens.core.results import Alternative, Sign
from signlens.decoding.lexicon import Lexicon
from signlens.decoding.segments import Segment

MAX_ALTERNATIVES = 4


@dataclass(frozen=True, eq=False)
class LabelMap:
    manifest: Manifest
    lexicon: Lexicon | None = None
    """The word list to which the transcript corrects this model's spelled words."""

    def attach_label(self, segment: Segment, time_offset: float = 0) -> "LabeledSegment":
        start, end = segment.start + time_offset, segment.end + time_offset
        return LabeledSegment(
            segment.label_index,
            segment.probabilities,
            segment.box,
            start,
            end,
            self,
            is_uncertain=segment.is_uncertain,
            evidence=segment.evidence,
        )

    def rank_labels(self, probabilities: Floats) -> list[Alternative]:
        """Return the top MAX_ALTERNATIVES + 1 of `probabilities` (labels,) that are above 0."""
        indices = np.argsort(-probabilities)[: MAX_ALTERNATIVES + 1]
        labels = self.manifest.labels
        return [
            Alternative(labels[index].name, float(probabilities[index]), tuple(labels[index].synonyms))
            for index in indices
            if probabilities[index] > 0
        ]


@dataclass(frozen=True, slots=True, eq=False)
class LabeledSegment(Segment):
    label_map: LabelMap

    @property
    def label(self) -> Label:
        return self.label_map.manifest.labels[self.label_index]

    @property
    def is_letter(self) -> bool:
        return self.label_map.manifest.is_letter(self.label)

    def to_sign(self, include_times: bool = True) -> Sign:
        ranked = self.label_map.rank_labels(self.probabilities[:-1])
        alternatives = [alternative for alternative in ranked if alternative.label != self.label.name]
        start, end = (self.start, self.end) if include_times else (None, None)
        synonyms = tuple(self.label.synonyms)
        return Sign(
            self.label.name, self.score, self.box, start, end, alternatives[:MAX_ALTERNATIVES], synonyms
        )


def is_multidigit_number(word: Sequence[LabeledSegment]) -> bool:
    """Such a number is likelier than the letters that look the same: 20 than VO, but OF than 09."""
    text = "".join(segment.label.text for segment in word)
    return len(text) > 1 and text.isdecimal() and int(text[0]) != 0
