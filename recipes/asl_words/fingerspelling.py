"""Synthetic fingerspelling, which teaches the encoder to tell spelling from words."""

import numpy as np

from recipes.asl_words.handshapes import HandshapePool, sample_rotation
from signlens.core.pose_windows import State
from signlens.training.pose_encoder.clips import TrainingClip

# Paths of the moving letters in face widths, as the camera sees a right hand.
_STROKES = {
    "J": [(0, 0), (0, 0.25), (0.25, 0.35), (0.35, 0.15)],
    "Z": [(0, 0), (-0.4, 0), (0, 0.4), (-0.4, 0.4)],
}


def synthesize_fingerspelling(
    letter_pools: dict[str, HandshapePool], count: int, rng: np.random.Generator
) -> list[TrainingClip]:
    return [_synthesize_word(letter_pools, rng) for _ in range(count)]


def _synthesize_word(letter_pools: dict[str, HandshapePool], rng: np.random.Generator) -> TrainingClip:
    letter_frames = np.exp(rng.uniform(np.log(2.5), np.log(18)))
    letter_count = rng.integers(3, 9) if letter_frames < 7 else rng.integers(2, 6)
    if rng.random() < 0.15:
        letter_count, letter_frames = 1, rng.uniform(10, 45)
    # In fluent spelling the wrist moves with each letter, and the fingers stop short of the full shape.
    looseness = rng.uniform(0.3, 2)
    undershoot = rng.uniform(0, 0.35) if letter_frames < 7 else 0
    position = rng.normal((-1.0, 0.5, 0), (0.55, 0.55, 0))
    scale = np.exp(rng.normal(0.1, 0.15))
    rotation = sample_rotation(rng, 0.2)
    times, keyframes = [0.0], []
    for letter in rng.choice(list(letter_pools), letter_count):
        pool = letter_pools[letter]
        index = rng.integers(len(pool.shapes))
        hand = scale * pool.shapes[index] @ pool.rotations[index] @ rotation
        if keyframes:
            hand += undershoot * (keyframes[-1] - keyframes[-1][9] - hand)
        position = position + rng.normal(0, 0.05 * looseness, 3) * (1, 1, 0)
        times[-1] += 4 if not keyframes else 1.5 + 0.3 * letter_frames * rng.random()
        for x, y in _STROKES.get(letter, [(0, 0), (0, 0)]):
            keyframes.append(
                hand @ sample_rotation(rng, 0.05 * looseness) + position + rng.normal((x, y, 0), 0.012)
            )
            times.append(times[-1] + (3 if letter in _STROKES else letter_frames * rng.uniform(0.2, 0.6)))
    times = [0.0, *times[:-1], times[-2] + 4]
    keyframes = np.array([keyframes[0] + (0.2, 1.5, 0), *keyframes, keyframes[-1] + (0.2, 1.5, 0)])
    positions = np.interp(np.arange(int(times[-1]) + 1), times, np.arange(len(times)))
    indices = positions.astype(int).clip(max=len(times) - 2)
    fractions = (positions - indices)[:, None, None]
    hands = np.full((len(positions), 2, 21, 3), np.nan, np.float32)
    hands[:, 0] = (
        keyframes[indices] + fractions**2 * (3 - 2 * fractions) * np.diff(keyframes, axis=0)[indices]
    )
    hands += rng.normal(0, 0.004, hands.shape)
    return TrainingClip(hands, (4, len(hands) - 5), state=State.FINGERSPELLING, signer="fingerspelling")
