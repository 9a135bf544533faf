"""The `hands` architecture, which classifies tracked hands."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from signlens.core.arrays import Floats, ImageSize, RgbImage
from signlens.core.landmarks import NO_EMBEDDING, Hand, compute_palm_positions
from signlens.core.manifest import Manifest
from signlens.core.mlp import Mlp
from signlens.core.model_file import Assets
from signlens.core.poses import PoseFrame
from signlens.core.roi import RotatedRoi
from signlens.decoding.frame_buffer import FramePrediction
from signlens.decoding.label_map import LabelMap
from signlens.decoding.segments import Segment
from signlens.decoding.spelling import SpellingDecoder
from signlens.pose.features import HandBatch
from signlens.pose.tracker import InputRequirements
from signlens.recognizers.base import MergedStream, ReadOptions, Recognizer, RecognizerStream
from signlens.recognizers.crops import CROP_GRAPH, CROP_SIZE, compute_crop_roi
from signlens.recognizers.handshape_head import (
    MASKED_LOGIT,
    HandsConfig,
    HandshapeHead,
    compute_hand_boxes,
    compute_probabilities,
    compute_sign_box,
    mask_labels,
)
from signlens.recognizers.handshape_streams import HoldStream, SigningHandSelector
from signlens.recognizers.motion import MotionHead, MotionStream
from signlens.recognizers.spelling import SpellingStream, create_spelling_model
from signlens.recognizers.strokes import STROKE_LENGTH, compute_stroke_features
from signlens.runtime import Runtime

SMALL_HAND_THRESHOLD = 0.85
CNN_WEIGHT = 0.5
_MIN_PAIR_SCORE_RATIO = 0.8


class HandshapeRecognizer(Recognizer):
    """Decodes labels that were trained on photos with CTC or as holds, and the others with Viterbi."""

    config_type = HandsConfig

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions) -> None:
        super().__init__(manifest, assets, runtime, options)
        labels = manifest.labels
        self._config = manifest.get_config(HandsConfig)
        self.head = HandshapeHead(manifest, assets)
        self._cnn = runtime.create_session(assets[CROP_GRAPH].tobytes()) if CROP_GRAPH in assets else None
        has_clips = any(label.training_source != "photos" for label in labels)
        self.motion_head = MotionHead(manifest, assets, self.head, runtime) if has_clips else None
        self.spelling_model = create_spelling_model(manifest, assets, runtime)
        self.stroke_mlp = Mlp.from_assets(assets, "stroke_mlp")
        self.stroke_fingers = {
            index: label.stroke.finger
            for index, label in enumerate(labels)
            if label.stroke and self.stroke_mlp.weights
        }
        """By label index, for the strokes that `stroke_mlp` detects."""
        self.clip_label_indices = [
            index for index, label in enumerate(labels) if label.training_source == "clips"
        ]
        self._masked_indices = [
            index
            for index, label in enumerate(labels)
            if (label.optional and not options.actions) or (label.training_source == "clips" and label.motion)
        ]
        self._background_indices = [index for index, label in enumerate(labels) if label.is_background]
        self.is_two_handed = np.array([label.is_two_handed for label in labels])

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(
            hands=True,
            face=self._config.uses_face,
            second_hand_search=self._config.uses_contact_features,
            disable_search_backoff=bool(self.motion_head or self.is_two_handed.any()),
        )

    @cached_property
    def label_map(self) -> LabelMap:
        """The beam search applies the word list itself, so the transcript must not."""
        return LabelMap(self.manifest, None if self.spelling_model else self.lexicon)

    def validate_assets(self) -> None:
        points = np.random.default_rng(0).random((STROKE_LENGTH, 21, 3))
        pose = PoseFrame(0, (1, 1), [Hand(points[0], 1, 1, NO_EMBEDDING.copy(), RotatedRoi(0, 0, 1))])
        (prediction,) = self.classify_hands(np.zeros((1, 1, 3), np.uint8), pose)
        if len(prediction.probabilities) != len(self.manifest.labels) + 1:
            raise ValueError("the handshape head's class count differs from the label count")
        if self.spelling_model:
            self.spelling_model.validate_graph()
        if self.stroke_fingers:
            logits = self.stroke_mlp(compute_stroke_features(points[np.newaxis], 1))
            if logits.size != len(self.stroke_fingers) + 1:
                raise ValueError("the stroke MLP's class count differs from the stroke count")
        if self.motion_head:
            self.motion_head.validate_assets(pose)

    def create_stream(self) -> RecognizerStream:
        if not self.motion_head:
            return self._create_handshape_stream()
        threshold = self._config.clip_threshold if self.options.threshold is None else self.options.threshold
        motion_stream = MotionStream(self.motion_head, threshold)
        if len(self.clip_label_indices) == len(self.manifest.labels):
            return motion_stream
        return MergedStream([motion_stream, self._create_handshape_stream()])

    def _create_handshape_stream(self) -> RecognizerStream:
        if not self.spelling_model:
            return HoldStream(self)
        is_letter = [self.manifest.is_letter(label) for label in self.manifest.labels]
        decoder = SpellingDecoder(
            self.build_hold_config(), self.lexicon, self.spelling_model.onset_labels, is_letter
        )
        return SpellingStream(self.spelling_model, decoder, SigningHandSelector(self))

    def recognize_image(self, image: RgbImage | None, pose: PoseFrame) -> list[Segment]:
        if not pose.hands or len(self._masked_indices) == len(self.manifest.labels):
            return []
        predictions = self.classify_hands(image, pose)
        if pair_prediction := self.classify_hand_pair(image, pose, predictions):
            predictions = [pair_prediction]
        segments = [
            Segment.from_probabilities(
                prediction.probabilities, prediction.box, pose.timestamp, pose.timestamp
            )
            for prediction in predictions
        ]
        # A hand that is smaller than the training hands is often incidental, so it needs a higher score.
        relative_size = pose.hands[0].size / max(pose.image_size) / self._config.reference_palm_size
        min_score = SMALL_HAND_THRESHOLD * min(1, 4 * (1 - relative_size))
        return [segment for segment in segments if segment.score >= min_score]

    def classify_hands(self, image: RgbImage | None, pose: PoseFrame) -> list[FramePrediction]:
        """Classify each hand of `pose` alone."""
        hands = HandBatch.from_hands(pose.hands)
        logits = self.head.compute_logits(hands)
        for hand_logits, hand in zip(logits, pose.hands, strict=True):
            self._add_cnn_logits(hand_logits, image, [hand])
        return self.create_predictions(logits, hands, [hand.track for hand in pose.hands], pose.image_size)

    def classify_hand_pair(
        self, image: RgbImage | None, pose: PoseFrame, single_predictions: Sequence[FramePrediction]
    ) -> FramePrediction | None:
        """Return a two-handed sign if it scores about as high as the best of `single_predictions`."""
        if len(pose.hands) < 2 or not self.is_two_handed.any():
            return None
        logits = self.compute_pair_logits(HandBatch.from_hands(pose.hands))
        self._add_cnn_logits(logits[0], image, pose.hands)
        first_hand = HandBatch.from_hands(pose.hands[:1])
        (prediction,) = self.create_predictions(logits, first_hand, [pose.hands[0].track], pose.image_size)
        single_probabilities = np.array([single.probabilities for single in single_predictions])
        if not self.is_pair_preferred(prediction.probabilities, single_probabilities):
            return None
        return replace(
            prediction, box=compute_sign_box(pose.hands, self._config.box_margins, pose.image_size)
        )

    def compute_pair_logits(self, hands: HandBatch) -> Floats:
        """Return (1, labels + 1) for the two `hands` of one sign."""
        logits: Floats = self.head.compute_logits(hands, hands.points[::-1]).mean(axis=0, keepdims=True)
        return logits

    def is_pair_preferred(self, pair_probabilities: Floats, single_probabilities: Floats) -> np.bool_:
        """Compare the probabilities of a pair (labels + 1,) with those of its hands alone (2, labels + 1)."""
        pair_score = (pair_probabilities[:-1] * self.is_two_handed).max()
        single_score = (single_probabilities[:, :-1] * ~self.is_two_handed).max()
        is_preferred: np.bool_ = pair_score > _MIN_PAIR_SCORE_RATIO * single_score
        return is_preferred

    def calibrate_logits(self, logits: Floats, hands: HandBatch, image_size: ImageSize | Floats) -> Floats:
        """Return probabilities (N, labels + 1) for the `logits` of `hands`."""
        logits[:, self._masked_indices] = MASKED_LOGIT
        probabilities = compute_probabilities(logits, self._config.temperature)
        probabilities[:, self._background_indices] = 0
        probabilities[:, :-1] *= _compute_visibility(hands, image_size)[:, np.newaxis]
        probabilities[:, -1] = 1 - probabilities[:, :-1].sum(axis=1)
        return probabilities

    def adapt_to_video(self, probabilities: Floats) -> Floats:
        """Remove from `probabilities` (..., labels + 1) the labels that a video shows only by motion."""
        probabilities = mask_labels(probabilities, self.clip_label_indices)
        return self.spelling_model.fold_strokes(probabilities) if self.spelling_model else probabilities

    def create_predictions(
        self, logits: Floats, hands: HandBatch, track_ids: Sequence[int], image_size: ImageSize
    ) -> list[FramePrediction]:
        palms = compute_palm_positions(hands.points)
        columns = (
            self.calibrate_logits(logits, hands, image_size),
            map(tuple, compute_hand_boxes(hands, self._config.box_margins, image_size).tolist()),
            palms,
            (hands.points[..., :2] - palms[:, np.newaxis, :2]) / palms[:, np.newaxis, 2:],
            track_ids,
        )
        return [FramePrediction(*row) for row in zip(*columns, strict=True)]

    def _add_cnn_logits(self, logits: Floats, image: RgbImage | None, hands: Sequence[Hand]) -> None:
        if self._cnn and image is not None:
            crop = compute_crop_roi(hands).crop_image(image, CROP_SIZE)
            cnn_logits = self._cnn.run_inference({"image": crop[np.newaxis].astype(np.float32)})["logits"][0]
            logits[:-1] += CNN_WEIGHT * (cnn_logits - logits[:-1])


def _compute_visibility(hands: HandBatch, image_size: ImageSize | Floats) -> Floats:
    """Return 1 down to 0 as a hand leaves the image or loses presence: hidden landmarks are extrapolated."""
    xy = hands.points[..., :2]
    visible_counts = ((xy >= 0) & (xy <= image_size)).all(axis=2).sum(axis=1)
    visibility: Floats = ((visible_counts - 11) / 6).clip(0, 1) * ((hands.presence - 0.5) / 0.4).clip(0, 1)
    return visibility
