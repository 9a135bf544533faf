"""CTC prefix beam search over the letters of one word. Scores are natural log probabilities."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Floats
from signlens.decoding.lexicon import Lexicon

BEAM_WIDTH = 12
# A less probable label does not extend a hypothesis. A lexicon can make up for more.
MIN_TOKEN_PROBABILITY = 0.01
MIN_LISTED_TOKEN_PROBABILITY = 2e-4
# The log-odds of a listed word against an unlisted one. They stay below the cost of replacing a clearly
# made letter, so that a name which is not listed is kept as it was spelled.
LISTED_WORD_BONUS = 2.5
LISTED_LETTER_BONUS = 0.5
UNSEEN_DOUBLE_COST = 2  # of reading one hold as a listed word's double letter, which is often not shown
KEPT_ONSET_COST = 2.5  # of reading the handshape before a stroke as a letter of its own, as in FIJI


@dataclass(frozen=True, slots=True)
class Emission:
    label_index: int
    frame_index: int
    probability: float


@dataclass(frozen=True, slots=True)
class _Hypothesis:
    emissions: tuple[Emission, ...]
    """Of the most probable alignment."""
    ends_in_blank: float
    """The total probability of the alignments whose last frame is blank, up to a common factor."""
    ends_in_label: float

    @property
    def probability(self) -> float:
        return self.ends_in_blank + self.ends_in_label


_Beam = dict[tuple[int, ...], _Hypothesis]


class CtcBeamSearch:
    def __init__(self, lexicon: Lexicon | None, onset_labels: Mapping[int, Collection[int]]) -> None:
        """`onset_labels` maps a stroke's label to those of the handshapes that it starts from.

        The stroke replaces such a label if it directly follows it: an I that goes on to draw a J is no I.
        """
        self._lexicon = lexicon
        self._onset_labels = onset_labels
        self._beam: _Beam = {(): _Hypothesis((), 1, 0)}

    def push_frame(self, frame_index: int, blank_probability: float, probabilities: Floats) -> None:
        """`probabilities` (labels,) and `blank_probability` sum to 1, or less if the blank is penalized."""
        min_probability = MIN_LISTED_TOKEN_PROBABILITY if self._lexicon else MIN_TOKEN_PROBABILITY
        candidates = []
        if 1 - blank_probability > min_probability:
            candidates = np.flatnonzero(probabilities > min_probability).tolist()
        if not candidates:
            self._beam = {
                labels: _Hypothesis(hypothesis.emissions, hypothesis.probability, 0)
                if hypothesis.ends_in_label
                else hypothesis
                for labels, hypothesis in self._beam.items()
            }
            return
        new_emissions = [Emission(index, frame_index, float(probabilities[index])) for index in candidates]
        beam: _Beam = {}
        for labels, hypothesis in self._beam.items():
            emissions = hypothesis.emissions
            _add_hypothesis(
                beam, labels, _Hypothesis(emissions, hypothesis.probability * blank_probability, 0)
            )
            for emission in new_emissions:
                label = emission.label_index
                probability = hypothesis.probability * emission.probability
                if labels and label == labels[-1]:
                    peak = max(emissions[-1], emission, key=lambda candidate: candidate.probability)
                    continued = hypothesis.ends_in_label * emission.probability
                    _add_hypothesis(beam, labels, _Hypothesis((*emissions[:-1], peak), 0, continued))
                    probability -= continued
                elif labels and labels[-1] in self._onset_labels.get(label, ()):
                    replaced = _Hypothesis((*emissions[:-1], emission), 0, probability)
                    _add_hypothesis(beam, (*labels[:-1], label), replaced)
                    probability *= math.exp(-KEPT_ONSET_COST)
                _add_hypothesis(beam, (*labels, label), _Hypothesis((*emissions, emission), 0, probability))
                if self._lexicon and self._lexicon.has_prefix(doubled := (*labels, label, label)):
                    probability *= math.exp(-UNSEEN_DOUBLE_COST)
                    _add_hypothesis(
                        beam, doubled, _Hypothesis((*emissions, emission, emission), 0, probability)
                    )
        self._beam = self._prune_beam(beam)

    def get_best_emissions(self, is_complete: bool) -> tuple[Emission, ...]:
        """Return the best hypothesis for a whole word, or for a word that may continue."""
        best = max(
            self._beam, key=lambda labels: self._compute_score(labels, self._beam[labels], is_complete)
        )
        return self._beam[best].emissions

    def remove_first_label(self, label_index: int) -> None:
        """Commit to the hypotheses that start with `label_index`, and remove that label from them."""
        self._beam = {
            labels[1:]: replace(hypothesis, emissions=hypothesis.emissions[1:])
            for labels, hypothesis in self._beam.items()
            if labels[:1] == (label_index,)
        }

    def _prune_beam(self, beam: _Beam) -> _Beam:
        ranked = sorted(beam, key=lambda labels: beam[labels].probability, reverse=True)
        # The most probable hypothesis always stays, since every listed prefix may turn out to be wrong.
        pruned_beam = ranked[: BEAM_WIDTH // 2 if self._lexicon else BEAM_WIDTH]
        if self._lexicon:
            listed = (labels for labels in ranked if self._lexicon.has_prefix(labels))
            pruned_beam += itertools.islice(listed, BEAM_WIDTH)
        scale = beam[ranked[0]].probability
        return {
            labels: _Hypothesis(
                beam[labels].emissions, beam[labels].ends_in_blank / scale, beam[labels].ends_in_label / scale
            )
            for labels in pruned_beam
        }

    def _compute_score(self, labels: tuple[int, ...], hypothesis: _Hypothesis, is_complete: bool) -> float:
        score = math.log(hypothesis.probability + 1e-300)
        if self._lexicon and (
            self._lexicon.has_word(labels) if is_complete else self._lexicon.has_prefix(labels)
        ):
            score += LISTED_LETTER_BONUS * len(labels) + LISTED_WORD_BONUS * is_complete
        return score


def _add_hypothesis(beam: _Beam, labels: tuple[int, ...], hypothesis: _Hypothesis) -> None:
    if other := beam.get(labels):
        emissions = (hypothesis if hypothesis.probability > other.probability else other).emissions
        hypothesis = _Hypothesis(
            emissions,
            hypothesis.ends_in_blank + other.ends_in_blank,
            hypothesis.ends_in_label + other.ends_in_label,
        )
    beam[labels] = hypothesis
