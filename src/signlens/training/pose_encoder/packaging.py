"""Turns a trained network into the assets and the configuration of a model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp
from torch.nn.functional import normalize

from signlens.core.arrays import Bools, Floats
from signlens.core.manifest import Label
from signlens.core.model_file import Assets
from signlens.core.packed_motions import pack_motions
from signlens.core.poses import POSE_FPS
from signlens.networks.pose_encoder import PoseClassifier
from signlens.networks.pose_features import PALM_SIZE
from signlens.recognizers.pose_encoder import ENCODER_GRAPH, PoseEncoderConfig
from signlens.recognizers.prototype_head import PROTOTYPE_LABELS, PROTOTYPES
from signlens.training.pose_encoder.clips import TrainingClip
from signlens.training.pose_encoder.export import export_encoder
from signlens.training.pose_encoder.losses import SYNONYM_WEIGHT
from signlens.training.pose_encoder.motions import average_motion
from signlens.training.pose_encoder.task import embed_clips

# Where calibration starts, and stays if there are few validation clips.
_PRIOR_TEMPERATURE = 0.07
_PRIOR_BACKGROUND_SIMILARITY = 0.35
_PRIOR_STANDARD_DEVIATIONS = (0.3, 0.1)  # of the log temperature and of the background similarity


def build_assets(
    network: PoseClassifier, label_indices: Sequence[int], clips: Sequence[TrainingClip]
) -> Assets:
    """`label_indices` gives the label of each of the network's first classes. Later classes are dropped.

    A prototype is halfway between the learnt one and the mean embedding of the class's training `clips`,
    which is more accurate on new signers than the learnt one when a class has few clips.
    """
    sums = np.zeros(network.prototypes.shape, np.float32)
    for clip, embedding in zip(clips, embed_clips(network, clips), strict=True):
        sums[list(clip.class_indices[:1])] += embedding
        sums[list(clip.class_indices[1:])] += SYNONYM_WEIGHT * embedding
    prototypes = normalize(normalize(network.prototypes.detach()) + normalize(torch.from_numpy(sums)))
    return {
        ENCODER_GRAPH: export_encoder(network.encoder),
        PROTOTYPES: prototypes[: len(label_indices)].half().numpy(),
        PROTOTYPE_LABELS: np.array(label_indices, np.int32),
    }


def calibrate_on_clips(
    network: PoseClassifier, assets: Assets, clips: Sequence[TrainingClip]
) -> PoseEncoderConfig:
    """Calibrate the prototypes in `assets` on `clips` that `network` was not trained on."""
    similarities = embed_clips(network, clips) @ assets[PROTOTYPES].astype(np.float32).T
    is_target = np.zeros(similarities.shape, bool)
    for row, clip in zip(is_target, clips, strict=True):
        row[list(clip.class_indices)] = True
    return calibrate_head(similarities, is_target)


def describe_labels(
    labels: Sequence[Label], label_indices: Sequence[int], clips: Sequence[TrainingClip]
) -> tuple[list[Label], Assets]:
    """Add each label's duration and face, and return the packed motion of its most frequent class."""
    class_clips = defaultdict(list)
    for clip in clips:
        for class_index in clip.class_indices:
            class_clips[class_index].append(clip)
    label_clips: list[list[TrainingClip]] = [[] for _ in labels]
    for class_index, label_index in enumerate(label_indices):
        label_clips[label_index] = max(label_clips[label_index], class_clips[class_index], key=len)
    described = []
    for label, own_clips in zip(labels, label_clips, strict=True):
        changes: dict[str, object] = {"training_source": "clips"}
        if own_clips:
            frame_count = np.median([clip.span[1] - clip.span[0] + 1 for clip in own_clips])
            changes["median_duration"] = round(float(frame_count) / POSE_FPS, 2)
        if any(clip.has_face for clip in own_clips):
            changes["face"] = (0, 0, 1 / PALM_SIZE)
        described.append(label.model_copy(update=changes))
    return described, pack_motions([average_motion(own_clips) for own_clips in label_clips])


def calibrate_head(
    similarities: Floats, is_target: Bools, unknown_fraction: float = 0.1
) -> PoseEncoderConfig:
    """Maximize the likelihood of validation clips, given their `similarities` (N, classes) to the prototypes.

    `is_target` (N, classes) marks each clip's classes. Each clip also stands for a sign outside the
    vocabulary, with those classes removed and a weight of `unknown_fraction`.
    """
    prior = np.array([np.log(_PRIOR_TEMPERATURE), _PRIOR_BACKGROUND_SIMILARITY])
    has_target = is_target.any(axis=1)

    def compute_loss(parameters: Floats) -> float:
        logits = (similarities.astype(float) - parameters[1]) / np.exp(parameters[0])
        unknown_losses = np.logaddexp(0, logsumexp(np.where(is_target, -np.inf, logits), axis=1))
        target_logits = logsumexp(np.where(is_target, logits, -np.inf)[has_target], axis=1)
        known_losses = np.logaddexp(0, unknown_losses[has_target] - target_logits)
        penalty = (((parameters - prior) / _PRIOR_STANDARD_DEVIATIONS) ** 2).sum() / 2
        return float(known_losses.sum() + unknown_fraction * unknown_losses.sum() + penalty)

    log_temperature, background_similarity = minimize(compute_loss, prior, bounds=[(-5, 0), (-1, 1)]).x
    return PoseEncoderConfig(
        temperature=round(float(np.exp(log_temperature)), 4),
        background_similarity=round(float(background_similarity), 3),
    )
