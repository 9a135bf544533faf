"""YOLOv8, with each of SLR-YOLO's changes as an option."""

from torch import Tensor, nn

from signlens.networks.blocks import (
    C2f,
    ConvBnAct,
    FeatureExtractor,
    FeaturePyramid,
    GhostConv,
    ModelScale,
    StagedBackbone,
    WeightedConcat,
    build_c3_ghost,
    upsample_2x,
)
from signlens.networks.pooling import build_pooling_block


class Yolov8(FeatureExtractor):
    def __init__(self, width: float, depth: float, pooling: str, fusion: str, ghost: str) -> None:
        super().__init__()
        scale = ModelScale(width, depth)
        channels = scale.scale_channels(64, 128, 256, 512, 1024)
        *stage_repeats, neck_repeats = scale.scale_repeats(3, 6, 6, 3, 3)
        self.channels = channels[2:]
        channels8, channels16, channels32 = self.channels
        self._is_bifpn = fusion == "bifpn"
        downsample_type = GhostConv if ghost in ("backbone", "both") else ConvBnAct
        build_neck_block = build_c3_ghost if ghost in ("neck", "both") else C2f
        # BiFPN adds a skip connection from the backbone to the stride-16 output.
        skip_channels = [channels16] if self._is_bifpn else []

        self.backbone = StagedBackbone([ConvBnAct(3, channels[0], 3, 2)])
        for in_channels, out_channels, repeats in zip(channels, channels[1:], stage_repeats, strict=False):
            stage = nn.Sequential(
                downsample_type(in_channels, out_channels, 3, 2),
                C2f(out_channels, out_channels, repeats, residual=True),
            )
            self.backbone.append(stage)
        # Top-down path
        self.top32, pooled_channels = build_pooling_block(pooling, channels32)
        self.top16 = build_neck_block(pooled_channels + channels16, channels16, neck_repeats)
        self.out8 = build_neck_block(channels16 + channels8, channels8, neck_repeats)
        # Bottom-up path
        self.down16 = ConvBnAct(channels8, channels8, 3, 2)
        self.out16 = build_neck_block(channels8 + sum(skip_channels) + channels16, channels16, neck_repeats)
        self.down32 = ConvBnAct(channels16, channels16, 3, 2)
        self.out32 = build_neck_block(channels16 + pooled_channels, channels32, neck_repeats)
        self.fusions = nn.ModuleList(
            WeightedConcat(count, weighted=self._is_bifpn) for count in (2, 2, 2 + len(skip_channels), 2)
        )

    def forward(self, images: Tensor) -> FeaturePyramid:
        c3, c4, c5 = self.backbone(images)
        skip = [c4] if self._is_bifpn else []
        top32 = self.top32(c5)
        top16 = self.top16(self.fusions[0](upsample_2x(top32), c4))
        out8 = self.out8(self.fusions[1](upsample_2x(top16), c3))
        out16 = self.out16(self.fusions[2](self.down16(out8), *skip, top16))
        out32 = self.out32(self.fusions[3](self.down32(out16), top32))
        return [out8, out16, out32]
