"""Synthesizes the keyframes of signing that is not spelling."""

import numpy as np

from recipes.asl_alphabet.signer import Signer
from signlens.training.augmentation.pose import compute_rotation_matrices


def replay_other_signing(signer: Signer) -> None:
    rng = signer.rng
    start = signer.time
    sources = signer.corpus.other_signing
    weights = np.sqrt([len(clips) for clips in sources])
    for _ in range(rng.choice([1, 1, 2, 3])):
        clips = sources[rng.choice(len(sources), p=weights / weights.sum())]
        clip = clips[rng.integers(len(clips))]
        times = clip.times * rng.lognormal(0, 0.3)
        # Sparse keyframes remove the recording's own noise, which would identify it as real.
        sampled_indices = np.unique(np.floor(times / rng.uniform(0.08, 0.16)), return_index=True)[1]
        is_one_handed = rng.random() < 0.1
        for index, step in zip(
            sampled_indices,
            np.diff(times[sampled_indices], prepend=times[0] - rng.uniform(0.15, 0.4)),
            strict=True,
        ):
            position = np.append(clip.points[index, 0, :2], 0)
            other_hand = None if is_one_handed else clip.other_hand[index]
            signer.add_keyframe(step, clip.points[index], position, other_hand=other_hand)
    signer.lower_hand()
    signer.script.other_signing_spans.append((start, signer.time))


def move_handshape(signer: Signer) -> None:
    """A word sign with a letter's handshape: it travels, oscillates or twists, or uses both hands."""
    rng = signer.rng
    start = signer.time
    pose = signer.sample_pose(rng.choice(list("AABBBCDDDEFGHIKLNOPQRSSTUVWXY")))
    position = rng.normal(0, (0.7, 0.7, 0.05))
    is_two_handed = rng.random() < 0.4
    other_offset = rng.normal((1.2, 0.2), (0.7, 0.5))
    other_gain = rng.choice([0, 1]) * np.array([rng.choice([-1, 1]), rng.choice([-1, 1, 1])])
    angle = rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), np.sin(angle), rng.normal(0, 0.1)])
    is_oscillating = rng.random() < 0.6
    amplitude = rng.uniform(0.35, 1.2) if is_oscillating else rng.uniform(0.7, 1.3)
    twist = rng.normal(0, 0.45, 3)
    step = rng.uniform(0.12, 0.3)
    signer.raise_hand(pose, position, may_hesitate=False)
    for index in range(1, rng.integers(5, 9) if is_oscillating else rng.integers(3, 5)):
        phase = index % 2 if is_oscillating else index
        motion = phase * amplitude * direction + rng.normal(0, (0.1, 0.1, 0.01))
        other_hand = position[:2] + other_offset + other_gain * motion[:2] if is_two_handed else None
        rotated = pose @ compute_rotation_matrices(min(phase, 1.5) * twist)
        signer.add_keyframe(step, rotated, position + motion, other_hand=other_hand)
    signer.lower_hand()
    signer.script.other_signing_spans.append((start, signer.time))


def rest_hand(signer: Signer) -> None:
    start = signer.time
    signer.raise_hand(signer.sample_rest_pose(), signer.rng.normal(0, (1, 1, 0.05)), may_hesitate=False)
    signer.hold_handshape(signer.rng.uniform(0.3, 3))
    signer.lower_hand()
    signer.script.other_signing_spans.append((start, signer.time))
