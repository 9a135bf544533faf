"""Synthesizes the keyframes of fingerspelled words."""

import string

import numpy as np
from numpy.random import Generator

from recipes.asl_alphabet.script import Corpus, Letter
from recipes.asl_alphabet.signer import Signer, blend_poses
from recipes.asl_alphabet.stroke_motion import STROKE_PATHS, sample_stroke
from signlens.core.arrays import Floats
from signlens.training.augmentation.pose import compute_rotation_matrices

# A longer hold before a stroke is a letter to the network, which cannot wait for it. The decoder removes it.
MAX_STROKE_ONSET_SECONDS = 0.35
FISTS = "AEMNST"
# Vowels are more frequent, as in words. The strokes are too, since they need the most examples.
LETTER_WEIGHTS = np.array(
    [2.5 if letter in "AEIO" else 1.8 if letter in "JZ" else 1 for letter in string.ascii_uppercase]
)


class Speller(Signer):
    """A signer with one style of spelling, at `rate` letters a second."""

    def __init__(self, corpus: Corpus, rng: Generator, rate: float) -> None:
        super().__init__(corpus, rng)
        self._period = 1 / rate
        self._transition = min(self._period * rng.uniform(0.35, 0.85), rng.lognormal(-1, 0.45))
        self.smoothing = float(np.clip(self._transition * rng.uniform(0.15, 0.4), 0.02, 0.09))
        self._release_probability = rng.choice([0.05, 0.3, 0.9]) * min(1, self._period / 0.7) ** 2
        self._settling_probability = rng.choice([0.05, 0.3, 0.6]) * min(1, self._period / 0.7) ** 2
        self._offset_std = rng.lognormal(-2.5, 0.6)
        self._pulse = rng.normal(0, (0.08, 0.15, 0.05)) * (rng.random() < 0.3 and rate < 3.5)
        self._drift = rng.normal(0, (0.08, 0.03, 0.005))
        self._origin = np.zeros(3)

    def spell_word(self, text: str | None = None) -> None:
        rng = self.rng
        text = text or self._sample_text()
        self._origin = rng.normal(0, (0.4, 0.4, 0.05))
        letters: list[Letter] = []
        for index, label in enumerate(text):
            hold = max(0.01, self._period * rng.lognormal(0, 0.3) - self._transition)
            if index in (0, len(text) - 1):
                hold += rng.lognormal(-2, 0.8)
            if len(text) == 1:
                hold = max(hold, rng.uniform(0.35, 1.5)) + 8 * (rng.random() < 0.05)
            self._origin = self._origin + self._drift
            is_double = index > 0 and label == text[index - 1] and label not in STROKE_PATHS
            if is_double:
                self._repeat_letter()
            else:
                pose = self.sample_pose({"J": "I", "Z": rng.choice(list("DDDX"))}.get(label, label))
                offset = rng.normal(0, self._offset_std + 0.25 * (label in "GHPQ"), 3) * (1, 1, 0.25)
                position = self._origin + offset
                is_settling = rng.random() < self._settling_probability
                arrival = self._approximate_handshape(pose, position) if is_settling else (pose, position)
                if index == 0:
                    self.raise_hand(*arrival)
                else:
                    self._change_handshape(*arrival, {label, text[index - 1]} <= set(FISTS))
                if is_settling:
                    self.add_keyframe(rng.uniform(0.15, 0.4 + 0.2 * min(2, self._period)), pose, position)
            if label in STROKE_PATHS:
                letters += self._draw_stroke(label, hold)
            else:
                letters.append(Letter(label, self.time, self.time + hold))
                self.hold_handshape(hold, label)
        self.script.words.append(letters)
        self.lower_hand()

    def _change_handshape(self, pose: Floats, position: Floats, must_open: bool) -> None:
        rng = self.rng
        last = self.script.keyframes[-1]
        duration = self._transition * rng.lognormal(0, 0.25)
        midpoint = (last.position + position) / 2 - self._pulse
        if rng.random() < self._release_probability:
            # Learners relax between letters, and pass slowly through shapes that they do not mean.
            neutral = (
                self.sample_rest_pose() if rng.random() < 0.5 else self.sample_pose(rng.choice(list("BCAS")))
            )
            neutral = blend_poses((last.pose, pose)[rng.integers(2)], neutral, rng.uniform(0.4, 1))
            self.add_keyframe(0.7 * duration, neutral, midpoint + rng.normal((0, 0.1, 0), (0.15, 0.2, 0.03)))
            self.hold_handshape(min(0.5, rng.uniform(0, 0.25) * self._period) * (rng.random() < 0.5))
            duration *= 0.7
        elif must_open or self._pulse.any():
            # Between two fists the fingers lift to let the thumb pass.
            opening = rng.uniform(0.1, 0.5) * must_open
            middle = blend_poses(blend_poses(last.pose, pose, 0.5), self.sample_pose("B"), opening)
            duration /= 2
            self.add_keyframe(duration, middle, midpoint)
        self.add_keyframe(duration, pose, position)

    def _approximate_handshape(self, pose: Floats, position: Floats) -> tuple[Floats, Floats]:
        """Return the pose and position that a learner reaches first, and then corrects."""
        rng = self.rng
        other = self.script.keyframes[-1].pose if rng.random() < 0.5 else self.sample_rest_pose()
        fractions = np.append(0, (rng.uniform(0, 0.7, 5) * (rng.random(5) < 0.5)).repeat(4))[:, np.newaxis]
        rotation = compute_rotation_matrices(rng.normal(0, 0.25, 3))
        return blend_poses(pose, other, fractions) @ rotation, position + rng.normal(0, (0.15, 0.2, 0.03))

    def _repeat_letter(self) -> None:
        rng = self.rng
        last = self.script.keyframes[-1]
        duration = max(0.18, self._transition * rng.lognormal(0.1, 0.25))
        kind = rng.choice(["slide", "bounce", "release"], p=[0.45, 0.3, 0.25])
        shift = np.zeros(3)
        if kind == "slide":
            shift = rng.normal(0, (0, 0.1, 0.02))
            shift[0] = rng.uniform(0.45, 1.3) * rng.choice([-1, -1, -1, 1])
            arc = (0, -rng.uniform(0, 0.25), 0)
            self.add_keyframe(duration / 2, last.pose, last.position + shift / 2 + arc)
        elif kind == "bounce":
            bounce = rng.uniform(0.35, 0.8) * np.array(
                [rng.normal(0, 0.3), rng.choice([-1, 1]), rng.normal(0, 0.2)]
            )
            self.add_keyframe(duration / 2, last.pose, last.position + bounce)
        else:
            # The fingers move toward whichever of an open hand and a fist is further away.
            extremes = [self.sample_pose("B"), self.sample_pose("S")]
            extreme = max(extremes, key=lambda pose: np.abs(pose - last.pose).sum())
            self.add_keyframe(
                duration / 2, blend_poses(last.pose, extreme, rng.uniform(0.5, 1)), last.position
            )
        self._origin = self._origin + shift
        self.add_keyframe(duration / 2, last.pose, last.position + shift)

    def _draw_stroke(self, label: str, hold: float) -> list[Letter]:
        rng = self.rng
        onset_seconds = hold * rng.uniform(0, 0.6)
        letters = []
        if onset_seconds > MAX_STROKE_ONSET_SECONDS:
            letters.append(Letter({"J": "I", "Z": "D"}[label], self.time, self.time + onset_seconds, True))
        self.hold_handshape(onset_seconds)
        first = self.script.keyframes[-1]
        duration = min(1.5, self._period) ** 0.5 * rng.lognormal(-0.1, 0.25) * {"J": 0.75, "Z": 1.1}[label]
        if rng.random() < 0.2:
            clips = self.corpus.stroke_clips[label]
            poses = clips[rng.integers(len(clips))][1:]
            poses = poses / np.linalg.norm(poses[0, 9] - poses[0, 0])
            wrists = poses[:, 0, :2] - poses[0, 0, :2]
        else:
            poses, wrists = sample_stroke(label, first.pose, min(1, self._period / 0.5) ** 0.5, rng)
        steps = rng.lognormal(0, 0.25, len(poses) - 1)
        for step, pose, wrist in zip(duration * steps / steps.sum(), poses[1:], wrists[1:], strict=True):
            self.add_keyframe(step, pose, first.position + np.append(wrist, 0))
        letters.append(Letter(label, self.time, self.time))
        self.hold_handshape(
            hold * rng.uniform(0, 0.6) + rng.uniform(0, 1.5) * (rng.random() < 0.2) * min(1, hold)
        )
        return letters

    def _sample_text(self) -> str:
        rng = self.rng
        length = 1 if rng.random() < 0.2 else rng.integers(2, min(11, 4 + 3 / self._period))
        letters = rng.choice(list(string.ascii_uppercase), length, p=LETTER_WEIGHTS / LETTER_WEIGHTS.sum())
        for index in np.flatnonzero(rng.random(length - 1) < 0.015):
            letters[index + 1] = letters[index]
        return "".join(letters)
