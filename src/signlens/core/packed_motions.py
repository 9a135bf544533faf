"""`Label.motion` for a large vocabulary, stored as tensors: as JSON, it would take seconds to load."""

from collections.abc import Mapping, Sequence

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.manifest import Label

_POINTS = "motions.points"
_LAYOUT = "motions.layout"
_UNITS_PER_PALM_LENGTH = 40


def pack_motions(motions: Sequence[Floats]) -> dict[str, np.ndarray]:
    """Return the assets for `motions`: one (frames, hands, 21, 2) in palm lengths for each label."""
    shapes = np.array([motion.shape[:2] for motion in motions])
    hand_counts = shapes.prod(axis=1)
    points = np.concatenate([motion.reshape(-1, 21, 2) for motion in motions]) * _UNITS_PER_PALM_LENGTH
    # Differences between consecutive points are small, so the model file compresses them well.
    return {
        _POINTS: np.diff(points.round(), axis=1, prepend=0).astype(np.int16),
        _LAYOUT: np.column_stack([hand_counts.cumsum() - hand_counts, shapes]).astype(np.int32),
    }


def unpack_motion(label: Label, label_index: int, assets: Mapping[str, np.ndarray]) -> Label:
    """Return `label` with its `motion` from `assets`, or unchanged if they hold none."""
    if _LAYOUT not in assets:
        return label
    start, frame_count, hand_count = assets[_LAYOUT][label_index].tolist()
    points = assets[_POINTS][start : start + frame_count * hand_count].cumsum(axis=1) / _UNITS_PER_PALM_LENGTH
    frames = points.reshape(frame_count, hand_count, 21, 2).tolist()
    motion = [[list(map(tuple, hand)) for hand in hands] for hands in frames]
    return label.model_copy(update={"motion": motion})
