"""A typical motion for each sign, averaged over its clips so that the model file holds no recording."""

import itertools
from collections.abc import Sequence

import numpy as np

from signlens.core.arrays import Floats
from signlens.networks.pose_features import PALM_SIZE
from signlens.training.pose_encoder.alignment import ALIGNMENT_FRAMES, align_clips
from signlens.training.pose_encoder.clips import TrainingClip, measure_palm_sizes, resample_span

_MAX_CLIP_COUNT = 10
_MAX_COST_RATIO = 1.35  # to the nearest clip's cost; a clip beyond it is probably another variant of the sign


def average_motion(clips: Sequence[TrainingClip]) -> Floats:
    """(T, 1 or 2, 21, 2) at 7.5 frames a second, in palm lengths from the face, with the dominant hand first.

    The medoid of `clips` is averaged with those that resemble it, after dynamic time warping. T is 0 if
    fewer than two clips show the dominant hand.
    """
    clips = [clip for clip in clips if np.isfinite(resample_span(clip, ALIGNMENT_FRAMES)[:, 0]).any()]
    clips = clips[:_MAX_CLIP_COUNT]
    count = len(clips)
    if count < 2:
        return np.zeros((0, 1, 21, 2), np.float32)
    paths, costs = align_clips(clips, np.array(list(itertools.product(range(count), repeat=2))))
    paths, costs = paths.reshape(count, count, -1), costs.reshape(count, count)
    medoid = np.sort(costs, axis=1)[:, : count // 2 + 2].sum(axis=1).argmin()
    signers = np.array([clip.signer for clip in clips])
    is_other = signers != signers[medoid] if len(set(signers)) > 1 else np.arange(count) != medoid
    members = np.flatnonzero(costs[medoid] <= _MAX_COST_RATIO * costs[medoid, is_other].min())
    aligned = np.array(
        [resample_span(clips[index], ALIGNMENT_FRAMES)[paths[medoid, index]] for index in members]
    )

    is_present = np.isfinite(aligned[..., 0, 0])
    hands = aligned[:, :, : 2 if is_present[:, :, 1].mean() > 0.5 else 1]
    positions = _average_present(hands[..., 9:10, :])
    shapes = _average_present((hands - hands[..., 9:10, :]) / measure_palm_sizes(hands)[..., None, None])
    shapes /= measure_palm_sizes(shapes)[..., None, None]  # averaging different orientations shrinks a hand
    frame_count = np.median([clips[index].span[1] - clips[index].span[0] + 1 for index in members])
    frame_indices = np.linspace(0, ALIGNMENT_FRAMES - 1, int(np.clip(frame_count / 2, 4, 14))).round()
    motion: Floats = (positions / PALM_SIZE + shapes)[frame_indices.astype(int), ..., :2]
    return motion


def _average_present(values: Floats) -> Floats:
    """The mean over axis 0 of `values` (clips, T, hands, points, 3). An all-NaN frame copies the nearest."""
    counts = np.isfinite(values).sum(axis=0)
    means: Floats = np.nansum(values, axis=0) / counts.clip(min=1)
    for side in range(values.shape[2]):
        known = np.flatnonzero(counts[:, side, 0, 0])
        means[:, side] = means[known[abs(np.arange(len(means))[:, None] - known).argmin(axis=1)], side]
    return means
