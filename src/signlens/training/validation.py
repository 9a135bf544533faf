"""Validation folds, and the scores, confusions and advice that training reports from them."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.manifest import Confusion, Manifest, Score
from signlens.datasets.dataset import BACKGROUND_LABEL, Dataset, Example, format_truncated_list
from signlens.datasets.splits import BY_SIGNER, Grouping, assign_folds
from signlens.model import Model

log = logging.getLogger("signlens")
FOLD_COUNT = 5
MAX_CONFUSION_COUNT = 10
MIN_RELIABLE_COUNT = 20  # with fewer examples, a score's 95% interval can be wider than ±20 points
MIN_RELIABLE_SIGNER_COUNT = 3
MIN_REPORTED_ERROR_RATE = 0.25  # of a label's held-out examples, for it to be named in advice
FALSE_CAPTION_METRIC = "false caption rate"


MistakeCallback = Callable[[Model, Example], None]
"""Is called with each held-out example that is misread, and the model that was trained without it."""


def ignore_mistake(model: Model, example: Example) -> None:
    """The default `MistakeCallback`."""


@dataclass(frozen=True)
class HeldOutPrediction:
    reference: str
    """BACKGROUND_LABEL if nothing should be written."""
    written_labels: tuple[str, ...]

    @property
    def is_correct(self) -> bool:
        return self.written_labels == ((self.reference,) if self.reference else ())

    @property
    def wrong_label(self) -> str:
        """The first written label other than the reference; BACKGROUND_LABEL if there is none."""
        return next((label for label in self.written_labels if label != self.reference), BACKGROUND_LABEL)


@dataclass(frozen=True)
class ValidationFold:
    held_out: list[Example]
    scored: list[Example]
    """Those of `held_out` that are read. Each has a label with training examples outside the fold."""


def select_validation_folds(
    groupings: Sequence[Grouping], seed: int, max_scored_count: int
) -> tuple[list[ValidationFold], str]:
    """Return cross-validation folds of the first grouping that scores half of the labels, and its kind."""
    for grouping in groupings:
        total_counts = Counter(example.label for group in grouping.groups for example in group)
        folds = []
        for examples in assign_folds(grouping, min(FOLD_COUNT, len(grouping.groups)), seed):
            counts = Counter(example.label for example in examples)
            scored = [example for example in examples if counts[example.label] < total_counts[example.label]]
            folds.append(ValidationFold(examples, scored))
        scored_examples = [example for fold in folds for example in fold.scored]
        if 2 * len({example.label for example in scored_examples}) >= len(total_counts):
            indices = np.random.default_rng(seed).permutation(len(scored_examples))[:max_scored_count]
            sample = {scored_examples[index] for index in indices}
            folds = [
                ValidationFold(fold.held_out, [example for example in fold.scored if example in sample])
                for fold in folds
            ]
            return [fold for fold in folds if fold.scored], grouping.kind
    return [], ""


def report_validation(
    manifest: Manifest,
    predictions: Sequence[HeldOutPrediction],
    false_captions: Sequence[bool],
    split_description: str,
    dataset: Dataset,
    landmark_predictions: Sequence[HeldOutPrediction],
) -> Manifest:
    """Log what to record next, and return `manifest` with its scores and confusions.

    `false_captions` says, for each example of other signing, whether the model wrote a sign.
    `landmark_predictions` are of the same examples as `predictions`, without their pixels.
    """
    scores = build_validation_scores(
        [prediction.is_correct for prediction in predictions], split_description, dataset
    )
    errors = [prediction for prediction in predictions if not prediction.is_correct]
    if predictions:
        silent_count = sum(not error.written_labels for error in errors)
        for metric, count, outcome in [
            ("wrong text rate", len(errors) - silent_count, "wrong or extra text"),
            ("silence rate", silent_count, "no text"),
        ]:
            description = f"{count} of {len(predictions)} examples got {outcome}"
            scores.append(Score(measure=metric, value=round(count / len(predictions), 4), data=description))
        correct_count = sum(prediction.is_correct for prediction in landmark_predictions)
        description = f"{correct_count} of {len(predictions)} examples, without their images"
        value = round(correct_count / len(predictions), 4)
        scores.append(Score(measure="accuracy from landmarks alone", value=value, data=description))
    if false_captions:
        description = (
            f"{sum(false_captions)} of {len(false_captions)} bundled examples of other signing got text"
        )
        scores.append(
            Score(
                measure=FALSE_CAPTION_METRIC, value=round(float(np.mean(false_captions)), 4), data=description
            )
        )
    # A sign that is only written twice is not a confusion with another label or with the background.
    pair_counts = Counter(
        (error.reference, error.wrong_label)
        for error in errors
        if error.wrong_label or not error.written_labels
    )
    _log_advice(pair_counts, Counter(prediction.reference for prediction in predictions), dataset)
    confusions = [
        Confusion(reference=reference, prediction=prediction, count=count)
        for (reference, prediction), count in pair_counts.most_common(MAX_CONFUSION_COUNT)
    ]
    return manifest.model_copy(update={"scores": scores, "confusions": confusions})


def build_validation_scores(
    correct_flags: Sequence[bool], split_description: str, dataset: Dataset
) -> list[Score]:
    if not correct_flags:
        return []
    description = describe_validation_split(len(correct_flags), split_description, dataset)
    return [Score(measure="accuracy", value=round(float(np.mean(correct_flags)), 4), data=description)]


def describe_validation_split(example_count: int, split_description: str, dataset: Dataset) -> str:
    """Describe the held-out examples, and the limits of a score on them."""
    sentences = [f"{example_count} held-out examples, {split_description}"]
    signer_count = _count_signers(dataset)
    if split_description != BY_SIGNER:
        causes = {0: "The signers are not named, so", 1: "With one signer,"}
        cause = causes.get(signer_count, "Its signers are on both sides, so")
        sentences.append(f"{cause} this tells little about other people")
    if example_count < MIN_RELIABLE_COUNT:
        sentences.append("These are too few for a reliable score")
    elif split_description == BY_SIGNER and signer_count < MIN_RELIABLE_SIGNER_COUNT:
        sentences.append(f"{signer_count} signers are too few for a reliable score")
    return ". ".join(sentences)


def _count_signers(dataset: Dataset) -> int:
    return len({example.signer for example in dataset.examples} - {None})


def _log_advice(pair_counts: Counter[tuple[str, str]], label_counts: Counter[str], dataset: Dataset) -> None:
    confused_counts: Counter[tuple[str, ...]] = Counter()
    silent_labels = []
    for (reference, prediction), count in pair_counts.most_common():
        if reference and prediction:
            confused_counts[tuple(sorted([reference, prediction]))] += count
        elif reference and count >= MIN_REPORTED_ERROR_RATE * label_counts[reference]:
            silent_labels.append(reference)
    if confused_pairs := [
        " and ".join(pair)
        for pair, count in confused_counts.most_common()
        if count >= max(2, MIN_REPORTED_ERROR_RATE * sum(label_counts[label] for label in pair) / 2)
    ]:
        log.warning(
            f"these signs are too alike: {format_truncated_list(confused_pairs)}. "
            "Record more examples of both, or make them differ in handshape or movement."
        )
    if silent_labels:
        log.warning(
            f"held-out examples of {format_truncated_list(silent_labels)} often got no text. "
            "Record more of them, in the ways that they are signed."
        )
    if _count_signers(dataset) < MIN_RELIABLE_SIGNER_COUNT:
        log.info(
            f"For a model that other people can use, record at least {MIN_RELIABLE_SIGNER_COUNT} signers "
            "and name them in metadata.csv."
        )
