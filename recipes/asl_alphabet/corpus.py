"""Assembles the hands that the classifier trains on, and those that spelling is synthesized from."""

from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from recipes.asl_alphabet.classifier import TrainingSet, compute_logits
from recipes.asl_alphabet.other_signing import select_clips, select_non_letters
from recipes.asl_alphabet.poses import LabeledPoses
from recipes.asl_alphabet.script import Corpus
from recipes.asl_alphabet.sources import STATIC_LETTERS, load_other_signing, load_stroke_clips
from recipes.asl_alphabet.variants import synthesize_variants
from signlens.core.arrays import Floats, sigmoid, softmax
from signlens.core.mlp import Mlp
from signlens.training.augmentation.pose import sample_negative_poses

VARIANT_WEIGHT = 0.5  # of a letter's variants, against its recorded hands
FOLD_COUNT = 5
FOLD_STEP_COUNT = 3000


def build_training_set(
    signs: LabeledPoses, variants: LabeledPoses | None, negative_poses: Floats | None = None
) -> TrainingSet:
    """The negatives are `negative_poses`, and real and synthetic hands that are far from every sign."""
    rng = np.random.default_rng(0)
    samples, weights = signs, signs.compute_weights()
    if variants:
        samples = LabeledPoses.concatenate([signs, variants])
        weights = np.append(weights, VARIANT_WEIGHT * variants.compute_weights())
        label_indices = np.unique(samples.labels, return_inverse=True)[1]
        weights /= np.bincount(label_indices, weights)[label_indices]
    references = samples[rng.permutation(len(samples))[:12_000]]
    synthetic = sample_negative_poses(references.poses, 12_000, rng)
    negatives = [
        select_non_letters(load_other_signing(), references, 12_000),
        LabeledPoses.create(synthetic, "", "synthetic"),
    ]
    if negative_poses is not None:
        negatives.append(LabeledPoses.create(negative_poses, "", "other-signs"))
    return TrainingSet(samples, weights, LabeledPoses.concatenate(negatives))


def build_folds(letters: LabeledPoses, count: int = FOLD_COUNT) -> list[tuple[Corpus, Mlp]]:
    """Return the signers of `count` folds, each with a classifier of STATIC_LETTERS that has not seen them.

    The sequence network then learns from the mistakes that a classifier makes on people it has not seen.
    """
    letters = letters.select_labels(STATIC_LETTERS)
    variants = synthesize_variants(letters, np.random.default_rng(0))
    whole = build_training_set(letters, variants)
    signers, counts = np.unique(letters.signers, return_counts=True)
    held_out_signers = [signers[counts.argsort(kind="stable")][fold::FOLD_COUNT] for fold in range(count)]
    training_sets = (
        replace(whole, weights=whole.weights * ~np.isin(whole.samples.signers, held_out))
        for held_out in held_out_signers
    )
    mlps = Parallel(n_jobs=count)(
        delayed(training_set.train_mlp)(STATIC_LETTERS, FOLD_STEP_COUNT, (192, 128))
        for training_set in training_sets
    )

    def compute_letter_probability(points: Floats) -> Floats:
        logits = compute_logits(mlps[0], points)
        return softmax(logits[:, :-1]).max(axis=1) * sigmoid(-logits[:, -1])

    other_signing = [select_clips(source, compute_letter_probability) for source in load_other_signing()]
    rest_poses = whole.negatives.poses[whole.negatives.signers != "synthetic"]
    stroke_clips = load_stroke_clips()
    return [
        (
            Corpus(
                letters[np.isin(letters.signers, held_out)], variants, rest_poses, stroke_clips, other_signing
            ),
            mlp,
        )
        for held_out, mlp in zip(held_out_signers, mlps, strict=True)
    ]
