"""The pose encoder's task for the training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from signlens.core.arrays import Floats
from signlens.core.pose_windows import State, stack_windows
from signlens.networks.pose_encoder import PoseClassifier
from signlens.training.loop import EpochContext
from signlens.training.pose_encoder.augmentation import AugmentationConfig, augment_windows
from signlens.training.pose_encoder.clips import TrainingClip
from signlens.training.pose_encoder.losses import (
    LossConfig,
    compute_class_loss,
    compute_pooling_weights,
    compute_segmentation_loss,
)
from signlens.training.pose_encoder.windows import WindowConfig, Windows, WindowSampler

_BATCHES_PER_DRAW = 4  # sampling launches hundreds of small kernels, whatever the batch size
_EVALUATION_BATCH_SIZE = 256
_MARGIN_FRAMES = 6


@dataclass(frozen=True)
class TaskConfig:
    batch_size: int = 64
    windows: WindowConfig = field(default_factory=WindowConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    loss: LossConfig = field(default_factory=LossConfig)


class Batch(NamedTuple):
    windows: Windows
    face: Tensor


class PoseEncoderTask:
    def __init__(
        self,
        clips: Sequence[TrainingClip],
        config: TaskConfig,
        device: torch.device,
    ) -> None:
        self._sampler = WindowSampler(clips, config.windows, device)
        self._config = config

    def iterate_batches(self, epoch: EpochContext) -> Iterator[Batch]:
        while True:
            windows = self._sampler.sample_windows(_BATCHES_PER_DRAW * self._config.batch_size)
            hands, face = augment_windows(windows.hands, windows.has_face, self._config.augmentation)
            chunks = [values.chunk(_BATCHES_PER_DRAW) for values in (face, *windows._replace(hands=hands))]
            for face_chunk, *window_chunks in zip(*chunks, strict=True):
                yield Batch(Windows(*window_chunks), face_chunk)

    def compute_losses(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        encoding, similarities = network(
            batch.windows.hands, batch.face, compute_pooling_weights(batch.windows)
        )
        return {
            "class": compute_class_loss(similarities, batch.windows, self._config.loss),
            "segmentation": compute_segmentation_loss(encoding, batch.windows),
        }

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        return {}  # the last weights are kept; the trainer scores the finished model


@torch.no_grad()
def embed_clips(network: PoseClassifier, clips: Sequence[TrainingClip]) -> Floats:
    """Return unit vectors (N, D) for `clips`, each as one sign."""
    embeddings = np.zeros((len(clips), network.prototypes.shape[1]), np.float32)
    for start in range(0, len(clips), _EVALUATION_BATCH_SIZE):
        batch = clips[start : start + _EVALUATION_BATCH_SIZE]
        hands = [
            clip.hands[max(clip.span[0] - _MARGIN_FRAMES, 0) : clip.span[1] + _MARGIN_FRAMES]
            for clip in batch
        ]
        faces = [np.array([(0, 0, 1) if clip.has_face else (np.nan,) * 3]) for clip in batch]
        inputs = (
            torch.from_numpy(stack_windows(values)).to(network.prototypes.device) for values in (hands, faces)
        )
        encoding = network.encoder(*inputs)
        activity = 1 - encoding.state_logits.softmax(dim=-1)[..., State.BACKGROUND, None]
        sums = (activity * encoding.embeddings).sum(dim=1)
        embeddings[start : start + len(batch)] = nn.functional.normalize(sums, dim=1).cpu().numpy()
    return embeddings
