"""The `pose-encoder` recognizer: the encoder locates and embeds each sign, and prototypes classify it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from signlens.core.arrays import Box, Floats, RgbImage
from signlens.core.manifest import FamilyConfig, Manifest
from signlens.core.model_file import Assets
from signlens.core.pose_windows import STEP_FRAMES, WINDOW_FRAMES, State
from signlens.core.poses import (
    POSE_FPS,
    PoseFrame,
    PoseSequence,
    find_due_frames,
    is_pose_frame_due,
    resample_poses,
)
from signlens.decoding.segments import DecoderOutput, Segment, join_outputs
from signlens.decoding.spans import Span, find_spans
from signlens.pose.tracker import MOTION_REQUIREMENTS, InputRequirements
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.recognizers.pose_embedding import PoseEncoderSession, pool_embeddings
from signlens.recognizers.prototype_head import PrototypeHead
from signlens.runtime import Runtime

ENCODER_GRAPH = "pose_encoder.onnx"
REQUIREMENTS = replace(MOTION_REQUIREMENTS, frequent_hand_search=True)
WINDOW_SECONDS = WINDOW_FRAMES / POSE_FPS
STEP_SECONDS = STEP_FRAMES / POSE_FPS
INFERENCE_INTERVAL_SECONDS = 0.2
"""The shortest; see `compute_inference_delay`."""
_TIMESTAMP_JITTER_SECONDS = 0.01
LOOKAHEAD_SECONDS = 0.3
"""A sign is final once the window reaches this far beyond its end."""
TIME_TOLERANCE = 1e-3
"""In seconds. A step can lie exactly on the end of a final span, and rounding must not decide its side."""
MIN_SIGN_STEPS = 2
MIN_SIGN_PROBABILITY = 0.5
"""Below this, a span is fingerspelling or background, and is not even a candidate."""
# A sign outweighs the letters that are read from the same frames, unless they last much longer than a sign:
# fluent fingerspelling looks like one long sign.
_EVIDENCE_WEIGHT = 1.5
_MAX_EVIDENCE_SECONDS = 1.2
MAX_LOOKUP_SECONDS = 12
IDLE_SECONDS = 1.5  # without a hand, after which every sign is final and the encoder need not run
_LOOKUP_MARGIN_SECONDS = 0.4
_LOOKUP_SPEEDS = (0.8, 1, 1.25, 1.6)


class PoseEncoderConfig(FamilyConfig):
    temperature: float = Field(ge=1e-3, le=1e3)
    """Divides cosine similarities, giving logits."""
    background_similarity: float = Field(ge=-1, le=1)
    """The similarity at which a label is as probable as a sign outside the vocabulary."""
    lookup_only_labels: tuple[str, ...] = ()
    """Labels that are candidates for a whole clip and are never written, such as a word corpus's letters."""


class PoseEncoderRecognizer(Recognizer):
    config_type = PoseEncoderConfig
    supports_photos = False

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions) -> None:
        super().__init__(manifest, assets, runtime, options)
        config = manifest.get_config(PoseEncoderConfig)
        self.encoder = PoseEncoderSession(assets[ENCODER_GRAPH], runtime)
        self.head = PrototypeHead(
            manifest.labels, assets, config.temperature, config.background_similarity, options.words
        )
        self._is_lookup_only = np.array(
            [label.name in config.lookup_only_labels for label in manifest.labels]
        )

    @property
    def requirements(self) -> InputRequirements:
        return REQUIREMENTS

    @property
    def uses_word_list(self) -> bool:
        return self.head.has_listed_labels

    def validate_assets(self) -> None:
        clip = PoseSequence.from_points(np.random.default_rng(0).random((WINDOW_FRAMES, 2, 21, 3)))
        if not np.isfinite(self.head.classify_embedding(self.encoder.embed_clips([clip])[0])).all():
            raise ValueError("the probabilities are not finite")

    def create_stream(self) -> "PoseEncoderStream":
        return PoseEncoderStream(self)

    def classify_span(self, embeddings: Floats, sign_probabilities: Floats) -> Floats:
        """Return (labels + 1,) for a span's `embeddings` (steps, D) and `sign_probabilities` (steps,)."""
        probabilities = self.head.classify_embedding(pool_embeddings(embeddings, sign_probabilities))
        probabilities = probabilities * ~self._is_lookup_only * sign_probabilities.mean()
        return np.append(probabilities, 1 - probabilities.sum())

    def embed_clip(self, poses: PoseSequence, start: float, end: float) -> Floats:
        """Return the unit vector (D,) of the one sign from `start` to `end`, averaged over several speeds."""
        start, end = start - _LOOKUP_MARGIN_SECONDS, end + _LOOKUP_MARGIN_SECONDS
        clips = [resample_poses(poses, np.arange(start, end, speed / POSE_FPS)) for speed in _LOOKUP_SPEEDS]
        return pool_embeddings(self.encoder.embed_clips(clips), np.ones(len(clips)))


def compute_inference_delay(remaining_seconds: Floats) -> Floats:
    """Return the seconds to the next inference, if the pending sign can be final in `remaining_seconds`.

    It is 1, 2 or 3 times INFERENCE_INTERVAL_SECONDS, so that an exported graph can keep the same schedule.
    """
    waits = remaining_seconds + STEP_SECONDS / 2 > INFERENCE_INTERVAL_SECONDS * np.array([0, 1, 2])
    delay: Floats = INFERENCE_INTERVAL_SECONDS * np.maximum(waits.sum(), 1) - _TIMESTAMP_JITTER_SECONDS
    return delay


class PoseEncoderStream:
    def __init__(self, recognizer: PoseEncoderRecognizer) -> None:
        self._recognizer = recognizer
        self._frames: deque[PoseFrame] = deque()
        """The latest MAX_LOOKUP_SECONDS of the frames that show a hand."""
        self._timestamp = -math.inf
        self._next_inference_timestamp = -math.inf
        self._decoded_until = -math.inf
        """Steps up to this timestamp belong to final spans."""
        self._truncated_label_index: int | None = None
        """The label of the last span, if it was finalized before its end because it filled the window."""
        self._sign_times: deque[tuple[float, float]] = deque(maxlen=MAX_LOOKUP_SECONDS * POSE_FPS)
        self._output = DecoderOutput(finalized_until=0)

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        if not is_pose_frame_due(pose.timestamp, self._timestamp):
            return self._output
        # After a long gap in the timestamps, the next window would not contain the pending signs.
        flushed = self._flush_window().final if pose.timestamp - self._timestamp > 1 else ()
        self._timestamp = pose.timestamp
        if pose.hands:
            self._frames.append(pose)
            while self._frames[0].timestamp < pose.timestamp - MAX_LOOKUP_SECONDS:
                self._frames.popleft()
        if pose.timestamp < self._next_inference_timestamp:
            return self._output
        output = self._decode_window(pose.timestamp, is_last=False)
        self._output = replace(output, final=())
        return replace(output, final=[*flushed, *output.final])

    def push_sequence(self, poses: PoseSequence) -> DecoderOutput:
        """As `push_frame` for each frame, without creating the frames that it would skip."""
        due_poses = poses[find_due_frames(poses.timestamps, self._timestamp)]
        return join_outputs([self._output, *(self.push_frame(None, pose) for pose in due_poses)])

    def finish_stream(self) -> DecoderOutput:
        if not self._frames:
            return DecoderOutput()
        final = self._flush_window().final
        start, end = self._frames[0].timestamp, self._frames[-1].timestamp
        if sign_times := [times for times in self._sign_times if times[1] > start]:
            start, end = max(start, sign_times[0][0]), sign_times[-1][1]
        poses = PoseSequence.from_frames(self._frames, keep_embeddings=False)
        embedding = self._recognizer.embed_clip(poses, start, end)
        return DecoderOutput(final, clip_probabilities=self._recognizer.head.classify_embedding(embedding))

    def _schedule_inference(self, remaining_seconds: float) -> None:
        delay = compute_inference_delay(np.array(remaining_seconds))
        self._next_inference_timestamp = self._timestamp + float(delay)

    def _flush_window(self) -> DecoderOutput:
        return self._decode_window(self._timestamp + LOOKAHEAD_SECONDS, is_last=True)

    def _decode_window(self, end_timestamp: float, is_last: bool) -> DecoderOutput:
        timestamps = end_timestamp + np.arange(1 - WINDOW_FRAMES, 1) / POSE_FPS
        finalized_until = max(self._output.finalized_until, end_timestamp - LOOKAHEAD_SECONDS)
        if not self._frames or self._frames[-1].timestamp < end_timestamp - IDLE_SECONDS:
            self._schedule_inference(0)
            return DecoderOutput(finalized_until=finalized_until)
        frames = [frame for frame in self._frames if frame.timestamp > timestamps[0] - 1]
        window = resample_poses(PoseSequence.from_frames(frames, keep_embeddings=False), timestamps)
        encoded = self._recognizer.encoder.encode_windows(window.points[np.newaxis], window.faces[np.newaxis])
        step_timestamps = timestamps.reshape(-1, STEP_FRAMES).mean(axis=1)
        activity = encoded.activity[0] * (step_timestamps > self._decoded_until + TIME_TOLERANCE)
        final: list[Segment] = []
        partial: list[Segment] = []
        spans = find_spans(step_timestamps, activity, encoded.boundary_distances[0])
        self._schedule_inference(math.inf)
        for index, span in enumerate(
            span for span in spans if span.steps.stop - span.steps.start >= MIN_SIGN_STEPS
        ):
            remaining_seconds = (
                max(span.end, step_timestamps[span.steps][-1]) + LOOKAHEAD_SECONDS - end_timestamp
            )
            has_ended = is_last or remaining_seconds <= 0
            is_final = not partial and (has_ended or span.steps.start < 2)
            sign_probabilities = encoded.state_probabilities[0, span.steps, State.SIGN]
            segment = None
            if sign_probabilities.mean() >= MIN_SIGN_PROBABILITY:
                probabilities = self._recognizer.classify_span(
                    encoded.embeddings[0, span.steps], sign_probabilities
                )
                segment = self._create_segment(span, probabilities, float(sign_probabilities.mean()), frames)
            is_adjacent = step_timestamps[span.steps.start] < self._decoded_until + 2 * STEP_SECONDS
            if segment and not (is_adjacent and segment.label_index == self._truncated_label_index):
                (final if is_final else partial).append(segment)
            if is_final:
                self._sign_times.append((span.start, span.end))
                self._decoded_until = float(step_timestamps[span.steps][-1]) + STEP_SECONDS / 2
                self._truncated_label_index = segment.label_index if segment and not has_ended else None
            if index == 0:
                # A long sign is finalized before its start leaves the window.
                self._schedule_inference(min(remaining_seconds, (span.steps.start - 2) * STEP_SECONDS))
        if partial:
            finalized_until = min(finalized_until, partial[0].start)
        return DecoderOutput(final, partial, partial[-1] if partial else None, finalized_until)

    def _create_segment(
        self, span: Span, probabilities: Floats, sign_probability: float, frames: Sequence[PoseFrame]
    ) -> Segment:
        start = max(span.start, self._decoded_until, 0.0)
        end = max(start, min(span.end, self._timestamp))
        frame = min(frames, key=lambda frame: abs(frame.timestamp - (start + end) / 2))
        segment = Segment.from_probabilities(probabilities, _compute_box(frame), start, end)
        evidence = (
            sign_probability
            * _EVIDENCE_WEIGHT
            * _MAX_EVIDENCE_SECONDS
            / max(end - start, _MAX_EVIDENCE_SECONDS)
        )
        return replace(segment, is_uncertain=not self._recognizer.is_confident(segment), evidence=evidence)


def _compute_box(frame: PoseFrame) -> Box:
    points = np.concatenate([hand.points[:, :2] for hand in frame.hands]).clip(0, frame.image_size)
    (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x1, y1, x2, y2
