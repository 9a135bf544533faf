"""The feature extractor of `detector`: a pretrained backbone whose levels are fused at stride 16.

Signs vary little in size and differ in fine detail. With one level, every example trains the same classifier.
"""

from torch import Tensor, nn

from signlens.networks.attention import Cbam
from signlens.networks.backbones import PyramidBackbone
from signlens.networks.blocks import (
    ConvBnAct,
    FeatureExtractor,
    FeaturePyramid,
    GhostConv,
    ModelScale,
    Residual,
    WeightedConcat,
    upsample_2x,
)
from signlens.networks.pooling import build_pooling_block


class SingleScaleExtractor(FeatureExtractor):
    strides = (16,)

    def __init__(
        self, width: float, depth: float, backbone: str, pooling: str, fusion: str, ghost: bool, cbam: bool
    ) -> None:
        super().__init__()
        scale = ModelScale(width, depth)
        neck8, neck16, neck32, out_channels = scale.scale_channels(32, 64, 192, 96)
        (repeats,) = scale.scale_repeats(1)
        conv_type = GhostConv if ghost else ConvBnAct
        self.channels = [out_channels]

        self.backbone = PyramidBackbone(backbone)
        channels8, channels16, channels32 = self.backbone.channels
        pooling_block, pooled_channels = build_pooling_block(pooling, neck32)
        self.from8 = ConvBnAct(channels8, neck8, 3, 2)
        self.from16 = ConvBnAct(channels16, neck16)
        self.from32 = nn.Sequential(
            ConvBnAct(channels32, neck32), pooling_block, Cbam(pooled_channels) if cbam else nn.Identity()
        )
        self.fusion = WeightedConcat(3, weighted=fusion == "bifpn")
        self.out16 = nn.Sequential(
            ConvBnAct(neck8 + neck16 + pooled_channels, out_channels),
            *(Residual(conv_type(out_channels, out_channels, 3)) for _ in range(repeats)),
        )

    def forward(self, images: Tensor) -> FeaturePyramid:
        c3, c4, c5 = self.backbone(images)
        return [self.out16(self.fusion(self.from8(c3), self.from16(c4), upsample_2x(self.from32(c5))))]
