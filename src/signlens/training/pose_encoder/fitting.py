"""Trains a pose classifier on the shared loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer

from signlens.core.parallel import Progress, ignore_progress
from signlens.networks.pose_encoder import PoseClassifier
from signlens.training.devices import has_native_bf16, select_device
from signlens.training.loop import LoopConfig, TrainingLoop
from signlens.training.muon import Muon
from signlens.training.pose_encoder.clips import TrainingClip
from signlens.training.pose_encoder.task import PoseEncoderTask, TaskConfig

_MAX_BATCHES_PER_EPOCH = 200  # the loop saves checkpoints between epochs


@dataclass(frozen=True)
class FitConfig:
    step_count: int
    task: TaskConfig = field(default_factory=TaskConfig)
    learning_rate: float = 3e-3
    final_learning_rate_fraction: float = 0.01
    weight_decay: float = 0.1
    max_minutes: float | None = None
    device: str = "auto"
    seed: int = 0


def fit_classifier(
    network: PoseClassifier,
    clips: Sequence[TrainingClip],
    config: FitConfig,
    checkpoint_path: Path | None = None,
    progress: Progress = ignore_progress,
) -> PoseClassifier:
    """Train `network`, and return the moving average of its weights, on the CPU in evaluation mode."""
    device = select_device(config.device)
    epoch_count = -(-config.step_count // _MAX_BATCHES_PER_EPOCH)
    loop_config = LoopConfig(
        batches_per_epoch=config.step_count // epoch_count,
        epochs=epoch_count,
        max_minutes=config.max_minutes,
        device=config.device,
        seed=config.seed,
        schedule="linear",
        warmup_fraction=0.05,
        final_learning_rate_fraction=config.final_learning_rate_fraction,
        ema_fraction=0.1,
    )
    task = PoseEncoderTask(clips, config.task, device)
    optimizers = create_optimizers(network.to(device), config.learning_rate, config.weight_decay)
    trained = TrainingLoop(network, optimizers, task, loop_config).run_training(checkpoint_path, progress)
    assert isinstance(trained, PoseClassifier)
    return trained


def create_optimizers(network: PoseClassifier, learning_rate: float, weight_decay: float) -> list[Optimizer]:
    """Muon for the hidden matrices, and AdamW for the rest."""
    matrices = [
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Linear) and layer is not network.encoder.segmentation_head
    ]
    others = [weight for weight in network.parameters() if all(weight is not matrix for matrix in matrices)]
    muon_dtype = torch.bfloat16 if has_native_bf16(network.prototypes.device) else torch.float32
    return [
        Muon([{"params": matrices, "lr": learning_rate, "weight_decay": weight_decay}], muon_dtype, 0.95),
        torch.optim.AdamW(others, learning_rate, weight_decay=0.01, fused=True),
    ]
