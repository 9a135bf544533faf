"""Sign spotting for the BiLSTMs: calibration of the threshold, the background and the motion gate."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from signlens.core.arrays import Floats
from signlens.core.manifest import Label
from signlens.core.model_file import Assets
from signlens.decoding.segments import Segment, join_outputs
from signlens.recognizers.bilstm import (
    BILSTM_FPS,
    BiLstmClassifier,
    WindowSpotter,
    measure_motion,
)

CANDIDATE_THRESHOLDS = 0.2, 0.3, 0.4, 0.5
BACKGROUND_PENALTIES = 0.0, 1.0, 2.0, 3.0
MIN_MOTION_FRACTION = 0.4  # of the motion in a label's calmer clips
_MAX_MOTION_SAMPLES = 40
_ERROR_RATE_TOLERANCE = 0.02
LabeledSequence = tuple[Floats, int]
"""Features (frames, feature_count) of one view of a clip, and its class index."""


class Calibration(NamedTuple):
    """The defaults are for data that is too small for a validation split."""

    threshold: float = 0.4
    background_penalty: float = 1.0


def spot_signs(
    classifier: BiLstmClassifier, labels: Sequence[Label], features: Floats, threshold: float = 0
) -> list[Segment]:
    """Return the signs that a stream writes for the `features` of frames at BILSTM_FPS."""
    spotter = WindowSpotter(classifier, labels, threshold)
    outputs = [
        spotter.push_projection(projection, index / BILSTM_FPS)
        for index, projection in enumerate(classifier.project_features(features))
    ]
    events = join_outputs([*outputs, spotter.finish_stream()]).final
    return [event for event in events if isinstance(event, Segment)]


def compute_min_motions(assets: Assets, sequences: Sequence[LabeledSequence], label_count: int) -> Floats:
    """Return for each label the `measure_motion` under which a window is background."""
    classifier = BiLstmClassifier(assets)
    min_motions = np.zeros(label_count, np.float32)
    for label_index in range(label_count):
        clips = [features for features, class_index in sequences if class_index == label_index]
        motions = [
            measure_motion(list(classifier.project_features(clip))) for clip in clips[:_MAX_MOTION_SAMPLES]
        ]
        if motions:
            min_motions[label_index] = MIN_MOTION_FRACTION * np.quantile(motions, 0.1)
    return min_motions


def apply_background_penalty(assets: Assets, penalty: float) -> Assets:
    """Return `assets` with `penalty` subtracted from the background's logit."""
    bias = assets["bilstm.output_bias"].copy()
    bias[-1] -= penalty
    return assets | {"bilstm.output_bias": bias}


def calibrate_spotting(
    assets: Assets, labels: Sequence[Label], sequences: Sequence[LabeledSequence]
) -> Calibration:
    """Return the strictest calibration whose word errors on `sequences` are within tolerance of the fewest.

    On an unseen signer the background often outscores a label that is right, which no threshold can undo.
    """
    error_counts: Counter[Calibration] = Counter()
    for penalty in BACKGROUND_PENALTIES:
        classifier = BiLstmClassifier(apply_background_penalty(assets, penalty))
        for features, class_index in sequences:
            segments = spot_signs(classifier, labels, features)
            reference = [class_index] if class_index < len(labels) else []
            for threshold in CANDIDATE_THRESHOLDS:
                hypothesis = [segment.label_index for segment in segments if segment.score >= threshold]
                error_counts[Calibration(threshold, penalty)] += Levenshtein.distance(reference, hypothesis)
    max_error_count = min(error_counts.values()) + _ERROR_RATE_TOLERANCE * len(sequences)
    return max(
        (calibration for calibration, count in error_counts.items() if count <= max_error_count),
        key=lambda calibration: (-calibration.background_penalty, calibration.threshold),
    )
