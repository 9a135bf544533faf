"""A complete detector: a feature extractor and a detection head."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from signlens.networks.backbones import PretrainedBackbone
from signlens.networks.blocks import FeatureExtractor, replace_activations
from signlens.networks.darknet import Yolov3, Yolov4, Yolov4Csp
from signlens.networks.faster_rcnn import FasterRcnnHead
from signlens.networks.heads import YOLOV4_ANCHORS, YOLOV5_ANCHORS, AnchorFreeHead, AnchorHead, DetectionHead
from signlens.networks.single_scale import SingleScaleExtractor
from signlens.networks.ssd import SsdExtractor, SsdHead
from signlens.networks.yolov5 import Yolov5
from signlens.networks.yolov8 import Yolov8


class Detector(nn.Module):
    """RGB images (batch, size, size, 3) in 0..255 to the head's raw predictions."""

    def __init__(self, body: FeatureExtractor, head: DetectionHead) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        predictions: Tensor = self.head(self.body(images.permute(0, 3, 1, 2) / 255))
        return predictions


class DecodedDetector(nn.Module):
    """Images to boxes (batch, priors, 4), xyxy in pixels, and scores (batch, priors, classes)."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.detector(images).float()
        return self.detector.head.decode_boxes(predictions), self.detector.head.decode_scores(predictions)


def build_detector(
    family: str, network_config: Mapping[str, Any], input_size: int, class_count: int
) -> Detector:
    """`network_config` holds `activation`, and the arguments of the family's feature extractor."""
    arguments = dict(network_config)
    activation = arguments.pop("activation")
    body: FeatureExtractor
    head: DetectionHead
    match family:
        case "yolov3":
            body = Yolov3(**arguments)
            head = AnchorHead(body, input_size, class_count, YOLOV5_ANCHORS)
        case "yolov4":
            body = Yolov4(**arguments)
            head = AnchorHead(body, input_size, class_count, YOLOV4_ANCHORS)
        case "yolov4-csp":
            body = Yolov4Csp(**arguments)
            head = AnchorHead(body, input_size, class_count, YOLOV4_ANCHORS)
        case "yolov5":
            body = Yolov5(**arguments)
            head = AnchorHead(body, input_size, class_count, YOLOV5_ANCHORS)
        case "yolov8":
            body = Yolov8(**arguments)
            head = AnchorFreeHead(body, input_size, class_count, branch_depth=2)
        case "single-scale":
            body = SingleScaleExtractor(**arguments)
            head = AnchorFreeHead(body, input_size, class_count, branch_depth=1)
        case "ssd":
            body = SsdExtractor(**arguments)
            head = SsdHead(body, input_size, class_count)
        case "faster-rcnn":
            body = SingleScaleExtractor(**arguments, pooling="none", fusion="pan", ghost=False, cbam=False)
            head = FasterRcnnHead(body, input_size, class_count)
        case _:
            raise ValueError(f"unknown detector family {family!r}")
    for module in [head, *body.children()]:
        if not isinstance(module, PretrainedBackbone):
            replace_activations(module, activation)
    return Detector(body, head)


def count_parameters_and_flops(
    family: str, network_config: Mapping[str, Any], input_size: int, class_count: int
) -> tuple[int, float]:
    """Return the parameter count, and GFLOPs for one image: twice the multiply-adds, as the papers count."""
    # The meta device allocates and computes nothing, but pretrained weights cannot be loaded on it.
    device = "meta" if family.startswith("yolo") else "cpu"
    with torch.device(device), FlopCounterMode(display=False) as counter:
        network = build_detector(family, network_config, input_size, class_count)
        network.eval()(torch.zeros(1, input_size, input_size, 3))
    return sum(parameter.numel() for parameter in network.parameters()), counter.get_total_flops() / 1e9
