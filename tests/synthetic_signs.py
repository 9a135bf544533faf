"""Synthetic moving signs, as rendered frames and as landmarks."""

import functools

import numpy as np

import signlens
from tests import synthetic_hands

# A handshape, and the amplitude of its horizontal and vertical oscillation in image sizes.
SIGNS = {
    "wave": ("open", (0.13, 0)),
    "pat": ("open", (0, 0.1)),
    "rock": ("horns", (0, 0)),
    "peace": ("V", (0.1, 0.1)),
    "shake": ("Y", (0.13, 0)),
}


def render_signs(names, fps=15, duration=1.6, size=90, center=(0.5, 0.55)):
    """Return (image, timestamp) for each sign in turn. A name is in SIGNS, a handshape, or None."""
    frames = []
    for name in names:
        shape, amplitude = SIGNS.get(name, (name, (0, 0)))
        for phase in np.linspace(0, 4 * np.pi, round(duration * fps)):
            image = synthetic_hands.render_hand(
                shape, position=center + np.sin(phase) * np.array(amplitude), palm_size=size
            )
            frames.append((image, len(frames) / fps))
    return frames


def write_clips(directory, names):
    """Write three clips of each sign, with different frame rates, durations and hand sizes."""
    for name in names:
        for fps, duration, size in [(10, 1.8, 80), (15, 1.4, 95), (24, 1.6, 88)]:
            synthetic_hands.save_video(
                directory / name / f"{fps}.mp4", render_signs([name], fps, duration, size)
            )
    return directory


@functools.cache
def detect_hand(shape):
    return signlens.load().read(synthetic_hands.render_hand(shape)).hands[0]


def create_landmarks(name, duration=1.6, fps=25, size=0.1):
    """Return (frames, 2, 21, 3), with NaN for the first hand."""
    shape, amplitude = SIGNS.get(name, (name, (0, 0)))
    path = np.outer(np.sin(np.linspace(0, 4 * np.pi, round(duration * fps))), [*amplitude, 0])
    points = np.full((len(path), 2, 21, 3), np.nan)
    if shape:
        hand = detect_hand(shape)
        points[:, 1] = size * (hand.points / hand.size + 5 * path[:, np.newaxis])
    return points
