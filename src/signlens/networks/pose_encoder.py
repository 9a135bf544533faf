"""Depthwise convolutions and self-attention over a window of hand landmarks."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from signlens.core.pose_windows import STEP_FRAMES, State
from signlens.networks.pose_features import HAND_FEATURE_COUNT, PAIR_FEATURE_COUNT, PoseFeatures

_HEAD_SIZE = 32
_MAX_RELATIVE_DISTANCE = 16


@dataclass(frozen=True)
class EncoderConfig:
    width: int = 256
    stage_count: int = 3
    embedding_size: int = 256
    drop_path: float = 0.15
    dropout: float = 0.3


class PoseEncoding(NamedTuple):
    """One row for each step of STEP_FRAMES frames."""

    embeddings: Tensor
    """(B, steps, embedding_size). Their mean over a sign's steps identifies the sign."""
    state_logits: Tensor
    """(B, steps, 3): background, sign, fingerspelling."""
    boundary_distances: Tensor
    """(B, steps, 2): log(1 + frames) back to the start and ahead to the end of the sign at this step."""


class _Residual(nn.Module):
    """A pre-norm residual branch with stochastic depth."""

    def __init__(self, width: int, drop_path: float, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(width), *layers)
        self.keep_probability = 1 - drop_path

    def forward(self, steps: Tensor) -> Tensor:
        update: Tensor = self.branch(steps)
        if not self.training:
            return steps + update
        is_kept = torch.empty_like(steps[:, :1, :1]).bernoulli_(self.keep_probability)
        return torch.addcmul(steps, update, is_kept / self.keep_probability)


class _DepthwiseConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, (1, 5), padding=(0, 2), groups=width)

    def forward(self, steps: Tensor) -> Tensor:
        # As a 2-D convolution, (B, steps, width) is already in channels-last layout and needs no copy.
        output: Tensor = self.convolution(steps[:, None].permute(0, 3, 1, 2))
        return output.permute(0, 2, 3, 1)[:, 0]


class _RelativeAttention(nn.Module):
    """Self-attention with a learnt bias for each relative position, so that a sign may lie anywhere."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_count = width // _HEAD_SIZE
        self.input_projection = nn.Linear(width, 3 * width)
        self.output_projection = nn.Linear(width, width)
        distances = torch.arange(-_MAX_RELATIVE_DISTANCE, _MAX_RELATIVE_DISTANCE + 1).abs()
        self.position_bias = nn.Parameter(-torch.linspace(0.05, 0.6, self.head_count)[:, None] * distances)

    def forward(self, steps: Tensor) -> Tensor:
        step_count = int(steps.shape[1])
        projected = self.input_projection(steps).reshape(-1, step_count, 3, self.head_count, _HEAD_SIZE)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind()
        positions = torch.arange(step_count, device=steps.device)
        offsets = (positions - positions[:, None]).clamp(-_MAX_RELATIVE_DISTANCE, _MAX_RELATIVE_DISTANCE)
        scores = queries @ keys.transpose(2, 3) * _HEAD_SIZE**-0.5
        weights = (scores + self.position_bias[:, offsets + _MAX_RELATIVE_DISTANCE]).softmax(dim=-1)
        output: Tensor = self.output_projection((weights @ values).transpose(1, 2).flatten(2))
        return output


def _build_stage(width: int, drop_path: float) -> list[nn.Module]:
    def build_mlp(*mixers: nn.Module) -> nn.Module:
        layers = [nn.Linear(width, 2 * width), nn.SiLU(), *mixers, nn.Linear(2 * width, width)]
        return _Residual(width, drop_path, *layers)

    return [
        build_mlp(_DepthwiseConvolution(2 * width)),
        build_mlp(_DepthwiseConvolution(2 * width)),
        _Residual(width, drop_path, _RelativeAttention(width)),
        build_mlp(),
    ]


class PoseEncoder(nn.Module):
    """Locates and embeds the signs in a window of landmarks; see `PoseFeatures.forward` for the inputs."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        width, hand_width = config.width, config.width // 2
        self.features = PoseFeatures()
        self.hand_mlp = nn.Sequential(
            nn.Linear(HAND_FEATURE_COUNT, width), nn.SiLU(), nn.Linear(width, hand_width)
        )
        self.pair_mlp = nn.Sequential(nn.Linear(PAIR_FEATURE_COUNT, hand_width // 2), nn.SiLU())
        frame_width = 2 * hand_width + hand_width // 2
        self.stem = nn.Sequential(nn.Linear(STEP_FRAMES * frame_width, width), nn.LayerNorm(width))
        blocks = [block for _ in range(config.stage_count) for block in _build_stage(width, config.drop_path)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.expansion = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU())
        self.embedding_head = nn.Linear(2 * width, config.embedding_size)
        self.segmentation_head = nn.Linear(2 * width, len(State) + 2)

    def forward(self, hands: Tensor, face: Tensor) -> PoseEncoding:
        with torch.autocast(hands.device.type, enabled=False):
            hand_features, pair_features = self.features(hands, face)
        frames = torch.cat([self.hand_mlp(hand_features).flatten(2), self.pair_mlp(pair_features)], dim=-1)
        steps = frames.reshape(-1, int(frames.shape[1]) // STEP_FRAMES, STEP_FRAMES * int(frames.shape[2]))
        hidden = self.expansion(self.blocks(self.stem(steps)))
        segmentation = self.segmentation_head(hidden).float()
        if self.training:  # one mask for all steps, since pooling would average independent masks away
            hidden = hidden * functional.dropout(torch.ones_like(hidden[:, :1]), self.config.dropout)
        return PoseEncoding(
            self.embedding_head(hidden).float(),
            segmentation[..., : len(State)],
            segmentation[..., len(State) :],
        )


class PoseClassifier(nn.Module):
    """An encoder with one prototype for each class, compared by cosine similarity."""

    def __init__(self, config: EncoderConfig, class_count: int) -> None:
        super().__init__()
        self.encoder = PoseEncoder(config)
        self.prototypes = nn.Parameter(0.05 * torch.randn(class_count, config.embedding_size))

    def forward(self, hands: Tensor, face: Tensor, pooling_weights: Tensor) -> tuple[PoseEncoding, Tensor]:
        """Return the encoding and similarities (B, signs, classes). `pooling_weights`: (B, signs, steps)."""
        encoding = self.encoder(hands, face)
        with torch.autocast(hands.device.type, enabled=False):
            return encoding, self.compute_similarities(pooling_weights @ encoding.embeddings)

    def compute_similarities(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(embeddings, dim=-1) @ functional.normalize(self.prototypes, dim=-1).T
