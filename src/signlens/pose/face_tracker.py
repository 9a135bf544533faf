"""Locates the signer's face with BlazeFace. Many signs differ only in their location on the body."""

import functools
import math
from dataclasses import replace

import cv2
import numpy as np

from signlens.core.arrays import Floats, RgbImage
from signlens.core.poses import NO_FACE
from signlens.core.roi import RotatedRoi
from signlens.pose.hand_detector import IDENTITY_TRANSFORM
from signlens.pose.palm_detector import NETWORK_DIRECTORY, generate_anchors
from signlens.runtime import Runtime, Session, TfliteNetwork

INPUT_SIZE = 128
MIN_LOGIT = 1.2
SEARCH_INTERVAL_SECONDS = 0.5
FACE_TIMEOUT_SECONDS = 3.0  # long enough to outlast occlusion by a hand
_ANCHORS = np.concatenate([generate_anchors(16, 2), generate_anchors(8, 6)])


@functools.cache
def _get_session(runtime: Runtime) -> Session:
    network = TfliteNetwork(
        NETWORK_DIRECTORY / "face_detection_short_range.tflite",
        {"offsets": "regressors", "logits": "classificators"},
        input_range=(-1, 1),
    )
    return runtime.create_tflite_session(network)


class FaceTracker:
    def __init__(self, runtime: Runtime) -> None:
        self._session = _get_session(runtime)
        self._face: Floats = NO_FACE
        self._search_timestamp = -math.inf
        self._detection_timestamp = -math.inf

    def track_face(self, image: RgbImage, timestamp: float) -> Floats:
        """Return center x, center y and width of the largest face in pixels, or NO_FACE."""
        if timestamp - self._search_timestamp >= SEARCH_INTERVAL_SECONDS:
            self._search_timestamp = timestamp
            full_roi = IDENTITY_TRANSFORM.compute_roi(image)
            # The short-range network misses a distant face unless it gets a crop of the upper center.
            upper_roi = replace(full_roi, y=min(full_roi.y, 0.3 * full_roi.size), size=0.6 * full_roi.size)
            if face := self._detect_face(image, full_roi) or self._detect_face(image, upper_roi):
                self._face = np.array(face)
                self._detection_timestamp = timestamp
        return self._face if timestamp - self._detection_timestamp < FACE_TIMEOUT_SECONDS else NO_FACE

    def _detect_face(self, image: RgbImage, roi: RotatedRoi) -> tuple[float, float, float] | None:
        crop = roi.crop_image(image, INPUT_SIZE, cv2.BORDER_CONSTANT)
        outputs = self._session.run_inference({"image": crop[np.newaxis]})
        is_face = outputs["logits"].ravel() > MIN_LOGIT
        offsets, widths = outputs["offsets"][0, :, :2] / INPUT_SIZE, outputs["offsets"][0, :, 2] / INPUT_SIZE
        index = np.where(is_face, widths, 0).argmax()
        x, y = roi.map_to_image(offsets[index] + _ANCHORS[index])
        return (x, y, widths[index] * roi.size) if is_face[index] else None
