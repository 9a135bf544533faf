"""Incremental recognition: frames in, signs and text out."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from signlens.core.arrays import Box, ImageSize, RgbImage
from signlens.core.errors import SignlensError
from signlens.core.poses import PoseFrame, PoseSequence
from signlens.core.results import Reading, Sign, Update, Word
from signlens.decoding.label_map import MAX_ALTERNATIVES, LabeledSegment, is_multidigit_number
from signlens.decoding.merging import SegmentMerger
from signlens.decoding.segments import DecoderEvent, DecoderOutput, Segment, WordBoundary, join_outputs
from signlens.decoding.transcript import Transcript, TranscriptEvent
from signlens.media.frames import Frame
from signlens.media.photos import validate_rgb_image
from signlens.pose.external import MILLISECONDS_WARNING, MIN_SUSPECT_INTERVAL, parse_landmarks
from signlens.pose.track_assignment import TrackAssigner
from signlens.pose.tracker import PoseTracker
from signlens.recognizers.base import Recognizer, RecognizerStream

_CHUNK_FRAMES = 512
_SUSPECT_INTERVAL_COUNT = 3


class Stream:
    """Reads one signer's frames in time order. It is not thread-safe."""

    def __init__(self, tracker: PoseTracker, recognizers: Sequence[Recognizer]) -> None:
        self._tracker = tracker
        self._track_assigner = TrackAssigner()
        self._recognizers = recognizers
        self._streams = [recognizer.create_stream() for recognizer in recognizers]
        spelling_streams = [
            index for index, recognizer in enumerate(recognizers) if recognizer.manifest.is_fingerspelling
        ]
        self._merger = SegmentMerger[LabeledSegment](spelling_streams, is_multidigit_number)
        self._transcript = Transcript()
        self.time_origin = 0.0
        """The caller's first timestamp. The tracker and the recognizers count from 0."""
        self._timestamp = -math.inf
        self._suspect_interval_count: int | None = 0
        """Of the intervals since the start that suggest milliseconds; None once one does not."""
        self._uncertain_signs: list[Sign] = []
        self._reading: Reading | None = None

    @property
    def has_frames(self) -> bool:
        return self._timestamp > -math.inf

    def push(self, rgb: np.ndarray, seconds: float) -> Update:
        """Process one frame. `rgb` is uint8 (height, width, 3); `seconds` is finite and non-decreasing."""
        image = validate_rgb_image(rgb)
        self._check_time_unit(seconds)
        return self.push_frame(Frame(image, seconds))

    def push_landmarks(
        self, hands: object, seconds: float, image_size: ImageSize | None = None, face_box: Box | None = None
    ) -> Update:
        """Process one frame's landmarks from MediaPipe or another tracker.

        `hands` is at most two hands in any order, each MediaPipe's landmark list or an array (21, 3); None
        or NaN is no hand. Coordinates are fractions of `image_size` (width, height), as MediaPipe gives them,
        or pixels, for which `image_size` is optional. `face_box` is x1, y1, x2, y2 in the same unit.
        """
        if any(recognizer.requirements.pixels for recognizer in self._recognizers):
            raise SignlensError("this model reads only images; call push instead of push_landmarks")
        landmarks = parse_landmarks(hands, image_size, face_box)
        self._check_time_unit(seconds)
        timestamp = self._advance_clock(seconds)
        tracked_hands = self._track_assigner.assign_tracks(landmarks.points)
        return self.push_pose(PoseFrame(timestamp, landmarks.image_size, tracked_hands, landmarks.face))

    def push_frame(self, frame: Frame) -> Update:
        """Process a frame that signlens decoded."""
        timestamp = self._advance_clock(frame.timestamp)
        return self.push_pose(self._tracker.track_frame(frame.image, timestamp), frame.image)

    def push_pose(self, pose: PoseFrame, image: RgbImage | None = None) -> Update:
        """Process a frame that is already tracked. `pose.timestamp` counts from the first frame."""
        outputs = [stream.push_frame(image, pose) for stream in self._streams]
        signs, words, uncertain_signs = self._write_final(outputs)
        partial_events = self._label_events([output.partial for output in outputs])
        partial = _drop_uncertain(self._merger.merge_partial(partial_events))
        current_signs = [
            recognizer.label_map.attach_label(output.current).to_sign(include_times=False)
            for recognizer, output in zip(self._recognizers, outputs, strict=True)
            if output.current and recognizer.is_confident(output.current)
        ]
        return Update(
            hands=list(pose.hands),
            current=max(current_signs, key=lambda sign: sign.score, default=None),
            finished=signs,
            words=words,
            text=self._transcript.get_text(partial),
            pending=[event.to_sign() for event in partial if isinstance(event, LabeledSegment)],
            candidates=uncertain_signs,
        )

    def read_poses(self, poses: Iterable[PoseFrame]) -> Reading:
        """Read tracked `poses`, such as a `PoseSequence`, to the end. The models must not require pixels."""
        if not isinstance(poses, PoseSequence):
            for pose in poses:
                self.push_pose(pose)
        elif len(poses):
            self._advance_clock(poses.timestamps[0])
            poses = replace(poses, timestamps=poses.timestamps - self.time_origin)
            for start in range(0, len(poses), _CHUNK_FRAMES):
                chunk = poses[start : start + _CHUNK_FRAMES]
                self._write_final([_push_sequence(stream, chunk) for stream in self._streams])
        return self.finish()

    def finish(self) -> Reading:
        """Finalize the pending signs, and return the whole result. Later calls return it again."""
        if self._reading is None:
            outputs = [stream.finish_stream() for stream in self._streams]
            transcript = self._transcript
            final, uncertain_signs = _separate_uncertain(self._merge_final(outputs))
            transcript.add_events([*final, WordBoundary()])
            candidates = [
                candidate
                for recognizer, output in zip(self._recognizers, outputs, strict=True)
                if output.clip_probabilities is not None
                for candidate in recognizer.label_map.rank_labels(output.clip_probabilities)
            ]
            candidates.sort(key=lambda candidate: -candidate.score)
            self._reading = Reading(
                text=transcript.get_text(),
                signs=transcript.signs,
                words=transcript.words,
                candidates=candidates[: MAX_ALTERNATIVES + 1],
                uncertain_signs=self._uncertain_signs + uncertain_signs,
            )
        return self._reading

    def _advance_clock(self, seconds: float) -> float:
        """Validate the caller's timestamp, and return it relative to the first."""
        if self._reading is not None:
            raise SignlensError("this stream is finished; start another with model.stream()")
        if not math.isfinite(seconds):
            raise SignlensError(f"seconds must be a finite timestamp, got {seconds}")
        if seconds < self._timestamp:
            raise SignlensError(
                f"seconds must be at least the previous timestamp {self._timestamp}, got {seconds}"
            )
        if not self.has_frames:
            self.time_origin = float(seconds)
        self._timestamp = float(seconds)
        return self._timestamp - self.time_origin

    def _check_time_unit(self, seconds: float) -> None:
        """Warn once if the first intervals are all so long that the timestamps are probably milliseconds."""
        if self._suspect_interval_count is None or not self.has_frames or not seconds > self._timestamp:
            return
        if seconds - self._timestamp < MIN_SUSPECT_INTERVAL:
            self._suspect_interval_count = None
            return
        self._suspect_interval_count += 1
        if self._suspect_interval_count == _SUSPECT_INTERVAL_COUNT:
            warnings.warn(MILLISECONDS_WARNING.format(interval=seconds - self._timestamp), stacklevel=3)

    def _write_final(self, outputs: Sequence[DecoderOutput]) -> tuple[list[Sign], list[Word], list[Sign]]:
        """Add the final events to the transcript. Returns the new signs, words and uncertain signs."""
        final, uncertain_signs = _separate_uncertain(self._merge_final(outputs))
        self._uncertain_signs += uncertain_signs
        return *self._transcript.add_events(final), uncertain_signs

    def _merge_final(self, outputs: Sequence[DecoderOutput]) -> list[TranscriptEvent]:
        events = self._label_events([output.final for output in outputs])
        return self._merger.merge_final(
            events, [self.time_origin + output.finalized_until for output in outputs]
        )

    def _label_events(self, stream_events: Sequence[Sequence[DecoderEvent]]) -> list[list[TranscriptEvent]]:
        return [
            [
                recognizer.label_map.attach_label(event, self.time_origin)
                if isinstance(event, Segment)
                else event
                for event in events
            ]
            for recognizer, events in zip(self._recognizers, stream_events, strict=True)
        ]


def _push_sequence(stream: RecognizerStream, poses: PoseSequence) -> DecoderOutput:
    """Return the final events of `poses`. A stream that has `push_sequence` batches its networks."""
    if hasattr(stream, "push_sequence"):
        output: DecoderOutput = stream.push_sequence(poses)
        return output
    return join_outputs([stream.push_frame(None, pose) for pose in poses])


def _drop_uncertain(events: Sequence[TranscriptEvent]) -> list[TranscriptEvent]:
    """An uncertain sign leaves a word boundary, so that the letters before and after it do not join."""
    return [
        WordBoundary() if isinstance(event, Segment) and event.is_uncertain else event for event in events
    ]


def _separate_uncertain(events: Sequence[TranscriptEvent]) -> tuple[list[TranscriptEvent], list[Sign]]:
    """Return the events to write, and the uncertain signs."""
    signs = [event.to_sign() for event in events if isinstance(event, LabeledSegment) and event.is_uncertain]
    return _drop_uncertain(events), signs
