"""The loss of each detection head: YOLOv5's, YOLOv8's, SSD's and Faster R-CNN's."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot, smooth_l1_loss
from torchvision import ops

from signlens.networks.faster_rcnn import PROPOSAL_COUNT, FasterRcnnHead
from signlens.networks.heads import (
    DFL_BIN_COUNT,
    REFERENCE_INPUT_SIZE,
    AnchorHead,
    DetectionHead,
    compute_box_offsets,
)
from signlens.networks.ssd import SsdHead
from signlens.training.detection.assigners import (
    Targets,
    assign_anchors,
    assign_by_iou,
    assign_task_aligned,
    compute_ciou,
)
from signlens.training.detection.settings import BoxLoss

OBJECTNESS_LEVEL_WEIGHTS = (4.0, 1.0, 0.4)
SSD_NEGATIVES_PER_POSITIVE = 3
MATCH_IOU = 0.5
RPN_IOU_THRESHOLDS = 0.3, 0.7
"""An anchor is negative under the first, and positive from the second."""


@dataclass(frozen=True, eq=False)
class DetectionLoss:
    """`class_gain` and `object_gain` multiply the published gains."""

    head: DetectionHead
    box_loss: BoxLoss = "ciou"
    focal_gamma: float = 1.5
    class_gain: float = 1
    object_gain: float = 1
    label_smoothing: float = 0

    def __call__(self, predictions: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Return the weighted loss terms for raw float32 `predictions` (batch, priors, values)."""
        if isinstance(self.head, AnchorHead):
            return self._compute_anchor_losses(self.head, predictions, targets)
        if isinstance(self.head, SsdHead):
            return _compute_ssd_losses(self.head, predictions, targets)
        if isinstance(self.head, FasterRcnnHead):
            return _compute_faster_rcnn_losses(self.head, predictions, targets)
        return self._compute_anchor_free_losses(predictions, targets)

    def _compute_anchor_losses(
        self, head: AnchorHead, predictions: Tensor, targets: Targets
    ) -> dict[str, Tensor]:
        batch_size, prior_count, value_count = predictions.shape
        class_count = value_count - 5
        target_indices, prior_indices = assign_anchors(head, targets)
        image_indices = targets.image_indices[target_indices]
        matched = predictions[image_indices, prior_indices]
        levels = head.levels[prior_indices]
        match_weights = 1 / levels.bincount()[levels]  # a mean within each level, summed over the levels

        predicted_boxes = head.decode_boxes(matched, prior_indices)
        target_boxes = targets.boxes[target_indices]
        box_losses = compute_box_loss(predicted_boxes, target_boxes, self.box_loss, self.focal_gamma)

        ious = compute_ciou(predicted_boxes.detach(), target_boxes).clamp(min=0)
        object_targets = predictions.new_zeros(batch_size * prior_count).scatter_reduce(
            0, image_indices * prior_count + prior_indices, ious, "amax"
        )
        object_losses = binary_cross_entropy_with_logits(
            predictions[..., 4], object_targets.view(batch_size, prior_count), reduction="none"
        ).mean(0)
        level_weights = predictions.new_tensor(OBJECTNESS_LEVEL_WEIGHTS) / head.levels.bincount()
        object_gain = self.object_gain * (head.input_size / REFERENCE_INPUT_SIZE) ** 2

        class_targets = one_hot(targets.class_indices[target_indices], class_count).float()
        class_targets += self.label_smoothing * (0.5 - class_targets)
        class_losses = binary_cross_entropy_with_logits(matched[:, 5:], class_targets, reduction="none").mean(
            1
        )
        return {
            "box": 0.05 * (box_losses * match_weights).sum(),
            "object": object_gain * (object_losses * level_weights[head.levels]).sum(),
            "class": self.class_gain * 0.5 * class_count / 80 * (class_losses * match_weights).sum(),
        }

    def _compute_anchor_free_losses(self, predictions: Tensor, targets: Targets) -> dict[str, Tensor]:
        head = self.head
        target_indices, prior_indices, soft_labels = assign_task_aligned(head, predictions, targets)
        image_indices = targets.image_indices[target_indices]
        matched = predictions[image_indices, prior_indices]
        normalizer = soft_labels.sum().clamp(min=1)

        predicted_boxes = head.decode_boxes(matched, prior_indices)
        target_boxes = targets.boxes[target_indices]
        box_losses = compute_box_loss(predicted_boxes, target_boxes, self.box_loss, self.focal_gamma)

        centers = head.centers[prior_indices]
        distances = torch.cat([centers - target_boxes[:, :2], target_boxes[:, 2:] - centers], 1)
        distance_logits = matched[:, : 4 * DFL_BIN_COUNT].view(len(matched), 4, DFL_BIN_COUNT)
        dfl_losses = compute_dfl_loss(distance_logits, distances / head.strides[prior_indices]).mean(1)

        class_logits = predictions[..., 4 * DFL_BIN_COUNT :]
        class_targets = torch.zeros_like(class_logits)
        class_targets[image_indices, prior_indices, targets.class_indices[target_indices]] = soft_labels
        class_loss = binary_cross_entropy_with_logits(class_logits, class_targets, reduction="sum")
        return {
            "box": 7.5 * (box_losses * soft_labels).sum() / normalizer,
            "DFL": 1.5 * (dfl_losses * soft_labels).sum() / normalizer,
            "class": self.class_gain * 0.5 * class_loss / normalizer,
        }


def _match_boxes(
    boxes: Tensor, offsets: Tensor, targets: Targets, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Match `boxes` (batch, priors, 4) to `targets`.

    Returns the smooth L1 loss of `offsets`, as a mean over the matches; and for each prior, its target's
    class index plus 1 or else 0, and its highest IoU.
    """
    target_indices, prior_indices, max_ious = assign_by_iou(boxes, targets, min_iou)
    matches = targets.image_indices[target_indices], prior_indices
    target_offsets = compute_box_offsets(boxes[matches], targets.boxes[target_indices])
    box_loss = smooth_l1_loss(offsets[matches], target_offsets, reduction="sum") / max(1, len(prior_indices))
    class_targets = torch.zeros_like(max_ious, dtype=torch.long)
    class_targets[matches] = 1 + targets.class_indices[target_indices]
    return box_loss, class_targets, max_ious


def _compute_ssd_losses(head: SsdHead, predictions: Tensor, targets: Targets) -> dict[str, Tensor]:
    """The MultiBox loss, with hard negative mining."""
    boxes = head.default_boxes.expand(len(predictions), -1, -1)
    box_loss, class_targets, _ = _match_boxes(boxes, predictions[..., :4], targets, MATCH_IOU)
    losses = cross_entropy(predictions[..., 4:].flatten(0, 1), class_targets.flatten(), reduction="none")
    losses, is_positive = losses.view_as(class_targets), class_targets > 0
    ranks = losses.detach().masked_fill(is_positive, -1).argsort(dim=1, descending=True).argsort(dim=1)
    # An image without a sign also gives negatives.
    is_hard = ranks < SSD_NEGATIVES_PER_POSITIVE * is_positive.sum(1, keepdim=True).clamp(min=1)
    return {
        "box": box_loss,
        "class": (losses * (is_positive | is_hard)).sum() / is_positive.sum().clamp(min=1),
    }


def _compute_faster_rcnn_losses(
    head: FasterRcnnHead, predictions: Tensor, targets: Targets
) -> dict[str, Tensor]:
    """Positive and negative anchors weigh half each, as in expectation under the paper's sampling."""
    anchor_rows, proposal_rows = predictions[:, :-PROPOSAL_COUNT], predictions[:, -PROPOSAL_COUNT:]
    anchor_boxes = head.anchor_boxes.expand(len(predictions), -1, -1)
    negative_iou, positive_iou = RPN_IOU_THRESHOLDS
    proposal_loss, anchor_targets, ious = _match_boxes(
        anchor_boxes, anchor_rows[..., :4], targets, positive_iou
    )
    is_positive = anchor_targets > 0
    is_negative = (ious < negative_iou) & ~is_positive
    weights = is_positive / is_positive.sum().clamp(min=1) + is_negative / is_negative.sum().clamp(min=1)
    object_loss = binary_cross_entropy_with_logits(
        anchor_rows[..., 4], is_positive.float(), weights / 2, reduction="sum"
    )
    proposals = proposal_rows[..., -4:].detach()
    box_loss, class_targets, _ = _match_boxes(proposals, proposal_rows[..., :4], targets, MATCH_IOU)
    class_loss = cross_entropy(proposal_rows[..., 4:-4].flatten(0, 1), class_targets.flatten())
    # The papers divide box losses by all their samples, of which about a quarter are matches.
    return {"object": object_loss, "proposal": proposal_loss / 4, "box": box_loss / 4, "class": class_loss}


def compute_box_loss(predicted_boxes: Tensor, target_boxes: Tensor, kind: BoxLoss, gamma: float) -> Tensor:
    """Return the loss of each pair of xyxy boxes (pairs, 4).

    `focal-ciou` is the paper's printed formula, (1 - CIoU) ** gamma, which gives poor boxes more weight.
    """
    loss: Tensor
    match kind:
        case "iou":
            loss = 1 - ops.box_iou(predicted_boxes[:, None], target_boxes[:, None]).flatten()
        case "giou":
            loss = ops.generalized_box_iou_loss(predicted_boxes, target_boxes)
        case "diou":
            loss = ops.distance_box_iou_loss(predicted_boxes, target_boxes)
        case "ciou":
            loss = 1 - compute_ciou(predicted_boxes, target_boxes)
        case "focal-ciou":
            loss = (1 - compute_ciou(predicted_boxes, target_boxes)).clamp(min=0).pow(gamma)
    return loss


def compute_dfl_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Return the distribution focal loss: cross-entropy on the two bins around each distance, in cells."""
    bins = torch.arange(DFL_BIN_COUNT, device=logits.device)
    offsets = distances.clamp(0, DFL_BIN_COUNT - 1.01)[..., None] - bins
    bin_weights = (1 - offsets.abs()).clamp(min=0)
    return -(bin_weights * logits.log_softmax(-1)).sum(-1)
