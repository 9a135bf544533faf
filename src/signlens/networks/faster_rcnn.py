"""The two stages of Faster R-CNN (Ren et al., 2015), on one feature map.

Every image has the same number of proposals. Unlike torchvision's, this head therefore has static shapes
and no loop over the images, so it trains as a CUDA graph and exports like the other detectors.
"""

import math

import torch
from torch import Tensor, nn
from torchvision import ops

from signlens.networks.blocks import ConvBnAct, FeatureExtractor, FeaturePyramid
from signlens.networks.heads import ALL_PRIORS, DetectionHead, apply_box_offsets, create_boxes

PROPOSAL_COUNT = 32
_PRE_NMS_COUNT = 128
_NMS_IOU_THRESHOLD = 0.7
_ANCHOR_SCALES = 0.2, 0.4, 0.8  # of the input size
_ASPECT_RATIOS = 1, 2, 0.5
_ROI_SIZE = 7
_HIDDEN_SIZE = 512


class FasterRcnnHead(DetectionHead):
    """The predictions are a row for each anchor, followed by PROPOSAL_COUNT rows for the proposals.

    An anchor's row is four box offsets and the objectness logit, padded with zeros. A proposal's row is four
    box offsets, the background logit, the class logits, and the proposal itself as xyxy.
    """

    class_offset = 5
    anchor_boxes: Tensor
    """(anchors, 4): xyxy in pixels."""

    def __init__(self, body: FeatureExtractor, input_size: int, class_count: int) -> None:
        sizes = [
            (input_size * scale * math.sqrt(ratio), input_size * scale / math.sqrt(ratio))
            for scale in _ANCHOR_SCALES
            for ratio in _ASPECT_RATIOS
        ]
        super().__init__(body, input_size, len(sizes))
        anchor_boxes = create_boxes(self.centers, self.expand_to_priors([sizes]))
        self.register_buffer("anchor_boxes", anchor_boxes, persistent=False)
        (channels,) = body.channels
        self.proposal_network = nn.Sequential(
            ConvBnAct(channels, channels, 3), nn.Conv2d(channels, 5 * len(sizes), 1)
        )
        self.roi_network = nn.Sequential(
            ConvBnAct(channels * _ROI_SIZE**2, _HIDDEN_SIZE), ConvBnAct(_HIDDEN_SIZE, _HIDDEN_SIZE)
        )
        self.outputs.append(nn.Conv2d(_HIDDEN_SIZE, 5 + class_count, 1))

    @property
    def class_group_count(self) -> int:
        return 1

    def predict_level(self, level: int, features: Tensor) -> Tensor:
        output: Tensor = self.proposal_network(features)
        return output

    def forward(self, pyramid: FeaturePyramid) -> Tensor:
        anchor_rows = super().forward(pyramid).float()
        proposals = self._select_proposals(anchor_rows.detach())
        outputs = self.outputs[0](self.roi_network(self._align_rois(pyramid[0], proposals)))
        proposal_rows = torch.cat([outputs[..., 0].transpose(1, 2).float(), proposals], dim=2)
        padding = proposal_rows.shape[2] - anchor_rows.shape[2]
        return torch.cat([nn.functional.pad(anchor_rows, (0, padding)), proposal_rows], dim=1)

    def _select_proposals(self, anchor_rows: Tensor) -> Tensor:
        """Apply Fast NMS, in which a suppressed box still suppresses others, so that it needs no loop."""
        boxes = apply_box_offsets(self.anchor_boxes, anchor_rows[..., :4]).clamp(0, self.input_size)
        boxes = torch.cat([boxes[..., :2], torch.maximum(boxes[..., 2:], boxes[..., :2] + 1)], dim=2)
        logits, indices = anchor_rows[..., 4].topk(_PRE_NMS_COUNT, dim=1)
        boxes = boxes.gather(1, indices[..., None].expand(-1, -1, 4))
        is_suppressed = ops.box_iou(boxes, boxes).triu(1).amax(1) > _NMS_IOU_THRESHOLD
        indices = (logits - 1000 * is_suppressed.float()).topk(PROPOSAL_COUNT, dim=1).indices
        return boxes.gather(1, indices[..., None].expand(-1, -1, 4))

    def _align_rois(self, features: Tensor, proposals: Tensor) -> Tensor:
        """RoIAlign with one sample in each bin. Returns (batch, channels * bins, proposals, 1)."""
        steps = (torch.arange(_ROI_SIZE, device=features.device) + 0.5) / _ROI_SIZE
        bins = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=2).reshape(-1, 1, 2)
        corners = 2 * proposals[:, None] / self.input_size - 1
        grid = corners[..., :2] + bins * (corners[..., 2:] - corners[..., :2])
        samples = nn.functional.grid_sample(features.float(), grid, align_corners=False)
        return samples.reshape(len(features), -1, PROPOSAL_COUNT, 1)

    def decode_boxes(self, predictions: Tensor, prior_indices: Tensor | slice = ALL_PRIORS) -> Tensor:
        rows = predictions[:, -PROPOSAL_COUNT:]
        return apply_box_offsets(rows[..., -4:], rows[..., :4])

    def decode_scores(self, predictions: Tensor) -> Tensor:
        return predictions[:, -PROPOSAL_COUNT:, 4:-4].softmax(dim=-1)[..., 1:]
