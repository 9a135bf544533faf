"""The detector architectures, which predict boxes and labels from pixels."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
from pydantic import Field

from signlens.core.arrays import Floats, RgbImage, get_image_size
from signlens.core.boxes import NMS_IOU_THRESHOLD, Detection, clip_boxes, compute_iou, suppress_non_maxima
from signlens.core.manifest import FamilyConfig, Manifest
from signlens.core.model_file import Assets
from signlens.core.poses import PoseFrame
from signlens.core.roi import RotatedRoi
from signlens.decoding.frame_buffer import FramePrediction
from signlens.decoding.hold import HoldDecoder
from signlens.decoding.segments import DecoderOutput, Segment
from signlens.pose.photometric import normalize_brightness
from signlens.pose.tracker import InputRequirements
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.runtime import Runtime

DETECTOR_ARCHITECTURES = (
    "detector",
    "yolov5s",
    "yolov5s-cbam",
    "yolov8s",
    "slr-yolo",
    "yolov4-csp",
    "yolov4-csp-transformer",
    "yolov4",
    "yolov3",
    "yolov3-spp",
    "ssd",
    "faster-rcnn",
)
DETECTOR_GRAPH = "detector.onnx"
DETECTOR_INPUT = "picture"  # the documented input name of an exported detector

# A detection under CONFIDENT_SCORE, or under SMALL_BOX_FRACTION of the image's longer side, is detected
# again in a crop of which it spans REFINED_BOX_FRACTION.
CONFIDENT_SCORE = 0.6
SMALL_BOX_FRACTION = 0.3
REFINED_BOX_FRACTION = 0.6
MIN_REFINEMENT_SCORE = 0.02
MAX_REFINEMENTS = 4

_BOX_TO_PALM_RATIO = 2.2
# The label distribution is a detector's shape descriptor. At this scale two labels are 0.15 apart: over the
# hold decoder's `same_shape_distance`, and under its `min_release_distance`.
_DESCRIPTOR_SCALE = 0.108


class DetectorConfig(FamilyConfig):
    input_size: int = Field(default=224, ge=32, le=1024)
    refine_detections: bool = False
    """Whether small and uncertain detections get a second pass."""
    network_config: dict[str, bool | float | str] = Field(default_factory=dict)
    """The training settings that determine the network's structure."""

    @property
    def inherited_settings(self) -> Mapping[str, object]:
        return self.network_config


def get_full_roi(image: RgbImage) -> RotatedRoi:
    width, height = get_image_size(image)
    return RotatedRoi(width / 2, height / 2, max(width, height))


def letterbox_image(roi: RotatedRoi, image: RgbImage, input_size: int) -> RgbImage:
    return roi.crop_image(image, input_size, cv2.BORDER_CONSTANT)


def map_boxes_to_image(boxes: Floats, roi: RotatedRoi, image: RgbImage, input_size: int) -> Floats:
    """Convert xyxy `boxes` from pixels of the letterboxed `roi` to pixels of `image`, and clip them to it."""
    image_boxes = roi.map_to_image(boxes.reshape(-1, 2) / input_size).reshape(-1, 4)
    return clip_boxes(image_boxes, np.array([0, 0, *get_image_size(image)]))


class DetectorRecognizer(Recognizer):
    config_type = DetectorConfig
    requirements = InputRequirements(pixels=True)

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions) -> None:
        super().__init__(manifest, assets, runtime, options)
        self._config = manifest.get_config(DetectorConfig)
        self._session = runtime.create_session(assets[DETECTOR_GRAPH].tobytes())
        self._is_enabled = np.array(
            [not label.is_background and (options.actions or not label.optional) for label in manifest.labels]
        )

    def validate_assets(self) -> None:
        self.detect_signs(np.zeros((1, 1, 3), np.uint8))

    def create_stream(self) -> "DetectorStream":
        return DetectorStream(self)

    def recognize_image(self, image: RgbImage | None, pose: PoseFrame) -> list[Segment]:
        return [
            Segment.from_probabilities(
                prediction.probabilities, prediction.box, pose.timestamp, pose.timestamp
            )
            for prediction in self.predict_frame(image)
        ]

    def predict_frame(self, image: RgbImage | None) -> Iterator[FramePrediction]:
        """Yield a prediction for each detection, highest score first."""
        assert image is not None
        for detection in self.detect_signs(image):
            probabilities = detection.scores / max(1, detection.scores.sum())
            x1, y1, x2, y2 = detection.box.tolist()
            # The hold decoder drops frames of probable background, so the threshold maps to odds of 2 to 1.
            sign_probability = detection.score / (detection.score + 0.5 * self.threshold + 1e-12)
            yield FramePrediction(
                probabilities=np.append(probabilities, 1 - sign_probability),
                box=(x1, y1, x2, y2),
                palm_position=np.array(
                    [(x1 + x2) / 2, (y1 + y2) / 2, max(x2 - x1, y2 - y1) / _BOX_TO_PALM_RATIO]
                ),
                shape_descriptor=_DESCRIPTOR_SCALE
                * probabilities[np.newaxis]
                / (probabilities.sum() + 1e-12),
            )

    def detect_signs(self, image: RgbImage) -> list[Detection]:
        """Return the detections after NMS, highest score first. Some may be under the threshold."""
        detections = self._detect_in_roi(image, get_full_roi(image))
        if not self._config.refine_detections or not detections:
            return detections
        for index, detection in enumerate(detections[:MAX_REFINEMENTS]):
            if detection.score >= max(MIN_REFINEMENT_SCORE, detections[0].score / 4):
                detections[index] = self._refine_detection(image, detection)
        boxes = np.array([detection.box for detection in detections])
        return suppress_non_maxima(boxes, np.array([detection.scores for detection in detections]))

    def _refine_detection(self, image: RgbImage, detection: Detection) -> Detection:
        box_size = float((detection.box[2:] - detection.box[:2]).max())
        is_small = box_size < SMALL_BOX_FRACTION * max(get_image_size(image))
        if detection.score >= CONFIDENT_SCORE and not is_small:
            return detection
        x, y = ((detection.box[:2] + detection.box[2:]) / 2).tolist()
        roi = RotatedRoi(x, y, box_size / REFINED_BOX_FRACTION)
        for refined in self._detect_in_roi(image, roi, brighten=True):
            if compute_iou(refined.box, detection.box) > NMS_IOU_THRESHOLD / 2:
                return Detection(
                    refined.box if is_small else detection.box, (detection.scores + refined.scores) / 2
                )
        return Detection(detection.box, detection.scores / 2)

    def _detect_in_roi(self, image: RgbImage, roi: RotatedRoi, brighten: bool = False) -> list[Detection]:
        crop = letterbox_image(roi, image, self._config.input_size)
        if brighten:
            crop = normalize_brightness(crop)
        outputs = self._session.run_inference({DETECTOR_INPUT: crop[np.newaxis].astype(np.float32)})
        boxes = map_boxes_to_image(outputs["boxes"], roi, image, self._config.input_size)
        scores = outputs["scores"].reshape(len(boxes), len(self._is_enabled)) * self._is_enabled
        return suppress_non_maxima(boxes, scores, min(self.threshold, MIN_REFINEMENT_SCORE))


class DetectorStream:
    """Decodes the top detection of each frame as holds."""

    def __init__(self, recognizer: DetectorRecognizer) -> None:
        self._recognizer = recognizer
        label_count = len(recognizer.manifest.labels)
        self._decoder = HoldDecoder(label_count + 1, (1, label_count), recognizer.build_hold_config())

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        return self._decoder.push_prediction(
            next(self._recognizer.predict_frame(image), None), pose.timestamp
        )

    def finish_stream(self) -> DecoderOutput:
        return self._decoder.finish_stream()
