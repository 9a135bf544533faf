"""The movements that all synthetic signing shares."""

import numpy as np
from numpy.random import Generator

from recipes.asl_alphabet.animation import (
    Keyframe,
)
from recipes.asl_alphabet.script import Corpus, Script
from signlens.core.arrays import Floats
from signlens.pose.features import compute_palm_axes
from signlens.training.augmentation.pose import compute_rotation_matrices


class Signer:
    """One person's handshapes and habits. The methods append keyframes to `script`."""

    def __init__(self, corpus: Corpus, rng: Generator) -> None:
        self.corpus = corpus
        self.rng = rng
        tables = corpus.poses_by_signer
        self._pose_tables = [tables[index] for index in rng.permutation(len(tables))]
        self._wander_std = rng.lognormal(-2.5, 0.6) * np.array([1, 1, 0.25])
        self.script = Script()
        self.time = 0.0
        self.add_keyframe(0, self.sample_rest_pose(), self._sample_low_position(), is_visible=False)

    def raise_hand(self, pose: Floats, position: Floats, may_hesitate: bool = True) -> None:
        rng = self.rng
        if not self.script.keyframes[-1].is_visible and rng.random() < 0.3:  # the recording starts here
            if len(self.script.keyframes) == 1:
                self.script.keyframes[0] = Keyframe(self.time, pose, position)
                return
            self.add_keyframe(0.15, pose, position, is_visible=False)
            self.add_keyframe(0.1, pose, position, is_visible=False)
            self.add_keyframe(0.01, pose, position)
            return
        duration = rng.lognormal(-0.9, 0.35)
        midpoint = position + rng.uniform(0.2, 0.6) * (self.script.keyframes[-1].position - position)
        rising_pose = (pose, self.sample_rest_pose(), self.sample_pose(rng.choice(list("ABCEOS"))))[
            rng.integers(3)
        ]
        self.add_keyframe(
            duration / 2, rising_pose @ compute_rotation_matrices(rng.normal(0, 0.3, 3)), midpoint
        )
        if may_hesitate and rng.random() < 0.2:
            self.add_keyframe(
                duration / 2, self.sample_rest_pose(), position + rng.normal(0, (0.2, 0.2, 0.02))
            )
            self.hold_handshape(rng.uniform(0, 0.8))
        self.add_keyframe(duration / 2, pose, position)

    def lower_hand(self) -> None:
        rng = self.rng
        last = self.script.keyframes[-1]
        kind = rng.choice(["cut", "leave", "rest low", "relax"], p=[0.2, 0.45, 0.2, 0.15])
        if kind == "cut":
            self.leave_view(rng.uniform(0.5, 0.8))
            return
        if kind == "relax":
            position = last.position + rng.normal((0, 0.4, 0), (0.3, 0.4, 0.03))
            self.add_keyframe(rng.uniform(0.2, 0.5), self.sample_rest_pose(), position)
            self.hold_handshape(rng.uniform(0.3, 1.2))
            return
        # A hand that drops often passes through another letter's shape.
        pose = (last.pose, self.sample_rest_pose(), self.sample_pose(rng.choice(list("ABCEOSQ"))))[
            rng.integers(3)
        ]
        low_position = self._sample_low_position() + last.position * (1, 1, 0)
        duration = rng.lognormal(-0.8, 0.35)
        fraction = rng.uniform(0.15, 0.5)
        self.add_keyframe(duration / 2, pose, last.position + fraction * (low_position - last.position))
        low_pose = pose @ compute_rotation_matrices(rng.normal((0.8, 0, 0.6), 0.5))
        self.add_keyframe(duration / 2, low_pose, low_position, is_visible=kind == "rest low")
        self.add_keyframe(rng.uniform(0.3, 1), low_pose, low_position, is_visible=kind == "rest low")

    def leave_view(self, seconds: float) -> None:
        last = self.script.keyframes[-1]
        self.add_keyframe(0.01, last.pose, last.position, is_visible=False)
        self.add_keyframe(seconds, last.pose, last.position, is_visible=False)

    def hold_handshape(self, seconds: float, label: str | None = None) -> None:
        """A long hold of the letter `label` wanders between the signer's own examples of it."""
        rng = self.rng
        first = self.script.keyframes[-1]
        step_count = 1 + int(seconds / rng.uniform(0.4, 1.2))
        position = first.position
        for _ in range(step_count):
            pose = first.pose
            if label and seconds > 0.3:
                example = self.sample_pose(label)
                if np.abs(example - pose)[:, :2].mean() < 0.2:
                    pose = blend_poses(pose, example, rng.random())
            position = position + rng.normal(0, self._wander_std) * min(1, seconds / step_count)
            self.add_keyframe(seconds / step_count, pose, position)

    def add_keyframe(
        self,
        step: float,
        pose: Floats,
        position: Floats,
        is_visible: bool = True,
        other_hand: Floats | None = None,
    ) -> None:
        self.time += max(step, 1e-3)
        self.script.keyframes.append(Keyframe(self.time, pose, position, is_visible, other_hand))

    def sample_pose(self, label: str) -> Floats:
        """From the signer's own examples or, for a letter that the signer lacks, the next signer's."""
        poses = next(table[label] for table in self._pose_tables if label in table)
        if label in self.corpus.variant_poses and self.rng.random() < 0.15:
            poses = self.corpus.variant_poses[label]
        return poses[self.rng.integers(len(poses))]

    def sample_rest_pose(self) -> Floats:
        return self.corpus.rest_poses[self.rng.integers(len(self.corpus.rest_poses))]

    def _sample_low_position(self) -> Floats:
        return np.array([self.rng.normal(0.3, 0.8), self.rng.uniform(1.8, 4.5), self.rng.normal(-0.1, 0.1)])


def blend_poses(first: Floats, second: Floats, fraction: float | Floats) -> Floats:
    """Keep the palm of `first`, and move its fingers toward those of `second` by `fraction`."""
    first_axes, second_axes = compute_palm_axes(np.stack([first, second]))
    return first + fraction * ((second - second[0]) @ second_axes.T @ first_axes + first[0] - first)
