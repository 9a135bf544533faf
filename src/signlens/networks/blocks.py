"""Building blocks of the detectors. They take and return feature maps (batch, channels, height, width)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]
ACTIVATIONS: dict[str, Activation] = {
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "leaky-relu": lambda: nn.LeakyReLU(0.1),
    "relu": nn.ReLU,
}
FeaturePyramid = list[Tensor]
"""Feature maps in order of increasing stride."""


@dataclass(frozen=True)
class ModelScale:
    """YOLO's width and depth multipliers."""

    width: float
    depth: float

    def scale_channels(self, *base_channels: int) -> list[int]:
        return [8 * math.ceil(count * self.width / 8) for count in base_channels]

    def scale_repeats(self, *base_repeats: int) -> list[int]:
        return [max(1, round(count * self.depth)) for count in base_repeats]


class ConvBnAct(nn.Sequential):
    """A convolution with "same" padding, batch norm and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        activation: Activation = nn.SiLU,
        groups: int = 1,
        dilation: int = 1,
    ) -> None:
        padding = dilation * (kernel_size - 1) // 2
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False),
            nn.BatchNorm2d(out_channels, eps=1e-3),
            activation(),
        )


def replace_activations(network: nn.Module, activation_name: str) -> None:
    """Replace every SiLU, which is the blocks' default, with `ACTIVATIONS[activation_name]`."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.SiLU):
                setattr(parent, name, ACTIVATIONS[activation_name]())


def upsample_2x(features: Tensor) -> Tensor:
    upsampled: Tensor = nn.functional.interpolate(features, scale_factor=2.0)
    return upsampled


def concat_channels(*feature_maps: Tensor) -> Tensor:
    return torch.cat(feature_maps, dim=1)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.branch(features)
        return features + residual


class ParallelConcat(nn.ModuleList):
    """Applies each branch to the same input, and concatenates the results along the channels."""

    def forward(self, features: Tensor) -> Tensor:
        return concat_channels(*(branch(features) for branch in self))


def build_bottleneck(channels: int, *, residual: bool, first_kernel_size: int = 1) -> nn.Module:
    layers = ConvBnAct(channels, channels, first_kernel_size), ConvBnAct(channels, channels, 3)
    return Residual(*layers) if residual else nn.Sequential(*layers)


def build_csp_block(
    in_channels: int, out_channels: int, hidden_channels: int, *layers: nn.Module
) -> nn.Module:
    """Build a cross-stage partial block: `hidden_channels` go through `layers`, and as many skip them."""
    main_path = nn.Sequential(ConvBnAct(in_channels, hidden_channels), *layers)
    paths = ParallelConcat([main_path, ConvBnAct(in_channels, hidden_channels)])
    return nn.Sequential(paths, ConvBnAct(2 * hidden_channels, out_channels))


def build_c3(in_channels: int, out_channels: int, repeats: int, *, residual: bool = False) -> nn.Module:
    hidden_channels = out_channels // 2
    bottlenecks = (build_bottleneck(hidden_channels, residual=residual) for _ in range(repeats))
    return build_csp_block(in_channels, out_channels, hidden_channels, *bottlenecks)


class C2f(nn.Module):
    """YOLOv8's CSP block, which concatenates the output of every bottleneck."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, *, residual: bool = False) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.split = ConvBnAct(in_channels, out_channels)
        self.chain = nn.ModuleList(
            build_bottleneck(hidden_channels, residual=residual, first_kernel_size=3) for _ in range(repeats)
        )
        self.merge = ConvBnAct((2 + repeats) * hidden_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        feature_maps = list(self.split(features).chunk(2, dim=1))
        for bottleneck in self.chain:
            feature_maps.append(bottleneck(feature_maps[-1]))
        merged: Tensor = self.merge(concat_channels(*feature_maps))
        return merged


class GhostConv(nn.Sequential):
    """Half of the output channels are a depthwise convolution of the others (SLR-YOLO, equation 5)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        activation: Activation = nn.SiLU,
    ) -> None:
        channels = out_channels // 2
        depthwise = ConvBnAct(channels, channels, 5, activation=activation, groups=channels)
        super().__init__(
            ConvBnAct(in_channels, channels, kernel_size, stride, activation=activation),
            ParallelConcat([nn.Identity(), depthwise]),
        )


def build_c3_ghost(in_channels: int, out_channels: int, repeats: int) -> nn.Module:
    channels = out_channels // 2
    bottlenecks = (
        Residual(
            GhostConv(channels, channels // 2), GhostConv(channels // 2, channels, activation=nn.Identity)
        )
        for _ in range(repeats)
    )
    return build_csp_block(in_channels, out_channels, channels, *bottlenecks)


class WeightedConcat(nn.Module):
    """Concatenates feature maps. If `weighted`, it first applies BiFPN's fast normalized fusion weights."""

    def __init__(self, input_count: int, *, weighted: bool) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(input_count)) if weighted else None

    def forward(self, *feature_maps: Tensor) -> Tensor:
        if self.weights is None:
            return concat_channels(*feature_maps)
        weights = self.weights.relu()
        weights = weights / (weights.sum() + 1e-4)
        return concat_channels(*(weights[index] * features for index, features in enumerate(feature_maps)))


class StagedBackbone(nn.ModuleList):
    """Returns the outputs of its last three stages: C3, C4 and C5, at strides 8, 16 and 32."""

    def forward(self, features: Tensor) -> FeaturePyramid:
        outputs = []
        for stage in self:
            features = stage(features)
            outputs.append(features)
        return outputs[-3:]


class FeatureExtractor(nn.Module):
    """A backbone and a neck: RGB images (batch, 3, size, size) in 0..1 to the feature maps of a head.

    In subclasses, the number in a name is the stride of the feature map.
    """

    channels: list[int]
    strides: tuple[int, ...] = (8, 16, 32)
