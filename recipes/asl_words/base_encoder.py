"""Trains the pose encoder that signlens bundles for teaching, only on data whose licences allow any use."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from recipes.asl_words.corpora import CorpusClip, load_webcam_words
from recipes.asl_words.episodes import HAND_ROTATIONS, EpisodeConfig, EpisodeTask
from recipes.asl_words.handshapes import (
    HandshapePool,
    cluster_handshapes,
    load_digit_pools,
    load_letter_pools,
)
from recipes.asl_words.training_sets import assign_classes
from recipes.data import DATA
from signlens.core.cache import get_cache_directory
from signlens.core.model_file import SHARED_ASSET_DIRECTORY
from signlens.networks.pose_encoder import EncoderConfig, PoseClassifier, PoseEncoder
from signlens.training.devices import select_device
from signlens.training.loop import LoopConfig, TrainingLoop
from signlens.training.pose_encoder.clips import TrainingClip, synthesize_idle_clips
from signlens.training.pose_encoder.export import export_encoder
from signlens.training.pose_encoder.fitting import create_optimizers

GRAPH_PATH = SHARED_ASSET_DIRECTORY / "pose-encoder-1.onnx"
CLUSTER_COUNT = 70
_BATCHES_PER_EPOCH = 48


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of the bundled encoder, and take about 10 minutes on one core."""

    network: EncoderConfig = field(
        default_factory=lambda: EncoderConfig(96, 2, 128, drop_path=0, dropout=0.02)
    )
    episodes: EpisodeConfig = field(default_factory=EpisodeConfig)
    step_count: int = 1584
    learning_rate: float = 6e-3
    weight_decay: float = 0.03


@dataclass(frozen=True)
class BaseSet:
    clips: list[TrainingClip]
    class_count: int
    pools: list[HandshapePool]


def split_webcam_words(data_directory: Path) -> tuple[list[CorpusClip], list[CorpusClip]]:
    """Return the base encoder's clips, and those held out from it: every seventh class and `_none`."""
    entries = load_webcam_words(data_directory)
    labels = sorted({entry.labels[0] for entry in entries})
    held_out = {*labels[3::7], *(label for label in labels if label.endswith("/_none"))}
    return (
        [entry for entry in entries if entry.labels[0] not in held_out],
        [entry for entry in entries if entry.labels[0] in held_out],
    )


def create_base_set(data_directory: Path, digits_path: Path) -> BaseSet:
    """`digits_path` caches the landmarks of the digits' photos."""
    rng = np.random.default_rng(0)
    webcam, _ = split_webcam_words(data_directory)
    classes = sorted({key for entry in webcam for key in entry.class_keys})
    clips = assign_classes(webcam, classes, balance=True)
    # These pools have many signers each, so they count twice.
    labeled = [*load_letter_pools(data_directory).values(), *load_digit_pools(data_directory, digits_path)]
    pools = 2 * labeled + cluster_handshapes(clips, CLUSTER_COUNT, rng)
    return BaseSet(clips + synthesize_idle_clips(clips, 20, rng), len(classes), pools)


def train_encoder(
    base_set: BaseSet,
    recipe: Recipe,
    device_name: str,
    max_minutes: float | None = None,
    checkpoint_path: Path | None = None,
) -> PoseEncoder:
    torch.manual_seed(0)
    device = select_device(device_name)
    network = PoseClassifier(recipe.network, base_set.class_count * len(HAND_ROTATIONS)).to(device)
    config = LoopConfig(
        batches_per_epoch=min(_BATCHES_PER_EPOCH, recipe.step_count),
        epochs=-(-recipe.step_count // _BATCHES_PER_EPOCH),
        max_minutes=max_minutes,
        device=device_name,
        schedule="linear",
        warmup_fraction=0.05,
        ema_fraction=0.1,
    )
    task = EpisodeTask(base_set.clips, base_set.pools, recipe.episodes, device)
    optimizers = create_optimizers(network, recipe.learning_rate, recipe.weight_decay)
    loop = TrainingLoop(network, optimizers, task, config)
    trained = loop.run_training(checkpoint_path)
    assert isinstance(trained, PoseClassifier)
    progress = loop.state.progress
    print(f"{progress.step_count} steps; losses", *(f"{epoch['loss']:.2f}" for epoch in progress.history))
    return trained.encoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    base_set = create_base_set(DATA, get_cache_directory("base-encoder-recipe") / "digits.npz")
    encoder = train_encoder(base_set, Recipe(), parser.parse_args().device)
    GRAPH_PATH.write_bytes(export_encoder(encoder).tobytes())


if __name__ == "__main__":
    main()
