"""Per-label feature statistics, from which `--init` replays a model's signs without their data."""

import math

import numpy as np
from numpy.random import Generator

from signlens.core.manifest import Manifest
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.datasets.dataset import BACKGROUND_LABEL
from signlens.training.augmentation.pose import (
    MIN_NEGATIVE_DISTANCE,
    augment_poses,
    compute_nearest_distances,
)
from signlens.training.clustering import cluster_rows
from signlens.training.handshape.samples import Samples

MAX_CLUSTERS_PER_LABEL = 24
MIN_ROWS_PER_CLUSTER = 40
REPLAYED_ROWS_PER_CLUSTER = 20
REPLAY_SIGNER = "(replay)"
_MAX_ROWS_PER_LABEL = 3000


def compute_replay_statistics(samples: Samples, manifest: Manifest, rng: Generator) -> Assets:
    """Return the cluster means of each label's hands, and the standard deviation of its embeddings."""
    names = [*(label.name for label in manifest.labels), BACKGROUND_LABEL]
    class_indices, poses, contexts, embeddings = [], [], [], []
    embedding_stds = np.zeros((len(names), samples.embeddings.shape[1]), np.float16)
    for class_index, name in enumerate(names):
        group = samples[rng.permutation(np.flatnonzero(samples.labels == name))[:_MAX_ROWS_PER_LABEL]]
        if not len(group):
            continue
        features = np.column_stack(
            [group.poses.reshape(-1, 63), 3 * group.contexts[:, 1:2], 0.5 * group.contexts[:, 2:]]
        )
        # Replayed rows regain as many clusters as they came from, so repeated extension loses no detail.
        rows_per_cluster = (
            REPLAYED_ROWS_PER_CLUSTER if REPLAY_SIGNER in group.signers else MIN_ROWS_PER_CLUSTER
        )
        residuals = []
        for members in cluster_rows(
            features, min(MAX_CLUSTERS_PER_LABEL, math.ceil(len(group) / rows_per_cluster))
        ):
            known_embeddings = group.embeddings[members][group.embeddings[members].any(axis=1)].astype(
                np.float32
            )
            class_indices.append(class_index)
            poses.append(group.poses[members].mean(axis=0))
            contexts.append(group.contexts[members].mean(axis=0))
            embeddings.append(known_embeddings.sum(axis=0) / max(1, len(known_embeddings)))
            residuals += list(known_embeddings - embeddings[-1])
        if residuals:
            embedding_stds[class_index] = np.std(residuals, axis=0)
    return {
        "replay.classes": np.array(class_indices, np.float32),
        "replay.poses": np.array(poses, np.float16),
        "replay.contexts": np.array(contexts, np.float16),
        "replay.embeddings": np.array(embeddings, np.float16),
        "replay.spreads": embedding_stds,
    }


def sample_replay(manifest: Manifest, assets: Assets, new_samples: Samples, rng: Generator) -> Samples:
    """Sample rows like the model's training data, except background rows that resemble a new sign."""
    names = np.array([*(label.name for label in manifest.labels), BACKGROUND_LABEL])
    classes, poses, contexts, means = (
        assets[f"replay.{name}"].repeat(REPLAYED_ROWS_PER_CLUSTER, axis=0)
        for name in ("classes", "poses", "contexts", "embeddings")
    )
    class_indices = classes.astype(int)
    noise = assets["replay.spreads"][class_indices] * rng.standard_normal(means.shape, np.float32)
    replayed = Samples(
        poses=augment_poses(poses.astype(np.float32), rng),
        embeddings=np.where(means.any(axis=1, keepdims=True), means + noise, 0).astype(np.float16),
        contexts=contexts.astype(np.float32),
        labels=names[class_indices],
        signers=np.full(len(class_indices), REPLAY_SIGNER),
    )
    sign_poses = new_samples.poses[new_samples.labels != BACKGROUND_LABEL]
    distances = compute_nearest_distances(replayed.poses, sign_poses[:: 1 + len(sign_poses) // 4000])
    return replayed[(replayed.labels != BACKGROUND_LABEL) | (distances > MIN_NEGATIVE_DISTANCE)]


def expand_output_layers(assets: Assets, label_count: int, added_count: int) -> Assets:
    """Insert outputs for `added_count` labels after the first `label_count`, before the background's."""
    expanded = dict(assets)
    positions = [label_count] * added_count
    for prefix in ("landmark_mlp", "embedding_mlp"):
        if (mlp := Mlp.from_assets(assets, prefix)).weights:
            weight = np.insert(mlp.weights[-1], positions, 0, axis=1)
            bias = np.insert(mlp.biases[-1], positions, 0)
            expanded |= Mlp((*mlp.weights[:-1], weight), (*mlp.biases[:-1], bias)).to_assets(prefix)
    return expanded
