"""Fixed-length descriptors of time segments, from the statistics of both hands and an encoder's embeddings.

A descriptor does not depend on the hands' position and size in the image, or on mirroring. Stored models
depend on these exact values: a change needs a new name in `DescriptorSet`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from signlens.core.arrays import Floats, Ints
from signlens.core.pose_windows import STEP_FRAMES, WINDOW_FRAMES
from signlens.core.poses import HAND_AXES, POSE_FPS, PoseFrame, PoseSequence
from signlens.pose.features import compute_palm_axes
from signlens.recognizers.pose_embedding import PoseEncoderSession

DescriptorSet = Literal["segments-1"]
SegmentRanges = tuple[PoseSequence, Ints, Ints]
"""A sequence at POSE_FPS, and the start and stop frames of segments in it."""

LOOKAHEAD_FRAMES = 2
"""The frames after a segment that a stream waits for."""
CONTEXT_FRAMES = 8
"""The first frames of an encoder window, whose embeddings are not used."""

_JOINTS = [2, 3, 4, 6, 8, 10, 12, 14, 16, 18, 20]
_FINGERTIPS = slice(4, None, 4)
_DISTANCE_PAIRS = np.array([0, 2, 4, 5, 6, 8, 10, 12, 14, 16, 17, 18, 20])[np.array(np.triu_indices(13, 1))]
# A finger's extension is measured from the wrist, and the thumb's from the little finger's knuckle.
_EXTENSION_ORIGINS = [17, 0, 0, 0, 0]
_HALF_EXTENSIONS = np.array([1, 1.3, 1.3, 1.3, 1.1], np.float32)  # in palm lengths
# Palm lengths below the other hand over which a hand's weight falls from 1 to 0, because it is resting.
_RESTING_RANGE = (2, 3.5)
_MAX_VELOCITY = 0.6  # palm lengths a frame; larger jumps are tracking errors
_TYPICAL_FACE = np.array([2, -1, 1.8], np.float32)  # x, y and width from a right palm, in palm lengths
_EDGE_WEIGHT = 0.5  # of a segment's first and last frames relative to its middle
_ENCODER_WEIGHT = 1.3


class FrameFeatures(NamedTuple):
    """Each array has one row a frame, in which the two hands are averaged."""

    is_present: Floats
    """(T,): 1 if the frame has a hand, else 0."""
    pooled: Floats
    """Features whose mean over a segment is part of its descriptor. They are already scaled."""
    velocities: Floats
    """The palm's x, y and size and the index fingertip's x and y, followed by the velocities of `shapes`."""
    shapes: Floats
    """Fingertip positions, palm orientation and finger extensions."""


def compute_frame_features(sequence: PoseSequence) -> FrameFeatures:
    """`sequence` is sampled at POSE_FPS. The scale factors give each group of features its influence."""
    points, palms = sequence.normalized_points, sequence.palm_positions
    axes = compute_palm_axes(points)
    extensions = _compute_norms(points[:, :, _FINGERTIPS] - points[:, :, _EXTENSION_ORIGINS])
    distances = _compute_norms(points[:, :, _DISTANCE_PAIRS[0]] - points[:, :, _DISTANCE_PAIRS[1]])
    shapes = _join_features(points[:, :, _FINGERTIPS, :2], axes[:, :, 1:], extensions)

    smoothed_palms, smoothed_shapes = _smooth_frames(palms), _smooth_frames(shapes)
    palm_velocities = _compute_differences(smoothed_palms) * HAND_AXES / smoothed_palms[..., 2:]
    tip_velocities = _compute_differences(_smooth_frames(points[:, :, 8]))
    tip_velocities[..., :2] += palm_velocities[..., :2]
    velocities = _join_features(
        palm_velocities * np.array([1, 1, 2], np.float32),
        tip_velocities[..., :2],
        _compute_differences(smoothed_shapes),
    ).clip(-_MAX_VELOCITY, _MAX_VELOCITY)
    # The cross product of velocities two frames apart gives the plane and direction of a circular path.
    tip_rotations = np.cross(_delay_frames(tip_velocities, 2), tip_velocities)
    palm_rotations = np.cross(_delay_frames(palm_velocities, 2), palm_velocities)[..., 2:]

    faces = sequence.faces[:, np.newaxis]
    face_offsets = (palms[..., :2] - faces[..., :2]) * HAND_AXES[:, :2] / faces[..., 2:]
    hand_features = _join_features(
        0.45 * axes,
        0.4 * points[:, :, _JOINTS, :2],
        0.37 * points[:, :, _JOINTS] @ axes.swapaxes(-1, -2),
        0.29 * np.log(distances + 0.15),
        0.47 * np.tanh(3 * (extensions - _HALF_EXTENSIONS)),
        1.25 * np.tanh(300 * tip_rotations),
        1.25 * np.tanh(200 * palm_rotations),
        1.0 * np.arcsinh(face_offsets),
    )

    mean_sizes = palms[..., 2].mean(axis=1, keepdims=True)
    depths_below_other = np.nan_to_num((palms[..., 1] - palms[:, ::-1, 1]) / mean_sizes)
    activities = sequence.is_present * np.interp(depths_below_other, _RESTING_RANGE, (1, 0)).astype(
        np.float32
    )
    hand_weights = activities / np.maximum(activities.sum(axis=1, keepdims=True), 1e-6)
    offsets = (palms[:, 1, :2] - palms[:, 0, :2]) / mean_sizes
    differences = _join_features(0.7 * axes[:, :, 1:], 2 * extensions, 0.5 * points[:, :, [4, 8, 12, 20], :2])
    pair_features = np.column_stack(
        [
            np.full(len(sequence), 1.17),
            0.46 * np.abs(differences[:, 0] - differences[:, 1]),
            0.23
            * np.arcsinh(np.column_stack([offsets[:, 0], np.abs(offsets[:, 1]), _compute_norms(offsets)])),
        ]
    )
    pair_features = _fill_missing(pair_features) * activities.min(axis=1, keepdims=True)

    def average_hands(features: Floats) -> Floats:
        averages: Floats = (hand_weights[:, np.newaxis] @ _fill_missing(features))[:, 0]
        return averages

    return FrameFeatures(
        is_present=sequence.has_hand.astype(np.float32),
        pooled=np.concatenate([average_hands(hand_features), pair_features], axis=1, dtype=np.float32),
        velocities=average_hands(np.concatenate([velocities, velocities**2], axis=-1)),
        shapes=average_hands(smoothed_shapes),
    )


def compute_descriptors(features: FrameFeatures, embeddings: Floats, starts: Ints, stops: Ints) -> Floats:
    """Return a descriptor for each range of frames from `starts` up to `stops`.

    `embeddings` (T, D) are the encoder's, one for each frame.
    """
    lengths = (stops - starts)[:, np.newaxis]
    phases = ((np.arange(len(embeddings)) + 0.5 - starts[:, np.newaxis]) / lengths).astype(np.float32)
    weights = _EDGE_WEIGHT + (1 - _EDGE_WEIGHT) * np.sin(np.pi * phases) ** 2
    weights *= ((phases > 0) & (phases < 1)) * features.is_present
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-6)

    mean_velocities, mean_squares = np.split(weights @ features.velocities, 2, axis=1)
    speeds = np.sqrt(mean_squares)
    horizontal_speeds, vertical_speeds = speeds[:, [0, 3]], speeds[:, [1, 4]]
    variances = weights @ features.shapes**2 - (weights @ features.shapes) ** 2
    accelerations = (weights * (phases - 0.5)) @ features.velocities[:, :3]
    mean_embeddings = weights @ embeddings
    parts = [
        weights @ features.pooled,
        0.48 * np.log(speeds[:, :5] + 0.02),
        0.13 * np.log(speeds[:, 5:] + 0.02),
        0.4 * mean_velocities / (speeds + 0.035),
        0.76 * (horizontal_speeds - vertical_speeds) / (horizontal_speeds + vertical_speeds + 0.03),
        0.13 * np.log(np.sqrt(variances.clip(0)) + 0.07),
        1.4 * accelerations / (speeds[:, :3] + 0.035),
        _ENCODER_WEIGHT * mean_embeddings / (_compute_norms(mean_embeddings)[:, np.newaxis] + 1e-6),
    ]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def describe_segments(encoder: PoseEncoderSession, items: Sequence[SegmentRanges]) -> Floats:
    """Return the descriptors of all segments of `items`, in order.

    As in a stream, the encoder's last window ends shortly after an item's last segment.
    """
    hop = WINDOW_FRAMES - CONTEXT_FRAMES
    point_windows: list[Floats] = []
    face_windows: list[Floats] = []
    ranges = []
    for sequence, starts, stops in items:
        stop = int(stops.max()) + LOOKAHEAD_FRAMES
        window_count = -(-(stop - int(starts.min())) // hop)
        frame_indices = (
            stop - WINDOW_FRAMES - hop * np.arange(window_count)[::-1, np.newaxis] + np.arange(WINDOW_FRAMES)
        )
        frame_indices[(frame_indices < 0) | (frame_indices >= len(sequence))] = -1
        for windows, values in [(point_windows, sequence.points), (face_windows, sequence.faces)]:
            windows.append(np.concatenate([values, np.full_like(values[:1], np.nan)])[frame_indices])
        ranges.append(frame_indices[:, CONTEXT_FRAMES:].ravel())
    encoded = encoder.encode_windows(np.concatenate(point_windows), np.concatenate(face_windows)).embeddings
    rows = encoded.repeat(STEP_FRAMES, axis=1)[:, CONTEXT_FRAMES:].reshape(-1, encoded.shape[-1])
    item_rows = np.split(rows, np.cumsum([len(frame_indices) for frame_indices in ranges])[:-1])

    descriptors = []
    for (sequence, starts, stops), frame_indices, frame_embeddings in zip(
        items, ranges, item_rows, strict=True
    ):
        embeddings = np.zeros(
            (len(sequence) + 1, rows.shape[1]), np.float32
        )  # the last row takes the padding
        embeddings[frame_indices] = frame_embeddings
        descriptors.append(
            compute_descriptors(compute_frame_features(sequence), embeddings[:-1], starts, stops)
        )
    return np.concatenate(descriptors)


def hold_pose(pose: PoseFrame, add_face: bool) -> PoseSequence:
    """Return one second in which the hands of a photo do not move.

    No face is detected in photos, so `add_face` puts one where it typically is.
    """
    frame = PoseSequence.from_frames([pose], keep_embeddings=False)
    faces = None
    if add_face:
        palms = frame.palm_positions[frame.is_present]
        offsets = _TYPICAL_FACE * HAND_AXES[frame.is_present[0]] * palms[:, 2:]
        faces = np.tile((palms * (1, 1, 0) + offsets).mean(axis=0), (POSE_FPS, 1)).astype(np.float32)
    return PoseSequence.from_points(frame.points.repeat(POSE_FPS, axis=0), faces=faces)


def _join_features(*arrays: Floats) -> Floats:
    """Concatenate arrays (T, 2, ...) to (T, 2, features)."""
    return np.concatenate([array.reshape(len(array), 2, -1) for array in arrays], axis=-1, dtype=np.float32)


def _fill_missing(values: Floats) -> Floats:
    return np.where(np.isnan(values), np.float32(0), values)


def _compute_norms(vectors: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return norms


def _delay_frames(values: Floats, frame_count: int) -> Floats:
    delayed = np.full_like(values, np.nan)
    delayed[frame_count:] = values[:-frame_count]
    return delayed


def _compute_differences(values: Floats) -> Floats:
    return values - _delay_frames(values, 1)


def _smooth_frames(values: Floats) -> Floats:
    """Apply the binomial filter (1, 2, 1) over time, except next to a missing frame."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    smoothed = (padded[:-2] + 2 * values + padded[2:]) / 4
    return np.where(np.isnan(smoothed), values, smoothed)
