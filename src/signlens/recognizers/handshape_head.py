"""The configuration of a `hands` model, and its classifier of still handshapes."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from signlens.core.arrays import Box, Floats, ImageSize, sigmoid, softmax
from signlens.core.landmarks import Hand, compute_palm_size
from signlens.core.manifest import Coordinate, FamilyConfig, Manifest, Probability
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.pose.features import (
    CONTEXT_SIZE,
    FeatureSet,
    HandBatch,
    append_contact_features,
    compute_palm_axes,
    compute_pose_features,
)

MASKED_LOGIT = -1e4
DEFAULT_BOX_MARGINS = (0.2, 0.2, 0.2, 0.2)


class HandsConfig(FamilyConfig):
    features: FeatureSet = "landmarks+embedding-1"
    embedding_weight: Probability = 0.5
    """The weight of the embedding MLP's logits in their average with the landmark MLP's."""
    temperature: float = Field(default=1.0, ge=1e-6, le=1e6)
    clip_threshold: Probability = 0.5
    """`Manifest.threshold` for the signs that were trained on clips."""
    uses_face: bool = False
    uses_contact_features: bool = False
    """Whether the MLPs also read where the two hands touch."""
    reference_palm_size: float = Field(default=0.16, ge=1e-9)
    """The 10th percentile of palm length in the training photos, as a fraction of the longer side."""
    box_margins: tuple[Coordinate, Coordinate, Coordinate, Coordinate] = DEFAULT_BOX_MARGINS
    """Around the landmarks, in palm lengths: little finger's side, top, thumb's side, bottom."""

    @property
    def uses_embedding(self) -> bool:
        return self.features == "landmarks+embedding-1"


def build_landmark_inputs(poses: Floats, contexts: Floats) -> Floats:
    return np.concatenate([compute_pose_features(poses), contexts], axis=1, dtype=np.float32)


def build_embedding_inputs(poses: Floats, embeddings: Floats, contexts: Floats) -> Floats:
    # The embedding is of a rotation-normalized crop, so the palm's orientation is added.
    orientations = compute_palm_axes(poses).reshape(-1, 9)
    return np.concatenate([embeddings, orientations, contexts], axis=1, dtype=np.float32)


def get_context_mask(manifest: Manifest) -> Floats:
    """Mask the handedness feature unless a label depends on it, so that mirrored input reads the same."""
    mask = np.ones(CONTEXT_SIZE, np.float32)
    mask[0] = any(label.is_handedness_sensitive for label in manifest.labels)
    return mask


class HandshapeHead:
    """An ensemble of one MLP on the landmarks and one on the embedding.

    Only the landmark MLP predicts the background class, since only landmarks can be synthesized as negatives.
    """

    def __init__(self, manifest: Manifest, assets: Assets) -> None:
        config = manifest.get_config(HandsConfig)
        self._context_mask = get_context_mask(manifest)
        self._uses_contact_features = config.uses_contact_features
        self._embedding_weight = config.embedding_weight
        self._landmark_mlp = Mlp.from_assets(assets, "landmark_mlp")
        self._embedding_mlp = Mlp.from_assets(assets, "embedding_mlp") if config.uses_embedding else None

    def compute_logits(self, hands: HandBatch, other_points: Floats | None = None) -> Floats:
        """Return (N, labels + 1), of which the last is the background's log odds.

        `other_points` (N, 21, 3) is each hand's partner in a two-handed sign.
        """
        poses = hands.normalize_points()
        contexts: Floats = hands.compute_contexts(other_points) * self._context_mask
        if self._uses_contact_features:
            contexts = append_contact_features(contexts, poses)
        logits = self._landmark_mlp(build_landmark_inputs(poses, contexts))
        logits[:, -1] -= np.logaddexp.reduce(logits[:, :-1], axis=1)
        if self._embedding_mlp and hands.embeddings is not None:
            embedding_logits = self._embedding_mlp(build_embedding_inputs(poses, hands.embeddings, contexts))
            logits[:, :-1] += self._embedding_weight * (embedding_logits - logits[:, :-1])
        return logits


def compute_probabilities(logits: Floats, temperature: float) -> Floats:
    """Return (..., labels + 1) that sum to 1, from label `logits` followed by the background's log odds."""
    background = sigmoid(logits[..., -1:] / temperature)
    return np.concatenate([softmax(logits[..., :-1] / temperature) * (1 - background), background], axis=-1)


def compute_sign_box(hands: Sequence[Hand], margins: Sequence[float], image_size: ImageSize) -> Box:
    """Return the box around `hands`, padded as `HandsConfig.box_margins` and clipped to the image."""
    boxes = compute_hand_boxes(HandBatch.from_hands(hands), margins, image_size)
    (x1, y1), (x2, y2) = boxes[:, :2].min(axis=0).tolist(), boxes[:, 2:].max(axis=0).tolist()
    return x1, y1, x2, y2


def compute_hand_boxes(hands: HandBatch, margins: Sequence[float], image_size: ImageSize) -> Floats:
    """Return (N, 4): `compute_sign_box` for each hand alone."""
    little_finger_margin, top, thumb_margin, bottom = margins
    offsets = np.where(
        hands.x_signs[:, np.newaxis] > 0,
        [-little_finger_margin, -top, thumb_margin, bottom],
        [-thumb_margin, -top, little_finger_margin, bottom],
    )
    xy = hands.points[..., :2]
    boxes = (
        np.hstack([xy.min(axis=1), xy.max(axis=1)]) + compute_palm_size(hands.points)[:, np.newaxis] * offsets
    )
    clipped: Floats = boxes.clip(0, (*image_size, *image_size))
    return clipped


def mask_labels(probabilities: Floats, label_indices: list[int]) -> Floats:
    """Move the probability of `label_indices` to the background class, along the last axis."""
    if not label_indices:
        return probabilities
    masked = probabilities.copy()
    masked[..., -1] += masked[..., label_indices].sum(axis=-1)
    masked[..., label_indices] = 0
    return masked
