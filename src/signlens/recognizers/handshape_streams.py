"""The per-stream state of a `hands` model: selection of the signing hand, and hold decoding."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from signlens.core.arrays import Bools, Floats, RgbImage
from signlens.core.landmarks import Hand
from signlens.core.poses import HAND_AXES, NO_TRACK, PoseFrame, PoseSequence
from signlens.decoding.frame_buffer import FramePrediction
from signlens.decoding.hold import HoldDecoder
from signlens.decoding.segments import DecoderOutput, join_outputs
from signlens.pose.features import HandBatch
from signlens.recognizers.handshape_head import mask_labels
from signlens.recognizers.spelling import SigningHand
from signlens.recognizers.strokes import StrokeDetector

if TYPE_CHECKING:
    from signlens.recognizers.handshape import HandshapeRecognizer

SIGN_PROBABILITY_TIME_CONSTANT = 0.3
INITIAL_SIGN_PROBABILITY = 0.5
_STROKE_RESET_SECONDS = 0.6


class _Candidate(NamedTuple):
    prediction: FramePrediction
    points: Floats
    x_sign: float
    is_repeated: bool


class SigningHandSelector:
    """Classifies the hands of each frame, and selects the one that signs."""

    def __init__(self, recognizer: "HandshapeRecognizer") -> None:
        self._recognizer = recognizer
        self._sign_probabilities: dict[int, float] = {}
        """By track ID: a moving average of the probability that the hand makes any sign."""
        self._signing_track_id = NO_TRACK
        self._timestamp = -math.inf
        self._hands: Sequence[Hand] = []
        self._single_predictions: list[FramePrediction] = []
        self._pair_prediction: FramePrediction | None = None

    def select_hand(self, image: RgbImage | None, pose: PoseFrame) -> SigningHand | None:
        if not pose.hands:
            return None
        previous_hands = self._hands
        if pose.hands != previous_hands:
            self._hands = pose.hands
            self._single_predictions = self._recognizer.classify_hands(image, pose)
            self._pair_prediction = self._recognizer.classify_hand_pair(image, pose, self._single_predictions)
        candidates = [
            _Candidate(prediction, hand.points, -1 if hand.roi.is_mirrored else 1, hand in previous_hands)
            for prediction, hand in zip(self._single_predictions, pose.hands, strict=True)
        ]
        return self._select_candidate(pose.timestamp, candidates, self._pair_prediction)

    def select_hands(self, poses: PoseSequence) -> list[SigningHand | None]:
        """Return `select_hand` for each frame, running the head once for all."""
        is_present = poses.is_present
        if self._recognizer.is_two_handed.any() or not is_present.any():
            return [self.select_hand(None, pose) for pose in poses]
        hands = HandBatch(
            poses.points[is_present].astype(np.float32),
            HAND_AXES[poses.is_mirrored[is_present].astype(int), 0],
            poses.presence[is_present],
            None if poses.embeddings is None else poses.embeddings[is_present],
        )
        predictions = self._recognizer.create_predictions(
            self._recognizer.head.compute_logits(hands),
            hands,
            poses.track_ids[is_present].tolist(),
            poses.image_size,
        )
        is_repeated = np.zeros_like(is_present)
        is_repeated[1:] = (poses.points[1:] == poses.points[:-1]).all(axis=(2, 3))
        candidates = map(
            _Candidate, predictions, hands.points, hands.x_signs.tolist(), is_repeated[is_present].tolist()
        )
        return [
            self._select_candidate(timestamp, [*itertools.islice(candidates, count)]) if count else None
            for timestamp, count in zip(
                poses.timestamps.tolist(), is_present.sum(axis=1).tolist(), strict=True
            )
        ]

    def _select_candidate(
        self,
        timestamp: float,
        candidates: Sequence[_Candidate],
        pair_prediction: FramePrediction | None = None,
    ) -> SigningHand:
        index = self._select_signing_hand(timestamp, [candidate.prediction for candidate in candidates])
        single_prediction, points, x_sign, is_repeated = candidates[index]
        prediction = pair_prediction or single_prediction
        probabilities = self._recognizer.adapt_to_video(prediction.probabilities)
        has_idle_hand = len(candidates) == 2 and not pair_prediction
        return SigningHand(
            replace(prediction, probabilities=probabilities, is_repeated=is_repeated),
            single_prediction.track_id,
            points,
            x_sign,
            candidates[1 - index].prediction.palm_position[:2] if has_idle_hand else None,
        )

    def _select_signing_hand(self, timestamp: float, predictions: Sequence[FramePrediction]) -> int:
        """Return the index of the signing hand in one frame's `predictions`."""
        decay = math.exp((self._timestamp - timestamp) / SIGN_PROBABILITY_TIME_CONSTANT)
        self._sign_probabilities = {
            hand.track_id: decay * self._sign_probabilities.get(hand.track_id, INITIAL_SIGN_PROBABILITY)
            + (1 - decay) * (1 - hand.probabilities.item(-1))
            for hand in predictions
        }
        index = 0
        if len(predictions) > 1:
            priorities = compute_hand_priorities(
                np.array([self._sign_probabilities[hand.track_id] for hand in predictions]),
                np.array([hand.palm_position for hand in predictions]),
                np.array([hand.track_id == self._signing_track_id for hand in predictions]),
            )
            index = int(priorities.argmax())
        self._signing_track_id = predictions[index].track_id
        self._timestamp = timestamp
        return index


def compute_hand_priorities(sign_probabilities: Floats, palm_positions: Floats, was_signing: Bools) -> Floats:
    """Of two hands, prefer the one that is higher and more probably makes a sign, with hysteresis."""
    drops = (palm_positions[:, 1] - palm_positions[:, 1].min()) / palm_positions[:, 2]
    priorities: Floats = sign_probabilities - 0.3 * np.minimum(3, drops) + 0.25 * was_signing
    return priorities


class HoldStream:
    """Decodes the signing hand's predictions as holds, for a model without the sequence network."""

    def __init__(self, recognizer: "HandshapeRecognizer") -> None:
        self._recognizer = recognizer
        self._selector = SigningHandSelector(recognizer)
        self._decoder = HoldDecoder(
            len(recognizer.manifest.labels) + 1, (21, 2), recognizer.build_hold_config()
        )
        self._stroke_detector: StrokeDetector | None = None
        self._track_id = NO_TRACK
        self._timestamp = -math.inf

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        signing = self._selector.select_hand(image, pose)
        prediction = signing.prediction if signing else None
        if signing and self._recognizer.stroke_fingers:
            hand = next(hand for hand in pose.hands if hand.track == signing.track_id)
            prediction = self._apply_strokes(signing.prediction, hand, pose.timestamp)
        return self._decoder.push_prediction(prediction, pose.timestamp)

    def push_sequence(self, poses: PoseSequence) -> DecoderOutput:
        if self._recognizer.stroke_fingers:
            return join_outputs([self.push_frame(None, pose) for pose in poses])
        frames = zip(self._selector.select_hands(poses), poses.timestamps.tolist(), strict=True)
        return join_outputs(
            [
                self._decoder.push_prediction(hand.prediction if hand else None, timestamp)
                for hand, timestamp in frames
            ]
        )

    def finish_stream(self) -> DecoderOutput:
        return self._decoder.finish_stream()

    def _apply_strokes(self, prediction: FramePrediction, hand: Hand, timestamp: float) -> FramePrediction:
        """In a video, a letter that has a stroke counts only when the stroke is drawn."""
        fingers = self._recognizer.stroke_fingers
        if hand.track != self._track_id or timestamp - self._timestamp > _STROKE_RESET_SECONDS:
            self._stroke_detector = None
        self._track_id = hand.track
        self._timestamp = timestamp
        if self._stroke_detector is None:
            self._stroke_detector = StrokeDetector(self._recognizer.stroke_mlp, list(fingers.values()))
        match = self._stroke_detector.push_hand(hand, timestamp)
        if not match:
            probabilities = mask_labels(prediction.probabilities, list(fingers))
            return replace(
                prediction, probabilities=probabilities, is_stroke_onset=self._stroke_detector.is_stroke_onset
            )
        probabilities = prediction.probabilities * (1 - match.score)
        probabilities[list(fingers)[match.stroke_index]] += match.score
        return replace(prediction, probabilities=probabilities, stroke_start=match.start)
