"""Rebuilds the shared sequence network: python -m recipes.asl_alphabet.sequence_build"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import typer
from torch.utils.data import DataLoader, IterableDataset

from recipes.asl_alphabet.corpus import build_folds
from recipes.asl_alphabet.script import Corpus
from recipes.asl_alphabet.sequence_training import ExamplePool, Examples, generate_examples, train_network
from recipes.asl_alphabet.sources import load_letters
from recipes.asl_alphabet.tracking import CACHE_NAME
from signlens.core.cache import get_cache_directory
from signlens.core.mlp import Mlp
from signlens.core.model_file import SHARED_ASSET_DIRECTORY
from signlens.networks.spelling import SpellingNetwork, SpellingOutput
from signlens.recognizers.spelling import CHUNK_GRAPH, CHUNK_LENGTH, MAX_LABEL_COUNT, SPELLING_GRAPH
from signlens.training.devices import select_device
from signlens.training.loop import LoopConfig
from signlens.training.onnx_export import export_onnx

SEQUENCES_PER_PART = 64
VALIDATION_SEQUENCE_COUNT = 400


def build_network(
    output_directory: Path = SHARED_ASSET_DIRECTORY,
    device: str = "auto",
    minutes: float = 6,
    sequence_count: int = 150_000,
    batch_size: int = 256,
    worker_count: int = 8,
    epochs: int | None = None,
    initial_weights: Path | None = None,
) -> None:
    """Train for `minutes` in all, or for `epochs` of 500 steps. A sequence takes 77 kB on the device.

    The weights are also saved in the cache as spelling.pt, from which `initial_weights` continues.
    """
    deadline = time.monotonic() + 60 * minutes
    target_device = select_device(device)
    validation_fold, *training_folds = build_folds(load_letters())
    # The arrays stay arrays, since tensors would need more shared memory than a container has.
    loader = DataLoader(
        _SyntheticParts(training_folds),
        batch_size=None,
        num_workers=worker_count,
        collate_fn=list,
        prefetch_factor=8,
    )
    parts = iter(loader)
    columns = generate_examples(*validation_fold, VALIDATION_SEQUENCE_COUNT, np.random.default_rng(0))
    validation = Examples(*(torch.from_numpy(column).to(target_device) for column in columns))
    pool = ExamplePool(parts, sequence_count, target_device)
    config = LoopConfig(
        batches_per_epoch=500,
        epochs=epochs,
        max_minutes=max(0.05, (deadline - time.monotonic()) / 60),
        device=device,
        precision="f32",
        schedule="linear",
        warmup_fraction=0.02,
        ema_fraction=0.03,
        max_gradient_norm=1,
    )
    torch.manual_seed(config.seed)
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)
    network = SpellingNetwork()
    if initial_weights:
        network.load_state_dict(torch.load(initial_weights))
    network = train_network(network, pool, validation, config, batch_size)
    torch.save(network.state_dict(), get_cache_directory(CACHE_NAME) / "spelling.pt")
    save_graphs(network, output_directory)


def save_graphs(network: SpellingNetwork, directory: Path) -> None:
    for name, frame_count in ((SPELLING_GRAPH, 1), (CHUNK_GRAPH, CHUNK_LENGTH)):
        (directory / name).write_bytes(_export_network(network, frame_count))


class _SyntheticParts(IterableDataset[list[np.ndarray]]):
    """Each worker of a `DataLoader` yields parts without end, from random `folds`."""

    def __init__(self, folds: Sequence[tuple[Corpus, Mlp]]) -> None:
        self._folds = folds

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        rng = np.random.default_rng(torch.initial_seed())
        while True:
            corpus, mlp = self._folds[rng.integers(len(self._folds))]
            yield generate_examples(corpus, mlp, SEQUENCES_PER_PART, rng)


def _export_network(network: SpellingNetwork, frame_count: int) -> bytes:
    """Return the ONNX graph for `frame_count` frames of one stream."""
    inputs = {
        "points": torch.rand(1, frame_count, 21, 2),
        "side": torch.ones(1, frame_count),
        "other_hand": torch.zeros(1, frame_count, 3),
        "probabilities": torch.zeros(1, frame_count, MAX_LABEL_COUNT),
        "state": network.create_state(1, MAX_LABEL_COUNT),
    }
    return export_onnx(network, inputs, list(SpellingOutput._fields), dynamic_batch=False).tobytes()


if __name__ == "__main__":
    typer.run(build_network)
