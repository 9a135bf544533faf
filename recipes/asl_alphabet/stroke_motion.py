"""Synthesizes the strokes of J and Z."""

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats
from signlens.training.augmentation.pose import compute_rotation_matrices

STROKE_PATHS = {
    "J": [(0, 0), (-0.2, 0.7), (-0.2, 1.4), (0.1, 1.9), (0.7, 2), (1.2, 1.6), (1.4, 1.1)],
    "Z": [(0, 0), (-1.4, 0), (0, 1.3), (-1.4, 1.3)],
}
STROKE_FINGERTIPS = {"J": 20, "Z": 8}


def sample_stroke(label: str, pose: Floats, scale: float, rng: Generator) -> tuple[Floats, Floats]:
    """Return the keyframes' poses (n, 21, 3), and the wrist's offsets (n, 2) from its start."""
    path = np.array(STROKE_PATHS[label], float)
    path[1:] += rng.normal(0, 0.15, path[1:].shape)
    progress = np.linspace(0, 1, len(path))[:, np.newaxis]
    if label == "J":  # from a narrow hook to a wide sweep, with a low or a high end
        path[:, 0] -= rng.uniform(0, 1.1) * np.array([0, 0.7, 1, 0.8, 0.7, 0.7, 0.7])
        path[-1, 1] += rng.uniform(-0.9, 0.5)
    path *= scale * rng.lognormal(-0.1, 0.35) * rng.lognormal(0, 0.25, 2)
    path = path @ compute_rotation_matrices(np.array([0, 0, rng.normal(0, 0.2)]))[:2, :2]
    if label == "Z":
        path[:, 0] *= rng.choice([1, 1, -1])  # left-handed signers draw it either way
        pitch = rng.uniform(0, 0.9) + rng.uniform(0, 0.5) * path[:, 1].clip(0, 1.5)
        roll = rng.uniform(0, 0.5) * path[:, 0].clip(-1.5, 1.5)
        poses = pose @ compute_rotation_matrices(np.column_stack([pitch, np.zeros(len(path)), roll]))
    else:
        # The hand dips while the forearm turns the palm toward the signer. Some keep the wrist rigid.
        effort = rng.uniform(0.4, 1.1) * (rng.random() < 0.85)
        twist = progress**1.5 * effort * np.array([0, -2.8, 0])
        dip = np.sin(np.pi * progress) * effort * rng.uniform((0, 0, -0.8), (1.6, 0, 0))
        lean = progress * effort * rng.uniform(-0.3, (0.3, 0.3, 1.6))
        poses = pose @ compute_rotation_matrices(twist) @ compute_rotation_matrices(dip)
        poses = poses @ compute_rotation_matrices(lean)
    fingertips = poses[:, STROKE_FINGERTIPS[label], :2] - poses[:, 0, :2]
    wrists = path - (fingertips - (pose[STROKE_FINGERTIPS[label], :2] - pose[0, :2]))
    if label == "J":
        if effort > 0.6 and rng.random() < 0.4:  # a fluent J is the twist alone
            wrists *= rng.uniform(0, 0.5)
        if rng.random() < 0.3:  # with the little finger toward the camera, the tracker sees a fist
            index = rng.integers(2, 6)
            poses[index, 18:] = poses[index, 14:17] + poses[index, 17] - poses[index, 13]
    return poses, wrists
