"""Augmentation of pose sequences: another signer, speed and camera, and tracking errors."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats
from signlens.core.poses import POSE_FPS, RIGHT, PoseSequence, resample_poses
from signlens.training.augmentation.pose import augment_poses, compute_rotation_matrices, toggle_finger

LOG_SPEED_STD = 0.2
LOG_AMPLITUDE_STD = 0.25
MAX_LANDMARK_NOISE = 0.02  # standard deviation, in palm lengths
MAX_DRIFT = 0.02  # of the palm's random walk, in palm lengths a frame
OSCILLATION_AMPLITUDE = 0.6  # palm lengths
HAND_LOSS_PROBABILITY = 0.1  # of one of two hands, for part of the sequence


def augment_sequence(sequence: PoseSequence, rng: Generator) -> PoseSequence:
    """Return a random variation of `sequence`. Both are at POSE_FPS, but their lengths differ."""
    frame_count = max(2, round(len(sequence) * rng.lognormal(0, LOG_SPEED_STD)))
    sequence = replace(sequence, timestamps=np.arange(len(sequence)) / POSE_FPS)
    sequence = resample_poses(sequence, np.linspace(0, sequence.timestamps[-1], frame_count))
    poses = augment_poses(sequence.normalized_points.reshape(-1, 21, 3), rng, np.tile([0, 1], frame_count))
    poses += rng.uniform(0, MAX_LANDMARK_NOISE) * rng.standard_normal(poses.shape, np.float32)

    palms, faces = sequence.palm_positions.copy(), sequence.faces.copy()
    center_x, center_y, size = palms[sequence.is_present].mean(axis=0)
    rotation = compute_rotation_matrices(np.array([0, 0, rng.normal(0, 0.15)]))[:2, :2]
    amplitude = rng.lognormal(0, LOG_AMPLITUDE_STD)
    drift = rng.uniform(0, MAX_DRIFT) * rng.standard_normal((frame_count, 2, 2)).cumsum(axis=0)
    palms[..., :2] = (palms[..., :2] - (center_x, center_y)) @ rotation * amplitude + size * drift
    faces[:, :2] = (faces[:, :2] - (center_x, center_y)) @ rotation + size * rng.normal(0, 0.3, 2)
    if rng.random() < HAND_LOSS_PROBABILITY:
        start, stop = np.sort(rng.integers(-frame_count // 2, 3 * frame_count // 2, 2)).clip(0)
        palms[start + np.flatnonzero(sequence.is_present[start:stop].all(axis=1)), rng.integers(2)] = np.nan
    return PoseSequence.from_normalized(poses.reshape(-1, 2, 21, 3), palms, faces)


def freeze_sequence(sequence: PoseSequence, rng: Generator) -> PoseSequence:
    """Return one second in which the most typical frame of `sequence` is held, with a tracker's jitter."""
    frames = sequence[sequence.has_hand]
    poses = np.nan_to_num(frames.normalized_points)
    index = np.abs(poses - np.median(poses, axis=0)).sum(axis=(1, 2, 3)).argmin()
    hold = frames[np.full(POSE_FPS, index)]
    palms = hold.palm_positions.copy()
    palms[..., :2] += 0.5 * MAX_DRIFT * palms[..., 2:] * rng.standard_normal((POSE_FPS, 2, 2)).cumsum(axis=0)
    noise = 0.5 * MAX_LANDMARK_NOISE * rng.standard_normal(hold.points.shape)
    return PoseSequence.from_normalized(hold.normalized_points + noise, palms, hold.faces)


def oscillate_sequence(sequence: PoseSequence, angle: float) -> PoseSequence:
    """Move the hands back and forth along `angle`, in radians from the x axis."""
    offsets = OSCILLATION_AMPLITUDE * np.sin(np.linspace(0, 3 * np.pi, len(sequence)))
    palms = sequence.palm_positions.copy()
    palms[..., :2] += palms[..., 2:] * np.outer(offsets, [np.cos(angle), np.sin(angle)])[:, np.newaxis]
    return PoseSequence.from_normalized(sequence.normalized_points, palms, sequence.faces)


def change_handshape(sequence: PoseSequence, side: int, finger: int, rng: Generator) -> PoseSequence:
    """Apply `toggle_finger` to the hand `side`, which is present in some frame."""
    poses, is_present = sequence.normalized_points.copy(), sequence.is_present[:, side]
    poses[is_present, side] = toggle_finger(poses[is_present, side], finger, rng)
    return PoseSequence.from_normalized(poses, sequence.palm_positions, sequence.faces)


def hold_normalized_pose(pose: Floats) -> PoseSequence:
    """Return one second of a right hand that holds `pose` (21, 3)."""
    points = np.full((POSE_FPS, 2, 21, 3), np.nan, np.float32)
    points[:, RIGHT] = pose
    return PoseSequence.from_points(points)
