"""Turns keyframes into the landmarks that a tracker would report. Lengths are in palm lengths."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from signlens.core.arrays import Floats
from signlens.core.landmarks import FINGERS, PALM
from signlens.pose.features import compute_palm_axes
from signlens.training.augmentation.pose import augment_poses, convert_poses_to_bones

FPS = 30
CAMERA_FPS = (30, 30, 30, 30, 30, 30, 25, 24, 20, 15, 15, 10)


@dataclass(frozen=True)
class Keyframe:
    time: float
    pose: Floats
    """(21, 3), at any position."""
    position: Floats
    """(3,): x and y of the wrist, and the log of the hand's scale."""
    is_visible: bool = True
    other_hand: Floats | None = None
    """(2,): the other palm's position, where it takes part in a sign."""


@dataclass(frozen=True)
class Animation:
    points: Floats
    """(frames, 21, 3)."""
    is_visible: np.ndarray
    other_hand: Floats
    """(frames, 2), NaN where absent."""


def compute_chirality(poses: Floats) -> Floats:
    """Return (n,), positive for a right hand: fingertips and thumb lie on the palm's side of a hand."""
    offsets = poses[:, [1, 2, *FINGERS[:, 3]]] - poses[:, PALM].mean(axis=1, keepdims=True)
    return np.einsum("npi,ni->n", offsets, compute_palm_axes(poses)[:, 2])


def interpolate_keyframes(
    keyframes: list[Keyframe], frame_count: int, smoothing: float, rng: Generator
) -> Animation:
    """Interpolate joint angles, and low-pass filter them with a Gaussian of `smoothing` seconds.

    The filter gives co-articulation: a short hold undershoots its handshape. Fingers lead or lag each other.
    """
    key_times = np.array([keyframe.time for keyframe in keyframes])
    poses = np.array([keyframe.pose for keyframe in keyframes], np.float32)
    poses[compute_chirality(poses) < 0, :, 2] *= -1  # a wrong depth order, which the image does not show
    poses = augment_poses(poses, rng, np.zeros(len(poses), int))
    axes = compute_palm_axes(poses)
    joints = _convert_bones_to_joints(convert_poses_to_bones(poses @ axes.swapaxes(1, 2)))
    quaternions = Rotation.from_matrix(axes).as_quat()
    quaternions[1:] *= np.cumprod(np.where((quaternions[1:] * quaternions[:-1]).sum(axis=1) < 0, -1, 1))[
        :, None
    ]
    times = np.arange(frame_count) / FPS

    def sample_curve(values: Floats, lag_std: float = 0) -> Floats:
        lags = lag_std * sample_smooth_noise(frame_count, 1, 0.3, rng)[:, 0] if lag_std else 0
        indices = np.interp(times + lags, key_times, np.arange(len(key_times)))
        return gaussian_filter1d(_interpolate_rows(values, indices), smoothing * FPS, axis=0, mode="nearest")

    fingers = np.stack([sample_curve(joints[:, finger], 0.5 * smoothing) for finger in range(5)], axis=1)
    rotations = Rotation.from_quat(sample_curve(quaternions, 0.5 * smoothing))
    sway = rng.lognormal(-3.3, 0.6) * sample_smooth_noise(frame_count, 3, rng.uniform(0.15, 0.6), rng)
    points = _convert_joints_to_points(fingers) @ (rotations * Rotation.from_rotvec(sway)).as_matrix()

    positions = sample_curve(np.array([keyframe.position for keyframe in keyframes]))
    drift = rng.lognormal(-2.6, 0.7) * sample_smooth_noise(frame_count, 3, rng.uniform(0.4, 1.2), rng)
    drift += rng.lognormal(-4.3, 0.6) * sample_smooth_noise(frame_count, 3, 0.1, rng)
    positions += drift * (1, 1, 0.25)
    points *= np.exp(positions[:, 2, None, None])
    points[..., :2] += positions[:, None, :2]

    indices = np.interp(times, key_times, np.arange(len(key_times)))
    visibility = np.array([keyframe.is_visible for keyframe in keyframes], float)
    others = [
        (np.nan, np.nan) if keyframe.other_hand is None else keyframe.other_hand for keyframe in keyframes
    ]
    return Animation(
        points, _interpolate_rows(visibility, indices) > 0.5, _interpolate_rows(np.array(others), indices)
    )


def simulate_tracker(animation: Animation, glitch_poses: Floats, rng: Generator) -> Animation:
    """Add jitter, wrong poses, lost frames, a camera's frame rate, and the tracker's repeated frames."""
    points = animation.points.copy()
    frame_count = len(points)
    speeds = np.linalg.norm(np.gradient(points[..., :2], axis=0), axis=2).mean(axis=1)  # per frame
    jitter = rng.lognormal(-4.7, 0.5) * (1 + 8 * speeds.clip(0, 0.3))
    points += jitter[:, None, None] * rng.standard_normal(points.shape, np.float32)
    finger_noise = sample_smooth_noise(frame_count, 15, rng.uniform(0.03, 0.3), rng).reshape(-1, 5, 1, 3)
    points[:, FINGERS] += rng.lognormal(-3.9, 0.5) * finger_noise * np.array([0.2, 0.5, 0.8, 1])[:, None]

    is_visible = animation.is_visible.copy()
    failure_rates = rng.lognormal(-6.2, 1.3) * (1 + 100 * speeds.clip(0, 0.3))
    for start in np.flatnonzero(rng.random(frame_count) < failure_rates):
        frames = slice(start, start + min(12, rng.geometric(0.3)))
        if rng.random() < 0.5:
            is_visible[frames] = False
        else:
            wrong = points[frames, PALM].mean(axis=1, keepdims=True) + rng.choice(glitch_poses)
            points[frames] += rng.uniform(0.3, 1) * (wrong - points[frames])

    camera_fps = rng.choice(CAMERA_FPS)
    is_measured = np.diff(np.floor(np.arange(frame_count) * camera_fps / FPS), prepend=-1) > 0
    if rng.random() < 0.75:
        # The tracker measures a still hand less often, down to every fifth frame.
        effort = (speeds * rng.lognormal(3.2, 0.5)).clip(0.2, 1)
        is_measured &= (np.diff(np.floor(effort.cumsum()), prepend=-1) > 0) | (camera_fps < 24)
    latest = np.maximum.accumulate(np.where(is_measured, np.arange(frame_count), 0))
    return Animation(points[latest], is_visible[latest], animation.other_hand[latest])


def sample_smooth_noise(frame_count: int, channel_count: int, seconds: float, rng: Generator) -> Floats:
    """Return Gaussian noise (frame_count, channel_count) of unit variance, correlated over `seconds`."""
    sigma = seconds * FPS
    noise = gaussian_filter1d(
        rng.standard_normal((frame_count, channel_count)), sigma, axis=0, mode="wrap", truncate=3
    )
    return noise * np.sqrt(2 * np.sqrt(np.pi) * sigma)


def _interpolate_rows(values: Floats, indices: Floats) -> Floats:
    before = np.minimum(indices.astype(int), len(values) - 2)
    fractions = (indices - before).reshape(-1, *[1] * (values.ndim - 1))
    return values[before] + fractions * (values[before + 1] - values[before])


def _convert_bones_to_joints(bones: Floats) -> Floats:
    """Return each bone's length, abduction and flexion, so that a finger curls instead of shrinking."""
    lengths = np.linalg.norm(bones, axis=-1) + 1e-6
    flexions = np.arctan2(bones[..., 2], bones[..., 1])
    flexions[..., 1:, :] = (flexions[..., 1:, :] + 1.2) % (2 * np.pi) - 1.2  # fingers curl past 180 degrees
    joints = np.stack([lengths, np.arcsin(bones[..., 0] / lengths), flexions], axis=-1)
    joints[..., 0, :, :] = bones[
        ..., 0, :, :
    ]  # the thumb lies along the axis of flexion, so it stays Cartesian
    return joints


def _convert_joints_to_points(joints: Floats) -> Floats:
    lengths, abductions, flexions = np.moveaxis(joints, -1, 0)
    radii = lengths * np.cos(abductions)
    bones = np.stack(
        [lengths * np.sin(abductions), radii * np.cos(flexions), radii * np.sin(flexions)], axis=-1
    )
    bones[:, 0] = joints[:, 0]
    return np.pad(bones.cumsum(axis=2).reshape(-1, 20, 3), ((0, 0), (1, 0), (0, 0)))
