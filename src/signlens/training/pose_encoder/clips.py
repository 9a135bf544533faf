"""Training clips in a common coordinate system, and the span of each in which the sign is made."""

from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.pose_windows import State
from signlens.networks.pose_features import PALM_POINTS, PALM_SIZE

_TYPICAL_POSITION = (-0.5, 0.9, 0.0)  # of a signing hand, in face widths from the face
_MAX_GAP_FRAMES = 9  # as the tracker's resampling, which interpolates over 0.65 s
_TRANSITION_SPEED = 0.15  # face widths a frame; a hand that rises or falls faster is in transit


@dataclass(frozen=True, eq=False)
class TrainingClip:
    hands: Floats
    """(T, 2, 21, 3) at 15 frames a second: dominant hand first, in face widths from the face's centre."""
    span: tuple[int, int]
    """The first and last frame of the sign, without the hands' rise and fall."""
    class_indices: tuple[int, ...] = ()
    """The clip's class, then other classes that have the same sign."""
    state: State = State.SIGN
    signer: str = ""
    has_face: bool = True
    sampling_weight: float = 1.0


def measure_palm_sizes(hands: Floats) -> Floats:
    """(...) for `hands` (..., 21, 3)."""
    sizes: Floats = 2.2 * np.sqrt(hands[..., PALM_POINTS, :].var(axis=-2).sum(axis=-1))
    return sizes


def mirror_hands(hands: Floats) -> Floats:
    """Reflect `hands` (T, 2, 21, 3) about x = 0, which also swaps right and left."""
    return hands[:, ::-1] * np.array([-1, 1, 1], np.float32)


def create_clip(hands: Floats, face: Floats) -> TrainingClip | None:
    """Normalize `hands` (T, 2, 21, 3), right then left, by `face` (x, y, width), which may be NaN.

    Returns None if fewer than two frames have a hand.
    """
    hands = hands.astype(np.float32)
    hands[~(measure_palm_sizes(hands) > 0) | ~np.isfinite(hands).all(axis=(2, 3))] = np.nan
    hands = _interpolate_gaps(hands)
    is_present = ~np.isnan(hands[:, :, 0, 0])
    if is_present.any(axis=1).sum() < 2:
        return None
    has_face = bool(np.isfinite(face).all())
    if has_face:
        hands = (hands - np.array([face[0], face[1], 0], np.float32)) / np.float32(face[2])
    else:
        hands = hands * (PALM_SIZE / np.median(measure_palm_sizes(hands[is_present])))
    right_activity, left_activity = _measure_activity(hands)
    if left_activity > 1.3 * right_activity:
        hands = mirror_hands(hands)
    if not has_face:
        offset = np.nanmedian(hands[:, 0, 9], axis=0)
        hands = hands + ((_TYPICAL_POSITION - offset) * (1, 1, 0)).astype(np.float32)
    return TrainingClip(hands, find_sign_span(hands), has_face=has_face)


def find_sign_span(hands: Floats) -> tuple[int, int]:
    """The first and last frame of `hands` (T, 2, 21, 3) between the rise from rest and the return to it."""
    depths = np.nan_to_num(hands[:, :, 9, 1], nan=np.inf).min(axis=1)  # of the higher hand; y points down
    present = np.flatnonzero(np.isfinite(depths))
    top, rest = depths[present].min(), max(depths[present[0]], depths[present[-1]])
    raised = np.flatnonzero(depths <= top + max(0.7 * (rest - top), 0.5))
    start, end = int(raised[0]), int(raised[-1])
    max_trim = (end - start) // 4
    with np.errstate(invalid="ignore"):
        velocities = np.diff(depths)
    rise = np.cumprod(velocities[start : start + max_trim] < -_TRANSITION_SPEED).sum()
    fall = np.cumprod(velocities[end - max_trim : end][::-1] > _TRANSITION_SPEED).sum()
    # The last fast frame of a fall is kept, since many signs end with a downward stroke.
    return start + int(rise), end - max(int(fall) - 1, 0)


def resample_span(clip: TrainingClip, frame_count: int) -> Floats:
    """(frame_count, 2, 21, 3): the nearest frames, evenly spaced over `clip.span`."""
    return clip.hands.take(np.linspace(*clip.span, frame_count).round().astype(int), axis=0)


def synthesize_idle_clips(
    clips: list[TrainingClip], count: int, rng: np.random.Generator
) -> list[TrainingClip]:
    """Background clips: a hand from outside a sign's span that rests or wanders."""
    idle_clips = []
    for index in rng.integers(len(clips), size=count):
        clip = clips[index]
        present = np.flatnonzero(~np.isnan(clip.hands[:, :, 0, 0]).all(axis=1))
        frame = clip.hands[rng.choice(present[[0, -1]])]
        frame_count = int(rng.integers(15, 60))
        velocities = rng.normal(size=(frame_count // 6 + 2, 2, 1, 3)) * rng.choice([0.002, 0.01, 0.04])
        path = velocities.repeat(6, axis=0)[:frame_count].cumsum(axis=0) * (1, 1, 0)
        hands = frame + path + (rng.normal(0, 0.3), rng.uniform(-1.2, 0.5), 0)
        idle_clip = TrainingClip(hands.astype(np.float32), (0, frame_count - 1), state=State.BACKGROUND)
        idle_clips.append(replace(idle_clip, signer="idle"))
    return idle_clips


def _measure_activity(hands: Floats) -> Floats:
    """(2,): for each hand, its fingertips' path length plus a little for each frame in which it is raised."""
    speeds = np.linalg.norm(np.diff(hands[:, :, 4::4, :2], axis=0), axis=-1).mean(axis=-1).clip(max=0.4)
    heights = (np.nanmean(hands[:, :, 9, 1]) - hands[:, :, 9, 1]).clip(-0.6, 0.6)
    activity: Floats = np.nansum(speeds, axis=0) + np.nansum(0.1 + 0.15 * heights, axis=0)
    return activity


def _interpolate_gaps(hands: Floats) -> Floats:
    for side in range(2):
        present = np.flatnonzero(~np.isnan(hands[:, side, 0, 0]))
        for index in np.flatnonzero((np.diff(present) > 1) & (np.diff(present) <= _MAX_GAP_FRAMES)):
            first, last = present[index : index + 2]
            hands[first : last + 1, side] = np.linspace(
                hands[first, side], hands[last, side], last - first + 1
            )
    return hands
