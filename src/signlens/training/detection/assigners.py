"""Label assignment: the matching of a head's priors to target boxes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision import ops

from signlens.networks.heads import AnchorHead, DetectionHead

MAX_ANCHOR_RATIO = 4
TASK_ALIGNED_TOP_K = 10
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 6


class Targets(NamedTuple):
    """The ground-truth boxes of a batch."""

    image_indices: Tensor
    """(targets,)."""
    boxes: Tensor
    """(targets, 4): xyxy in pixels."""
    class_indices: Tensor
    """(targets,)."""


def compute_ciou(predicted_boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Return the CIoU of each pair of xyxy boxes (pairs, 4)."""
    # torchvision divides by the height, which would give NaN for a prediction that has collapsed to 0.
    bottom_right = torch.maximum(predicted_boxes[:, 2:], predicted_boxes[:, :2] + 1e-3)
    boxes = torch.cat([predicted_boxes[:, :2], bottom_right], dim=1)
    loss: Tensor = ops.complete_box_iou_loss(boxes, target_boxes)
    return 1 - loss


def assign_anchors(head: AnchorHead, targets: Targets) -> tuple[Tensor, Tensor]:
    """YOLOv5's assigner. Return the target index and the prior index of each match.

    A target matches anchors of a similar size, in the cell of its center and the two nearest neighbours.
    """
    boxes = targets.boxes[:, None]
    ratios = (boxes[..., 2:] - boxes[..., :2]) / head.anchors
    offsets = ((boxes[..., :2] + boxes[..., 2:]) / 2 - head.centers) / head.strides
    is_similar_size = (torch.maximum(ratios, 1 / ratios) < MAX_ANCHOR_RATIO).all(-1)
    is_same_row_or_column = ((offsets >= -0.5) & (offsets < 0.5)).any(-1)
    is_adjacent = (offsets.abs() < 1).all(-1)
    is_match = is_similar_size & is_same_row_or_column & is_adjacent
    target_indices, prior_indices = is_match.nonzero(as_tuple=True)
    return target_indices, prior_indices


def assign_by_iou(boxes: Tensor, targets: Targets, min_iou: float) -> tuple[Tensor, Tensor, Tensor]:
    """The assigner of SSD and Faster R-CNN, for xyxy `boxes` (batch, priors, 4).

    A prior matches the target that it overlaps most, if their IoU is at least `min_iou` or if it is that
    target's best prior. Returns the target index and prior index of each match, and each prior's highest IoU.
    """
    ious = ops.box_iou(targets.boxes[:, None], boxes[targets.image_indices])[:, 0]
    image_indices = targets.image_indices[:, None].expand_as(ious)
    max_ious = boxes.new_zeros(boxes.shape[:2]).scatter_reduce(0, image_indices, ious, "amax")
    is_close = ious >= ious.amax(1, keepdim=True).clamp(1e-6, min_iou)
    target_indices, prior_indices = (is_close & (ious == max_ious[targets.image_indices])).nonzero(
        as_tuple=True
    )
    return target_indices, prior_indices, max_ious


@torch.no_grad()
def assign_task_aligned(
    head: DetectionHead, predictions: Tensor, targets: Targets
) -> tuple[Tensor, Tensor, Tensor]:
    """YOLOv8's task-aligned assigner. Return the target index, prior index and soft label of each match."""
    boxes = targets.boxes[:, None]
    is_inside = ((head.centers > boxes[..., :2]) & (head.centers < boxes[..., 2:])).all(-1)
    target_indices, prior_indices = is_inside.nonzero(as_tuple=True)
    candidates = predictions[targets.image_indices[target_indices], prior_indices]
    scores = head.decode_scores(candidates).gather(1, targets.class_indices[target_indices, None])[:, 0]
    candidate_boxes = head.decode_boxes(candidates, prior_indices)
    candidate_ious = compute_ciou(candidate_boxes, targets.boxes[target_indices]).clamp(min=0)
    ious = predictions.new_zeros(is_inside.shape)
    ious[target_indices, prior_indices] = candidate_ious
    alignments = torch.zeros_like(ious)
    # The epsilon gives priors to a target that no prediction overlaps yet.
    alignments[target_indices, prior_indices] = scores**SCORE_EXPONENT * candidate_ious**IOU_EXPONENT + 1e-30
    top_indices = alignments.topk(min(TASK_ALIGNED_TOP_K, alignments.shape[1]), dim=1).indices
    is_top = torch.zeros_like(is_inside).scatter(1, top_indices, True) & is_inside

    # A prior that several targets selected goes to the one with the highest IoU.
    target_indices, prior_indices = is_top.nonzero(as_tuple=True)
    prior_ids = targets.image_indices[target_indices] * predictions.shape[1] + prior_indices
    order = ious[target_indices, prior_indices].argsort(descending=True, stable=True)
    order = order[prior_ids[order].argsort(stable=True)]
    winners = order[prior_ids[order].diff(prepend=prior_ids.new_tensor([-1])) != 0]
    target_indices = target_indices[winners]
    prior_indices = prior_indices[winners]
    is_match = torch.zeros_like(is_inside)
    is_match[target_indices, prior_indices] = True

    # Each target's best soft label equals its best IoU.
    scales = (ious * is_match).amax(1) / ((alignments * is_match).amax(1) + 1e-30)
    return target_indices, prior_indices, alignments[target_indices, prior_indices] * scales[target_indices]
