"""Blocks that enlarge the receptive field of the stride-32 feature map: SPP, SPPF, RFB and ASPP."""

from torch import Tensor, nn

from signlens.networks.blocks import Activation, ConvBnAct, ParallelConcat, build_csp_block, concat_channels


class SpatialPyramidPooling(nn.Module):
    """Concatenates a feature map with its 5x5, 9x9 and 13x13 max pools, as three chained 5x5 pools."""

    def forward(self, features: Tensor) -> Tensor:
        feature_maps = [features]
        for _ in range(3):
            feature_maps.append(nn.functional.max_pool2d(feature_maps[-1], 5, 1, 2))
        return concat_channels(*feature_maps)


def build_sppf(channels: int, activation: Activation = nn.SiLU) -> nn.Module:
    return nn.Sequential(
        ConvBnAct(channels, channels // 2, activation=activation),
        SpatialPyramidPooling(),
        ConvBnAct(2 * channels, channels, activation=activation),
    )


def build_spp_csp(in_channels: int, channels: int) -> nn.Module:
    layers = [
        ConvBnAct(channels, channels, 3),
        ConvBnAct(channels, channels),
        SpatialPyramidPooling(),
        ConvBnAct(4 * channels, channels),
        ConvBnAct(channels, channels, 3),
    ]
    return build_csp_block(in_channels, channels, channels, *layers)


class Rfb(nn.Module):
    """The receptive field block: three dilated branches, scaled by 0.1 and added to a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(2, channels // 8)

        def build_branch(dilation: int, *layer_channels: int) -> nn.Module:
            channel_pairs = zip((hidden, *layer_channels), layer_channels, strict=False)
            return nn.Sequential(
                ConvBnAct(channels, hidden, activation=nn.Identity),
                *(ConvBnAct(*pair, 3, activation=nn.ReLU) for pair in channel_pairs),
                ConvBnAct(2 * hidden, 2 * hidden, 3, activation=nn.Identity, dilation=dilation),
            )

        branches = [
            build_branch(2, 2 * hidden),
            build_branch(3, 2 * hidden),
            build_branch(5, 3 * hidden // 2, 2 * hidden),
        ]
        self.context = nn.Sequential(
            ParallelConcat(branches), ConvBnAct(6 * hidden, channels, activation=nn.Identity)
        )
        self.shortcut = ConvBnAct(channels, channels, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = 0.1 * self.context(features) + self.shortcut(features)
        return output.relu()


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling, without norms or activations, as SLR-YOLO's parameter count implies."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.image_pooling = nn.Conv2d(in_channels, out_channels, 1)
        atrous = [
            nn.Conv2d(in_channels, out_channels, 3, padding=rate, dilation=rate) for rate in (6, 12, 18)
        ]
        self.branches = ParallelConcat([nn.Conv2d(in_channels, out_channels, 1), *atrous])
        self.merge = nn.Conv2d(5 * out_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = self.image_pooling(features.mean((2, 3), keepdim=True)).expand(-1, -1, *features.shape[2:])
        merged: Tensor = self.merge(concat_channels(pooled, self.branches(features)))
        return merged


def build_pooling_block(name: str, channels: int) -> tuple[nn.Module, int]:
    """Return the block that the `pooling` setting names, and its output channel count."""
    match name:
        case "sppf":
            return build_sppf(channels), channels
        case "simsppf":
            return build_sppf(channels, nn.ReLU), channels
        case "rfb":
            return Rfb(channels), channels
        case "aspp":
            return Aspp(channels, channels // 2), channels // 2
        case _:
            return nn.Identity(), channels
