"""Scores a model on a data set."""

import logging
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from signlens.core.errors import SettingError, SignlensError
from signlens.core.parallel import Progress, ignore_progress
from signlens.datasets import Data, Dataset, Example, read_dataset
from signlens.datasets.dataset import format_truncated_list, parse_split, raise_errors
from signlens.datasets.transcripts import join_spans
from signlens.evaluation import metrics
from signlens.evaluation.predictions import ExamplePrediction, predict_examples
from signlens.model import Model, load

log = logging.getLogger("signlens")


@dataclass(frozen=True)
class StreamScores:
    """Of videos with several time spans, each read uncut from its first span to its last."""

    count: int
    word_error_rate: float | None
    character_error_rate: float | None


@dataclass(frozen=True)
class Scores:
    """Rates are fractions, and None where the data has no example that they apply to."""

    split: str
    count: int
    accuracy: float
    """Of a photo's best sign, and of a video's whole written text. An undetected hand is an error."""
    accuracy_interval: tuple[float, float]
    """95% confidence interval."""
    top1_accuracy: float | None
    """Of the candidates for clips of one sign, as is `top5_accuracy`."""
    top5_accuracy: float | None
    false_positive_rate: float | None
    """Of the background examples."""
    macro_f1: float
    labels: dict[str, metrics.LabelScores]
    signers: dict[str, metrics.SignerScores]
    worst_signer: str | None
    map50: float | None
    map50_95: float | None
    character_error_rate: float | None
    """Of the videos, for a fingerspelling model."""
    word_error_rate: float | None
    """Of the videos."""
    milliseconds: float
    """The median latency of one example on one core, decoding included."""
    predictions: list[ExamplePrediction] = field(repr=False)
    streams: StreamScores | None = None
    stream_predictions: list[ExamplePrediction] = field(default_factory=list, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the scores as JSON values, without the predictions."""
        values = asdict(replace(self, predictions=[], stream_predictions=[]))
        del values["predictions"], values["stream_predictions"]
        return values


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Data,
    *,
    split: str | None = None,
    tier: str | None = None,
    progress: Progress = ignore_progress,
) -> Scores:
    """Score `model` on `data`.

    `split` is train, valid, test, all, or several as valid+test; by default test, else valid, else all.
    `tier` names the tier to read from ELAN files.
    """
    model = model if isinstance(model, Model) else load(model)
    dataset = read_dataset(data, tier=tier).normalize_labels(label.name for label in model.manifest.labels)
    raise_errors(dataset.errors)
    for warning in dataset.warnings:
        log.warning(warning)
    examples, split = _select_split(dataset, split)
    scores = score_examples(model, examples, split, progress)
    if not (streams := _build_streams(examples, dataset)):
        return scores
    predictions = predict_examples(model, streams, progress, "Reading uncut videos")
    stream_scores = StreamScores(
        len(predictions),
        metrics.compute_word_error_rate(predictions),
        metrics.compute_character_error_rate(predictions) if model.manifest.is_fingerspelling else None,
    )
    return replace(scores, streams=stream_scores, stream_predictions=predictions)


def score_examples(
    model: Model, examples: Sequence[Example], split: str, progress: Progress = ignore_progress
) -> Scores:
    """Score each of `examples` on its own. `split` is the name that the result carries."""
    manifest = model.manifest
    predictions = predict_examples(model, examples, progress)
    _warn_of_unknown_labels(model, predictions)
    videos = [prediction for prediction in predictions if not prediction.image_size]
    # Signs that were trained only on photos are never candidates.
    photo_labels = {label.name for label in manifest.labels if label.training_source == "photos"}
    clips = [
        video for video in videos if len(video.reference_words) == 1 and video.reference not in photo_labels
    ]
    labels = metrics.compute_label_scores(predictions)
    signers = metrics.compute_signer_scores(predictions)
    map50, map50_95 = metrics.compute_box_metrics(predictions, manifest.background_labels) or (None, None)
    return Scores(
        split=split,
        count=len(predictions),
        accuracy=metrics.compute_accuracy(predictions),
        accuracy_interval=metrics.compute_accuracy_interval(predictions),
        top1_accuracy=metrics.compute_top_k_accuracy(clips, 1),
        top5_accuracy=metrics.compute_top_k_accuracy(clips, 5),
        false_positive_rate=metrics.compute_false_positive_rate(predictions),
        macro_f1=statistics.mean(scores.f1 for scores in labels.values()),
        labels=labels,
        signers=signers,
        worst_signer=min(signers, key=lambda signer: signers[signer].accuracy, default=None),
        map50=map50,
        map50_95=map50_95,
        character_error_rate=metrics.compute_character_error_rate(videos)
        if manifest.is_fingerspelling
        else None,
        word_error_rate=metrics.compute_word_error_rate(videos),
        milliseconds=1000 * statistics.median(prediction.elapsed_seconds for prediction in predictions),
        predictions=predictions,
    )


def _warn_of_unknown_labels(model: Model, predictions: Sequence[ExamplePrediction]) -> None:
    """A fingerspelling model can write words that are not among its labels."""
    labels = model.manifest.labels
    used = {prediction.reference for prediction in predictions if prediction.image_size}
    if not model.manifest.is_fingerspelling:
        used |= {word for prediction in predictions for word in prediction.reference_words}
    if unknown := sorted(used - {"", *(label.name for label in labels), *(label.text for label in labels)}):
        log.warning(f"labels that the model does not know count as errors: {format_truncated_list(unknown)}")


def _select_split(dataset: Dataset, split: str | None) -> tuple[Sequence[Example], str]:
    available = {example.split for example in dataset.examples if example.split}
    split = split or next((name for name in ("test", "valid") if name in available), "all")
    if split == "all":
        return dataset.examples, split
    requested = {parse_split(name) for name in re.split(r"[+,]", split)}
    if None in requested:
        raise SettingError(f"{split} is not a split; use train, valid, test, all, or several as valid+test")
    if not requested <= available:
        raise SignlensError(f"the data has no split {split}; it has {', '.join(sorted(available)) or 'none'}")
    return [example for example in dataset.examples if example.split in requested], split


def _build_streams(examples: Sequence[Example], dataset: Dataset) -> list[Example]:
    """Join the time spans of `examples` into uncut examples.

    One that overlaps spans of another signer or split is dropped: those signs would count as insertions.
    """
    spans_by_path = defaultdict(list)
    for example in dataset.examples:
        if example.span:
            spans_by_path[example.path].append(((example.signer, example.split), example.span))

    def is_scorable(stream: Example) -> bool:
        start, end = stream.span or (0, 0)
        groups = [group for group, span in spans_by_path[stream.path] if span[0] < end and start < span[1]]
        return len(groups) > 1 and len(set(groups)) == 1

    return list(filter(is_scorable, join_spans(example for example in examples if example.span)))
