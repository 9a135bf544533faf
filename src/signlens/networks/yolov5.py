"""YOLOv5 v6.1, with CBAM in any of the paper's three positions, or with a mobile backbone."""

from torch import Tensor, nn
from torchvision import models

from signlens.networks.attention import Cbam
from signlens.networks.blocks import (
    ConvBnAct,
    FeatureExtractor,
    FeaturePyramid,
    ModelScale,
    StagedBackbone,
    build_c3,
    concat_channels,
    upsample_2x,
)
from signlens.networks.pooling import build_sppf


def _build_mobile_backbone(name: str) -> tuple[StagedBackbone, list[int]]:
    """Return torchvision's untrained network at width 1, and its channel counts at strides 8, 16 and 32."""
    if name == "shufflenetv2":
        network = models.shufflenet_v2_x1_0()
        stem = nn.Sequential(network.conv1, network.maxpool)
        return StagedBackbone([stem, network.stage2, network.stage3, network.stage4]), [116, 232, 464]
    layers = models.mobilenet_v2().features
    return StagedBackbone([layers[:7], layers[7:14], layers[14:18]]), [32, 96, 320]


class Yolov5(FeatureExtractor):
    def __init__(self, width: float, depth: float, cbam: str, backbone: str = "csp") -> None:
        super().__init__()
        scale = ModelScale(width, depth)
        channels = scale.scale_channels(64, 128, 256, 512, 1024)
        *stage_repeats, neck_repeats = scale.scale_repeats(3, 6, 9, 3, 3)
        self.channels = channels[2:]
        channels8, channels16, channels32 = self.channels

        def build_attention(position: str, channel_count: int) -> nn.Module:
            return Cbam(channel_count) if cbam == position else nn.Identity()

        if backbone == "csp":
            self.backbone = StagedBackbone([ConvBnAct(3, channels[0], 6, 2)])
            for in_channels, out_channels, repeats in zip(
                channels, channels[1:], stage_repeats, strict=False
            ):
                stage = nn.Sequential(
                    ConvBnAct(in_channels, out_channels, 3, 2),
                    build_c3(out_channels, out_channels, repeats, residual=True),
                    build_attention("backbone", out_channels),
                )
                self.backbone.append(stage)
            self.adapters = nn.ModuleList(nn.Identity() for _ in self.channels)
        else:
            self.backbone, backbone_channels = _build_mobile_backbone(backbone)
            self.adapters = nn.ModuleList(
                nn.Sequential(ConvBnAct(in_channels, out_channels), build_attention("backbone", out_channels))
                for in_channels, out_channels in zip(backbone_channels, self.channels, strict=True)
            )
        # Top-down path
        self.top32 = nn.Sequential(
            build_sppf(channels32), build_attention("neck", channels32), ConvBnAct(channels32, channels16)
        )
        self.top16 = nn.Sequential(
            build_c3(2 * channels16, channels16, neck_repeats), ConvBnAct(channels16, channels8)
        )
        self.out8 = build_c3(2 * channels8, channels8, neck_repeats)
        # Bottom-up path
        self.down16 = ConvBnAct(channels8, channels8, 3, 2)
        self.out16 = build_c3(2 * channels8, channels16, neck_repeats)
        self.down32 = ConvBnAct(channels16, channels16, 3, 2)
        self.out32 = build_c3(2 * channels16, channels32, neck_repeats)
        self.head_attention = nn.ModuleList(build_attention("head", count) for count in self.channels)

    def forward(self, images: Tensor) -> FeaturePyramid:
        stages = zip(self.adapters, self.backbone(images), strict=True)
        c3, c4, c5 = (adapter(features) for adapter, features in stages)
        top32 = self.top32(c5)
        top16 = self.top16(concat_channels(upsample_2x(top32), c4))
        out8 = self.out8(concat_channels(upsample_2x(top16), c3))
        out16 = self.out16(concat_channels(self.down16(out8), top16))
        out32 = self.out32(concat_channels(self.down32(out16), top32))
        levels = zip(self.head_attention, (out8, out16, out32), strict=True)
        return [attention(features) for attention, features in levels]
