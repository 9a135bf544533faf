"""The pose encoder's input window and output states, which training and reading share."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from signlens.core.arrays import Floats

WINDOW_FRAMES = 48
"""At POSE_FPS."""
STEP_FRAMES = 2
"""Frames for each output step."""


class State(IntEnum):
    BACKGROUND = 0
    SIGN = 1
    FINGERSPELLING = 2


def stack_windows(sequences: Sequence[Floats]) -> Floats:
    """Center each of `sequences` (T, ...) in a window of NaN, giving (N, WINDOW_FRAMES, ...) in float32.

    A longer sequence is subsampled to fit.
    """
    windows = np.full((len(sequences), WINDOW_FRAMES, *sequences[0].shape[1:]), np.nan, np.float32)
    for window, sequence in zip(windows, sequences, strict=True):
        frame_count = min(len(sequence), WINDOW_FRAMES)
        start = (WINDOW_FRAMES - frame_count) // 2
        frame_indices = np.linspace(0, len(sequence) - 1, frame_count).round().astype(int)
        window[start : start + frame_count] = sequence[frame_indices]
    return windows
