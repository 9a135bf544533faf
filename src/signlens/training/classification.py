"""The training task of a classifier whose batches come from an endless iterator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from signlens.core.arrays import Ints
from signlens.training.devices import select_device
from signlens.training.loop import EpochContext, LoopConfig, TrainingLoop

ClassificationBatch = tuple[np.ndarray | Tensor, Ints]
"""Inputs (batch, ...) and class indices (batch,)."""


@dataclass(frozen=True)
class ClassificationTask:
    batches: Iterator[ClassificationBatch]
    label_smoothing: float = 0.1

    def iterate_batches(self, epoch: EpochContext) -> Iterator[ClassificationBatch]:
        return self.batches

    def compute_losses(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        inputs, class_indices = batch
        logits = network(inputs.float()).float()
        loss = nn.functional.cross_entropy(logits, class_indices, label_smoothing=self.label_smoothing)
        return {"class": loss}

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        return {}


def train_classifier(
    network: nn.Module,
    optimizer: Optimizer,
    task: ClassificationTask,
    config: LoopConfig,
    on_progress: Callable[[float], None],
) -> None:
    """Train `network` in place, and leave it on the CPU. `on_progress` receives the completed fraction."""
    if select_device(config.device).type == "cpu":
        config = replace(config, precision="f32")  # bf16 is slower than f32 for these networks on a CPU
    loop = TrainingLoop(network, [optimizer], task, config)
    loop.run_training(progress=lambda stage, completed, total: on_progress(completed))
    network.cpu().eval()
