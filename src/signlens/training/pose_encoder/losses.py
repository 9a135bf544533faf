"""The pose encoder's losses: which sign each span is, and where the spans are."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from signlens.core.pose_windows import STEP_FRAMES, State
from signlens.networks.pose_encoder import PoseEncoding
from signlens.training.pose_encoder.windows import Windows

SYNONYM_WEIGHT = 0.5
_MIN_VISIBLE_FRACTION = 0.5


@dataclass(frozen=True)
class LossConfig:
    scale: float = 16.0
    """Turns cosine similarities into logits."""
    margin: float = 0.15
    """Subtracted from the similarity to the right class, as in CosFace."""
    label_smoothing: float = 0.1
    background_similarity: float = 0.25
    """Of an extra, constant class. Without it, few classes could be separated at any absolute similarity."""


def compute_pooling_weights(windows: Windows) -> Tensor:
    """(B, slots, steps): random positive weights on each span, since reading never finds its exact bounds."""
    weights = functional.avg_pool1d(windows.span_masks.float(), STEP_FRAMES)
    return weights * torch.rand_like(weights) ** 2


def _compute_slot_weights(windows: Windows) -> Tensor:
    """(B, slots), with a sum of 1: a span counts by how much of it the window shows."""
    weights = (windows.visible_fractions - _MIN_VISIBLE_FRACTION).clamp(min=0)
    weights = weights * (windows.class_indices[..., 0] >= 0)
    return weights / weights.sum().clamp(min=1e-6)


def compute_class_loss(similarities: Tensor, windows: Windows, config: LossConfig) -> Tensor:
    """Cross entropy with a cosine margin, for `similarities` (B, slots, classes)."""
    indices = windows.class_indices.clamp(min=0)
    is_primary = torch.arange(indices.shape[-1], device=indices.device) == 0
    targets = (windows.class_indices >= 0) * torch.where(is_primary, 1.0, SYNONYM_WEIGHT)
    targets = targets / targets.sum(dim=-1, keepdim=True).clamp(min=1e-6)
    logits = config.scale * similarities.scatter_add(-1, indices, -config.margin * (targets > 0))
    logits = functional.pad(logits, (0, 1), value=config.scale * config.background_similarity)
    log_probabilities = logits.log_softmax(dim=-1)
    target_losses = -(log_probabilities.gather(-1, indices) * targets).sum(dim=-1)
    losses = torch.lerp(target_losses, -log_probabilities.mean(dim=-1), config.label_smoothing)
    return (losses * _compute_slot_weights(windows)).sum()


def compute_segmentation_loss(encoding: PoseEncoding, windows: Windows) -> Tensor:
    """Cross entropy of each step's state, plus the L1 error of its log distances to the span's ends."""
    states = (
        windows.states[:, None] == torch.arange(len(State), device=windows.states.device)[:, None]
    ).float()
    states = functional.avg_pool1d(states, STEP_FRAMES)
    state_loss = functional.cross_entropy(encoding.state_logits.transpose(1, 2), states)
    distances = functional.avg_pool1d(windows.boundary_distances.transpose(1, 2), STEP_FRAMES).transpose(1, 2)
    errors = (encoding.boundary_distances - distances.log1p()).abs().mean(dim=-1)
    is_in_span = states[:, State.BACKGROUND] == 0
    return state_loss + (errors * is_in_span).sum() / is_in_span.sum().clamp(min=1)
