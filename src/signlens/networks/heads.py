"""Detection heads, and the decoding of their raw predictions into boxes and scores.

A prior is a position that makes one prediction: a cell of a feature map, or one anchor of a cell.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from signlens.networks.blocks import ConvBnAct, FeatureExtractor, FeaturePyramid

DFL_BIN_COUNT = 16
ANCHORS_PER_CELL = 3
REFERENCE_INPUT_SIZE = 640
ALL_PRIORS = slice(None)
Anchors = Sequence[Sequence[tuple[int, int]]]
"""For each level, (width, height) pairs in pixels at REFERENCE_INPUT_SIZE."""
YOLOV5_ANCHORS = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
YOLOV4_ANCHORS = [
    [(12, 16), (19, 36), (40, 28)],
    [(36, 75), (76, 55), (72, 146)],
    [(142, 110), (192, 243), (459, 401)],
]


# The units of box offsets in SSD and Faster R-CNN, and a bound that keeps an untrained box's size finite
_CENTER_OFFSET_UNIT = 0.1
_SIZE_OFFSET_UNIT = 0.2
_MAX_LOG_SIZE_RATIO = 4


def create_boxes(centers: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centers - sizes / 2, centers + sizes / 2], dim=-1)


def apply_box_offsets(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Move and scale xyxy `boxes`. `offsets` are of the center and of the log of the size."""
    sizes = boxes[..., 2:] - boxes[..., :2]
    centers = boxes[..., :2] + sizes * (0.5 + _CENTER_OFFSET_UNIT * offsets[..., :2])
    log_ratios = (_SIZE_OFFSET_UNIT * offsets[..., 2:]).clamp(max=_MAX_LOG_SIZE_RATIO)
    return create_boxes(centers, sizes * log_ratios.exp())


def compute_box_offsets(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Return the offsets with which `apply_box_offsets` turns `boxes` into `target_boxes`."""
    sizes, target_sizes = boxes[:, 2:] - boxes[:, :2], target_boxes[:, 2:] - target_boxes[:, :2]
    shifts = (target_boxes[:, :2] + target_sizes / 2 - boxes[:, :2]) / sizes - 0.5
    return torch.cat([shifts / _CENTER_OFFSET_UNIT, (target_sizes / sizes).log() / _SIZE_OFFSET_UNIT], dim=1)


class DetectionHead(nn.Module):
    class_offset = 0
    """The channels that precede the class logits of each prior in the last layers of `outputs`."""
    centers: Tensor
    """(priors, 2): x and y of the center of each prior's cell, in pixels."""
    strides: Tensor
    """(priors, 1)."""
    levels: Tensor
    """(priors,): the index of each prior's feature map."""

    def __init__(self, body: FeatureExtractor, input_size: int, priors_per_cell: int) -> None:
        super().__init__()
        self.input_size = input_size
        self.outputs = nn.ModuleList()
        self.priors_per_cell = priors_per_cell
        cells = [
            ((x + 0.5) * stride, (y + 0.5) * stride, stride, level)
            for level, stride in enumerate(body.strides)
            for y in range(math.ceil(input_size / stride))
            for x in range(math.ceil(input_size / stride))
        ]
        priors = torch.tensor(cells).repeat_interleave(priors_per_cell, dim=0)
        columns = {"centers": priors[:, :2], "strides": priors[:, 2:3], "levels": priors[:, 3].long()}
        for name, values in columns.items():
            self.register_buffer(name, values.contiguous(), persistent=False)

    @property
    def class_group_count(self) -> int:
        """How many times the last layers of `outputs` have a channel for each class."""
        return self.priors_per_cell

    def expand_to_priors(self, sizes: Sequence[Sequence[Sequence[float]]]) -> Tensor:
        """Return (priors, 2), from a (width, height) for each level and each prior of a cell."""
        return torch.tensor(sizes)[self.levels, torch.arange(len(self.levels)) % self.priors_per_cell]

    def forward(self, pyramid: FeaturePyramid) -> Tensor:
        """Return the raw predictions (batch, priors, values)."""
        level_predictions = []
        for level, features in enumerate(pyramid):
            output = self.predict_level(level, features).permute(0, 2, 3, 1)
            value_count = output.shape[3] // self.priors_per_cell
            level_predictions.append(output.reshape(len(output), -1, value_count))
        return torch.cat(level_predictions, 1)

    def predict_level(self, level: int, features: Tensor) -> Tensor:
        output: Tensor = self.outputs[level](features)
        return output

    def decode_boxes(self, predictions: Tensor, prior_indices: Tensor | slice = ALL_PRIORS) -> Tensor:
        """Return boxes (..., 4), xyxy in pixels, for the `predictions` of the priors at `prior_indices`."""
        raise NotImplementedError

    def decode_scores(self, predictions: Tensor) -> Tensor:
        """Return scores (..., classes) in 0..1."""
        raise NotImplementedError


class AnchorHead(DetectionHead):
    """YOLOv5's head. A prediction is x, y, width, height, the objectness logit and the class logits."""

    class_offset = 5
    anchors: Tensor
    """(priors, 2): width and height in pixels."""

    def __init__(self, body: FeatureExtractor, input_size: int, class_count: int, anchors: Anchors) -> None:
        super().__init__(body, input_size, ANCHORS_PER_CELL)
        # Strides are fixed, so linearly scaled anchors would match no sign on the finer levels.
        anchor_scale = math.sqrt(input_size / REFERENCE_INPUT_SIZE)
        self.register_buffer("anchors", self.expand_to_priors(anchors) * anchor_scale, persistent=False)
        for channels, stride in zip(body.channels, body.strides, strict=True):
            output = nn.Conv2d(channels, ANCHORS_PER_CELL * (5 + class_count), 1)
            assert output.bias is not None
            biases = output.bias.data.view(ANCHORS_PER_CELL, -1)
            biases[:, 4] += math.log(8 / (REFERENCE_INPUT_SIZE / stride) ** 2)
            biases[:, 5:] += math.log(0.6 / max(class_count - 1, 0.1))
            self.outputs.append(output)

    def decode_boxes(self, predictions: Tensor, prior_indices: Tensor | slice = ALL_PRIORS) -> Tensor:
        regression = 2 * predictions[..., :4].sigmoid()
        centers = self.centers[prior_indices] + (regression[..., :2] - 1) * self.strides[prior_indices]
        return create_boxes(centers, regression[..., 2:].square() * self.anchors[prior_indices])

    def decode_scores(self, predictions: Tensor) -> Tensor:
        return predictions[..., 4:5].sigmoid() * predictions[..., 5:].sigmoid()


class AnchorFreeHead(DetectionHead):
    """YOLOv8's decoupled head.

    A prediction is DFL_BIN_COUNT logits for each of the distances, in cells, to the box's left, top, right
    and bottom edges, followed by the class logits.
    """

    def __init__(self, body: FeatureExtractor, input_size: int, class_count: int, branch_depth: int) -> None:
        super().__init__(body, input_size, 1)
        box_channels = max(4 * DFL_BIN_COUNT, body.channels[0] // 4)
        class_channels = max(body.channels[0], min(class_count, 100))

        def build_branch(
            in_channels: int, channels: int, out_channels: int, initial_bias: float
        ) -> nn.Module:
            output = nn.Conv2d(channels, out_channels, 1)
            assert output.bias is not None
            nn.init.constant_(output.bias, initial_bias)
            hidden_layers = (ConvBnAct(channels, channels, 3) for _ in range(1, branch_depth))
            return nn.Sequential(ConvBnAct(in_channels, channels, 3), *hidden_layers, output)

        self.box_branches = nn.ModuleList(
            build_branch(channels, box_channels, 4 * DFL_BIN_COUNT, 1) for channels in body.channels
        )
        for channels, stride in zip(body.channels, body.strides, strict=True):
            initial_bias = math.log(5 / class_count / (REFERENCE_INPUT_SIZE / stride) ** 2)
            self.outputs.append(build_branch(channels, class_channels, class_count, initial_bias))

    def predict_level(self, level: int, features: Tensor) -> Tensor:
        return torch.cat([self.box_branches[level](features), self.outputs[level](features)], dim=1)

    def decode_boxes(self, predictions: Tensor, prior_indices: Tensor | slice = ALL_PRIORS) -> Tensor:
        logits = predictions[..., : 4 * DFL_BIN_COUNT].reshape(*predictions.shape[:-1], 4, DFL_BIN_COUNT)
        bins = torch.arange(DFL_BIN_COUNT, device=predictions.device)
        distances = (logits.softmax(dim=-1) * bins).sum(dim=-1) * self.strides[prior_indices]
        centers = self.centers[prior_indices]
        return torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], dim=-1)

    def decode_scores(self, predictions: Tensor) -> Tensor:
        return predictions[..., 4 * DFL_BIN_COUNT :].sigmoid()
