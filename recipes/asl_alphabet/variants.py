"""Synthesizes forms of the letters that the training signers lack, from the hands that they do have.

Most of them are learners who turn C, O, G and P sideways, where fluent signers face the palm forward.
"""

import numpy as np
from numpy.random import Generator

from recipes.asl_alphabet.poses import LabeledPoses
from signlens.core.arrays import Floats
from signlens.core.landmarks import normalize_points
from signlens.pose.features import compute_palm_axes
from signlens.training.augmentation.pose import (
    compute_rotation_matrices,
    convert_bones_to_poses,
    convert_poses_to_bones,
)

# Pairs with one handshape: source, result, and the range of the index finger's degrees from upright.
ROTATED_LETTERS = [
    ("U", "H", 60, 100),
    ("H", "U", -15, 25),
    ("Q", "G", 65, 100),
    ("G", "Q", 120, 185),
    ("K", "P", 85, 170),
    ("P", "K", -10, 30),
]
VARIANT_SIZE = 800
THUMB, INDEX, MIDDLE, RING, LITTLE = range(5)
FINGERS_OVER_THUMB = {"N": [INDEX, MIDDLE], "M": [INDEX, MIDDLE, RING]}


def synthesize_variants(samples: LabeledPoses, rng: Generator) -> LabeledPoses:
    """Return VARIANT_SIZE poses of each variant. Each variant counts as a signer."""
    editor = _PoseEditor(samples, rng)
    sample, face, flex = editor.sample_bones, editor.face_forward, editor.flex_fingers
    aim, tilt, flatten = editor.aim_index_finger, editor.tilt_forward, editor.flatten_depth
    variants = [(letter, face(sample(letter))) for letter in "CODXFK"]
    variants += [
        ("O", face(flatten(sample("O")))),
        ("O", face(flatten(editor.replace_fingers(sample("O"), "ES", [LITTLE])))),
        ("O", face(editor.pinch_fingers(sample("E"), 0.05, 0.3))),
        ("C", face(flatten(sample("C")))),
        ("C", face(flatten(flex(sample("C"), [THUMB, INDEX, MIDDLE, RING, LITTLE], 0.3, 0.8)))),
        ("G", aim(flex(sample("GQ"), [INDEX], -0.2, 0.7), 60, 100)),
        ("H", aim(flex(sample("UH"), [INDEX, MIDDLE], 0, 1.2), 55, 100)),
        ("H", aim(flex(sample("U"), [INDEX, MIDDLE], 0.5, 1.3), 45, 100)),
        ("P", aim(flex(sample("K"), [MIDDLE], 0.6, 1.4), 70, 170)),
        ("P", aim(flex(sample("KV"), [MIDDLE], 0.8, 1.5), 75, 130)),
        ("Q", aim(flex(sample("GQ"), [INDEX], -0.2, 0.7), 120, 185)),
        ("K", aim(flex(sample("K"), [MIDDLE], 0.3, 1.2), 0, 30)),
        ("I", face(editor.replace_fingers(sample("I"), "A", [THUMB]))),
        ("I", face(editor.replace_fingers(sample("I"), "AT", [THUMB]))),
        ("K", face(flex(sample("K"), [MIDDLE], 0.3, 0.9))),
        ("P", tilt(face(flex(sample("K"), [MIDDLE], 0.3, 1.0)), 1.1, 2.1)),
        ("Q", tilt(face(sample("GQ")), 1.2, 2.2)),
        ("P", aim(flex(sample("K"), [MIDDLE], 0, 0.7), 110, 160)),
        ("P", aim(flatten(flex(sample("K"), [MIDDLE], 0.9, 1.9)), 75, 120)),
        ("K", editor.turn_sideways(face(sample("K")))),
        ("N", tilt(face(sample("N")), 0.6, 1.4)),
        ("M", tilt(face(sample("M")), 0.6, 1.4)),
        ("X", editor.turn_sideways(face(sample("X")))),
        ("E", editor.turn_sideways(face(sample("E")))),
    ]
    # The older M and N lay straight fingers over the thumb, and some signers let them hang from the knuckles.
    for letter, fingers in FINGERS_OVER_THUMB.items():
        variants += [
            (letter, tilt(face(flex(editor.sample_straight_fingers(letter), fingers, 1.5, 2.2)), 0, 0.7)),
            (letter, tilt(face(flex(editor.sample_straight_fingers(letter), fingers, 1.2, 1.9)), 0.7, 1.6)),
            (letter, aim(flex(editor.sample_straight_fingers(letter), fingers, 0.6, 1.5), 165, 200)),
            (letter, aim(editor.open_fist(editor.sample_straight_fingers(letter), fingers), 165, 200)),
        ]
    variants += [
        (letter, editor.rotate_in_plane(source, min_degrees, max_degrees))
        for source, letter, min_degrees, max_degrees in ROTATED_LETTERS
    ]
    return LabeledPoses.concatenate(
        [
            LabeledPoses.create(editor.apply_perspective(poses), letter, f"variant-{index}")
            for index, (letter, poses) in enumerate(variants)
        ]
    )


class _PoseEditor:
    """Works on VARIANT_SIZE hands at a time. `bones` are (VARIANT_SIZE, 5, 4, 3), in the palm's frame."""

    def __init__(self, samples: LabeledPoses, rng: Generator) -> None:
        self._samples = samples
        self._weights = samples.compute_weights()
        self._rng = rng

    def sample_bones(self, letters: str) -> Floats:
        poses = self._sample_poses(letters)
        return convert_poses_to_bones(poses @ compute_palm_axes(poses).swapaxes(1, 2))

    def sample_straight_fingers(self, letter: str) -> Floats:
        """Return an M or N whose fingers over the thumb are straight and upright."""
        bones = self.replace_fingers(self.sample_bones("U"), letter + "U", [THUMB])
        if RING in FINGERS_OVER_THUMB[letter]:
            bones[:, RING, 1:] = 0.95 * bones[:, MIDDLE, 1:]
        return bones

    def open_fist(self, bones: Floats, fingers: list[int]) -> Floats:
        """Bend the straight `fingers` forward. The tracker draws the hidden ones along them, all too long."""
        bones = self.flex_fingers(bones, fingers, 0.7, 1.5)
        hidden = slice(fingers[-1] + 1, None)
        fractions = self._rng.uniform(0.2, 0.7, (VARIANT_SIZE, 1, 1, 1))
        bones[:, hidden, 1:] += fractions * (0.9 * bones[:, [MIDDLE], 1:] - bones[:, hidden, 1:])
        bones[:, INDEX:, 1] *= self._rng.uniform(1, 1.5, (VARIANT_SIZE, 1, 1))
        return bones

    def face_forward(self, bones: Floats) -> Floats:
        return convert_bones_to_poses(bones) @ compute_palm_axes(self._sample_poses("ABEILSUVW"))

    def flatten_depth(self, bones: Floats) -> Floats:
        """The landmark network sees about half the depth of fingers that point at the camera."""
        bones[..., 2] *= self._rng.uniform(0.3, 0.65, (VARIANT_SIZE, 1, 1))
        return bones

    def pinch_fingers(self, bones: Floats, min_lift: float, max_lift: float) -> Floats:
        """Raise the fingertips by a lift in palm lengths, and put the thumb's tip under the first two."""
        lift = self._rng.uniform(min_lift, max_lift, (VARIANT_SIZE, 1, 1, 1)) * np.array([0, 1, 0.4])
        bones[:, INDEX:, 1:] += lift / 3
        tips = bones.sum(axis=2)
        offset = self._rng.normal((0.04, -0.1, -0.04), 0.04, (VARIANT_SIZE, 3))
        target = (tips[:, INDEX] + tips[:, MIDDLE]) / 2 + offset
        bones[:, THUMB, 1:] += (target - tips[:, THUMB])[:, np.newaxis] / 3
        return bones

    def replace_fingers(self, bones: Floats, letters: str, fingers: list[int]) -> Floats:
        bones[:, fingers] = self.sample_bones(letters)[:, fingers]
        return bones

    def flex_fingers(self, bones: Floats, fingers: list[int], min_angle: float, max_angle: float) -> Floats:
        """Bend `fingers` at the knuckle. Angles are in radians."""
        rotations = _rotate_about(self._rng.uniform(min_angle, max_angle, VARIANT_SIZE), axis=0)
        bones[:, fingers, 1:] = bones[:, fingers, 1:] @ rotations[:, np.newaxis]
        return bones

    def tilt_forward(self, poses: Floats, min_angle: float, max_angle: float) -> Floats:
        """Pitch the hand toward the camera, in radians, and then turn it to either side."""
        pitch = _rotate_about(self._rng.uniform(min_angle, max_angle, VARIANT_SIZE), axis=0)
        return poses @ pitch @ _rotate_about(self._rng.normal(0, 0.6, VARIANT_SIZE), axis=1)

    def apply_perspective(self, poses: Floats) -> Floats:
        """Enlarge the parts that are near the camera, and shorten the depth as the landmark network does."""
        inverse_distances = self._rng.uniform(0, 0.35, (VARIANT_SIZE, 1, 1))  # in palm lengths
        projected = poses / (1 + inverse_distances * poses[..., 2:].clip(-1, 1))
        projected[..., 2] = poses[..., 2] * self._rng.uniform(0.5, 1, (VARIANT_SIZE, 1))
        return normalize_points(projected)

    def turn_sideways(self, poses: Floats) -> Floats:
        yaw = _rotate_about(self._rng.uniform(-1.3, -0.5, VARIANT_SIZE), axis=1)
        return poses @ yaw @ _rotate_about(self._rng.uniform(0, 0.5, VARIANT_SIZE), axis=2)

    def aim_index_finger(self, bones: Floats, min_degrees: float, max_degrees: float) -> Floats:
        """Point the index finger at these degrees from upright, with any roll of the forearm about it."""
        rng = self._rng
        poses = self.face_forward(bones)
        sides = np.where(rng.random(VARIANT_SIZE) < 0.25, -1, 1)
        angles = sides * np.radians(rng.uniform(min_degrees, max_degrees, VARIANT_SIZE))
        targets = _normalize(
            np.column_stack([np.sin(angles), -np.cos(angles), rng.normal(-0.2, 0.3, VARIANT_SIZE)])
        )
        fingers = _normalize(poses[:, 8] - poses[:, 5])
        separations = np.arccos((fingers * targets).sum(axis=1, keepdims=True).clip(-1, 1))
        alignment = compute_rotation_matrices(_normalize(np.cross(fingers, targets)) * separations)
        return (
            poses
            @ alignment
            @ compute_rotation_matrices(targets * rng.normal(-0.8 * sides, 1.2)[:, np.newaxis])
        )

    def rotate_in_plane(self, letter: str, min_degrees: float, max_degrees: float) -> Floats:
        poses = self._sample_poses(letter)
        fingers = poses[:, 8] - poses[:, 5]
        sides = np.where(self._rng.random(VARIANT_SIZE) < (0.25 if min_degrees > 30 else 0), -1, 1)
        angles = sides * np.radians(self._rng.uniform(min_degrees, max_degrees, VARIANT_SIZE))
        return poses @ _rotate_about(angles - np.arctan2(fingers[:, 0], -fingers[:, 1]), axis=2)

    def _sample_poses(self, letters: str) -> Floats:
        weights = self._weights * np.isin(self._samples.labels, list(letters))
        return self._samples.poses[self._rng.choice(len(weights), VARIANT_SIZE, p=weights / weights.sum())]


def _rotate_about(angles: Floats, axis: int) -> Floats:
    return compute_rotation_matrices(np.outer(angles, np.eye(3)[axis]))


def _normalize(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
