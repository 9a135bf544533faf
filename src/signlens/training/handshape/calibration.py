"""Selects a handshape model's embedding weight, temperature and threshold on held-out photos."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats, Ints
from signlens.core.manifest import Manifest
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.datasets.dataset import Example
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.media import open_photo
from signlens.pose.features import CONTEXT_SIZE, append_contact_features
from signlens.recognizers.base import ReadOptions
from signlens.recognizers.crops import CROP_GRAPH
from signlens.recognizers.handshape import HandshapeRecognizer
from signlens.recognizers.handshape_head import HandsConfig, build_landmark_inputs, compute_probabilities
from signlens.runtime import Runtime

EMBEDDING_WEIGHTS = (0.5, 0.7, 0.9)
DEFAULT_TEMPERATURE = 0.8
_TEMPERATURES = np.geomspace(0.4, 3, 40)
_TEMPERATURE_PRIOR_WEIGHT = 20  # in examples
_THRESHOLDS = np.arange(0.1, 0.51, 0.05)
_ACCURACY_TOLERANCE = 0.003
_THRESHOLD_PRIOR_WEIGHT = 100  # in examples; a few cannot show how low the scores of an unseen signer are
BANK_FALSE_ACCEPT_RATE = 0.05


@dataclass(frozen=True)
class FixedCalibration:
    """Values that are set by the user or by a base model. None is calibrated."""

    embedding_weight: float | None = None
    temperature: float | None = None
    threshold: float | None = None


def calibrate_on_images(
    manifest: Manifest,
    assets: Assets,
    poses: Mapping[Example, ExtractedPoses],
    negative_poses: Floats,
    fixed: FixedCalibration,
) -> Manifest:
    """`poses` are of held-out photos. `negative_poses` (N, 21, 3) should get no sign."""
    targets = np.array([manifest.get_class_index(example.label) for example in poses], int)
    trials = []
    for index, weight in enumerate(
        EMBEDDING_WEIGHTS if fixed.embedding_weight is None else [fixed.embedding_weight]
    ):
        probabilities = predict_photos(
            manifest.update_config(temperature=1, embedding_weight=weight), assets, poses
        )
        has_hand = probabilities.any(axis=1)
        temperature, loss = _select_temperature(probabilities[has_hand], targets[has_hand])
        # Landmarks generalize best to unseen signers, so a higher weight must lower the loss clearly.
        penalty = index * (2 + 0.01 * len(poses))
        trials.append((loss + penalty, weight, temperature, probabilities[has_hand], targets[has_hand]))
    _, weight, temperature, probabilities, targets = min(trials, key=lambda trial: trial[0])
    manifest = manifest.update_config(embedding_weight=weight, temperature=fixed.temperature or temperature)
    threshold = fixed.threshold
    if threshold is None:
        negative_scores = score_poses(manifest, assets, negative_poses)
        bank_threshold = (
            float(np.quantile(negative_scores, 1 - BANK_FALSE_ACCEPT_RATE)) if len(negative_scores) else 0
        )
        threshold = _select_threshold(_apply_temperature(probabilities, temperature), targets)
        threshold = round(max(threshold, min(bank_threshold, float(_THRESHOLDS[-1]))), 2)
    return manifest.model_copy(update={"threshold": threshold})


def predict_photos(manifest: Manifest, assets: Assets, poses: Mapping[Example, ExtractedPoses]) -> Floats:
    """Return (photos, labels + 1): the probabilities of each photo's best sign, or zeros if it has none."""
    recognizer = HandshapeRecognizer(manifest, assets, Runtime(), ReadOptions(actions=True))
    probabilities = np.zeros((len(poses), len(manifest.labels) + 1))
    for index, (example, extracted) in enumerate(poses.items()):
        image = open_photo(example.path).image if CROP_GRAPH in assets and not example.is_landmarks else None
        if segments := recognizer.recognize_image(image, next(iter(extracted.sequence))):
            probabilities[index] = max(segments, key=lambda segment: segment.score).probabilities
    return probabilities


def score_poses(manifest: Manifest, assets: Assets, poses: Floats) -> Floats:
    """Return the best sign's score for each single hand of `poses` (N, 21, 3), by its landmarks alone."""
    config = manifest.get_config(HandsConfig)
    if not len(poses):
        return np.zeros(0)
    contexts: Floats = np.zeros((len(poses), CONTEXT_SIZE), np.float32)
    if config.uses_contact_features:
        contexts = append_contact_features(contexts, poses)
    logits = Mlp.from_assets(assets, "landmark_mlp")(build_landmark_inputs(poses, contexts))
    logits[:, -1] -= np.logaddexp.reduce(logits[:, :-1], axis=1)
    is_sign = [not label.is_background for label in manifest.labels]
    scores: Floats = compute_probabilities(logits, config.temperature)[:, :-1][:, is_sign].max(axis=1)
    return scores


def _apply_temperature(probabilities: Floats, temperature: float) -> Floats:
    logits = np.log(probabilities + 1e-30)
    logits[:, -1] -= np.log(probabilities[:, :-1].sum(axis=1) + 1e-30)
    return compute_probabilities(logits, temperature)


def _select_temperature(probabilities: Floats, targets: Ints) -> tuple[float, float]:
    """Return the maximum a posteriori temperature and its negative log posterior."""

    def compute_loss(temperature: float) -> float:
        # The floor limits the influence of a mislabelled example.
        likelihoods = _apply_temperature(probabilities, temperature)[np.arange(len(targets)), targets] + 1e-3
        prior_loss = _TEMPERATURE_PRIOR_WEIGHT * np.log(temperature / DEFAULT_TEMPERATURE) ** 2
        return float(prior_loss - np.log(likelihoods).sum())

    temperature = float(min(_TEMPERATURES, key=compute_loss))
    return round(temperature, 2), compute_loss(temperature)


def _select_threshold(probabilities: Floats, targets: Ints) -> float:
    """Return the highest threshold that costs almost no accuracy, shrunk toward the lowest."""
    signs = probabilities[:, :-1]
    predictions = np.where(
        signs.max(axis=1) >= _THRESHOLDS[:, np.newaxis], signs.argmax(axis=1), signs.shape[1]
    )
    correct_counts = (predictions == targets).sum(axis=1)
    highest = _THRESHOLDS[correct_counts >= correct_counts.max() - _ACCURACY_TOLERANCE * len(targets)].max()
    weight = len(targets) / (len(targets) + _THRESHOLD_PRIOR_WEIGHT)
    return float(weight * highest + (1 - weight) * _THRESHOLDS[0])
