"""Synthesizes the tracked landmarks of fingerspelling and other signing, from recorded handshapes."""

import numpy as np
from numpy.random import Generator

from recipes.asl_alphabet.animation import (
    FPS,
    Animation,
    interpolate_keyframes,
    sample_smooth_noise,
    simulate_tracker,
)
from recipes.asl_alphabet.script import Corpus, Script
from recipes.asl_alphabet.speller import Speller
from recipes.asl_alphabet.word_motion import move_handshape, replay_other_signing, rest_hand

_ACTIVITY_PROBABILITIES = {
    Speller.spell_word: 0.55,
    replay_other_signing: 0.3,
    move_handshape: 0.1,
    rest_hand: 0.05,
}


def synthesize_sequence(corpus: Corpus, frame_count: int, rng: Generator) -> tuple[Animation, Script]:
    """Return one signer's tracked hand, and what it does. The script may run past `frame_count`."""
    speller = Speller(corpus, rng, float(np.exp(rng.triangular(np.log(0.2), np.log(3), np.log(9)))))
    activities, probabilities = zip(*_ACTIVITY_PROBABILITIES.items(), strict=True)
    while speller.time < frame_count / FPS:
        rng.choice(activities, p=probabilities)(speller)
    return _animate_script(speller, frame_count), speller.script


def synthesize_word(corpus: Corpus, text: str, rate: float, rng: Generator) -> Animation:
    """Return the tracked hand of a signer who spells `text` at `rate` letters a second."""
    speller = Speller(corpus, rng, rate)
    speller.spell_word(text)
    return _animate_script(speller, round(speller.time * FPS))


def _animate_script(speller: Speller, frame_count: int) -> Animation:
    rng = speller.rng
    animation = interpolate_keyframes(speller.script.keyframes, frame_count, speller.smoothing, rng)
    if rng.random() < 0.3:
        animation = _add_idle_hand(animation, rng)
    return simulate_tracker(animation, speller.corpus.rest_poses, rng)


def _add_idle_hand(animation: Animation, rng: Generator) -> Animation:
    """Add a second hand that is in view and takes no part, usually below the signing one."""
    frame_count = len(animation.points)
    position = rng.uniform((-1, -0.5 if rng.random() < 0.2 else 1), (4, 4))
    positions = position + rng.lognormal(-2.3, 0.7) * sample_smooth_noise(
        frame_count, 2, rng.uniform(0.2, 1), rng
    )
    positions[sample_smooth_noise(frame_count, 1, 0.7, rng)[:, 0] > rng.uniform(-0.5, 2.5)] = np.nan
    other_hand = np.where(np.isnan(animation.other_hand), positions, animation.other_hand)
    return Animation(animation.points, animation.is_visible, other_hand)
