"""Trains a handshape head, and packs it as a model that uses the shared sequence network."""

from dataclasses import dataclass

import numpy as np

from recipes.asl_alphabet.classifier import train_embedding_mlp
from recipes.asl_alphabet.corpus import TrainingSet
from recipes.asl_alphabet.poses import LabeledPoses
from recipes.asl_alphabet.sources import VIEW_COUNTS, load_tracked_poses
from recipes.asl_alphabet.tracking import track_photos
from signlens.core.arrays import Floats
from signlens.core.manifest import Manifest, Skeleton
from signlens.datasets.dataset import BACKGROUND_LABEL
from signlens.model import Model
from signlens.pose.features import CONTEXT_SIZE
from signlens.recognizers.spelling import add_spelling_network
from signlens.training.handshape.replay import compute_replay_statistics
from signlens.training.handshape.samples import Samples
from signlens.training.label_stats import create_skeleton, find_medoid_index

MAX_REPLAY_ROWS = 30_000


@dataclass(frozen=True)
class EmbeddedPoses:
    """Hands that come with the hand network's embedding, and their sampling weights."""

    samples: LabeledPoses
    embeddings: Floats
    weights: Floats


def load_embedded_poses(names: list[str]) -> tuple[LabeledPoses, Floats]:
    """Return the hands in these sets of photos, and their embeddings."""
    embeddings = [track_photos(name, VIEW_COUNTS[name])["embeddings"] for name in names]
    return LabeledPoses.concatenate([load_tracked_poses(name) for name in names]), np.concatenate(embeddings)


def create_typical_pose(poses: Floats) -> list[Skeleton]:
    return [create_skeleton(poses[find_medoid_index(poses)])]


def train_model(
    manifest: Manifest, training_set: TrainingSet, embedded: EmbeddedPoses, step_count: int
) -> Model:
    labels = [label.name for label in manifest.labels]
    assets = training_set.train_mlp(labels, step_count).to_assets("landmark_mlp")
    embedding_mlp = train_embedding_mlp(
        embedded.samples, embedded.embeddings, embedded.weights, labels, step_count // 3
    )
    assets |= embedding_mlp.to_assets("embedding_mlp")

    rng = np.random.default_rng(0)
    rows = rng.choice(
        len(training_set.samples), MAX_REPLAY_ROWS, p=training_set.weights / training_set.weights.sum()
    )
    photographed = embedded.samples
    contexts = np.zeros((len(photographed), CONTEXT_SIZE), np.float32)
    replayed = [
        Samples(photographed.poses, embedded.embeddings, contexts, photographed.labels, photographed.signers),
        Samples.from_poses(training_set.samples.poses[rows], training_set.samples.labels[rows], ""),
        Samples.from_poses(training_set.negatives.poses[::4], BACKGROUND_LABEL, ""),
    ]
    assets |= compute_replay_statistics(Samples.concatenate(replayed), manifest, rng)
    return Model(*add_spelling_network(manifest, assets))
