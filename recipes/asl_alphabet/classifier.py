"""Trains the two MLPs of a handshape head on many signers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from recipes.asl_alphabet.poses import MIRROR, LabeledPoses
from signlens.core.arrays import Floats, Ints
from signlens.core.landmarks import normalize_points
from signlens.core.mlp import Mlp
from signlens.pose.features import CONTEXT_SIZE
from signlens.recognizers.handshape_head import build_embedding_inputs, build_landmark_inputs
from signlens.training.augmentation.pose import augment_poses
from signlens.training.mlp import train_mlp

BACKGROUND_FRACTION = 0.14
FLAT_FRACTION = 0.3  # of the hands are trained without depth, which many landmark files lack
ROWS_PER_STEP = 120  # augmenting a row costs more than training on it, so each is used about twice
ROWS_PER_CHUNK = 20_000
ASPECT_RATIO_STD = 0.1
MAX_JITTER = 0.04  # in palm lengths


@dataclass(frozen=True)
class TrainingSet:
    samples: LabeledPoses
    weights: Floats
    """(n,), which balance the signers of each label."""
    negatives: LabeledPoses

    def train_mlp(
        self, labels: Sequence[str], step_count: int, hidden_sizes: tuple[int, ...] = (256, 256)
    ) -> Mlp:
        """Return the landmark MLP, whose last output is the background."""
        rng = np.random.default_rng(0)
        chunks = [
            self._sample_inputs(labels, ROWS_PER_CHUNK, rng)
            for _ in range(math.ceil(ROWS_PER_STEP * step_count / ROWS_PER_CHUNK))
        ]
        features, classes = (np.concatenate(column) for column in zip(*chunks, strict=True))

        def sample_batch(count: int) -> tuple[Floats, Floats]:
            rows = rng.integers(len(classes), size=count)
            return features[rows], np.eye(len(labels) + 1, dtype=np.float32)[classes[rows]]

        return train_mlp(sample_batch, rng, hidden_sizes=hidden_sizes, step_count=step_count)

    def _sample_inputs(self, labels: Sequence[str], count: int, rng: Generator) -> tuple[Floats, Ints]:
        """Return the landmark MLP's inputs for `count` augmented hands, and their classes."""
        negative_count = round(BACKGROUND_FRACTION * count)
        signs = self.samples[_sample_rows(self.weights, count - negative_count, rng)]
        negatives = self.negatives[_sample_rows(self.negatives.compute_weights(), negative_count, rng)]
        classes = _find_classes(signs, labels)
        poses = np.concatenate([signs.poses, negatives.poses])
        order = rng.permutation(count)
        poses = augment_poses(poses[order], rng)
        poses[::2] = augment_poses(poses[::2], rng)  # heavier tails generalize better to new signers
        poses[..., 0] *= rng.lognormal(0, ASPECT_RATIO_STD, (count, 1))
        poses += rng.standard_normal(poses.shape, np.float32) * rng.uniform(0, MAX_JITTER, (count, 1, 1))
        # Either handedness: the tracker mistakes it, and flat landmarks do not show it.
        poses[rng.random(count) < 0.5] *= MIRROR
        poses[rng.random(count) < FLAT_FRACTION, :, 2] = 0
        return (
            build_landmark_inputs(normalize_points(poses), np.zeros((count, CONTEXT_SIZE))),
            np.append(classes, np.full(negative_count, len(labels)))[order],
        )


def train_embedding_mlp(
    samples: LabeledPoses, embeddings: Floats, weights: Floats, labels: Sequence[str], step_count: int
) -> Mlp:
    rng = np.random.default_rng(0)
    classes = _find_classes(samples, labels)

    def sample_batch(count: int) -> tuple[Floats, Floats]:
        rows = _sample_rows(weights, count, rng)
        poses = augment_poses(samples.poses[rows], rng)
        inputs = build_embedding_inputs(poses, embeddings[rows], np.zeros((count, CONTEXT_SIZE)))
        return inputs, np.eye(len(labels), dtype=np.float32)[classes[rows]]

    return train_mlp(sample_batch, rng, hidden_sizes=(128,), step_count=step_count, input_noise=0.3)


def compute_logits(mlp: Mlp, points: Floats) -> Floats:
    """Return (n, labels + 1) for `points` (n, 21, 3). The last is the background's log-odds."""
    logits = mlp(build_landmark_inputs(normalize_points(points), np.zeros((len(points), CONTEXT_SIZE))))
    logits[:, -1] -= np.logaddexp.reduce(logits[:, :-1], axis=1)
    return logits


def _find_classes(samples: LabeledPoses, labels: Sequence[str]) -> Ints:
    names, indices = np.unique(samples.labels, return_inverse=True)
    return np.array([labels.index(name) for name in names])[indices]


def _sample_rows(weights: Floats, count: int, rng: Generator) -> Ints:
    return rng.choice(len(weights), count, p=weights / weights.sum())
