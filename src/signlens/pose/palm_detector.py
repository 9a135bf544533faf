"""MediaPipe's palm detector, which proposes ROIs for the landmark network."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from signlens.core.arrays import Floats, RgbImage, sigmoid
from signlens.core.roi import RotatedRoi, compute_roi_angle
from signlens.runtime import Runtime, TfliteNetwork

NETWORK_DIRECTORY = Path(__file__).with_name("networks")
PALM_INPUT_SIZE = 192
MIN_SCORE = 0.25  # low, since the landmark network verifies each proposal
MAX_PROPOSALS = 6
_HAND_TO_PALM_RATIO = 2.6


def generate_anchors(grid_size: int, anchors_per_cell: int) -> Floats:
    """Return (N, 2): the anchor centers in 0..1, in row-major order."""
    centers = (np.arange(grid_size) + 0.5) / grid_size
    return np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2).repeat(anchors_per_cell, axis=0)


_ANCHORS = np.concatenate([generate_anchors(24, 2), generate_anchors(12, 6)])


@dataclass(frozen=True, slots=True)
class HandProposal:
    roi: RotatedRoi
    """Around the whole hand, with the fingers pointing up."""
    score: float


class PalmDetector:
    def __init__(self, runtime: Runtime, score_dtype: type[np.floating]) -> None:
        """With float32 scores, the weighted mean of a mirrored image's boxes is not exactly mirrored."""
        self._score_dtype = score_dtype
        outputs = {"offsets": "Identity", "logits": "Identity_1"}
        network = TfliteNetwork(NETWORK_DIRECTORY / "palm_detection_full.tflite", outputs)
        self._session = runtime.create_tflite_session(network)

    def detect_palms(self, crop: RgbImage, region: RotatedRoi) -> list[HandProposal]:
        """Detect palms in `crop`, which is `region` of an image at PALM_INPUT_SIZE; highest score first."""
        outputs = self._session.run_inference({"image": crop[np.newaxis]})
        logits = outputs["logits"].ravel()
        indices = np.flatnonzero(logits > math.log(MIN_SCORE / (1 - MIN_SCORE)))
        scores = sigmoid(logits[indices].astype(self._score_dtype))
        # Nine (x, y) pairs: the box's center, its size, and seven key points.
        offsets = outputs["offsets"].reshape(-1, 9, 2)[indices] / PALM_INPUT_SIZE
        sizes = offsets[:, 1].max(axis=1, initial=0) * region.size
        points = region.map_to_image(offsets[:, [0, 2, 4]] + _ANCHORS[indices, np.newaxis])

        # Weighted NMS, clustered by the distance between centers.
        proposals: list[HandProposal] = []
        while scores.any() and len(proposals) < MAX_PROPOSALS:
            best_index = scores.argmax()
            distances = np.linalg.norm(points[:, 0] - points[best_index, 0], axis=1)
            weights = scores * (distances <= abs(sizes[best_index]) / 2)
            center, wrist, middle_knuckle = np.tensordot(weights, points, 1) / weights.sum()
            size = float(weights @ sizes / weights.sum())
            angle = compute_roi_angle(middle_knuckle - wrist)
            x, y = center + size / 2 * np.array([math.sin(angle), -math.cos(angle)])
            roi = RotatedRoi(x, y, _HAND_TO_PALM_RATIO * size, angle, region.is_mirrored)
            proposals.append(HandProposal(roi, float(scores[best_index])))
            scores = scores - weights
        return proposals
