"""Finds the faults of a data set before it is trained on."""

import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from signlens.core.arrays import Floats, RgbImage, softmax
from signlens.core.errors import SignlensError
from signlens.core.parallel import Progress, ignore_progress, map_collecting_errors
from signlens.datasets import Data, Dataset, Example, read_dataset
from signlens.datasets.boxes import read_image_size
from signlens.datasets.dataset import SPLITS
from signlens.datasets.duplicates import find_near_duplicates
from signlens.datasets.opening import get_preview_image
from signlens.datasets.pose_extraction import ExtractedPoses, extract_dataset_poses
from signlens.datasets.splits import (
    BY_SOURCE,
    Grouping,
    assign_folds,
    get_source_image_name,
    group_by_source_image,
)
from signlens.evaluation.statistics import fit_logistic_regression
from signlens.evaluation.tables import BACKGROUND_TEXT, Table
from signlens.outputs.contact_sheets import build_contact_sheet, render_tile
from signlens.outputs.drawing import draw_box
from signlens.pose.features import compute_pose_features, normalize_hand
from signlens.training.instances import LabeledInstance, match_annotations

_BOX_BORDER_TOLERANCE = 0.01  # fraction of the image; annotation tools round coordinates
_MAX_TILE_COUNT = 320
_MAX_TILES_PER_FINDING_KIND = 16
_MAX_TILES_PER_LABEL = 4
# A label is reported if, out of fold, it scores below the first and another label above the second.
_MAX_STATED_LABEL_PROBABILITY = 0.05
_MIN_OTHER_LABEL_PROBABILITY = 0.8
_FOLD_COUNT = 5

PosesByExample = Mapping[Example, ExtractedPoses]


@dataclass(frozen=True)
class Finding:
    kind: str
    example: Example
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.example} {self.detail}".rstrip()


@dataclass(frozen=True)
class Audit:
    dataset: Dataset
    readable_examples: list[Example]
    findings: list[Finding]

    def build_tables(self) -> list[Table]:
        """Count the readable examples of each split by label, by signer and in total."""
        examples = self.readable_examples
        splits = [split for split in (*SPLITS, None) if any(example.split == split for example in examples)]
        columns = [split or ("no split" if len(splits) > 1 else "examples") for split in splits]
        label_counts = Counter((a.label, example.split) for example in examples for a in example.annotations)
        label_counts += Counter(
            (BACKGROUND_TEXT, example.split) for example in examples if not example.annotations
        )
        signer_counts = Counter((example.signer, example.split) for example in examples if example.signer)
        total_counts = Counter(("all", example.split) for example in examples)
        tables = []
        for title, heading, counts in [
            ("By label", "label", label_counts),
            ("By signer", "signer", signer_counts),
            ("By split", "", total_counts),
        ]:
            names = sorted({name for name, _ in counts})
            if rows := [[name, *(str(counts[name, split]) for split in splits)] for name in names]:
                tables.append(Table(title, [heading, *columns], rows))
        return tables

    def serialize(self, base_directory: Path) -> dict[str, Any]:
        """Return the object of `check --format json`, with paths relative to `base_directory`."""
        return {
            "examples": [_serialize_example(example, base_directory) for example in self.dataset.examples],
            "errors": [line for error in self.dataset.errors for line in error.split("\n")],
            "warnings": [*self.dataset.warnings, *map(str, self.findings)],
        }

    def render_contact_sheet(self) -> RgbImage:
        """Draw the findings, then a sample of each label."""
        entries_by_kind, entries_by_label = defaultdict(list), defaultdict(list)
        for finding in self.findings:
            caption = f"{finding.example.label or BACKGROUND_TEXT}: {finding.kind}"
            entries_by_kind[finding.kind].append((finding.example, caption))
        for example in self.readable_examples:
            entries_by_label[example.label].append((example, example.label or BACKGROUND_TEXT))
        selected = [
            entry for entries in entries_by_kind.values() for entry in entries[:_MAX_TILES_PER_FINDING_KIND]
        ]
        for entries in entries_by_label.values():
            selected += entries[:: math.ceil(len(entries) / _MAX_TILES_PER_LABEL)]
        tiles = [(_render_example(example), caption) for example, caption in selected[:_MAX_TILE_COUNT]]
        return build_contact_sheet(tiles)


def audit(data: Data, progress: Progress = ignore_progress) -> Audit:
    """Decode `data`, and look for duplicates, invalid boxes, wrong labels and missing hands."""
    dataset = read_dataset(data)
    dataset = replace(dataset, errors=list(dataset.errors), warnings=list(dataset.warnings))
    isolated_examples = [example for example in dataset.examples if not example.is_continuous]
    continuous_examples = [example for example in dataset.examples if example.is_continuous]
    poses = extract_dataset_poses(isolated_examples, 0, dataset.errors, progress)
    decoded = map_collecting_errors(
        lambda example: get_preview_image(example).shape,
        continuous_examples,
        dataset.errors,
        progress,
        "Decoding",
    )
    readable_examples = [*poses, *decoded]
    instances = match_annotations(poses)
    findings = [
        *_find_wrong_labels([instance for instance in instances if instance.hands and instance.label], poses),
        *_find_duplicates(poses),
        *_find_invalid_boxes(list(poses)),
        *(Finding("no hand", instance.example) for instance in instances if not instance.hands),
    ]
    train_signers = {example.signer for example in readable_examples if example.split in ("train", None)}
    held_out_signers = {example.signer for example in readable_examples if example.split in ("valid", "test")}
    if shared_signers := sorted(filter(None, train_signers & held_out_signers)):
        dataset.warnings.append(
            f"signers in both train and another split, which inflates scores: {', '.join(shared_signers)}"
        )
    return Audit(dataset, readable_examples, findings)


def _render_example(example: Example) -> RgbImage:
    image = get_preview_image(example).copy()
    for annotation in example.annotations:
        if box := annotation.get_pixel_box((image.shape[1], image.shape[0])):
            draw_box(image, box, annotation.label)
    return render_tile(image)


def _serialize_example(example: Example, base_directory: Path) -> dict[str, Any]:
    path, boxes = example.path, []
    with suppress(ValueError):  # on another Windows drive
        path = Path(os.path.relpath(path, base_directory))
    if any(annotation.box for annotation in example.annotations):
        with suppress(SignlensError):  # an unreadable image is among the errors
            size = read_image_size(example.path)
            pixel_boxes = filter(None, (annotation.get_pixel_box(size) for annotation in example.annotations))
            boxes = [[round(value, 2) for value in box] for box in pixel_boxes]
    start, end = (round(time, 6) for time in example.span) if example.span else (None, None)
    fields = {
        "path": path.as_posix(),
        "label": example.label or None,
        "signer": example.signer,
        "split": example.split,
        "start": start,
        "end": end,
        "boxes": boxes,
    }
    labels = [annotation.label for annotation in example.annotations]
    return {**fields, "labels": labels} if len(set(labels)) > 1 else fields


def _find_duplicates(poses: PosesByExample) -> Iterator[Finding]:
    first_by_digest: dict[str, Example] = {}
    first_by_source: dict[tuple[str, object], Example] = {}
    reported_examples = set()
    for example, extracted in poses.items():
        original = first_by_digest.setdefault(extracted.digest, example)
        source = first_by_source.setdefault(
            (example.label, get_source_image_name(example) or example), example
        )
        if original is not example:
            reported_examples |= {example, original}
            if original.label != example.label:
                kind = "duplicate, other label"
            else:
                kind = "duplicate" if original.split == example.split else "duplicate across splits"
            yield Finding(kind, example, f"of {original.path}")
        elif source.split != example.split:
            reported_examples.add(example)
            yield Finding("near duplicate across splits", example, f"of {source.path}")
    partitions = [[example for example in poses if (example.split or "train") == split] for split in SPLITS]
    for references, queries in itertools.combinations(filter(None, partitions), 2):
        for query_index, reference_index in find_near_duplicates(
            np.array([poses[example].thumbnail for example in queries]),
            np.array([poses[example].thumbnail for example in references]),
        ):
            if queries[query_index] not in reported_examples:
                detail = f"of {references[reference_index].path}"
                yield Finding("near duplicate across splits", queries[query_index], detail)


def _find_invalid_boxes(examples: Sequence[Example]) -> Iterator[Finding]:
    for example in examples:
        for box in filter(None, (annotation.box for annotation in example.annotations)):
            if min(box) < -_BOX_BORDER_TOLERANCE or max(box) > 1 + _BOX_BORDER_TOLERANCE:
                yield Finding("box outside the picture", example)
            elif box[0] >= box[2] or box[1] >= box[3]:
                yield Finding("empty box", example)


def _find_wrong_labels(instances: Sequence[LabeledInstance], poses: PosesByExample) -> Iterator[Finding]:
    """Yield the confident out-of-fold errors of a logistic regression. Near duplicates share a fold."""
    labels = np.array([instance.label for instance in instances])
    if len(set(labels)) < 2:
        return
    thumbnails = {instance.example: poses[instance.example].thumbnail for instance in instances}
    grouping = Grouping(group_by_source_image(list(thumbnails), thumbnails), BY_SOURCE)
    features = np.array([_compute_mean_features(instance) for instance in instances], float)
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    for fold in map(set, assign_folds(grouping, min(_FOLD_COUNT, len(grouping.groups)), seed=0)):
        is_held_out = np.array([instance.example in fold for instance in instances])
        if len(set(labels[~is_held_out])) < 2:
            continue
        classes, targets = np.unique(labels[~is_held_out], return_inverse=True)
        weights, biases = fit_logistic_regression(features[~is_held_out], targets, penalty=33)
        for index in np.flatnonzero(is_held_out).tolist():
            probabilities = softmax(features[index] @ weights + biases)
            is_unlikely = (probabilities[classes == labels[index]] < _MAX_STATED_LABEL_PROBABILITY).any()
            if is_unlikely and probabilities.max() > _MIN_OTHER_LABEL_PROBABILITY:
                predicted_label = classes[probabilities.argmax()]
                yield Finding("likely wrong label", instances[index].example, f"looks like {predicted_label}")


def _compute_mean_features(instance: LabeledInstance) -> Floats:
    """Concatenate the first hand's landmark features and embedding, averaged over a clip's frames."""
    hands = [view[0] for view in instance.views]
    landmark_features = compute_pose_features(np.array([normalize_hand(hand) for hand in hands]))
    features: Floats = np.column_stack([landmark_features, [hand.embedding for hand in hands]]).mean(axis=0)
    return features
