"""The labels, data and settings of asl-alphabet."""

import string

import numpy as np

from recipes.asl_alphabet.assembly import EmbeddedPoses, create_typical_pose, load_embedded_poses, train_model
from recipes.asl_alphabet.corpus import build_training_set
from recipes.asl_alphabet.poses import LabeledPoses
from recipes.asl_alphabet.sources import (
    ACTIONS,
    LETTER_BY_DIGIT,
    STATIC_LETTERS,
    VIEW_COUNTS,
    list_credits,
    load_letters,
    load_tracked_poses,
)
from recipes.asl_alphabet.stroke_motion import STROKE_PATHS
from recipes.asl_alphabet.variants import synthesize_variants
from signlens.core.arrays import Floats
from signlens.core.manifest import Label, Manifest, Stroke
from signlens.model import Model
from signlens.recognizers.handshape_head import HandsConfig

DESCRIPTION = "ASL fingerspelling, A to Z. J and Z are read from their motion; a photo cannot show Z."
STEP_COUNT = 6000
CONFIG = HandsConfig(
    embedding_weight=0.5,
    temperature=0.8,
    reference_palm_size=0.15,
    box_margins=(0.219, 0.159, 0.243, 0.114),  # the median of asl-letters-yolo's training boxes
)
THRESHOLD = 0.2
EMBEDDED_VARIANT_WEIGHT = 0.2  # of a letter's variants against its photos, for the embedding MLP
STROKES = {
    "J": Stroke(finger=4, path=STROKE_PATHS["J"], onset_labels=["I"]),
    "Z": Stroke(finger=1, path=STROKE_PATHS["Z"], onset_labels=["D", "X"]),
}
FINGERS_OVER_THUMB = {"T": 1, "N": 2, "M": 3}


def build_alphabet() -> Model:
    letters = load_letters()
    variants = synthesize_variants(letters, np.random.default_rng(0))
    # 1 is too near a D to be a negative.
    other_digits = load_tracked_poses("asl-digits").select_labels("34578")
    labels = [_create_letter(name, letters) for name in string.ascii_uppercase]
    for name, action in zip(ACTIONS, ("delete", "space"), strict=True):
        pose = create_typical_pose(letters.select_labels([name]).poses)
        labels.append(Label(name=name, action=action, optional=True, pose=pose))
    manifest = Manifest(
        name="asl-alphabet",
        description=DESCRIPTION,
        config=CONFIG,
        labels=labels,
        is_fingerspelling=True,
        threshold=THRESHOLD,
        credits=list_credits(),
    )
    training_set = build_training_set(letters, variants, other_digits.poses)
    return train_model(manifest, training_set, _build_embedded_poses(variants), STEP_COUNT)


def _build_embedded_poses(variants: LabeledPoses) -> EmbeddedPoses:
    photographed, embeddings = load_embedded_poses(list(VIEW_COUNTS))
    is_digit = np.char.isdigit(photographed.labels)
    labels = np.array([LETTER_BY_DIGIT.get(label, label) for label in photographed.labels.tolist()])
    is_kept = np.isin(labels, [*STATIC_LETTERS, "J", *ACTIONS])
    signers = np.where(is_digit, "asl-digits", photographed.signers)
    photographed = LabeledPoses(photographed.poses, labels, signers)[is_kept]
    embeddings = embeddings[is_kept]
    # A variant has no image. It takes the embedding of the most similar photographed hand of any label, so
    # that the embedding MLP does not overrule the landmark MLP on forms that the photos lack.
    variants = variants[::3]
    references = _rotate_upright(photographed.poses)
    chunks = np.array_split(_rotate_upright(variants.poses), 20)
    nearest = np.concatenate([(chunk @ references.T).argmax(axis=1) for chunk in chunks])
    return EmbeddedPoses(
        LabeledPoses.concatenate([photographed, variants]),
        np.concatenate([embeddings, embeddings[nearest]]),
        np.append(photographed.compute_weights(), EMBEDDED_VARIANT_WEIGHT * variants.compute_weights()),
    )


def _rotate_upright(poses: Floats) -> Floats:
    """Return x and y (n, 42) with unit norm, rotated as the hand network's crop is."""
    points = poses[..., 0] + 1j * poses[..., 1]
    points = (points - points.mean(axis=1, keepdims=True)) * np.conj(points[:, [9]] - points[:, [0]])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.hstack([points.real, points.imag])


def _create_letter(name: str, letters: LabeledPoses) -> Label:
    stroke = STROKES.get(name)
    poses = letters.select_labels([stroke.onset_labels[0] if stroke else name]).poses
    # The menu's pose should show what tells these two from A and T.
    if name == "S":
        poses = poses[np.argsort(poses[:, 4, 0] - poses[:, 10, 0])[: len(poses) // 4]]
    if name == "E":
        poses = poses[np.argsort(poses[:, 12, 1] - poses[:, 4, 1])[: len(poses) // 3]]
    return Label(
        name=name,
        pose=create_typical_pose(poses),
        stroke=stroke,
        fingers_over_thumb=FINGERS_OVER_THUMB.get(name, 0),
    )
