"""Trains the two MLPs of a `HandshapeHead`."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Bools, Floats, Ints
from signlens.core.manifest import Manifest
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.datasets.dataset import BACKGROUND_LABEL
from signlens.pose.features import CONTEXT_SIZE, append_contact_features
from signlens.recognizers.handshape_head import (
    HandsConfig,
    build_embedding_inputs,
    build_landmark_inputs,
    get_context_mask,
)
from signlens.training.augmentation.pose import (
    augment_poses,
    compute_nearest_distances,
    sample_negative_poses,
)
from signlens.training.handshape.samples import Samples
from signlens.training.mlp import train_mlp
from signlens.training.negative_bank import load_negative_bank

BATCH_SIZE = 256
SMALL_BATCH_SIZE = 96
MAX_SMALL_ROW_COUNT = 700  # 100 photos with their augmented views
SYNTHETIC_NEGATIVE_FRACTION = 0.15  # of a batch
BANK_NEGATIVE_FRACTION = 0.3
"""Of a batch, for up to SMALL_LABEL_COUNT labels. More labels bound each other, and need fewer negatives."""
SMALL_LABEL_COUNT = 4
MIN_BANK_DISTANCE = 0.6
"""A bank pose that is nearer to a taught pose may be the same sign."""
BACKGROUND_WEIGHT = 0.1  # of the data set's background examples, relative to all signs
SECOND_HAND_DROPOUT = 0.25
SECOND_HAND_JITTER = 0.05  # standard deviation in palm lengths; neighbouring fingertips are about 0.3 apart
IDLE_HAND_FRACTION = 0.3
"""Of the one-handed rows get another hand, so that a second hand in view does not imply a two-handed sign."""
IDLE_HAND_JITTER = 1.0  # standard deviation in palm lengths
CONTACT_GAIN = 8.0
"""Which fingertips touch often decides a two-handed sign, but it is only a few of a thousand inputs."""


def train_handshape_head(
    samples: Samples,
    manifest: Manifest,
    step_count: int,
    rng: Generator,
    initial_assets: Assets,
    on_progress: Callable[[float], None],
) -> Assets:
    """MLPs in `initial_assets` are fine-tuned. `on_progress` gets the completed fraction."""
    config = manifest.get_config(HandsConfig)
    names = [*(label.name for label in manifest.labels), BACKGROUND_LABEL]
    label_count = len(manifest.labels)
    present_names, inverse = np.unique(samples.labels, return_inverse=True)
    class_indices = np.array([names.index(name) for name in present_names])[inverse]
    is_sign = class_indices < label_count
    weights = _compute_balanced_weights(class_indices, samples.signers)
    weights[~is_sign] *= BACKGROUND_WEIGHT * label_count
    keeps_handedness = np.array([*(label.is_handedness_sensitive for label in manifest.labels), False])
    one_hot = np.eye(label_count + 1, dtype=np.float32)
    context_mask = get_context_mask(manifest)

    batch_size = SMALL_BATCH_SIZE if len(samples) <= MAX_SMALL_ROW_COUNT else BATCH_SIZE
    sample_rows = _create_sampler(weights, rng)
    sign_poses = samples.poses[_create_sampler(weights * is_sign, rng)(min(4000, 4 * step_count))]
    bank_poses = load_negative_bank().poses
    negative_pools = [
        (sample_negative_poses(sign_poses, 8 * step_count, rng), SYNTHETIC_NEGATIVE_FRACTION),
        (
            bank_poses[compute_nearest_distances(bank_poses, sign_poses) > MIN_BANK_DISTANCE],
            BANK_NEGATIVE_FRACTION * min(1, SMALL_LABEL_COUNT / label_count),
        ),
    ]

    is_one_handed = np.array([*(not label.is_two_handed for label in manifest.labels), True])[class_indices]
    pair_contexts = samples.contexts[samples.contexts[:, 1] > 0]

    def sample_contexts(rows: Ints) -> Floats:
        contexts = _add_idle_hands(samples.contexts[rows], is_one_handed[rows], pair_contexts, rng)
        contexts = _augment_contexts(contexts, keeps_handedness[class_indices[rows]], rng) * context_mask
        return (
            append_contact_features(contexts, samples.poses[rows])
            if config.uses_contact_features
            else contexts
        )

    contact_count = sample_contexts(np.zeros(1, int)).shape[1] - CONTEXT_SIZE
    input_gains = np.full(contact_count, CONTACT_GAIN, np.float32)

    def sample_landmark_batch(count: int) -> tuple[Floats, Floats]:
        rows = sample_rows(count)
        poses, targets = samples.poses[rows], one_hot[class_indices[rows]]
        for pool, fraction in negative_pools:
            if len(pool):
                replaced = np.flatnonzero(rng.random(count) < fraction)
                poses[replaced] = pool[rng.integers(len(pool), size=len(replaced))]
                targets[replaced] = one_hot[-1]
        return build_landmark_inputs(augment_poses(poses, rng), sample_contexts(rows)), targets

    assets = train_mlp(
        sample_landmark_batch,
        rng,
        hidden_sizes=(256, 128),
        step_count=step_count,
        batch_size=batch_size,
        input_gains=input_gains,
        initial_mlp=Mlp.from_assets(initial_assets, "landmark_mlp") if initial_assets else None,
        on_progress=lambda fraction: on_progress(0.7 * fraction),
    ).to_assets("landmark_mlp")
    if not config.uses_embedding:
        return assets

    sample_embedded_rows = _create_sampler(weights * is_sign * samples.embeddings.any(axis=1), rng)

    def sample_embedding_batch(count: int) -> tuple[Floats, Floats]:
        rows = sample_embedded_rows(count)
        poses = augment_poses(samples.poses[rows], rng)
        inputs = build_embedding_inputs(poses, samples.embeddings[rows], sample_contexts(rows))
        return inputs, one_hot[class_indices[rows], :-1]

    return assets | train_mlp(
        sample_embedding_batch,
        rng,
        hidden_sizes=(128,),
        step_count=step_count // 2,
        batch_size=batch_size,
        input_noise=0.3,
        input_gains=input_gains,
        initial_mlp=Mlp.from_assets(initial_assets, "embedding_mlp") if initial_assets else None,
        on_progress=lambda fraction: on_progress(0.7 + 0.3 * fraction),
    ).to_assets("embedding_mlp")


def _compute_balanced_weights(class_indices: Ints, signers: np.ndarray) -> Floats:
    """Return row weights that sum to 1 in each class. A signer's total grows only with rows ** 0.3."""
    signer_indices = np.unique(signers, return_inverse=True)[1]
    group_keys = class_indices * (signer_indices.max() + 1) + signer_indices
    _, group_indices, group_sizes = np.unique(group_keys, return_inverse=True, return_counts=True)
    weights: Floats = group_sizes[group_indices] ** -0.7
    return weights / np.bincount(class_indices, weights)[class_indices]


def _create_sampler(weights: Floats, rng: Generator) -> Callable[[int], Ints]:
    """Unlike `Generator.choice`, this accumulates `weights` once for all batches."""
    cumulative_weights = weights.cumsum()
    return lambda count: np.searchsorted(cumulative_weights, rng.random(count) * cumulative_weights[-1])


def _add_idle_hands(contexts: Floats, is_one_handed: Bools, pair_contexts: Floats, rng: Generator) -> Floats:
    """Give some one-handed rows the displaced other hand of one of `pair_contexts`. Modifies `contexts`."""
    if len(pair_contexts):
        rows = np.flatnonzero(is_one_handed & (rng.random(len(contexts)) < IDLE_HAND_FRACTION))
        contexts[rows, 1:] = pair_contexts[rng.integers(len(pair_contexts), size=len(rows)), 1:]
        contexts[rows, 2:] += np.tile(rng.normal(0, IDLE_HAND_JITTER, (len(rows), 2)), 21)
    return contexts


def _augment_contexts(contexts: Floats, keeps_handedness: Bools, rng: Generator) -> Floats:
    """Randomize the handedness unless it is kept, and shift or drop the other hand. Modifies `contexts`."""
    count = len(contexts)
    contexts[:, 0] = np.where(keeps_handedness, contexts[:, 0], rng.choice([-1, 1], count))
    contexts[:, 2:] += np.tile(rng.normal(0, SECOND_HAND_JITTER, (count, 2)), 21) * contexts[:, 1:2]
    contexts[rng.random(count) < SECOND_HAND_DROPOUT, 1:] = 0
    return contexts
