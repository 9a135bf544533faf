"""Recognizes the signs of a `hands` model that were trained on clips, in a sliding window of both hands."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Box, Floats, RgbImage, softmax
from signlens.core.landmarks import Hand
from signlens.core.manifest import Manifest
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.core.poses import (
    MAX_INTERPOLATION_GAP_SECONDS,
    NO_FACE,
    POSE_FPS,
    PoseFrame,
    PoseSequence,
    is_pose_frame_due,
    resample_poses,
)
from signlens.decoding.segments import DecoderOutput
from signlens.decoding.viterbi import ViterbiDecoder, ViterbiDecoderConfig, WindowPrediction
from signlens.pose.features import HandBatch
from signlens.recognizers.handshape_head import (
    MASKED_LOGIT,
    HandsConfig,
    HandshapeHead,
    compute_probabilities,
    compute_sign_box,
)
from signlens.recognizers.motion_features import (
    LOOKAHEAD_FRAMES,
    LOOKAHEAD_SECONDS,
    WINDOW_LENGTH,
    compute_frame_features,
    compute_motion_energy,
    compute_window_features,
    is_left_dominant,
)
from signlens.runtime import Runtime

TEMPORAL_GRAPH = "temporal.onnx"
HANDSHAPE_WEIGHT = 0.4
"""The weight of the per-frame handshape logits in their average with the window's logits."""
MIN_PREDICTION_WEIGHT = 0.25
"""`WindowPrediction.weight` for hands that do not move."""
_LAST_FRAME_INDICES = np.array([WINDOW_LENGTH - 1])
_WINDOW_LAGS = np.arange(WINDOW_LENGTH)[::-1] / POSE_FPS


def resample_window(frames: Sequence[PoseFrame]) -> PoseSequence:
    """Return the WINDOW_LENGTH frames at POSE_FPS that end at the last of `frames`."""
    sequence = PoseSequence.from_frames(frames, keep_embeddings=False)
    return resample_poses(sequence, frames[-1].timestamp - _WINDOW_LAGS)


class MotionHead:
    """An ensemble of the motion MLP, the optional temporal network, and the per-frame handshape head."""

    def __init__(
        self, manifest: Manifest, assets: Assets, handshape_head: HandshapeHead, runtime: Runtime
    ) -> None:
        self.labels = manifest.labels
        self.config = manifest.get_config(HandsConfig)
        self._handshape_head = handshape_head
        self._mlp = Mlp.from_assets(assets, "motion_mlp")
        self._temporal_session = (
            runtime.create_session(assets[TEMPORAL_GRAPH].tobytes()) if TEMPORAL_GRAPH in assets else None
        )
        self.masked_indices = [
            index
            for index, label in enumerate(manifest.labels)
            if label.training_source == "photos" or label.is_background
        ]

    def validate_assets(self, pose: PoseFrame) -> None:
        probabilities = self.classify_window(
            resample_window([pose]), self.compute_handshape_logits(pose.hands)
        )
        if len(probabilities) != len(self.labels) + 1:
            raise ValueError("the motion head's class count differs from the label count")

    def compute_handshape_logits(self, hands: Sequence[Hand]) -> Floats:
        """Return (labels,) for the `hands` of one frame."""
        batch = HandBatch.from_hands(hands)
        logits = self._handshape_head.compute_logits(batch, batch.points[::-1] if len(hands) == 2 else None)
        mean_logits: Floats = logits[:, :-1].mean(axis=0)
        return mean_logits

    def classify_window(self, window: PoseSequence, handshape_logits: Floats) -> Floats:
        """Return probabilities (labels + 1,) for the time LOOKAHEAD_SECONDS before the end of `window`."""
        is_left = is_left_dominant(window, _LAST_FRAME_INDICES)
        logits = self._mlp(compute_window_features(window, _LAST_FRAME_INDICES, is_left))[0]
        if self._temporal_session:
            features = compute_frame_features(window, _LAST_FRAME_INDICES, is_left)
            logits = (logits + self._temporal_session.run_inference({"features": features})["logits"][0]) / 2
        logits[-1] -= np.logaddexp.reduce(logits[:-1])
        logits[:-1] += HANDSHAPE_WEIGHT * (handshape_logits - logits[:-1])
        logits[self.masked_indices] = MASKED_LOGIT
        return compute_probabilities(logits, temperature=1)


@dataclass(frozen=True, slots=True, eq=False)
class _HandshapeRecord:
    timestamp: float
    logits: Floats
    box: Box


class MotionStream:
    def __init__(self, head: MotionHead, threshold: float) -> None:
        self._head = head
        self._decoder = ViterbiDecoder(head.labels, ViterbiDecoderConfig(threshold))
        self._frames: deque[PoseFrame] = deque()
        self._handshapes: deque[_HandshapeRecord] = deque()
        self._timestamp = -math.inf
        # The numerator and denominator of the whole stream's weighted mean log probability.
        self._log_probability_sums = np.zeros(len(head.labels))
        self._weight_sum = 0.0

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        if not is_pose_frame_due(pose.timestamp, self._timestamp):
            return self._decoder.push_predictions([])
        if pose.hands:
            box = compute_sign_box(pose.hands, self._head.config.box_margins, pose.image_size)
            self._handshapes.append(
                _HandshapeRecord(pose.timestamp, self._head.compute_handshape_logits(pose.hands), box)
            )
        if not self._head.config.uses_face:  # another model on the stream may have requested it
            pose = replace(pose, face=NO_FACE)
        return self._decoder.push_predictions([self._predict_window(pose)])

    def finish_stream(self) -> DecoderOutput:
        if not self._frames:
            return DecoderOutput()
        # Empty frames flush the lookahead.
        predictions = [
            self._predict_window(PoseFrame(self._timestamp + 1 / POSE_FPS, self._frames[-1].image_size))
            for _ in range(LOOKAHEAD_FRAMES + 1)
        ]
        if not self._weight_sum:
            return self._decoder.finish_stream(predictions)
        clip_probabilities = softmax(self._log_probability_sums / self._weight_sum)
        clip_probabilities[self._head.masked_indices] = 0
        return self._decoder.finish_stream(predictions, clip_probabilities)

    def _predict_window(self, pose: PoseFrame) -> WindowPrediction:
        self._timestamp = pose.timestamp
        target_timestamp = pose.timestamp - LOOKAHEAD_SECONDS
        self._frames.append(pose)
        while (
            self._frames[0].timestamp
            < pose.timestamp - WINDOW_LENGTH / POSE_FPS - MAX_INTERPOLATION_GAP_SECONDS
        ):
            self._frames.popleft()
        while (
            self._handshapes
            and self._handshapes[0].timestamp < target_timestamp - LOOKAHEAD_SECONDS - 1 / POSE_FPS
        ):
            self._handshapes.popleft()
        if not self._handshapes:
            return WindowPrediction(
                target_timestamp, np.append(np.zeros(len(self._head.labels)), 1), (0, 0, 0, 0)
            )

        window = resample_window(self._frames)
        # Still frames are weak evidence: a moving sign may pause in the shape of a still sign.
        weight = MIN_PREDICTION_WEIGHT + (1 - MIN_PREDICTION_WEIGHT) * compute_motion_energy(window)
        handshape_logits = np.mean([record.logits for record in self._handshapes], axis=0)
        probabilities = self._head.classify_window(window, handshape_logits)
        sign_probability = float(probabilities[:-1].sum()) + 1e-30
        log_probabilities = np.log(probabilities[:-1] / sign_probability + 1e-30).clip(-12).astype(float)
        self._log_probability_sums += weight * sign_probability * log_probabilities
        self._weight_sum += weight * sign_probability
        nearest = min(self._handshapes, key=lambda record: abs(record.timestamp - target_timestamp))
        return WindowPrediction(target_timestamp, probabilities, nearest.box, weight)
