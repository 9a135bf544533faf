"""Handshape features, invariant to a hand's position, scale and handedness.

Stored models depend on these exact values: a change needs a new name in `FeatureSet`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.landmarks import (
    FINGERS,
    NO_EMBEDDING,
    PARENTS,
    WRIST,
    Hand,
    compute_palm_positions,
    normalize_points,
)

FeatureSet = Literal["landmarks-1", "landmarks+embedding-1"]

CONTEXT_SIZE = 44
_CONTACT_LANDMARKS = [4, 8, 12, 16, 20, 0, 9]
_DISTANCE_LANDMARKS = np.array([0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 17, 18, 20])
_DISTANCE_PAIRS = _DISTANCE_LANDMARKS[np.array(np.triu_indices(len(_DISTANCE_LANDMARKS), 1))]


class HandBatch(NamedTuple):
    """N hands as arrays."""

    points: Floats
    """(N, 21, 3): as `Hand.points`."""
    x_signs: Floats
    """(N,): 1 for a right hand, -1 for a left one."""
    presence: Floats
    embeddings: Floats | None = None
    """(N, EMBEDDING_SIZE), or None if only landmarks are known."""

    @classmethod
    def from_hands(cls, hands: Sequence[Hand]) -> "HandBatch":
        has_embeddings = all(hand.embedding is not NO_EMBEDDING for hand in hands)
        return cls(
            np.array([hand.points for hand in hands], np.float32),
            np.array([-1 if hand.roi.is_mirrored else 1 for hand in hands], np.float32),
            np.array([hand.presence for hand in hands], np.float32),
            np.array([hand.embedding for hand in hands]) if has_embeddings else None,
        )

    def normalize_points(self) -> Floats:
        """Return (N, 21, 3): the landmarks as a right hand's, centered on the palm, in palm lengths."""
        return normalize_points(self.points * self._compute_axis_signs())

    def compute_contexts(self, other_points: Floats | None) -> Floats:
        """Return (N, CONTEXT_SIZE): the information that `normalize_points` removes.

        The values are the handedness, a flag for another hand, and the x and y of its `other_points`
        (N, 21, 3) relative to this hand.
        """
        x_signs = self.x_signs[:, np.newaxis]
        if other_points is None:
            return np.concatenate([x_signs, np.zeros((len(x_signs), CONTEXT_SIZE - 1), np.float32)], axis=1)
        palms = compute_palm_positions(self.points)[:, np.newaxis]
        offsets = ((other_points - palms) * self._compute_axis_signs() / palms[..., 2:])[..., :2].clip(-4, 4)
        return np.concatenate([x_signs, abs(x_signs), offsets.reshape(len(x_signs), -1)], axis=1)

    def _compute_axis_signs(self) -> Floats:
        return np.where([True, False, False], self.x_signs[:, np.newaxis, np.newaxis], np.float32(1))


def normalize_hand(hand: Hand) -> Floats:
    """Return `HandBatch.normalize_points` for one hand."""
    points: Floats = HandBatch.from_hands([hand]).normalize_points()[0]
    return points


def compute_context_features(hand: Hand, other_hand: Hand | None) -> Floats:
    """Return `HandBatch.compute_contexts` for one hand."""
    other_points = other_hand.points[np.newaxis].astype(np.float32) if other_hand else None
    context: Floats = HandBatch.from_hands([hand]).compute_contexts(other_points)[0]
    return context


def append_contact_features(contexts: Floats, poses: Floats) -> Floats:
    """Append to `contexts` how near each fingertip, wrist and middle knuckle is to the other hand.

    The 14 values fall from 1, for contact, to 0, and are 0 without another hand.
    """
    other_points = contexts[:, np.newaxis, 2:].reshape(len(contexts), 1, 21, 2)
    distances = _compute_norms(poses[:, :, np.newaxis, :2] - other_points)
    nearest = np.hstack(
        [distances[:, _CONTACT_LANDMARKS].min(axis=2), distances[..., _CONTACT_LANDMARKS].min(axis=1)]
    )
    return np.concatenate([contexts, np.exp(-nearest / 0.4) * contexts[:, 1:2]], axis=1, dtype=np.float32)


def compute_palm_axes(poses: Floats) -> Floats:
    """Return (..., 3, 3): unit rows across the knuckles, along the hand, and normal to the palm."""
    longitudinal = _normalize_vectors(poses[..., [5, 9, 13], :].mean(axis=-2) - poses[..., WRIST, :])
    normal = _normalize_vectors(_compute_cross_product(poses[..., 5, :] - poses[..., 17, :], longitudinal))
    return np.stack([_compute_cross_product(longitudinal, normal), longitudinal, normal], axis=-2)


def compute_pose_features(poses: Floats) -> Floats:
    """Return (N, features) for normalized `poses` (N, 21, 3).

    They are the palm's orientation, landmarks and bone directions in camera and palm coordinates, and log
    pairwise distances.
    """
    axes = compute_palm_axes(poses)
    camera_to_palm = axes.swapaxes(-1, -2)
    bones = _normalize_vectors(poses[:, 1:] - poses[:, PARENTS[1:]])
    distances = _compute_norms(poses[:, _DISTANCE_PAIRS[0]] - poses[:, _DISTANCE_PAIRS[1]])
    features = [axes, poses, bones, poses @ camera_to_palm, bones @ camera_to_palm, np.log(distances + 0.15)]
    return np.concatenate([feature.reshape(len(poses), -1) for feature in features], axis=1, dtype=np.float32)


def compute_finger_extension(poses: Floats) -> Floats:
    """Return (..., 5): each fingertip's distance from the wrist; 0.8 palm lengths curled, 1.8 straight."""
    return _compute_norms(poses[..., FINGERS[:, 3], :] - poses[..., [WRIST], :])


def _compute_cross_product(first: Floats, second: Floats) -> Floats:
    # np.cross spends several times as long on argument checks, and this runs on every frame.
    return first[..., [1, 2, 0]] * second[..., [2, 0, 1]] - first[..., [2, 0, 1]] * second[..., [1, 2, 0]]


def _compute_norms(vectors: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return norms


def _normalize_vectors(vectors: Floats) -> Floats:
    return vectors / (_compute_norms(vectors)[..., np.newaxis] + 1e-6)
