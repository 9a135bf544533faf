"""The graphs of a `hands` model. They read landmarks alone, without the embedding MLP or the CNN."""

import math
from typing import Any, NamedTuple

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.landmarks import compute_palm_positions
from signlens.core.poses import HAND_AXES, POSE_FPS, PoseSequence
from signlens.decoding.frame_buffer import DECODER_FPS
from signlens.decoding.spelling import MIN_SPELLING_PROBABILITY
from signlens.outputs.graphs.base import (
    Arrays,
    LandmarkGraph,
    advance_buffer,
    extract_window,
    get_buffer_shapes,
    select_background,
)
from signlens.pose.features import HandBatch
from signlens.recognizers.handshape import HandshapeRecognizer
from signlens.recognizers.handshape_head import mask_labels
from signlens.recognizers.handshape_streams import (
    INITIAL_SIGN_PROBABILITY,
    SIGN_PROBABILITY_TIME_CONSTANT,
    compute_hand_priorities,
)
from signlens.recognizers.motion import MotionHead
from signlens.recognizers.motion_features import LOOKAHEAD_FRAMES, LOOKAHEAD_SECONDS, WINDOW_LENGTH
from signlens.recognizers.spelling import IDLE_LENGTH, STATE_SIZE, SpellingInputs, SpellingModel

_MIN_HOLD_SECONDS = 0.25
_HANDSHAPE_FRAMES = 2 * LOOKAHEAD_FRAMES + 2  # over which `MotionStream` averages the handshape logits


class _SigningHand(NamedTuple):
    probabilities: Floats
    """(labels + 1,)."""
    is_selected: Any
    """(2,): by side; all false without a hand."""
    is_pair: Any
    """Whether both hands make the sign."""


class HandshapeGraph(LandmarkGraph):
    fps: float = DECODER_FPS

    def __init__(self, recognizer: HandshapeRecognizer) -> None:
        self._recognizer = recognizer
        self.threshold = recognizer.threshold
        self.min_run_length = round(_MIN_HOLD_SECONDS * self.fps)
        # The averages are stored less INITIAL_SIGN_PROBABILITY, so that they start as zeros.
        self.state_shapes = {"averages": (2,), "is_selected": (2,), "decay": (1,)}
        self.output_descriptions = {"probabilities": "Of the signing hand's handshape in this frame"}

    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        return {"probabilities": self._classify_hold(frames, image_size, state)}

    def build_metadata(self) -> dict[str, object]:
        labels = self._recognizer.manifest.labels
        return {"unreadable_labels": [labels[index].name for index in self._recognizer.stroke_fingers]}

    def _classify_hold(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Floats:
        """A stroke's handshape alone is no letter, and the `StrokeDetector` of format 1 cannot be traced."""
        probabilities = self._select_hand(frames, image_size, state).probabilities
        return mask_labels(probabilities, list(self._recognizer.stroke_fingers))

    def _select_hand(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> _SigningHand:
        recognizer = self._recognizer
        hands, is_present = _get_hands(frames), frames.is_present[0]
        has_hand = is_present.any()
        singles = recognizer.calibrate_logits(recognizer.head.compute_logits(hands), hands, image_size)

        decay = state["decay"] * math.exp(-1 / self.fps / SIGN_PROBABILITY_TIME_CONSTANT)
        averages = decay * state["averages"] + (1 - decay) * (1 - INITIAL_SIGN_PROBABILITY - singles[:, -1])
        priorities = compute_hand_priorities(
            averages, compute_palm_positions(hands.points), state["is_selected"]
        )
        index = np.where(is_present, priorities, -np.inf).argmax()
        is_selected = is_present & (index == np.arange(2))
        state["averages"] = np.where(has_hand, averages * is_present, state["averages"])
        state["is_selected"] = np.where(has_hand, is_selected, state["is_selected"])
        state["decay"] = np.where(has_hand, 1, decay)

        probabilities, is_pair = singles[index], np.False_
        if recognizer.is_two_handed.any():
            right_hand = HandBatch(hands.points[:1], hands.x_signs[:1], hands.presence[:1])
            (pair,) = recognizer.calibrate_logits(
                recognizer.compute_pair_logits(hands), right_hand, image_size
            )
            is_pair = is_present.all() & recognizer.is_pair_preferred(pair, singles)
            probabilities = np.where(is_pair, pair, probabilities)
        # The visibility of an absent hand is 0, so no hand gives the background class.
        return _SigningHand(recognizer.adapt_to_video(probabilities), is_selected, is_pair)


class SpellingGraph(HandshapeGraph):
    """For a model with the sequence network."""

    def __init__(self, recognizer: HandshapeRecognizer, spelling_model: SpellingModel) -> None:
        super().__init__(recognizer)
        self._model = spelling_model
        self.min_run_length = 1
        self.state_shapes |= {"network": (1, STATE_SIZE), "previous_side": (1,), "frames_until_idle": (1,)}
        self.output_descriptions = {
            "probabilities": "ctc_probabilities, or no sign while spelling_probability is under "
            f"{MIN_SPELLING_PROBABILITY}",
            "ctc_probabilities": "A peak for each letter, shortly after it is made. The blank is last",
            "spelling_probability": "That the latest activity is fingerspelling, and not other signing",
            "handshape_probabilities": "Of the signing hand's handshape in this frame",
        }

    def build_metadata(self) -> dict[str, object]:
        names = [label.name for label in self._recognizer.manifest.labels]
        onsets = self._model.onset_labels.items()
        return {
            "onset_labels": {names[stroke]: [names[index] for index in indices] for stroke, indices in onsets}
        }

    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        signing = self._select_hand(frames, image_size, state)
        hands = _get_hands(frames)
        side = (signing.is_selected * hands.x_signs).sum(keepdims=True)
        # As in `SpellingStream`, a switch of hands is a frame without a hand.
        is_selected = signing.is_selected & (side * state["previous_side"] >= 0)
        state["previous_side"] = side
        weights = is_selected[np.newaxis].astype(np.float32)
        other_weights = weights[:, ::-1] * (frames.is_present & ~signing.is_pair)
        centers = compute_palm_positions(hands.points)[:, :2]
        inputs = SpellingInputs(
            (weights @ hands.points[..., :2].reshape(2, -1)).reshape(1, 21, 2),
            weights @ hands.x_signs,
            other_weights @ np.column_stack([centers, np.ones(2)]),
            weights.sum() * signing.probabilities[np.newaxis],
        )
        outputs, network_state = self._model.run_network(inputs, state["network"])
        state["frames_until_idle"] = np.maximum(state["frames_until_idle"] - 1, IDLE_LENGTH * weights.sum())
        is_idle = state["frames_until_idle"] < 1
        state["network"] = np.where(is_idle, state["network"], network_state)
        probabilities = np.append(outputs.label_probabilities, outputs.blank_probabilities)
        probabilities = select_background(is_idle, probabilities)
        is_other_signing = outputs.spelling_probabilities < MIN_SPELLING_PROBABILITY
        return {
            "probabilities": select_background(is_other_signing, probabilities),
            "ctc_probabilities": probabilities,
            "spelling_probability": outputs.spelling_probabilities,
            "handshape_probabilities": signing.probabilities,
        }


class MotionGraph(HandshapeGraph):
    """For a format-1 model that was trained on clips."""

    fps = POSE_FPS

    def __init__(self, recognizer: HandshapeRecognizer, motion_head: MotionHead) -> None:
        super().__init__(recognizer)
        self._head = motion_head
        self.threshold = motion_head.config.clip_threshold
        self.min_run_length = 6
        self.state_shapes |= get_buffer_shapes(WINDOW_LENGTH)
        self.state_shapes["handshape_logits"] = (_HANDSHAPE_FRAMES, len(motion_head.labels))
        self.output_descriptions = {
            "probabilities": "Of the next two outputs, the one with the lower probability of no sign",
            "motion_probabilities": f"Of the labels trained on clips, {LOOKAHEAD_SECONDS:.2f} s ago",
            "handshape_probabilities": "Of the labels trained on photos, in this frame",
        }

    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        hands, is_present, head = _get_hands(frames), frames.is_present[0], self._recognizer.head
        single_logits = (head.compute_logits(hands) * is_present[:, np.newaxis]).sum(axis=0, keepdims=True)
        logits = np.where(is_present.all(), self._recognizer.compute_pair_logits(hands), single_logits)
        state["handshape_logits"] = np.concatenate([state["handshape_logits"][1:], logits[:, :-1]])
        buffer = advance_buffer(frames, state, self._head.config.uses_face)
        frame_count = buffer.has_hand[-_HANDSHAPE_FRAMES:].sum()
        mean_logits = state["handshape_logits"].sum(axis=0) / np.maximum(frame_count, 1)
        motion = self._head.classify_window(extract_window(buffer), mean_logits)
        motion = select_background(frame_count == 0, motion)
        handshape = self._classify_hold(frames, image_size, state)
        return {
            "probabilities": np.where(handshape[-1] < motion[-1], handshape, motion),
            "motion_probabilities": motion,
            "handshape_probabilities": handshape,
        }


def create_handshape_graph(recognizer: HandshapeRecognizer) -> HandshapeGraph:
    if recognizer.motion_head:
        return MotionGraph(recognizer, recognizer.motion_head)
    if recognizer.spelling_model:
        return SpellingGraph(recognizer, recognizer.spelling_model)
    return HandshapeGraph(recognizer)


def _get_hands(frames: PoseSequence) -> HandBatch:
    """Both hands of the only frame. An absent one has zeros, so that no NaN reaches the state."""
    return HandBatch(np.nan_to_num(frames.points[0]), HAND_AXES[:, 0], frames.presence[0])
