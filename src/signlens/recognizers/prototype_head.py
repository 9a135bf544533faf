"""Calibrated label probabilities from an embedding's cosine similarity to each class's prototype."""

import re
from collections.abc import Sequence

import numpy as np

from signlens.core.arrays import Bools, Floats, Ints, softmax
from signlens.core.manifest import Label
from signlens.core.model_file import Assets

PROTOTYPES = "prototypes.vectors"
"""(classes, D). A label has one class for each of its variants."""
PROTOTYPE_LABELS = "prototypes.label_indices"
LISTED_PRIOR = 0.9
"""The prior probability that a sign is in the word list, if there is one."""


class PrototypeHead:
    def __init__(
        self,
        labels: Sequence[Label],
        assets: Assets,
        temperature: float,
        background_similarity: float,
        words: Sequence[str] | None = None,
    ) -> None:
        prototypes = assets[PROTOTYPES].astype(np.float32)
        self._weights = prototypes / (temperature * np.linalg.norm(prototypes, axis=1, keepdims=True))
        self._background_logit = background_similarity / temperature
        label_indices = assets[PROTOTYPE_LABELS].astype(int)
        index_by_name = {label.name: index for index, label in enumerate(labels)}
        groups = [
            sorted({index, *(index_by_name.get(name, index) for name in label.synonyms)})
            for index, label in enumerate(labels)
        ]
        label_classes: list[list[int]] = [[] for _ in labels]
        for class_index, label_index in enumerate(label_indices.tolist()):
            label_classes[label_index].append(class_index)
        self._label_classes, self._is_class = _pad_rows(label_classes)
        self._group_members, self._is_member = _pad_rows(groups)
        self._own_positions = np.array([group.index(index) for index, group in enumerate(groups)])

        is_listed = _match_words(labels, words) if words else np.zeros(len(labels), bool)
        self.has_listed_labels = bool(is_listed.any())
        self._is_enabled = np.array([not label.is_background for label in labels])
        self._log_priors = np.zeros(len(prototypes), np.float32)
        if self.has_listed_labels:
            self._is_enabled &= is_listed
            # Unlisted signs keep a prior, so that they are rejected instead of forced onto a listed word.
            is_boosted = np.array([is_listed[group].any() for group in groups])
            odds = LISTED_PRIOR / (1 - LISTED_PRIOR) * (~is_boosted).sum() / is_boosted.sum()
            self._log_priors[is_boosted[label_indices]] = np.log(max(odds, 1))
        self._is_enabled_member = self._is_enabled[self._group_members] & self._is_member

    def classify_embedding(self, embedding: Floats) -> Floats:
        """Return (labels,) for the unit vector `embedding`. The rest of the probability is the background's.

        Of labels that have the same sign, the most probable enabled one gets their sum, and the others 0.
        """
        logits = np.append(self._weights @ embedding + self._log_priors, self._background_logit)
        label_probabilities = (softmax(logits)[self._label_classes] * self._is_class).sum(axis=1)
        member_probabilities = label_probabilities[self._group_members] * self._is_member
        best_positions = np.where(self._is_enabled_member, member_probabilities, -1).argmax(axis=1)
        is_selected = self._is_enabled & (best_positions == self._own_positions)
        probabilities: Floats = member_probabilities.sum(axis=1) * is_selected
        return probabilities


def _pad_rows(rows: Sequence[Sequence[int]]) -> tuple[Ints, Bools]:
    """Return ragged `rows` as a table padded with 0, and the mask of their entries."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, np.newaxis]
    table = np.zeros(mask.shape, int)
    table[mask] = [value for row in rows for value in row]
    return table, mask


def _normalize_phrase(phrase: str) -> str:
    """Fold case and apostrophes. Glosses are often written with hyphens or underscores for spaces."""
    return re.sub(r"[\s_-]+", " ", phrase.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _match_words(labels: Sequence[Label], words: Sequence[str]) -> Bools:
    """Return whether each label is in `words`. An entry that names no label is split at its spaces."""
    label_keys = [{_normalize_phrase(label.name), _normalize_phrase(label.text)} for label in labels]
    entries = set(map(_normalize_phrase, words))
    entries |= {word for entry in entries.difference(*label_keys) for word in entry.split()}
    return np.array([not keys.isdisjoint(entries) for keys in label_keys])
