"""Metrics over predictions. Rates are fractions, and None where no prediction applies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from signlens.core.average_precision import ImageDetections, compute_mean_average_precision
from signlens.datasets.dataset import BACKGROUND_LABEL
from signlens.evaluation.predictions import ExamplePrediction
from signlens.evaluation.statistics import compute_bootstrap_interval, compute_wilson_interval

Predictions = Sequence[ExamplePrediction]
Tokens = Sequence[Hashable]


@dataclass(frozen=True)
class LabelScores:
    precision: float
    recall: float
    f1: float
    count: int


@dataclass(frozen=True)
class SignerScores:
    accuracy: float
    count: int


def compute_accuracy(predictions: Predictions) -> float:
    return sum(prediction.is_correct for prediction in predictions) / len(predictions)


def compute_accuracy_interval(predictions: Predictions) -> tuple[float, float]:
    """Return Wilson's 95% interval, widened to a bootstrap over signers, whose errors are correlated."""
    correct_count = sum(prediction.is_correct for prediction in predictions)
    low, high = compute_wilson_interval(correct_count, len(predictions))
    signers = compute_signer_scores(predictions).values()
    if len(signers) > 1:
        signer_low, signer_high = compute_bootstrap_interval(
            [scores.accuracy for scores in signers], [scores.count for scores in signers]
        )
        low, high = min(low, signer_low), max(high, signer_high)
    return low, high


def compute_label_scores(predictions: Predictions) -> dict[str, LabelScores]:
    reference_counts = Counter(prediction.reference for prediction in predictions)
    hypothesis_counts = Counter(prediction.hypothesis for prediction in predictions)
    true_counts = Counter(
        prediction.reference for prediction in predictions if prediction.reference == prediction.hypothesis
    )
    return {
        label: LabelScores(
            true_counts[label] / max(1, hypothesis_counts[label]),
            true_counts[label] / count,
            2 * true_counts[label] / (count + hypothesis_counts[label]),
            count,
        )
        for label, count in sorted(reference_counts.items())
    }


def compute_signer_scores(predictions: Predictions) -> dict[str, SignerScores]:
    groups = defaultdict(list)
    for prediction in predictions:
        if prediction.example.signer:
            groups[prediction.example.signer].append(prediction)
    return {
        signer: SignerScores(compute_accuracy(groups[signer]), len(groups[signer]))
        for signer in sorted(groups)
    }


def compute_top_k_accuracy(clips: Predictions, k: int) -> float | None:
    """Return the fraction of `clips` whose reference is among the first `k` candidates or their synonyms."""
    if not any(clip.reading.candidates for clip in clips):
        return None
    return sum(
        any(
            clip.reference in (candidate.label, *candidate.synonyms)
            for candidate in clip.reading.candidates[:k]
        )
        for clip in clips
    ) / len(clips)


def compute_false_positive_rate(predictions: Predictions) -> float | None:
    """Return the fraction of the background examples in which something is read."""
    backgrounds = [prediction for prediction in predictions if prediction.reference == BACKGROUND_LABEL]
    return 1 - compute_accuracy(backgrounds) if backgrounds else None


def compute_edit_distance(reference: Tokens, hypothesis: Tokens) -> int:
    """Return the Levenshtein distance between two token sequences."""
    return Levenshtein.distance(reference, hypothesis)


def compute_error_rate(pairs: Iterable[tuple[Tokens, Tokens]]) -> float | None:
    """Return the total edit distance over the total reference length of (reference, hypothesis) `pairs`."""
    error_count = token_count = 0
    for reference, hypothesis in pairs:
        error_count += compute_edit_distance(reference, hypothesis)
        token_count += len(reference)
    return error_count / token_count if token_count else None


def compute_word_error_rate(videos: Predictions) -> float | None:
    return compute_error_rate((video.reference_words, video.hypothesis_words) for video in videos)


def compute_character_error_rate(videos: Predictions) -> float | None:
    """A space between words is a character too."""
    return compute_error_rate(
        (" ".join(video.reference_words), " ".join(video.hypothesis_words)) for video in videos
    )


def compute_box_metrics(
    predictions: Predictions, background_labels: Collection[str] = ()
) -> tuple[float, float] | None:
    """Return mAP50 and mAP50-95 of the photos with boxes. Alternatives count as detections."""
    images = []
    for prediction in predictions:
        if prediction.detections is None or prediction.image_size is None:
            continue
        targets = [
            (annotation.label, box)
            for annotation in prediction.example.annotations
            if annotation.label not in background_labels
            and (box := annotation.get_pixel_box(prediction.image_size))
        ]
        detections = [
            (hypothesis.label, sign.box, hypothesis.score)
            for sign in prediction.detections
            for hypothesis in sign.hypotheses
        ]
        images.append(ImageDetections(targets, detections))
    return compute_mean_average_precision(images)
