"""SSD (Liu et al., 2016), on a pretrained backbone."""

import itertools
import math

import numpy as np
from torch import Tensor, nn

from signlens.networks.backbones import PyramidBackbone
from signlens.networks.blocks import ConvBnAct, FeatureExtractor, FeaturePyramid, ModelScale
from signlens.networks.heads import ALL_PRIORS, DetectionHead, apply_box_offsets, create_boxes

_ASPECT_RATIOS = 1, 2, 0.5
_SCALE_RANGE = 0.1, 1.05  # of the input size


class SsdExtractor(FeatureExtractor):
    strides = (8, 16, 32, 64)

    def __init__(self, width: float, depth: float, backbone: str) -> None:
        super().__init__()
        (channels,) = ModelScale(width, depth).scale_channels(256)
        self.channels = [channels] * len(self.strides)
        self.backbone = PyramidBackbone(backbone)
        # The paper normalizes one level by its L2 norm. These layers do so for any backbone.
        self.laterals = nn.ModuleList(ConvBnAct(count, channels) for count in self.backbone.channels)
        self.extra = nn.Sequential(
            ConvBnAct(channels, channels // 2), ConvBnAct(channels // 2, channels, 3, 2)
        )

    def forward(self, images: Tensor) -> FeaturePyramid:
        levels = zip(self.laterals, self.backbone(images), strict=True)
        pyramid = [lateral(features) for lateral, features in levels]
        return [*pyramid, self.extra(pyramid[-1])]


class SsdHead(DetectionHead):
    """A prediction is four offsets from a default box, the background logit and the class logits."""

    class_offset = 5
    default_boxes: Tensor
    """(priors, 4): xyxy in pixels."""

    def __init__(self, body: FeatureExtractor, input_size: int, class_count: int) -> None:
        super().__init__(body, input_size, len(_ASPECT_RATIOS) + 1)
        scales = (input_size * np.linspace(*_SCALE_RANGE, len(body.strides) + 1)).tolist()
        sizes = [
            [(scale * math.sqrt(ratio), scale / math.sqrt(ratio)) for ratio in _ASPECT_RATIOS]
            + [(math.sqrt(scale * next_scale),) * 2]
            for scale, next_scale in itertools.pairwise(scales)
        ]
        default_boxes = create_boxes(self.centers, self.expand_to_priors(sizes))
        self.register_buffer("default_boxes", default_boxes, persistent=False)
        for channels in body.channels:
            self.outputs.append(nn.Conv2d(channels, self.priors_per_cell * (5 + class_count), 3, padding=1))

    def decode_boxes(self, predictions: Tensor, prior_indices: Tensor | slice = ALL_PRIORS) -> Tensor:
        return apply_box_offsets(self.default_boxes[prior_indices], predictions[..., :4])

    def decode_scores(self, predictions: Tensor) -> Tensor:
        return predictions[..., 4:].softmax(dim=-1)[..., 1:]
