"""Dynamic time warping between clips of the same sign."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from signlens.core.arrays import Floats
from signlens.training.pose_encoder.clips import TrainingClip, measure_palm_sizes, resample_span

ALIGNMENT_FRAMES = 24
_MISSING_HAND_COST = 0.5
_WARP_COST = 0.1
_CHUNK_SIZE = 2048


def align_clips(clips: Sequence[TrainingClip], pairs: NDArray[np.int_]) -> tuple[NDArray[np.int_], Floats]:
    """Align the spans of `pairs` (N, 2) of indices into `clips`, each resampled to ALIGNMENT_FRAMES.

    Returns the second clip's frame for each frame of the first (N, ALIGNMENT_FRAMES), and the mean cost (N,).
    """
    descriptors = np.array([_describe_frames(resample_span(clip, ALIGNMENT_FRAMES)) for clip in clips])
    results = [
        _find_warping_paths(_compute_costs(descriptors[chunk[:, 0]], descriptors[chunk[:, 1]]))
        for chunk in np.array_split(pairs, len(pairs) // _CHUNK_SIZE + 1)
    ]
    paths, costs = zip(*results, strict=True)
    return np.concatenate(paths), np.concatenate(costs)


def _describe_frames(hands: Floats) -> Floats:
    """(T, 2, features), NaN for an absent hand: shape, position and velocity, weighted to count alike."""
    positions = hands[:, :, 9, :2]
    shapes = (hands[:, :, ::2] - hands[:, :, 9:10]) / measure_palm_sizes(hands)[..., None, None]
    velocities = np.nan_to_num(np.gradient(positions, axis=0))
    return np.concatenate([0.3 * shapes.reshape(len(hands), 2, -1), 0.5 * positions, 2 * velocities], axis=-1)


def _compute_costs(first: Floats, second: Floats) -> Floats:
    """(N, T, T): the distance between each two frames."""
    first, second = first.swapaxes(1, 2), second.swapaxes(1, 2)
    first_norms, second_norms = (first**2).sum(axis=-1)[..., None], (second**2).sum(axis=-1)[..., None, :]
    distances = np.sqrt((first_norms + second_norms - 2 * first @ second.swapaxes(2, 3)).clip(min=0))
    missing_costs = _MISSING_HAND_COST * (np.isnan(first_norms) != np.isnan(second_norms))
    hand_costs = np.where(np.isnan(distances), missing_costs, distances)
    dominant_costs = np.where(np.isnan(distances[:, 0]), 2 * hand_costs[:, 0], hand_costs[:, 0])
    costs: Floats = dominant_costs + 0.5 * hand_costs[:, 1]
    return costs


def _find_warping_paths(costs: Floats) -> tuple[NDArray[np.int_], Floats]:
    """Each frame of the first clip advances the second by 0, 1 or 2 frames; both ends are free within 4."""
    pair_count, frame_count, _ = costs.shape
    totals = np.where(np.arange(frame_count) < 4, costs[:, 0], np.inf)
    advances = np.zeros(costs.shape, np.int8)
    for frame_index in range(1, frame_count):
        padded = np.pad(totals, ((0, 0), (2, 0)), constant_values=np.inf)
        options = np.stack([padded[:, 2:] + _WARP_COST, padded[:, 1:-1], padded[:, :-2] + _WARP_COST])
        advances[:, frame_index] = options.argmin(axis=0)
        totals = options.min(axis=0) + costs[:, frame_index]
    paths = np.zeros((pair_count, frame_count), int)
    paths[:, -1] = frame_count - 4 + totals[:, -4:].argmin(axis=1)
    for frame_index in range(frame_count - 1, 0, -1):
        current = paths[:, frame_index]
        paths[:, frame_index - 1] = current - advances[np.arange(pair_count), frame_index, current]
    return paths, totals[:, -4:].min(axis=1) / frame_count
