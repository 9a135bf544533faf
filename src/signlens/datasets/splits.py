"""Stratified group folds: a signer, or else the near duplicates of an image, stay in one fold."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.errors import SignlensError
from signlens.datasets.dataset import Example
from signlens.datasets.duplicates import find_near_duplicates

BY_SIGNER = "split by signer"
BY_SOURCE = "split by source image, with near duplicates kept together"
BY_FILE = "split by file, with near duplicates on both sides"


@dataclass(frozen=True)
class Grouping:
    groups: list[list[Example]]
    """A group is never divided between folds."""
    kind: str
    """BY_SIGNER, BY_SOURCE or BY_FILE."""


def build_groupings(examples: Sequence[Example], thumbnails: Mapping[Example, Floats]) -> list[Grouping]:
    """Return the possible groupings of `examples`, in ascending order of leakage between folds."""
    groupings = [
        Grouping(group_by_source_image(examples, thumbnails), BY_SOURCE),
        Grouping([[example] for example in examples], BY_FILE),
    ]
    examples_by_signer: dict[str | None, list[Example]] = defaultdict(list)
    for example in examples:
        examples_by_signer[example.signer].append(example)
    if len(examples_by_signer.keys() - {None}) > 1:
        groupings.insert(0, Grouping(list(examples_by_signer.values()), BY_SIGNER))
    return groupings


def get_source_image_name(example: Example) -> str | None:
    """Return the part of the name before `.rf.`, which Roboflow's augmented copies share."""
    name, separator, _ = example.path.name.partition(".rf.")
    return name if separator else None


def group_by_source_image(
    examples: Sequence[Example], thumbnails: Mapping[Example, Floats]
) -> list[list[Example]]:
    """Return the connected components of augmented copies and near duplicates within each label."""
    indices_by_label: dict[str, list[int]] = defaultdict(list)
    first_indices: dict[tuple[str, str], int] = {}
    edges = []
    for index, example in enumerate(examples):
        indices_by_label[example.label].append(index)
        if name := get_source_image_name(example):
            edges.append((index, first_indices.setdefault((example.label, name), index)))
    for indices in indices_by_label.values():
        vectors = np.array([thumbnails[examples[index]] for index in indices])
        edges += [
            (indices[first], indices[second]) for first, second in find_near_duplicates(vectors, vectors)
        ]
    groups: dict[int, list[Example]] = defaultdict(list)
    for component, example in zip(_label_components(len(examples), edges), examples, strict=True):
        groups[component].append(example)
    return list(groups.values())


def _label_components(node_count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Return a representative of each node's connected component, by union-find."""
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for first, second in edges:
        parents[find_root(first)] = find_root(second)
    return [find_root(node) for node in range(node_count)]


def assign_folds(grouping: Grouping, fold_count: int, seed: int) -> list[list[Example]]:
    """Assign each group, largest first, to the fold that has the fewest examples of the group's labels.

    Unlike scikit-learn's StratifiedGroupKFold, this accepts labels with fewer than `fold_count` examples.
    """
    if fold_count > len(grouping.groups):
        raise SignlensError(
            f"{fold_count} folds are too many: {grouping.kind}, the data has {len(grouping.groups)} groups"
        )
    permutation = np.random.default_rng(seed).permutation(len(grouping.groups))
    folds: list[list[Example]] = [[] for _ in range(fold_count)]
    fold_label_counts = [Counter[str]() for _ in folds]
    for group in sorted((grouping.groups[index] for index in permutation), key=len, reverse=True):
        label_counts = Counter(example.label for example in group)
        costs = [
            (sum(counts[label] * count for label, count in label_counts.items()), counts.total())
            for counts in fold_label_counts
        ]
        fold_index = costs.index(min(costs))
        folds[fold_index] += group
        fold_label_counts[fold_index] += label_counts
    return folds


def select_validation_examples(
    groupings: Sequence[Grouping], seed: int, fold_count: int = 5
) -> tuple[list[Example], str]:
    """Select about 1 / `fold_count` of the examples, and return them with their grouping's kind.

    Every label keeps a training example, and the result covers at least half of the labels. It is empty if no
    grouping allows that.
    """
    for grouping in groupings:
        total_counts = Counter(example.label for group in grouping.groups for example in group)
        candidates = []
        for fold in assign_folds(grouping, min(fold_count, len(grouping.groups)), seed):
            fold_counts = Counter(example.label for example in fold)
            examples = [
                example for example in fold if fold_counts[example.label] < total_counts[example.label]
            ]
            if 2 * len({example.label for example in examples}) >= len(total_counts):
                candidates.append(examples)
        if candidates:
            target_size = total_counts.total() / fold_count
            return min(candidates, key=lambda examples: abs(len(examples) - target_size)), grouping.kind
    return [], ""
