"""Attention blocks: CBAM, and the transformer stage of the YOLOv4-CSP paper."""

import torch
from torch import Tensor, nn

from signlens.networks.blocks import build_csp_block, concat_channels

HEAD_COUNT = 4
CBAM_REDUCTION_RATIO = 16


class Cbam(nn.Module):
    """Channel attention, then spatial attention, then a residual and ReLU, as in the YOLOv5 paper."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(1, channels // CBAM_REDUCTION_RATIO)
        self.channel_attention = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(hidden_channels, channels, 1, bias=False),
        )
        self.spatial_attention = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        average_logits = self.channel_attention(features.mean((2, 3), keepdim=True))
        max_logits = self.channel_attention(features.amax((2, 3), keepdim=True))
        gated = features * torch.sigmoid(average_logits + max_logits)
        pooled = concat_channels(gated.mean(1, keepdim=True), gated.amax(1, keepdim=True))
        return torch.relu(features + gated * torch.sigmoid(self.spatial_attention(pooled)))


class _TransformerLayer(nn.Module):
    """Maps tokens (batch, tokens, channels). Like YOLOv5's, it has no norm, dropout or activation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.projections = nn.Linear(channels, 3 * channels, bias=False)
        self.attention = nn.MultiheadAttention(channels, HEAD_COUNT, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.Linear(channels, channels, bias=False), nn.Linear(channels, channels, bias=False)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.projections(tokens).chunk(3, dim=-1)
        attended: Tensor = self.attention(query, key, value, need_weights=False)[0]
        tokens = tokens + attended
        residual: Tensor = self.feed_forward(tokens)
        return tokens + residual


class Transformer(nn.Module):
    """Self-attention over a feature map, with one token for each cell."""

    def __init__(self, channels: int, layer_count: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(channels, channels)
        self.layers = nn.Sequential(*(_TransformerLayer(channels) for _ in range(layer_count)))

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.flatten(2).transpose(1, 2)
        encoded: Tensor = self.layers(tokens + self.embedding(tokens))
        return encoded.transpose(1, 2).reshape(features.shape)


def build_transformer_stage(channels: int, layer_count: int) -> nn.Module:
    return build_csp_block(channels, channels, channels // 2, Transformer(channels // 2, layer_count))
