"""Augmentation of single hand poses, and synthetic negative poses.

A pose is (21, 3): a right hand's landmarks, centered on the palm, in palm lengths.
"""

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats, Ints
from signlens.core.landmarks import FINGERS, PARENTS, normalize_points
from signlens.pose.features import compute_finger_extension, compute_palm_axes

JOINT_ANGLE_STD = 0.08  # radians
ROTATION_STD = (0.25, 0.35, 0.2)  # radians about x, y and the optical axis
MIN_NEGATIVE_DISTANCE = 0.7  # from every taught pose, in the space of `_compute_descriptors`
_HALF_EXTENSION = 1.35  # palm lengths from the wrist to a fingertip


def compute_rotation_matrices(rotation_vectors: Floats) -> Floats:
    """Convert axis-angle vectors (..., 3), in radians, to matrices (..., 3, 3) that rotate row vectors."""
    # Rodrigues' formula. Importing scipy.spatial would add a tenth to the time of a small training.
    angle = np.linalg.norm(rotation_vectors, axis=-1)[..., np.newaxis, np.newaxis] + 1e-9
    skew = np.cross(rotation_vectors[..., np.newaxis, :], np.eye(3)) / angle
    matrices: Floats = np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * (skew @ skew)
    return matrices


def convert_poses_to_bones(poses: Floats) -> Floats:
    """Return each finger's bone vectors (..., 5, 4, 3), from the wrist outward."""
    return poses[..., FINGERS, :] - poses[..., PARENTS[FINGERS], :]


def convert_bones_to_poses(bones: Floats) -> Floats:
    points = bones.cumsum(axis=-2).reshape(*bones.shape[:-3], 20, 3)
    return normalize_points(np.concatenate([np.zeros_like(points[..., :1, :]), points], axis=-2))


def augment_poses(poses: Floats, rng: Generator, group_indices: Ints | None = None) -> Floats:
    """Randomize the finger lengths, joint angles, aspect ratio and viewpoint of `poses` (n, 21, 3).

    Poses with the same value in `group_indices` (n,) get the same transform.
    """
    groups = np.arange(len(poses)) if group_indices is None else group_indices
    group_count = groups.max(initial=0) + 1
    bones = convert_poses_to_bones(poses)
    joint_scales = np.array([0.3, 1, 1, 1])[:, np.newaxis]  # the metacarpals barely move
    joint_rotations = rng.normal(0, JOINT_ANGLE_STD, (group_count, 5, 4, 3)) * joint_scales
    bones = bones + np.cross(joint_rotations.cumsum(axis=2).astype(np.float32)[groups], bones)
    lengths = rng.lognormal(0, 0.07, (group_count, 1, 1, 1)) * rng.lognormal(0, 0.05, (group_count, 5, 1, 1))
    bones[:, :, 1:] *= lengths.astype(np.float32)[groups]
    stretch = rng.lognormal(0, (0.07, 0.07, 0.25), (group_count, 3))
    rotations = compute_rotation_matrices(rng.normal(0, ROTATION_STD, (group_count, 3)))
    transforms = (stretch[..., np.newaxis] * rotations).astype(np.float32)
    return normalize_points(convert_bones_to_poses(bones) @ transforms[groups])


def sample_negative_poses(
    poses: Floats, count: int, rng: Generator, min_distance: float = MIN_NEGATIVE_DISTANCE
) -> Floats:
    """Synthesize up to `count` plausible poses that are at least `min_distance` from all of `poses`."""
    axes = compute_palm_axes(poses)
    local_bones = convert_poses_to_bones(poses @ axes.swapaxes(-1, -2))
    base_indices, donor_indices = rng.integers(len(poses), size=(2, count))
    # The four kinds: a relaxed hand, some fingers flexed or extended, fingers of two signs, a rotated sign.
    kinds = rng.integers(4, size=(count, 1))
    is_relaxed, is_rotated = kinds == 0, kinds == 3

    relaxed_flexions = (rng.uniform(0, 0.8, (count, 1)) + rng.normal(0, 0.12, (count, 5))).clip(0, 1)
    flexions = np.where(is_relaxed, relaxed_flexions, rng.integers(2, size=(count, 5)))
    donor_bones = np.where(
        (kinds < 2)[..., np.newaxis, np.newaxis],
        _flex_fingers(local_bones[base_indices], flexions, rng),
        local_bones[donor_indices],
    )
    is_replaced = is_relaxed | ((rng.random((count, 5)) < 0.5) & ~is_rotated)
    bones = np.where(is_replaced[..., np.newaxis, np.newaxis], donor_bones, local_bones[base_indices])
    rotation_std = np.where(is_rotated | (rng.random((count, 1)) < 0.4), (1.2, 0.8, 2.0), 0.1)
    rotations = compute_rotation_matrices(rng.normal(0, rotation_std))
    candidates = normalize_points(convert_bones_to_poses(bones) @ axes[base_indices] @ rotations)
    negatives: Floats = candidates[compute_nearest_distances(candidates, poses) > min_distance]
    return negatives


def toggle_finger(poses: Floats, finger: int, rng: Generator) -> Floats:
    """Curl `finger` (1 to 4) in all of `poses` (n, 21, 3) if it is mostly extended, or else extend it."""
    axes = compute_palm_axes(poses)
    bones = convert_poses_to_bones(poses @ axes.swapaxes(-1, -2))
    is_extended = np.median(compute_finger_extension(poses)[:, finger]) > _HALF_EXTENSION
    bones[:, finger] = _flex_fingers(bones, np.full((len(poses), 5), 0.85 * is_extended), rng)[:, finger]
    return normalize_points(convert_bones_to_poses(bones) @ axes)


def compute_nearest_distances(poses: Floats, reference_poses: Floats) -> Floats:
    """Return the distance (n,) from each pose to the nearest reference pose, in about palm lengths."""
    queries, references = _compute_descriptors(poses), _compute_descriptors(reference_poses)
    reference_norms = (references**2).sum(axis=1)
    minima = [
        (reference_norms - 2 * chunk @ references.T).min(axis=1) for chunk in np.array_split(queries, 16)
    ]
    distances: Floats = np.sqrt((np.concatenate(minima) + (queries**2).sum(axis=1)).clip(0))
    return distances


def _compute_descriptors(poses: Floats) -> Floats:
    """Return (n, 21): the fingertips in the palm's frame, and the palm's orientation."""
    axes = compute_palm_axes(poses)
    finger_weights = np.array([0.6, 1, 1, 1, 1], np.float32)[:, np.newaxis]
    fingertips = poses[:, FINGERS[:, 3]] @ axes.swapaxes(-1, -2) * finger_weights
    return np.concatenate([fingertips.reshape(-1, 15), 0.7 * axes[:, 1], 0.25 * axes[:, 2]], axis=1)


def _flex_fingers(local_bones: Floats, flexions: Floats, rng: Generator) -> Floats:
    """Bend bones (n, 5, 4, 3), in the palm's frame, by `flexions` (n, 5): 0 is extended and 1 is a fist."""
    pitch = flexions[..., np.newaxis] * np.array([1.2, 2.9, 3.7])
    abduction = rng.uniform(0, 0.25, (len(local_bones), 1, 1)) * np.array([0, 1, 0, -1, -2])[:, np.newaxis]
    directions = np.stack(
        [np.sin(abduction) * np.cos(pitch), np.cos(abduction) * np.cos(pitch), np.sin(pitch)], axis=-1
    )
    bones = local_bones.copy()
    bones[:, 1:, 1:] = (directions * np.linalg.norm(local_bones[:, :, 1:], axis=-1, keepdims=True))[:, 1:]
    return bones
