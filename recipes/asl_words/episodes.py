"""The base encoder's task: few-shot episodes of invented signs with an open set, beside real signs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.asl_words.handshapes import HandshapePool
from recipes.asl_words.synthetic_signs import FAMILY_SIZE, Signs, SignSynthesizer, compute_rotations
from signlens.core.pose_windows import STEP_FRAMES
from signlens.networks.pose_encoder import PoseClassifier, PoseEncoding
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

HAND_ROTATIONS = ((0, 0, 0), (0, 0, 1.4), (0, 2.6, 0), (1.4, 0, 0))
"""Rotation vectors. A real sign with each of these hand orientations is a class of its own."""
_PERFORMANCE_COUNT = 3  # of each sign in an episode


@dataclass(frozen=True)
class EpisodeConfig:
    family_count: int = 7
    real_window_count: int = 16
    real_weight: float = 0.5
    """Of the real signs' loss."""
    variation: float = 1.0
    """See `SignSynthesizer`."""
    scale: float = 12.0
    """Turns cosine similarities into logits."""
    rejection_similarity: float = 0.55
    """Of the constant class, which a query must choose when its own sign is not taught."""
    open_set_weight: float = 0.5
    episodes_per_draw: int = 6
    """Sampling launches a thousand small kernels, whatever its size."""
    windows: WindowConfig = field(default_factory=lambda: WindowConfig(0.12, 0.3))
    augmentation: AugmentationConfig = field(default_factory=lambda: AugmentationConfig(0.8, 0.7, 0.05))
    loss: LossConfig = field(default_factory=lambda: LossConfig(scale=16, margin=0.1))


class Episode(NamedTuple):
    hands: Tensor
    """The real windows, and then _PERFORMANCE_COUNT consecutive windows of each invented sign."""
    face: Tensor
    real_windows: Windows
    span_masks: Tensor
    is_similar: Tensor
    """(signs, signs): such pairs are not each other's negatives."""


class EpisodeTask:
    def __init__(
        self,
        clips: Sequence[TrainingClip],
        pools: Sequence[HandshapePool],
        config: EpisodeConfig,
        device: torch.device,
    ) -> None:
        self._config = config
        self._sampler = WindowSampler(clips, config.windows, device)
        self._synthesizer = SignSynthesizer(pools, config.variation, device)
        vectors = torch.tensor(HAND_ROTATIONS, device=device)
        mirrored = vectors * torch.tensor([1, -1, -1], device=device)
        self._hand_rotations = compute_rotations(torch.stack([vectors, mirrored], dim=1))

    def iterate_batches(self, epoch: EpochContext) -> Iterator[Episode]:
        config, count = self._config, self._config.episodes_per_draw
        sign_count = config.family_count * FAMILY_SIZE
        while True:
            real = self._sample_real_windows(count * config.real_window_count)
            real_hands, real_faces = augment_windows(real.hands, real.has_face, config.augmentation)
            signs = self._synthesizer.sample_families(count * config.family_count)
            repeated = Signs(*(values.repeat_interleave(_PERFORMANCE_COUNT, 0) for values in signs))
            hands, span_masks = self._synthesizer.perform_signs(repeated)
            hands, faces = augment_windows(hands, repeated.has_face, config.augmentation)
            is_similar = self._synthesizer.find_similar_signs(signs)
            for index in range(count):
                rows = slice(index * sign_count, (index + 1) * sign_count)
                yield Episode(
                    torch.cat([real_hands.chunk(count)[index], hands.chunk(count)[index]]),
                    torch.cat([real_faces.chunk(count)[index], faces.chunk(count)[index]]),
                    Windows(*(values.chunk(count)[index] for values in real)),
                    span_masks.chunk(count)[index],
                    is_similar[rows, rows],
                )

    def compute_losses(self, network: nn.Module, batch: Episode) -> dict[str, Tensor]:
        assert isinstance(network, PoseClassifier)
        config, windows = self._config, batch.real_windows
        encoding = network.encoder(batch.hands, batch.face)
        real = PoseEncoding(*(values[: config.real_window_count] for values in encoding))
        with torch.autocast(batch.hands.device.type, enabled=False):
            similarities = network.compute_similarities(compute_pooling_weights(windows) @ real.embeddings)
            has_hand = ~batch.hands[config.real_window_count :, :, :, 0, 0].isnan().all(dim=-1)
            weights = functional.avg_pool1d((batch.span_masks & has_hand)[:, None].float(), STEP_FRAMES)
            weights = weights * torch.rand_like(weights) + 1e-4
            embeddings = (weights @ encoding.embeddings[config.real_window_count :])[:, 0]
            return {
                "class": config.real_weight * compute_class_loss(similarities, windows, config.loss),
                "segmentation": 0.3 * compute_segmentation_loss(real, windows),
                **compute_episode_losses(embeddings, batch.is_similar, config),
            }

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        return {}  # the last weights are kept

    def _sample_real_windows(self, count: int) -> Windows:
        windows = self._sampler.sample_windows(count)
        draws = torch.rand(2, count, device=windows.hands.device)
        variants = (draws[0] ** 2 * len(HAND_ROTATIONS)).long()  # mostly the recorded orientation
        centers = windows.hands[..., 9:10, :]
        indices = windows.class_indices
        return windows._replace(
            hands=(windows.hands - centers) @ self._hand_rotations[variants, None] + centers,
            has_face=windows.has_face & (draws[1] < 0.5),
            class_indices=torch.where(
                indices < 0, -1, indices * len(HAND_ROTATIONS) + variants[:, None, None]
            ),
        )


def compute_episode_losses(
    embeddings: Tensor, is_similar: Tensor, config: EpisodeConfig
) -> dict[str, Tensor]:
    """Classify each performance by the other performances of every sign, with and without its own sign.

    `embeddings` is (signs * performances, D), and `is_similar` (signs, signs).
    """
    sign_count = len(is_similar)
    queries = functional.normalize(embeddings, dim=-1).unflatten(0, (sign_count, -1)).transpose(0, 1)
    prototypes = functional.normalize(queries.sum(dim=0) - queries, dim=-1)
    logits = config.scale * (queries @ prototypes.mT - config.rejection_similarity)
    own_logits = logits.diagonal(dim1=1, dim2=2)
    is_own = torch.eye(sign_count, dtype=torch.bool, device=logits.device)
    other_logits = functional.pad(logits.masked_fill(is_similar | is_own, -torch.inf), (0, 1)).logsumexp(-1)
    return {
        "episode": functional.softplus(other_logits - own_logits).mean(),
        "open set": config.open_set_weight * other_logits.mean(),
    }
