"""Features of a window of both hands at POSE_FPS, invariant to position, scale and handedness.

Stored models depend on these exact values.
"""

import numpy as np

from signlens.core.arrays import Bools, Floats, Ints
from signlens.core.landmarks import INDEX_TIP
from signlens.core.poses import HAND_AXES, POSE_FPS, PoseSequence
from signlens.pose.features import compute_palm_axes

WINDOW_LENGTH = 21
LOOKAHEAD_FRAMES = 4
"""A window's prediction is for the frame this far before its end."""
LOOKAHEAD_SECONDS = LOOKAHEAD_FRAMES / POSE_FPS

# Lags count frames back from a window's last frame.
_RECENT_FRAME_COUNT = 12
_POOLING_LAGS = np.array([0, 3, 7, _RECENT_FRAME_COUNT, WINDOW_LENGTH])
_RECENT_LAGS = np.array([0, _RECENT_FRAME_COUNT])
_TRAJECTORY_LAGS = np.array([0, 1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 20])
_FULL_ENERGY_SPEED = 0.15  # palm lengths per frame
_SHAPE_LANDMARKS = [2, 3, 4, 6, 8, 10, 12, 14, 16, 18, 20]
_DISTANCE_PAIRS = np.array([0, 4, 8, 12, 16, 20])[np.array(np.triu_indices(6, 1))]


def compute_shape_features(sequence: PoseSequence) -> Floats:
    """Return (T, 2, 90): each hand's orientation and shape; NaN for an absent hand."""
    poses = sequence.normalized_points
    axes = compute_palm_axes(poses)
    points = poses[..., _SHAPE_LANDMARKS, :]
    distances = np.linalg.norm(poses[..., _DISTANCE_PAIRS[0], :] - poses[..., _DISTANCE_PAIRS[1], :], axis=-1)
    return _concatenate_by_hand([axes, points, points @ axes.swapaxes(-1, -2), np.log(distances + 0.15)])


def compute_palm_velocities(sequence: PoseSequence) -> Floats:
    """Return (T, 2, 3): outward, downward and toward the camera, in palm lengths per frame; or NaN."""
    positions = sequence.palm_positions
    return _compress_offsets(np.diff(positions, axis=0, prepend=np.nan) * HAND_AXES / positions[..., 2:])


def compute_fingertip_velocities(sequence: PoseSequence) -> Floats:
    """Return (T, 2, 2): the x and y of `compute_palm_velocities`, for the index fingertip."""
    relative_velocities = np.diff(sequence.normalized_points[..., INDEX_TIP, :2], axis=0, prepend=np.nan)
    return compute_palm_velocities(sequence)[..., :2] + relative_velocities


def compute_rotation_features(sequence: PoseSequence) -> Floats:
    """Return (T, 2, 3): the index fingertip's log speed, and the signed curvature of it and the palm."""
    fingertip_velocities = compute_fingertip_velocities(sequence)
    curvatures = []
    for velocities in (fingertip_velocities, compute_palm_velocities(sequence)):
        delayed = np.concatenate([np.full_like(velocities[:2], np.nan), velocities[:-2]])
        cross_products = delayed[..., 0] * velocities[..., 1] - delayed[..., 1] * velocities[..., 0]
        curvatures.append(np.tanh(100 * cross_products))
    features = np.dstack([np.log(np.linalg.norm(fingertip_velocities, axis=-1) + 0.03), *curvatures])
    features[np.isnan(curvatures[0])] = np.nan
    return features


def compute_motion_energy(window: PoseSequence) -> float:
    """Return 0..1: the faster index fingertip's speed around the frame that `window` predicts."""
    velocities = compute_fingertip_velocities(window)[-2 * LOOKAHEAD_FRAMES :]
    speeds = np.nan_to_num(np.linalg.norm(velocities, axis=-1))
    return min(1, float(speeds.mean(axis=0).max()) / _FULL_ENERGY_SPEED)


def compute_relative_positions(sequence: PoseSequence) -> Floats:
    """Return (T, 2, 6): x, y and a validity flag for the other hand, then for the face; 0 if absent."""
    positions = sequence.palm_positions
    faces = sequence.faces[:, np.newaxis]
    to_other_hand = (positions[:, ::-1] - positions) / positions[..., 2:].mean(axis=1, keepdims=True)
    to_face = (faces - positions) / faces[..., 2:]
    offsets = [_compress_offsets(offset * HAND_AXES)[..., :2] for offset in (to_other_hand, to_face)]
    features: Floats = np.dstack([np.dstack([offset, ~np.isnan(offset[..., 0])]) for offset in offsets])
    return np.nan_to_num(features)


def is_left_dominant(sequence: PoseSequence, end_indices: Ints, left_bias: Floats | float = 0) -> Bools:
    """For each window that ends at `end_indices`, test whether the left hand is the higher and faster one."""
    positions = sequence.palm_positions
    relative_heights = np.nan_to_num((positions[:, ::-1, 1] - positions[..., 1]) / positions[..., 2])
    speeds = np.nan_to_num(np.abs(compute_palm_velocities(sequence)[..., :2]).sum(axis=-1))
    activity = sequence.is_present + 0.2 * relative_heights.clip(-2, 2) + 4 * speeds.clip(0, 0.3)
    right, left = activity[end_indices[:, np.newaxis] - np.arange(_RECENT_FRAME_COUNT)].mean(axis=1).T
    is_left: Bools = left + left_bias > right
    return is_left


def order_by_dominance(features: Floats, is_left: Bools) -> Floats:
    """Reorder `features` (windows, 2, ...) so that the dominant hand is first."""
    order = np.column_stack([is_left, ~is_left]).astype(int)
    ordered: Floats = features[np.arange(len(features))[:, np.newaxis], order]
    return ordered


def compute_window_features(sequence: PoseSequence, end_indices: Ints, is_left: Bools) -> Floats:
    """Return (windows, features), pooled over time. Each of `end_indices` is at least WINDOW_LENGTH - 1."""
    shapes = compute_shape_features(sequence)
    velocities = compute_palm_velocities(sequence)
    rotations = compute_rotation_features(sequence)
    presence = sequence.is_present[..., np.newaxis].astype(np.float32)
    pooled_inputs = [
        (shapes, _POOLING_LAGS),
        (np.abs(np.diff(shapes, axis=0, prepend=np.float32(np.nan))), _RECENT_LAGS),
        (np.dstack([velocities, np.abs(velocities)]), _POOLING_LAGS),
        (np.dstack([presence, compute_relative_positions(sequence)]), _POOLING_LAGS),
        (rotations, _POOLING_LAGS),
        (rotations, _POOLING_LAGS[[0, -1]]),
    ]
    pooled = [_pool_windows(features, end_indices, lags) for features, lags in pooled_inputs]
    features = _concatenate_by_hand([*pooled, _compute_trajectories(sequence, end_indices)])
    return order_by_dominance(features, is_left).reshape(len(end_indices), -1)


def compute_frame_features(sequence: PoseSequence, end_indices: Ints, is_left: Bools) -> Floats:
    """Return (windows, WINDOW_LENGTH, features) in time order, for the temporal network."""
    shapes = compute_shape_features(sequence)
    features = _concatenate_by_hand(
        [
            shapes,
            3 * np.diff(shapes, axis=0, prepend=np.nan),
            5 * compute_palm_velocities(sequence),
            compute_relative_positions(sequence),
            sequence.is_present.astype(np.float32),
        ]
    )
    windows = np.nan_to_num(features)[end_indices[:, np.newaxis] - np.arange(WINDOW_LENGTH)[::-1]]
    ordered = order_by_dominance(windows.swapaxes(1, 2), is_left).swapaxes(1, 2)
    return ordered.reshape(len(end_indices), WINDOW_LENGTH, -1)


def _pool_windows(features: Floats, end_indices: Ints, bin_lags: Ints) -> Floats:
    """Average `features` (T, 2, D) between consecutive `bin_lags`, ignoring NaN: (windows, 2, bins, D)."""
    lags = np.arange(bin_lags[-1])
    bin_matrix = ((lags >= bin_lags[:-1, np.newaxis]) & (lags < bin_lags[1:, np.newaxis])).astype(np.float32)
    frame_indices = end_indices[:, np.newaxis] - lags

    def sum_bins(values: Floats) -> Floats:
        sums: Floats = bin_matrix @ values.reshape(len(features), -1)[frame_indices]
        return sums.reshape(len(end_indices), len(bin_matrix), 2, -1).swapaxes(1, 2)

    is_valid = ~np.isnan(features[..., :1])
    counts = sum_bins(is_valid.astype(np.float32))
    means: Floats = sum_bins(np.where(is_valid, features, np.float32(0))) / np.maximum(counts, 1)
    return means


def _compute_trajectories(sequence: PoseSequence, end_indices: Ints) -> Floats:
    """Return (windows, 2, lags, 3): the palm's positions relative to their recent mean; 0 if absent."""
    means = _pool_windows(sequence.palm_positions, end_indices, _RECENT_LAGS)
    positions = sequence.palm_positions[end_indices[:, np.newaxis] - _TRAJECTORY_LAGS].swapaxes(1, 2)
    palm_sizes = np.where(means[..., 2:] > 0, means[..., 2:], np.nan)
    return np.nan_to_num(_compress_offsets((positions - means) * HAND_AXES[:, np.newaxis] / palm_sizes))


def _concatenate_by_hand(features: list[Floats]) -> Floats:
    """Flatten each of `features` (N, 2, ...) after its hand axis, and concatenate them."""
    return np.concatenate(
        [feature.reshape(len(feature), 2, -1) for feature in features], axis=-1, dtype=np.float32
    )


def _compress_offsets(offsets: Floats) -> Floats:
    """Apply arcsinh, since large offsets vary more by signer than by sign."""
    return np.arcsinh(offsets).astype(np.float32)
