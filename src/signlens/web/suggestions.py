"""Word completion that tolerates substituted, inserted and missing letters."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from signlens.decoding.lexicon import list_words

COMMON_WORDS_PATH = Path(__file__).with_name("words.txt")  # roughly in descending order of frequency
MAX_SUGGESTIONS = 4
MAX_WORD_LENGTH = 40
# Costs are natural logarithms of odds.
EDIT_COST = 5.0  # of an insertion or a deletion, and at most of a substitution
_COST_PER_LETTER = 0.15
_RANK_WEIGHT = 0.3
_RANK_OFFSET = 50


class WordSuggester:
    def __init__(self, words_path: Path | None) -> None:
        """The words in `words_path` rank before the common words."""
        words = [*(list_words(words_path) if words_path else []), *list_words(COMMON_WORDS_PATH)]
        unique_words = dict.fromkeys(" ".join(words).upper().split())
        self.words = [word for word in unique_words if len(word) <= MAX_WORD_LENGTH]
        self._lengths = np.array([len(word) for word in self.words])
        # (max length, word count), padded with empty strings
        self._letters = np.array(self.words).view("U1").reshape(len(self.words), -1).T
        ranks = np.arange(len(self.words))
        self._prior_costs = _COST_PER_LETTER * self._lengths + _RANK_WEIGHT * np.log(ranks + _RANK_OFFSET)

    def suggest_words(self, letter_scores: Sequence[Mapping[str, float]]) -> list[str]:
        """Return the words whose prefix best matches `letter_scores`, one {letter: score} per position."""
        if not letter_scores:
            return []
        prefix_costs = self._compute_prefix_costs(letter_scores)
        (indices,) = np.nonzero(prefix_costs < EDIT_COST * (0.6 + 0.5 * (len(letter_scores) // 3)))
        order = np.argsort((prefix_costs + self._prior_costs)[indices], kind="stable")
        return [self.words[index] for index in indices[order[:MAX_SUGGESTIONS]]]

    def _compute_prefix_costs(self, letter_scores: Sequence[Mapping[str, float]]) -> np.ndarray:
        """Return, for each word, the least weighted edit distance from the input to one of its prefixes."""
        prefix_lengths = np.arange(len(self._letters) + 1)[:, np.newaxis]
        deletion_costs = EDIT_COST * prefix_lengths
        costs = np.broadcast_to(deletion_costs, (len(prefix_lengths), len(self.words)))
        for scores in letter_scores:
            substitution_costs = np.full(self._letters.shape, EDIT_COST)
            for letter, score in scores.items():
                if score > 0 and len(letter) == 1:
                    cost = math.log(max(scores.values()) / score)
                    substitution_costs[self._letters == letter.upper()] = min(EDIT_COST, cost)
            previous_costs = costs
            costs = previous_costs + EDIT_COST
            costs[1:] = np.minimum(costs[1:], previous_costs[:-1] + substitution_costs)
            costs = np.minimum.accumulate(costs - deletion_costs) + deletion_costs
        min_costs: np.ndarray = np.where(prefix_lengths <= self._lengths, costs, np.inf).min(axis=0)
        return min_costs
