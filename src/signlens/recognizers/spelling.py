"""Runs the sequence network of a fingerspelling model, `networks.spelling.SpellingNetwork`."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from signlens.core.arrays import Floats, RgbImage, sigmoid
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets, load_shared_asset
from signlens.core.poses import PoseFrame, PoseSequence
from signlens.decoding.frame_buffer import DECODER_FPS, FramePrediction
from signlens.decoding.segments import DecoderEvent, DecoderOutput, Segment
from signlens.decoding.spelling import CONFIRMATION_DELAY, SpellingDecoder, SpellingFrame
from signlens.runtime import Runtime, Session

SPELLING_GRAPH = "spelling.onnx"
CHUNK_GRAPH = "spelling-chunk.onnx"
"""The same network for CHUNK_LENGTH frames in one call, which makes landmark files several times faster."""
CHUNK_LENGTH = 32
IDLE_LENGTH = 32
"""After this many frames without a hand, the network has emitted everything, and its state is frozen."""
MAX_LABEL_COUNT = 128  # the graph's label axis, which is padded with zeros
STATE_SIZE = 4888
STROKE_TOKENS = {4: 1, 1: 2}
"""By `Stroke.finger`. Token 0 is the blank."""
FIRST_LABEL_TOKEN = 3
_MAX_GAP_SECONDS = 4  # a longer gap between two frames ends the word


class SigningHand(NamedTuple):
    prediction: FramePrediction
    track_id: int
    points: Floats
    x_sign: float
    """1 for a right hand, -1 for a left one."""
    other_center: Floats | None
    """Of the palm of a second hand that is not part of the predicted sign."""


class HandSelector(Protocol):
    def select_hand(self, image: RgbImage | None, pose: PoseFrame) -> SigningHand | None: ...

    def select_hands(self, poses: PoseSequence) -> list[SigningHand | None]: ...


class SpellingInputs(NamedTuple):
    """The signing hand in T frames. A frame without one is all zeros."""

    points: Floats
    """(T, 21, 2)."""
    side: Floats
    """(T,): as `SigningHand.x_sign`."""
    other_hand: Floats
    """(T, 3): `SigningHand.other_center` followed by 1, or zeros."""
    probabilities: Floats
    """(T, labels + 1), after `fold_strokes`."""


class SpellingOutputs(NamedTuple):
    """The fields of `SpellingFrame` for T frames."""

    blank_probabilities: Floats
    label_probabilities: Floats
    delays: Floats
    spelling_probabilities: Floats


class SpellingModel:
    """Maps the network's tokens to a manifest's labels. It is immutable."""

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime) -> None:
        self._assets, self._runtime = assets, runtime
        self._session = self._create_session(SPELLING_GRAPH)
        self._has_chunk_graph = CHUNK_GRAPH in manifest.shared_assets
        self._label_count = len(manifest.labels)
        self.idle_frame = SpellingFrame(None, 1, np.zeros(self._label_count, np.float32), 0, 0)
        self._label_tokens = [
            STROKE_TOKENS[label.stroke.finger] if label.stroke else FIRST_LABEL_TOKEN + index
            for index, label in enumerate(manifest.labels)
        ]
        self.onset_labels: Mapping[int, list[int]] = {
            index: [manifest.get_class_index(name) for name in label.stroke.onset_labels]
            for index, label in enumerate(manifest.labels)
            if label.stroke
        }

    def validate_graph(self) -> None:
        """Raises `ValueError` if the graph or the strokes do not fit the manifest."""
        if any(index >= self._label_count for indices in self.onset_labels.values() for index in indices):
            raise ValueError("a stroke's onset_labels name an unknown label")
        try:
            self.run_frames([None, None], create_state())
        except (RuntimeError, KeyError) as error:
            raise ValueError(f"{SPELLING_GRAPH} has the wrong inputs or outputs") from error

    def fold_strokes(self, probabilities: Floats) -> Floats:
        """Move each stroke's probability to its first onset label: in a video it counts only when drawn."""
        folded = probabilities.copy()
        for index, onset_indices in self.onset_labels.items():
            folded[..., onset_indices[0] if onset_indices else -1] += folded[..., index]
            folded[..., index] = 0
        return folded

    def run_network(self, inputs: SpellingInputs, state: Floats) -> tuple[SpellingOutputs, Floats]:
        """Run 1 or CHUNK_LENGTH frames. Returns their outputs, and the next `state` (1, STATE_SIZE)."""
        padding = np.zeros((len(inputs.side), MAX_LABEL_COUNT - self._label_count), np.float32)
        inputs = inputs._replace(
            probabilities=np.concatenate([inputs.probabilities[:, :-1], padding], axis=1)
        )
        session = self._session if len(inputs.side) == 1 else self._chunk_session
        batch = {name: array[np.newaxis] for name, array in inputs._asdict().items()}
        outputs = session.run_inference(batch | {"state": state})
        probabilities = np.exp(outputs["log_probabilities"][0][:, self._label_tokens])
        return SpellingOutputs(
            np.maximum(1e-6, 1 - probabilities.sum(axis=1)),
            probabilities,
            outputs["delay"][0],
            sigmoid(outputs["spelling_logit"][0]),
        ), outputs["next_state"]

    def run_frames(
        self, hands: Sequence[SigningHand | None], state: Floats
    ) -> tuple[list[SpellingFrame], Floats]:
        """Return the network's output for any number of frames, and its next `state`."""
        frames: list[SpellingFrame] = []
        while len(frames) < len(hands):
            is_chunk = self._has_chunk_graph and len(hands) - len(frames) >= CHUNK_LENGTH
            chunk = hands[len(frames) : len(frames) + (CHUNK_LENGTH if is_chunk else 1)]
            outputs, state = self.run_network(self._stack_inputs(chunk), state)
            frames += map(
                SpellingFrame,
                [hand.prediction if hand else None for hand in chunk],
                outputs.blank_probabilities.tolist(),
                outputs.label_probabilities,
                map(round, outputs.delays.tolist()),
                outputs.spelling_probabilities.tolist(),
            )
        return frames, state

    @cached_property
    def _chunk_session(self) -> Session:
        """Compiled on first use, since a video never needs it."""
        return self._create_session(CHUNK_GRAPH)

    def _create_session(self, name: str) -> Session:
        return self._runtime.create_session(self._assets[name].tobytes(), use_float32=True)

    def _stack_inputs(self, hands: Sequence[SigningHand | None]) -> SpellingInputs:
        shapes = (21, 2), (), (3,), (self._label_count + 1,)
        inputs = SpellingInputs(*(np.zeros((len(hands), *shape), np.float32) for shape in shapes))
        for index, hand in enumerate(hands):
            if hand:
                inputs.points[index] = hand.points[:, :2]
                inputs.side[index] = hand.x_sign
                inputs.probabilities[index] = hand.prediction.probabilities
                if hand.other_center is not None:
                    inputs.other_hand[index] = (*hand.other_center, 1)
        return inputs


def create_spelling_model(manifest: Manifest, assets: Assets, runtime: Runtime) -> SpellingModel | None:
    """Return None if the model has no sequence network, or more than MAX_LABEL_COUNT labels."""
    if SPELLING_GRAPH not in assets or len(manifest.labels) > MAX_LABEL_COUNT:
        return None
    return SpellingModel(manifest, assets, runtime)


def add_spelling_network(manifest: Manifest, assets: Assets) -> tuple[Manifest, Assets]:
    """Make a new one-handed alphabet use the shared sequence network. Any other model is unchanged."""
    labels = manifest.labels
    has_two_hands = any(label.is_two_handed for label in labels)
    if not manifest.is_fingerspelling or has_two_hands or len(labels) > MAX_LABEL_COUNT:
        return manifest, assets
    digests = dict(manifest.shared_assets)
    for name in (SPELLING_GRAPH, CHUNK_GRAPH):
        graph, digests[name] = load_shared_asset(name)
        assets = assets | graph
    return manifest.model_copy(update={"shared_assets": digests}), assets


def create_state() -> Floats:
    return np.zeros((1, STATE_SIZE), np.float32)


class SpellingStream:
    """Feeds the latest frame to the network DECODER_FPS times a second, whatever the input's frame rate."""

    def __init__(self, model: SpellingModel, decoder: SpellingDecoder, selector: HandSelector) -> None:
        self._selector = selector
        self._model = model
        self._decoder = decoder
        self._state = create_state()
        self._queue: list[SigningHand | None] = []
        """The frames before `_next_index` that the network has not seen."""
        self._next_index: int | None = None
        self._latest: SigningHand | None = None
        self._latest_length = 1
        self._frames_until_idle = 0

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        timestamp, signing = pose.timestamp, self._selector.select_hand(image, pose)
        final = [*self._enqueue_frame(signing, timestamp), *self._run_queue()]
        current = None
        if signing:
            prediction = signing.prediction
            current = Segment.from_probabilities(
                prediction.probabilities, prediction.box, timestamp, timestamp
            )
        return DecoderOutput(final, self._decoder.partial, current, self._decoder.finalized_until)

    def push_sequence(self, poses: PoseSequence) -> DecoderOutput:
        final: list[DecoderEvent] = []
        for signing, timestamp in zip(
            self._selector.select_hands(poses), poses.timestamps.tolist(), strict=True
        ):
            final += self._enqueue_frame(signing, timestamp)
        final += self._run_queue()
        return DecoderOutput(final, self._decoder.partial, finalized_until=self._decoder.finalized_until)

    def finish_stream(self) -> DecoderOutput:
        if self._next_index is None:
            return DecoderOutput()
        # The last frame lasts as long as the one before it. Then the network needs time to emit what it saw.
        self._extend_queue([self._latest] * (self._latest_length - 1) + [None] * CONFIRMATION_DELAY)
        final = self._run_queue()
        self._next_index = None
        self._latest = None
        return DecoderOutput(final + self._decoder.end_word())

    def _enqueue_frame(self, signing: SigningHand | None, timestamp: float) -> Sequence[DecoderEvent]:
        """Return the events that a long gap before `timestamp` finalizes."""
        index = math.floor(timestamp * DECODER_FPS + 0.4)
        is_after_gap = (
            self._next_index is not None and index - self._next_index > _MAX_GAP_SECONDS * DECODER_FPS
        )
        final = self.finish_stream().final if is_after_gap else ()
        if self._next_index is None:
            self._next_index = index
        if index >= self._next_index:
            self._latest_length = index - self._next_index + 1
            # Motion from one hand to another is no motion, so the network sees a frame without a hand.
            is_switch = self._latest and signing and self._latest.track_id != signing.track_id
            self._extend_queue([self._latest] * (self._latest_length - 1) + [None if is_switch else signing])
            self._latest = signing
        return final

    def _extend_queue(self, hands: list[SigningHand | None]) -> None:
        assert self._next_index is not None
        self._queue += hands
        self._next_index += len(hands)

    def _run_queue(self) -> list[DecoderEvent]:
        assert self._next_index is not None
        indices, hands = [], []
        for index, hand in enumerate(self._queue):
            self._frames_until_idle = IDLE_LENGTH if hand else max(0, self._frames_until_idle - 1)
            if self._frames_until_idle:
                indices.append(index)
                hands.append(hand)
        active_frames, self._state = self._model.run_frames(hands, self._state)
        frames = [self._model.idle_frame] * len(self._queue)
        for index, frame in zip(indices, active_frames, strict=True):
            frames[index] = frame
        self._queue = []
        indexed_frames = enumerate(frames, self._next_index - len(frames))
        return [event for index, frame in indexed_frames for event in self._decoder.push_frame(index, frame)]
