"""The `vgg16-bilstm` and `cnn-bilstm` architectures: a BiLSTM over CNN features of whole frames."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import Field

from signlens.core.arrays import Box, Floats, Ints, RgbImage, sigmoid, softmax
from signlens.core.manifest import FamilyConfig, Label, Manifest
from signlens.core.model_file import Assets
from signlens.core.poses import PoseFrame
from signlens.decoding.segments import DecoderOutput
from signlens.decoding.viterbi import ViterbiDecoder, ViterbiDecoderConfig, WindowPrediction
from signlens.pose.tracker import InputRequirements
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.runtime import Runtime, Session

BILSTM_ARCHITECTURES = ("vgg16-bilstm", "cnn-bilstm")
BACKBONE_GRAPH = "frames.onnx"
BILSTM_FPS = 5
SEQUENCE_LENGTH = 12
LOOKAHEAD_FRAMES = 2
_MAX_CLIP_SECONDS = 10


class BiLstmConfig(FamilyConfig):
    input_size: int = Field(default=224, ge=32, le=1024)
    """The side of the square that each frame is resized to."""


def is_frame_due(timestamp: float, previous_timestamp: float) -> bool:
    """Decimate a stream to about BILSTM_FPS."""
    return timestamp - previous_timestamp >= 0.9 / BILSTM_FPS


def resize_frame(image: RgbImage, input_size: int) -> RgbImage:
    return np.asarray(cv2.resize(image, (input_size, input_size), interpolation=cv2.INTER_AREA), np.uint8)


def compute_frame_features(backbone: Session, image: RgbImage, input_size: int) -> Floats:
    return run_backbone(backbone, resize_frame(image, input_size)[np.newaxis].astype(np.float32))


def run_backbone(backbone: Session, image: Floats) -> Floats:
    """Return the features of `image` (1, input_size, input_size, 3), RGB in 0..255."""
    return backbone.run_inference({"image": image})["features"].ravel()


def sample_frame_indices(frame_count: int) -> Ints:
    """Return SEQUENCE_LENGTH uniformly spaced indices into a clip."""
    return np.linspace(0, frame_count - 1, SEQUENCE_LENGTH).round().astype(int)


def measure_motion(projections: Sequence[Floats]) -> Floats:
    """Return the variance over time, as a mean over the gates."""
    motion: Floats = np.stack(projections).var(axis=0).mean()
    return motion


class BiLstmClassifier:
    """The BiLSTM in NumPy, so that each frame's input projection is computed once for all windows."""

    def __init__(self, assets: Assets) -> None:
        self._input_weights = assets["bilstm.inputs"].astype(np.float32)
        self._recurrent_weights = assets["bilstm.states"].astype(np.float32)
        self._biases = assets["bilstm.biases"].astype(np.float32)
        self._output_weights = assets["bilstm.output"].astype(np.float32)
        self._output_bias = assets["bilstm.output_bias"].astype(np.float32)
        self._min_motions = assets.get("bilstm.min_motions", np.zeros(len(self._output_bias) - 1, np.float32))

    def project_features(self, features: Floats) -> Floats:
        """Return (..., 2, 4 * hidden size): each frame's term of the forward and backward gates."""
        weights = self._input_weights.reshape(self._biases.size, -1)
        projection: Floats = (features @ weights.T).reshape(*features.shape[:-1], 2, -1) + self._biases
        return projection

    def classify_sequence(self, projections: Sequence[Floats]) -> Floats:
        """Return probabilities (labels + 1,) for the `projections` of frames in time order."""
        hidden = cell = np.zeros((2, self._recurrent_weights.shape[2]), np.float32)
        for forward, backward in zip(projections, reversed(projections), strict=True):
            gates = (
                np.stack([forward[0], backward[1]])
                + (self._recurrent_weights @ hidden[..., np.newaxis])[..., 0]
            )
            input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
            cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
            hidden = sigmoid(output_gate) * np.tanh(cell)
        return softmax(self._output_weights @ hidden.ravel() + self._output_bias)

    def classify_window(self, projections: Sequence[Floats]) -> Floats:
        """As `classify_sequence`, but a label counts as background if the window has too little motion.

        The BiLSTM itself cannot tell a held pose from a sign on an unseen signer.
        """
        probabilities = self.classify_sequence(projections)
        rejected = np.where(measure_motion(projections) < self._min_motions, probabilities[:-1], 0)
        return np.append(probabilities[:-1] - rejected, probabilities[-1] + rejected.sum())

    def classify_clip(self, projections: Sequence[Floats]) -> Floats:
        """Return probabilities (labels,), given that the frames of `projections` are one sign."""
        sampled = [projections[index] for index in sample_frame_indices(len(projections))]
        probabilities = self.classify_sequence(sampled)[:-1] + 1e-30
        return probabilities / float(probabilities.sum())


class WindowSpotter:
    """Classifies a sliding window over frame projections, and decodes the results with Viterbi."""

    def __init__(self, classifier: BiLstmClassifier, labels: Sequence[Label], threshold: float) -> None:
        self._classifier = classifier
        self._is_sign = np.array([not label.is_background for label in labels])
        self._decoder = ViterbiDecoder(labels, ViterbiDecoderConfig(threshold))
        self._projections: deque[Floats] = deque(maxlen=_MAX_CLIP_SECONDS * BILSTM_FPS)
        self._timestamp = -math.inf
        self._box: Box = (0, 0, 0, 0)

    def push_projection(self, projection: Floats, timestamp: float, box: Box = (0, 0, 0, 0)) -> DecoderOutput:
        self._timestamp, self._box = timestamp, box
        self._projections.append(projection)
        return self._decoder.push_predictions([self._predict_window(0)])

    def finish_stream(self) -> DecoderOutput:
        if not self._projections:
            return DecoderOutput()
        predictions = [self._predict_window(offset) for offset in range(1, LOOKAHEAD_FRAMES + 1)]
        probabilities = self._classifier.classify_clip(self._projections)
        return self._decoder.finish_stream(predictions, probabilities * self._is_sign)

    def _predict_window(self, offset: int) -> WindowPrediction:
        """Classify the window that ends `offset` frames after the latest, padded with the edge frames."""
        count = len(self._projections)
        indices = (np.arange(count - SEQUENCE_LENGTH, count) + offset).clip(0, count - 1)
        probabilities = self._classifier.classify_window([self._projections[index] for index in indices])
        return WindowPrediction(
            self._timestamp + (offset - LOOKAHEAD_FRAMES) / BILSTM_FPS, probabilities, self._box
        )


class BiLstmRecognizer(Recognizer):
    config_type = BiLstmConfig
    requirements = InputRequirements(pixels=True)
    supports_photos = False

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions) -> None:
        super().__init__(manifest, assets, runtime, options)
        self.input_size = manifest.get_config(BiLstmConfig).input_size
        self.backbone = runtime.create_session(assets[BACKBONE_GRAPH].tobytes())
        self.classifier = BiLstmClassifier(assets)

    def validate_assets(self) -> None:
        probabilities = self.classifier.classify_window([self.encode_frame(np.zeros((1, 1, 3), np.uint8))])
        if len(probabilities) != len(self.manifest.labels) + 1:
            raise ValueError(
                f"the BiLSTM has {len(probabilities)} classes for {len(self.manifest.labels)} labels"
            )

    def create_stream(self) -> "BiLstmStream":
        return BiLstmStream(self)

    def encode_frame(self, image: RgbImage) -> Floats:
        return self.classifier.project_features(compute_frame_features(self.backbone, image, self.input_size))


class BiLstmStream(WindowSpotter):
    def __init__(self, recognizer: BiLstmRecognizer) -> None:
        super().__init__(recognizer.classifier, recognizer.manifest.labels, recognizer.threshold)
        self._recognizer = recognizer

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        assert image is not None
        if not is_frame_due(pose.timestamp, self._timestamp):
            return self._decoder.push_predictions([])
        return self.push_projection(
            self._recognizer.encode_frame(image), pose.timestamp, (0, 0, *pose.image_size)
        )
