"""Validation of a detector: mAP, and the choice of its score threshold."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from signlens.core.average_precision import ImageDetections, compute_mean_average_precision
from signlens.core.boxes import NMS_IOU_THRESHOLD, Detection, compute_iou, suppress_non_maxima
from signlens.networks.detector import DecodedDetector
from signlens.recognizers.detector import get_full_roi, letterbox_image, map_boxes_to_image
from signlens.training.detection.dataset import DetectionSample

CANDIDATE_THRESHOLDS = np.arange(0.1, 0.51, 0.05).round(2)
_F1_TOLERANCE = 0.02
_BATCH_SIZE = 16
_TOP_K_CLASSES = 5
DetectionsBySample = Sequence[Sequence[Detection]]


@torch.no_grad()
def detect_samples(
    network: DecodedDetector, samples: Sequence[DetectionSample], input_size: int
) -> Iterator[list[Detection]]:
    """Yield each sample's detections after NMS, in pixels of its image."""
    device = next(network.parameters()).device
    for start in range(0, len(samples), _BATCH_SIZE):
        images = [sample.image for sample in samples[start : start + _BATCH_SIZE]]
        inputs = np.array([letterbox_image(get_full_roi(image), image, input_size) for image in images])
        outputs = (output.cpu().numpy() for output in network(torch.from_numpy(inputs).to(device).float()))
        for image, boxes, scores in zip(images, *outputs, strict=True):
            image_boxes = map_boxes_to_image(boxes, get_full_roi(image), image, input_size)
            yield suppress_non_maxima(image_boxes, scores)


def compute_map_metrics(
    detections: DetectionsBySample, samples: Sequence[DetectionSample]
) -> dict[str, float]:
    """Return `mAP50` and `mAP50-95`, or {} if `samples` have no boxes."""
    images = []
    for sample_detections, sample in zip(detections, samples, strict=True):
        references = list(zip(map(str, sample.class_indices), map(tuple, sample.boxes.tolist()), strict=True))
        predictions = [
            (str(class_index), tuple(detection.box.tolist()), float(detection.scores[class_index]))
            for detection in sample_detections
            for class_index in np.argsort(-detection.scores)[:_TOP_K_CLASSES]
        ]
        images.append(ImageDetections(references, predictions))
    values = compute_mean_average_precision(images)
    return {"mAP50": round(values[0], 4), "mAP50-95": round(values[1], 4)} if values else {}


def select_score_threshold(detections: DetectionsBySample, samples: Sequence[DetectionSample]) -> float:
    """Return the lowest threshold whose F1 is near the best, because scores are lower on unseen signers."""
    scores = []
    is_true_positive = []
    for sample_detections, sample in zip(detections, samples, strict=True):
        for detection in sample_detections:
            class_boxes = sample.boxes[sample.class_indices == detection.scores.argmax()]
            scores.append(detection.score)
            is_true_positive.append((compute_iou(class_boxes, detection.box) >= NMS_IOU_THRESHOLD).any())
    is_accepted = np.array(scores) >= CANDIDATE_THRESHOLDS[:, np.newaxis]
    true_positive_counts = (is_accepted & np.array(is_true_positive, bool)).sum(axis=1)
    target_count = sum(len(sample.boxes) for sample in samples)
    f1 = 2 * true_positive_counts / (is_accepted.sum(axis=1) + target_count + 1e-9)
    return float(CANDIDATE_THRESHOLDS[f1 >= f1.max() - _F1_TOLERANCE].min())
