"""YOLOv4-CSP with the paper's changes as options, and the YOLOv4 and YOLOv3 baselines."""

from collections.abc import Callable

from torch import Tensor, nn

from signlens.networks.attention import build_transformer_stage
from signlens.networks.blocks import (
    ConvBnAct,
    FeatureExtractor,
    FeaturePyramid,
    ModelScale,
    ParallelConcat,
    Residual,
    StagedBackbone,
    build_bottleneck,
    build_csp_block,
    concat_channels,
    replace_activations,
    upsample_2x,
)
from signlens.networks.pooling import SpatialPyramidPooling, build_spp_csp

_BASE_CHANNELS = 32, 64, 128, 256, 512, 1024


def _build_backbone(channels: list[int], stages: list[nn.Module]) -> StagedBackbone:
    """Put a stem first, and a stride-2 convolution before each of `stages`."""
    strided_stages = [
        nn.Sequential(ConvBnAct(in_channels, out_channels, 3, 2), stage)
        for in_channels, out_channels, stage in zip(channels, channels[1:], stages, strict=False)
    ]
    return StagedBackbone([ConvBnAct(3, channels[0], 3), *strided_stages])


def _build_residual_stage(channels: int, repeats: int) -> nn.Module:
    blocks = (
        Residual(ConvBnAct(channels, channels // 2), ConvBnAct(channels // 2, channels, 3))
        for _ in range(repeats)
    )
    return nn.Sequential(*blocks)


def _build_csp_stage(channels: int, repeats: int) -> nn.Module:
    hidden_channels = channels // 2
    bottlenecks = (build_bottleneck(hidden_channels, residual=True) for _ in range(repeats))
    return build_csp_block(
        channels, channels, hidden_channels, *bottlenecks, ConvBnAct(hidden_channels, hidden_channels)
    )


def _build_csp_neck_block(channels: int, repeats: int) -> nn.Module:
    bottlenecks = nn.Sequential(*(build_bottleneck(channels, residual=False) for _ in range(repeats)))
    return nn.Sequential(
        ConvBnAct(2 * channels, channels),
        ParallelConcat([bottlenecks, ConvBnAct(channels, channels)]),
        ConvBnAct(2 * channels, channels),
    )


def _build_output_convs(neck_channels: list[int], out_channels: list[int]) -> nn.ModuleList:
    return nn.ModuleList(ConvBnAct(*pair, 3) for pair in zip(neck_channels, out_channels, strict=True))


def _build_first_csp_stage(channels: int, repeats: int) -> nn.Module:
    """Build YOLOv4's first stage, whose two paths both keep all the channels."""
    residual_blocks = _build_residual_stage(channels, repeats)
    return build_csp_block(channels, channels, channels, residual_blocks, ConvBnAct(channels, channels))


class _PanExtractor(FeatureExtractor):
    """CSPDarknet-53 and YOLOv4's path aggregation network (PAN).

    `build_top_block` takes the input and output channel counts. `build_neck_block` takes the output channel
    count, which is half of its input's.
    """

    def __init__(
        self,
        scale: ModelScale,
        stages: str,
        *,
        csp_first_stage: bool,
        transformer: bool,
        neck_width: float,
        build_top_block: Callable[[int, int], nn.Module],
        build_neck_block: Callable[[int], nn.Module],
    ) -> None:
        super().__init__()
        channels = scale.scale_channels(*_BASE_CHANNELS)
        first_repeats, *csp_repeats, last_repeats = scale.scale_repeats(*map(int, stages.split("-")))
        channels8, channels16, channels32 = channels[3:]
        neck_channels = ModelScale(scale.width * neck_width, 1).scale_channels(*_BASE_CHANNELS)
        neck8, neck16, neck32 = neck_channels[2:5]
        self.channels = neck_channels[3:]

        build_first_stage = _build_first_csp_stage if csp_first_stage else _build_residual_stage
        build_last_stage = build_transformer_stage if transformer else _build_csp_stage
        last_stage = build_last_stage(channels32, last_repeats)
        first_stage = build_first_stage(channels[1], first_repeats)
        csp_stages = map(_build_csp_stage, channels[2:], csp_repeats)
        self.backbone = _build_backbone(channels, [first_stage, *csp_stages, last_stage])
        # Top-down path
        self.top32 = build_top_block(channels32, neck32)
        self.lateral16 = ConvBnAct(channels16, neck16)
        self.up16 = ConvBnAct(neck32, neck16)
        self.top16 = build_neck_block(neck16)
        self.lateral8 = ConvBnAct(channels8, neck8)
        self.up8 = ConvBnAct(neck16, neck8)
        self.out8 = build_neck_block(neck8)
        # Bottom-up path
        self.down16 = ConvBnAct(neck8, neck16, 3, 2)
        self.out16 = build_neck_block(neck16)
        self.down32 = ConvBnAct(neck16, neck32, 3, 2)
        self.out32 = build_neck_block(neck32)
        self.output_convs = _build_output_convs(neck_channels[2:5], self.channels)

    def forward(self, images: Tensor) -> FeaturePyramid:
        c3, c4, c5 = self.backbone(images)
        top32 = self.top32(c5)
        top16 = self.top16(concat_channels(self.lateral16(c4), upsample_2x(self.up16(top32))))
        out8 = self.out8(concat_channels(self.lateral8(c3), upsample_2x(self.up8(top16))))
        out16 = self.out16(concat_channels(self.down16(out8), top16))
        out32 = self.out32(concat_channels(self.down32(out16), top32))
        return [
            conv(features) for conv, features in zip(self.output_convs, (out8, out16, out32), strict=True)
        ]


class Yolov4Csp(_PanExtractor):
    def __init__(
        self,
        width: float,
        depth: float,
        stages: str,
        transformer: bool,
        csp_first_stage: bool,
        neck_width: float,
        neck_depth: float,
    ) -> None:
        (neck_repeats,) = ModelScale(width, depth * neck_depth).scale_repeats(2)
        super().__init__(
            ModelScale(width, depth),
            stages,
            csp_first_stage=csp_first_stage,
            transformer=transformer,
            neck_width=neck_width,
            build_top_block=build_spp_csp,
            build_neck_block=lambda channels: _build_csp_neck_block(channels, neck_repeats),
        )


class Yolov4(_PanExtractor):
    """The neck has Leaky ReLU, whatever the backbone's activation."""

    def __init__(self, width: float, depth: float, stages: str) -> None:
        super().__init__(
            ModelScale(width, depth),
            stages,
            csp_first_stage=True,
            transformer=False,
            neck_width=1,
            build_top_block=lambda in_channels, channels: _build_conv_set(in_channels, channels, spp=True),
            build_neck_block=lambda channels: _build_conv_set(2 * channels, channels),
        )
        for module in self.children():
            if module is not self.backbone:
                replace_activations(module, "leaky-relu")


def _build_conv_set(in_channels: int, channels: int, spp: bool = False) -> nn.Module:
    """Build YOLOv3's five alternating 1x1 and 3x3 convolutions, with SPP after the third if `spp`."""

    def build_conv_pair() -> list[nn.Module]:
        return [ConvBnAct(channels, 2 * channels, 3), ConvBnAct(2 * channels, channels)]

    pooling = [SpatialPyramidPooling(), ConvBnAct(4 * channels, channels)] if spp else []
    return nn.Sequential(ConvBnAct(in_channels, channels), *build_conv_pair(), *pooling, *build_conv_pair())


class Yolov3(FeatureExtractor):
    def __init__(self, width: float, depth: float, stages: str, spp: bool) -> None:
        super().__init__()
        scale = ModelScale(width, depth)
        channels = scale.scale_channels(*_BASE_CHANNELS)
        repeats = scale.scale_repeats(*map(int, stages.split("-")))
        self.channels = channels[3:]
        channels8, channels16, channels32 = self.channels
        neck8, neck16, neck32 = channels[2:5]

        self.backbone = _build_backbone(channels, list(map(_build_residual_stage, channels[1:], repeats)))
        self.out32 = _build_conv_set(channels32, neck32, spp)
        self.up16 = ConvBnAct(neck32, neck16)
        self.out16 = _build_conv_set(neck16 + channels16, neck16)
        self.up8 = ConvBnAct(neck16, neck8)
        self.out8 = _build_conv_set(neck8 + channels8, neck8)
        self.output_convs = _build_output_convs(channels[2:5], self.channels)

    def forward(self, images: Tensor) -> FeaturePyramid:
        c3, c4, c5 = self.backbone(images)
        out32 = self.out32(c5)
        out16 = self.out16(concat_channels(upsample_2x(self.up16(out32)), c4))
        out8 = self.out8(concat_channels(upsample_2x(self.up8(out16)), c3))
        return [
            conv(features) for conv, features in zip(self.output_convs, (out8, out16, out32), strict=True)
        ]
