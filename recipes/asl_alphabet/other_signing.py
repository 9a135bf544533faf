"""Recordings of signed words and resting hands, as examples of what is not a letter."""

from collections.abc import Callable, Iterator

import numpy as np

from recipes.asl_alphabet.animation import compute_chirality
from recipes.asl_alphabet.poses import MIRROR, LabeledPoses, standardize_xy
from recipes.asl_alphabet.script import Clip
from recipes.asl_alphabet.tracking import Arrays
from signlens.core.arrays import Floats
from signlens.core.landmarks import PALM, compute_palm_size, normalize_points

MIN_LETTER_DISTANCE = 0.28  # between outputs of `standardize_xy`; a nearer hand may really be that letter
MIN_HOLD_SECONDS = 0.6
MAX_HOLD_SPEED = 1.0  # palm lengths a second


def select_non_letters(sources: list[Arrays], letters: LabeledPoses, count: int) -> LabeledPoses:
    """Return up to `count` hands of each source that are far from every one of `letters`."""
    references = standardize_xy(np.concatenate([letters.poses, letters.poses * MIRROR]))
    parts = []
    for index, source in enumerate(sources):
        hands = source["hands"][_find_tracked(source["hands"])]
        poses = normalize_points(hands[:: 1 + len(hands) // count])
        poses[compute_chirality(poses) < 0] *= MIRROR
        chunks = np.array_split(standardize_xy(poses), 1 + len(poses) // 500)
        similarities = np.concatenate([(chunk @ references.T).max(axis=1) for chunk in chunks])
        is_far = 2 - 2 * similarities > MIN_LETTER_DISTANCE**2
        parts.append(LabeledPoses.create(poses[is_far], "", f"other-signing-{index}"))
    return LabeledPoses.concatenate(parts)


def select_clips(source: Arrays, compute_letter_probability: Callable[[Floats], Floats]) -> list[Clip]:
    """Return the clips of `source`, without those in which one hand alone holds a letter."""
    return [clip for clip in _iterate_clips(source) if not _has_held_letter(clip, compute_letter_probability)]


def _iterate_clips(source: Arrays) -> Iterator[Clip]:
    for hands, fps in zip(
        np.split(source["hands"], source["lengths"].cumsum()[:-1]), source["fps"], strict=True
    ):
        is_tracked = _find_tracked(hands)
        if is_tracked.sum(axis=0).max() < 4:
            continue
        centers = np.where(is_tracked[..., np.newaxis], hands[..., PALM, :2].mean(axis=2), np.nan)
        size = np.median(compute_palm_size(hands[is_tracked]))
        heights = (np.nanmax(centers[..., 1]) - centers[..., 1]) / size
        active = int(np.nansum(1 + heights, axis=0).argmax())
        frames = np.flatnonzero(is_tracked[:, active])
        origin = np.append(np.median(centers[frames, active], axis=0), 0)
        points = (hands[frames, active] - origin) / size
        axes = MIRROR if np.median(compute_chirality(points)) < 0 else np.abs(MIRROR)
        other_hand = (centers[frames, 1 - active] - origin[:2]) / size
        yield Clip((frames - frames[0]) / fps, (points * axes).astype(np.float32), other_hand * axes[:2])


def _has_held_letter(clip: Clip, compute_letter_probability: Callable[[Floats], Floats]) -> bool:
    if clip.times[-1] < MIN_HOLD_SECONDS:
        return False
    later = np.searchsorted(clip.times, clip.times + 0.19).clip(max=len(clip.times) - 1)
    distances = np.linalg.norm(clip.points[later, :, :2] - clip.points[..., :2], axis=2).mean(axis=1)
    is_still = distances < MAX_HOLD_SPEED * (clip.times[later] - clip.times)
    is_alone = ~(clip.other_hand[:, 1] < clip.points[:, 0, 1] + 1)  # absent, or well below
    is_held = is_still & is_alone & (compute_letter_probability(clip.points) > 0.6)
    return bool(np.gradient(clip.times)[is_held].sum() >= MIN_HOLD_SECONDS)


def _find_tracked(hands: Floats) -> np.ndarray:
    return np.nan_to_num(np.ptp(hands[..., PALM, :2], axis=-2).sum(axis=-1)) > 0
