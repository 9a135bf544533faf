"""Word lists, and correction of spelled words by weighted edit distance. Costs are negative log odds."""

import bisect
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from signlens.core.arrays import Floats, Ints
from signlens.core.errors import SignlensError
from signlens.core.files import read_text
from signlens.core.manifest import Label

Words = str | os.PathLike[str] | Iterable[str]
"""The path of a UTF-8 word list, or the words themselves."""
Alignment = list[tuple[int, int | None]]
"""For each letter of a word: its label index, and the index of the matching sign or None."""

MIN_ODDS = 0.002
INSERTION_COST = 3.5
DELETION_COST = 4.0
DOUBLE_LETTER_DELETION_COST = 1.5
# A word whose edit cost exceeds the sum of these is treated as out of vocabulary.
MAX_EDIT_COST = 2.5
MAX_EDIT_COST_PER_LETTER = 0.7
_MAX_LENGTH_DIFFERENCE = 3


def list_words(words: Words) -> list[str]:
    """Split `words` into entries, which may contain spaces. Raises `SignlensError` if there are none."""
    if isinstance(words, str | os.PathLike):
        source_name, text = os.fspath(words), read_text(Path(words))
    else:
        source_name, text = "the word list", "\n".join(words)
    entries = [entry for field in re.split(r"[\r\n\t,;|/]", text) if (entry := field.strip())]
    if not entries:
        raise SignlensError(f"{source_name}: contains no words")
    return entries


class Lexicon:
    """The `words` that `labels` can spell. It is false if there are none."""

    def __init__(self, words: Iterable[str], labels: Sequence[Label]) -> None:
        letter_indices = {
            unicodedata.normalize("NFC", label.text): index
            for index, label in enumerate(labels)
            if not label.action and not label.is_word
        }
        encodings: dict[str, list[int] | None] = {}
        words_by_length: dict[int, list[list[int]]] = defaultdict(list)
        for word in " ".join(words).split():
            characters = unicodedata.normalize("NFC", word)
            for character in set(characters) - encodings.keys():
                encodings[character] = _encode_character(character, letter_indices)
            if all(encodings[character] is not None for character in characters):
                indices = [index for character in characters for index in encodings[character] or []]
                words_by_length[len(indices)].append(indices)
        self._words_by_length: dict[int, Ints] = {
            length: np.array(rows) for length, rows in words_by_length.items() if length
        }

    def __bool__(self) -> bool:
        return bool(self._words_by_length)

    def has_prefix(self, label_indices: tuple[int, ...]) -> bool:
        return self._find_next_word(label_indices)[: len(label_indices)] == label_indices

    def has_word(self, label_indices: tuple[int, ...]) -> bool:
        return bool(label_indices) and self._find_next_word(label_indices) == label_indices

    def _find_next_word(self, label_indices: tuple[int, ...]) -> tuple[int, ...]:
        """Return the first word that does not sort before `label_indices`, or () if there is none."""
        index = bisect.bisect_left(self._sorted_words, label_indices)
        return self._sorted_words[index] if index < len(self._sorted_words) else ()

    @cached_property
    def _sorted_words(self) -> list[tuple[int, ...]]:
        return sorted(tuple(word) for words in self._words_by_length.values() for word in words.tolist())

    def match_word(self, probabilities: Floats) -> Alignment | None:
        """Align `probabilities` (signs, labels) to the nearest word; None if every word costs too much."""
        sign_count = len(probabilities)
        odds = probabilities / probabilities.max(axis=1, keepdims=True)
        substitution_costs = -np.log(np.maximum(odds, MIN_ODDS))
        best_word = None
        best_cost = MAX_EDIT_COST + MAX_EDIT_COST_PER_LETTER * sign_count
        for length, words in self._words_by_length.items():
            if abs(length - sign_count) <= _MAX_LENGTH_DIFFERENCE:
                costs = _compute_edit_costs(substitution_costs, words)[-1][-1]
                if costs.min() < best_cost:
                    best_word, best_cost = words[costs.argmin()], costs.min()
        return None if best_word is None else _backtrack_alignment(substitution_costs, best_word)


def _encode_character(character: str, letter_indices: dict[str, int]) -> list[int] | None:
    """Return the label indices, ignoring case and accents if needed; [] for punctuation; None if unknown."""
    decomposed = unicodedata.normalize("NFKD", character)
    unaccented = "".join(part for part in decomposed if not unicodedata.combining(part))
    for variant in (character, character.upper(), character.lower(), unaccented.upper(), unaccented.lower()):
        if variant and all(part in letter_indices for part in variant):
            return [letter_indices[part] for part in variant]
    return None if character.isalnum() else []


def _compute_edit_costs(substitution_costs: Floats, words: Ints) -> list[Floats]:
    """Return the dynamic programming table, indexed by [sign count][letter count, word index]."""
    is_double = np.diff(words, prepend=-1) == 0
    deletion_costs = np.where(is_double, DOUBLE_LETTER_DELETION_COST, DELETION_COST).T.astype(np.float32)
    rows = [np.pad(deletion_costs.cumsum(axis=0), ((1, 0), (0, 0)))]
    for sign_costs in substitution_costs:
        row = rows[-1] + INSERTION_COST
        row[1:] = np.minimum(row[1:], rows[-1][:-1] + sign_costs[words.T])
        for letter_index, deletion_cost in enumerate(deletion_costs):
            row[letter_index + 1] = np.minimum(row[letter_index + 1], row[letter_index] + deletion_cost)
        rows.append(row)
    return rows


def _backtrack_alignment(substitution_costs: Floats, word: Ints) -> Alignment:
    table = np.array(_compute_edit_costs(substitution_costs, word[np.newaxis]))[..., 0]
    row, column = len(substitution_costs), len(word)
    alignment: Alignment = []
    while column:
        label_index = int(word[column - 1])
        cost = table[row, column]
        if row and np.isclose(cost, table[row - 1, column - 1] + substitution_costs[row - 1, label_index]):
            row -= 1
            column -= 1
            alignment.append((label_index, row))
        elif row and np.isclose(cost, table[row - 1, column] + INSERTION_COST):
            row -= 1
        else:
            column -= 1
            alignment.append((label_index, None))
    return alignment[::-1]
