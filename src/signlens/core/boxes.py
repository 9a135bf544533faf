"""IoU and non-maximum suppression (NMS) for boxes (..., 4) in xyxy format."""

from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats

NMS_IOU_THRESHOLD = 0.5
MIN_SCORE = 0.001
MAX_DETECTIONS = 30
_MAX_NMS_INPUT_COUNT = 500


@dataclass(frozen=True, eq=False)
class Detection:
    box: Floats
    """(4,), xyxy in pixels."""
    scores: Floats
    """(labels,), each in 0..1."""

    @property
    def score(self) -> float:
        return float(self.scores.max())


def compute_areas(boxes: Floats) -> Floats:
    areas: Floats = (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)
    return areas


def clip_boxes(boxes: Floats, region: Floats) -> Floats:
    """Intersect each of `boxes` with the box `region`."""
    intersections: Floats = boxes.clip(region[[0, 1, 0, 1]], region[[2, 3, 2, 3]])
    return intersections


def compute_iou(boxes: Floats, box: Floats) -> Floats:
    """Return the intersection over union of each of `boxes` with `box`."""
    intersections = compute_areas(clip_boxes(boxes, box))
    return intersections / (compute_areas(boxes) + compute_areas(box) - intersections + 1e-9)


def suppress_non_maxima(boxes: Floats, scores: Floats, min_score: float = MIN_SCORE) -> list[Detection]:
    """Run class-agnostic NMS on `boxes` (N, 4) with `scores` (N, labels), ignoring rows under `min_score`.

    Each cluster with IoU above NMS_IOU_THRESHOLD gives one detection: the mean box, weighted by squared
    score, and each label's maximum score. Returns at most MAX_DETECTIONS, highest score first.
    """
    max_scores = scores.max(axis=1)
    indices = np.flatnonzero((max_scores >= min_score) & (compute_areas(boxes) > 0))
    indices = indices[np.argsort(-max_scores[indices])[:_MAX_NMS_INPUT_COUNT]]
    detections: list[Detection] = []
    while len(indices) and len(detections) < MAX_DETECTIONS:
        is_in_cluster = compute_iou(boxes[indices], boxes[indices[0]]) > NMS_IOU_THRESHOLD
        is_in_cluster[0] = True
        cluster, indices = indices[is_in_cluster], indices[~is_in_cluster]
        box = np.average(boxes[cluster], axis=0, weights=max_scores[cluster] ** 2 + 1e-12)
        detections.append(Detection(box, scores[cluster].max(axis=0)))
    return detections
