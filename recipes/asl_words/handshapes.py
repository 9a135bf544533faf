"""Pools of real handshapes, from which signs and fingerspelling are synthesized."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.transform import Rotation

from recipes.asl_words.corpora import DEPTH_RATIO, measure_depth_ratio
from signlens.core.arrays import Floats
from signlens.datasets import read_dataset
from signlens.datasets.pose_extraction import extract_example_poses
from signlens.networks.pose_features import PALM_SIZE
from signlens.training.pose_encoder.clips import TrainingClip, measure_palm_sizes

_MIN_CLUSTER_SIZE = 30  # smaller clusters are mostly tracking errors


@dataclass(frozen=True, eq=False)
class HandshapePool:
    """Right hands that have the same shape."""

    shapes: Floats
    """(N, 21, 3) in face widths from the middle knuckle, turned so that every palm is upright and frontal."""
    rotations: Floats
    """(N, 3, 3): `shapes @ rotations` are the hands as they were recorded."""


def load_letter_pools(data_directory: Path) -> dict[str, HandshapePool]:
    """A pool for each letter, from the sources that stored depth."""
    with np.load(data_directory / "asl-letters-landmarks" / "many-signers.npz") as file:
        hands, labels, signers = file["points"], file["labels"], file["signers"]
    has_depth = np.isfinite(hands).all(axis=(1, 2))
    hands, labels, signers = (
        hands[has_depth] * (1, 0.75, 1),
        labels[has_depth],
        signers[has_depth],
    )  # 4:3 images
    for signer in np.unique(signers):
        hands[signers == signer, :, 2] *= DEPTH_RATIO / measure_depth_ratio(hands[signers == signer])
    # The fingers and the thumb bend to the palm's side, which tells a left hand from a right one.
    is_left = _create_pool(hands).shapes[:, [2, 4, 8, 12, 16, 20], 2].mean(axis=1) > 0
    hands[is_left, :, 0] *= -1
    return {str(label): _create_pool(hands[labels == label]) for label in np.unique(labels)}


def load_digit_pools(data_directory: Path, cache_path: Path) -> list[HandshapePool]:
    """A pool for each digit. The landmarks are read from `cache_path`, or detected and saved there."""
    if not cache_path.exists():
        examples = read_dataset(data_directory / "asl-digits").examples[::2]
        poses = [(example.label, extract_example_poses(example, 0).sequence) for example in examples]
        rows = [
            (label, hand) for label, pose in poses for hand in pose.normalized_points[pose.is_present][:1]
        ]
        np.savez(cache_path, labels=[label for label, _ in rows], points=[hand for _, hand in rows])
    with np.load(cache_path) as file:
        hands, labels = file["points"], file["labels"]
    return [_create_pool(hands[labels == label]) for label in np.unique(labels)]


def cluster_handshapes(
    clips: Sequence[TrainingClip], pool_count: int, rng: np.random.Generator
) -> list[HandshapePool]:
    """At most `pool_count` pools of the dominant hands in `clips`, by k-means on shape and orientation."""
    hands = np.concatenate([clip.hands[clip.span[0] : clip.span[1] + 1 : 5, 0] for clip in clips])
    hands = hands[np.isfinite(hands).all(axis=(1, 2))]
    pool = _create_pool(hands)
    features = np.column_stack([pool.shapes.reshape(-1, 63), 0.3 * pool.rotations.reshape(-1, 9)])
    _, assignments = kmeans2(features, pool_count, minit="points", rng=rng)
    indices, counts = np.unique(assignments, return_counts=True)
    return [_create_pool(hands[assignments == index]) for index in indices[counts >= _MIN_CLUSTER_SIZE]]


def sample_rotation(rng: np.random.Generator, standard_deviation: float) -> Floats:
    """(3, 3), with `standard_deviation` radians about each axis."""
    return Rotation.from_rotvec(rng.normal(0, standard_deviation, 3)).as_matrix()


def _create_pool(hands: Floats) -> HandshapePool:
    hands = (hands - hands[:, 9:10]) * (PALM_SIZE / measure_palm_sizes(hands))[:, None, None]
    down = hands[:, 0] / np.linalg.norm(hands[:, 0], axis=-1, keepdims=True)
    backward = np.cross(hands[:, 5] - hands[:, 17], down)
    backward /= np.linalg.norm(backward, axis=-1, keepdims=True)
    rotations = np.stack([np.cross(down, backward), down, backward], axis=1)
    return HandshapePool(hands @ rotations.swapaxes(1, 2), rotations)
