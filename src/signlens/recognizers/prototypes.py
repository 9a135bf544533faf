"""The `prototypes` recognizer, which `--arch hands` produces from clips, for still and moving signs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from signlens.core.arrays import Box, Floats, Ints, RgbImage, softmax
from signlens.core.landmarks import NO_EMBEDDING, Hand
from signlens.core.manifest import Coordinate, FamilyConfig, Manifest, Probability, Record
from signlens.core.model_file import Assets
from signlens.core.poses import (
    NO_FACE,
    PoseFrame,
    PoseSequence,
)
from signlens.core.roi import RotatedRoi
from signlens.decoding.label_map import LabelMap
from signlens.decoding.segmental import SegmentalDecoder, SegmentalDecoderConfig, SegmentCandidates
from signlens.decoding.segments import DecoderEvent, DecoderOutput, Segment
from signlens.pose.tracker import MOTION_REQUIREMENTS, InputRequirements
from signlens.recognizers.appearance_head import AppearanceHead
from signlens.recognizers.base import MergedStream, ReadOptions, Recognizer, RecognizerStream
from signlens.recognizers.exemplar_head import LABEL_TEMPERATURE, ExemplarHead, ExemplarSet
from signlens.recognizers.handshape_head import DEFAULT_BOX_MARGINS, compute_sign_box
from signlens.recognizers.pose_embedding import PoseEncoderSession
from signlens.recognizers.segment_candidates import (
    BLOCK_STEPS,
    MAX_SEGMENT_STEPS,
    STEP_SECONDS,
    DescribedBlock,
    SegmentDescriber,
)
from signlens.recognizers.segment_descriptors import (
    DescriptorSet,
    describe_segments,
    hold_pose,
)
from signlens.runtime import Runtime

PROTOTYPES_ARCHITECTURE = "prototypes"
_DEFAULT_WORD_TIMEOUT_SECONDS = 1.0


class BaseModelConfig(Record):
    """The model that `--init` extended. It is unchanged, and owns the first `label_count` labels."""

    architecture: str
    config: dict[str, Any]
    label_count: int = Field(ge=1)
    threshold: Probability


class PrototypesConfig(FamilyConfig):
    descriptors: DescriptorSet = "segments-1"
    encoder: str
    """The name of the asset that holds the pose encoder's graph."""
    min_similarity: float = Field(ge=-1, le=1)
    """See `ExemplarHead`."""
    max_durations: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """By label: the seconds beyond which a moving sign is more likely a repetition."""
    uses_face: bool = False
    box_margins: tuple[Coordinate, Coordinate, Coordinate, Coordinate] = DEFAULT_BOX_MARGINS
    """As in `HandsConfig`."""
    base: BaseModelConfig | None = None


class PrototypeRecognizer(Recognizer):
    config_type = PrototypesConfig

    def __init__(
        self,
        manifest: Manifest,
        assets: Assets,
        runtime: Runtime,
        options: ReadOptions,
        base: Recognizer | None = None,
    ) -> None:
        """`base` reads the model that `PrototypesConfig.base` describes."""
        super().__init__(manifest, assets, runtime, options)
        self.config = manifest.get_config(PrototypesConfig)
        self.encoder = PoseEncoderSession(assets[self.config.encoder], runtime)
        self.head = ExemplarHead(
            ExemplarSet.from_assets(assets), len(manifest.labels), self.config.min_similarity
        )
        self.appearance_head = AppearanceHead.from_assets(assets)
        self.base = base
        if self.base and self.base.uses_word_list:
            self.label_map = LabelMap(manifest, self.base.label_map.lexicon)
        self.masked_indices = [
            index
            for index, label in enumerate(manifest.labels)
            if label.is_background or (label.optional and not options.actions)
        ]
        self._moving_indices = [
            index
            for index, label in enumerate(manifest.labels)
            if label.motion and label.training_source == "clips"
        ]
        """A photo cannot show these. A sign that was also taught from photos is not among them."""

    @property
    def requirements(self) -> InputRequirements:
        head_requirements = replace(MOTION_REQUIREMENTS, face=self.config.uses_face)
        return head_requirements | self.base.requirements if self.base else head_requirements

    @property
    def uses_word_list(self) -> bool:
        return self.base.uses_word_list if self.base else super().uses_word_list

    def validate_assets(self) -> None:
        points = np.random.default_rng(0).random((21, 3), np.float32)
        self._classify_pose(PoseFrame(0, (1, 1), [Hand(points, 1, 1, NO_EMBEDDING, RotatedRoi(0, 0, 1))]))
        if head := self.appearance_head:
            scores = head.compute_features(NO_EMBEDDING[np.newaxis]) @ head.weights
            if scores.shape[1] > len(self.manifest.labels):
                raise ValueError("the appearance head has more classes than the model has labels")
        if self.base:
            self.base.validate_assets()

    def create_stream(self) -> RecognizerStream:
        if not self.base:
            return PrototypeStream(self)
        base_stream = _ExtendedStream(self.base.create_stream(), len(self.manifest.labels))
        return MergedStream([PrototypeStream(self), base_stream])

    def recognize_image(self, image: RgbImage | None, pose: PoseFrame) -> list[Segment]:
        """A photo is read as a hold, of both hands or of either one."""
        subsets = [pose.hands, *([hand] for hand in pose.hands)] if len(pose.hands) == 2 else [pose.hands]
        segments = [self._classify_pose(replace(pose, hands=hands)) for hands in subsets if hands]
        if confident := [segment for segment in segments if segment.score >= max(self.threshold, 1e-6)]:
            return [max(confident, key=lambda segment: segment.score)]
        if not self.base:
            return []
        return [
            _extend_segment(segment, len(self.manifest.labels))
            for segment in self.base.recognize_image(image, pose)
            if self.base.is_confident(segment)
        ]

    def is_confident(self, segment: Segment) -> bool:
        return super().is_confident(segment) or bool(self.base and self.base.is_confident(segment))

    def compute_similarities(self, descriptors: Floats) -> Floats:
        """Return the head's similarities (N, labels + 1), with -inf for the labels that are never written."""
        similarities = self.head.compute_similarities(descriptors)
        similarities[:, self.masked_indices] = -np.inf
        return similarities

    def _classify_pose(self, pose: PoseFrame) -> Segment:
        sequence = hold_pose(pose, self.config.uses_face)
        similarities = self.compute_similarities(
            describe_segments(self.encoder, [(sequence, np.array([0]), np.array([len(sequence)]))])
        )
        similarities[:, self._moving_indices] = -np.inf
        box = compute_sign_box(pose.hands, self.config.box_margins, pose.image_size)
        probabilities = self.head.compute_probabilities(similarities)[0]
        return Segment.from_probabilities(probabilities, box, pose.timestamp, pose.timestamp)


class PrototypeStream:
    def __init__(self, recognizer: PrototypeRecognizer) -> None:
        self._recognizer = recognizer
        self._describer = SegmentDescriber(recognizer.encoder)
        word_timeout = recognizer.options.word_timeout or _DEFAULT_WORD_TIMEOUT_SECONDS
        config = SegmentalDecoderConfig(
            recognizer.threshold,
            STEP_SECONDS,
            word_timeout if recognizer.manifest.is_fingerspelling else None,
        )
        labels = recognizer.manifest.labels
        max_durations = [recognizer.config.max_durations.get(label.name, math.inf) for label in labels]
        self._decoder = SegmentalDecoder(labels, max_durations, config, MAX_SEGMENT_STEPS)
        self._output = DecoderOutput(finalized_until=0)
        self._best_gain = -math.inf
        self._best_similarities: Floats | None = None
        """Of the segment that best stands for the whole stream."""
        self._timestamp = 0.0

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        if not self._recognizer.config.uses_face:  # another model on the stream may have requested it
            pose = replace(pose, face=NO_FACE)
        self._timestamp = pose.timestamp
        final = [event for block in self._describer.push_frame(pose) for event in self.decode_block(block)]
        return replace(self._output, final=final)

    def push_sequence(self, poses: PoseSequence) -> DecoderOutput:
        """As `push_frame` for each frame, without building the hands of those that are dropped."""
        due_poses = poses[self._describer.find_due_frames(poses.timestamps)]
        final = [event for pose in due_poses for event in self.push_frame(None, pose).final]
        self._timestamp = float(poses.timestamps[-1])
        return replace(self._output, final=final)

    def finish_stream(self) -> DecoderOutput:
        final = [event for block in self._describer.finish_stream() for event in self.decode_block(block)]
        final += self._decoder.finish_stream().final
        # The last step may extend past the last frame.
        final = [
            replace(event, end=max(event.start, min(event.end, self._timestamp)))
            if isinstance(event, Segment)
            else event
            for event in final
        ]
        if self._best_similarities is None:
            return DecoderOutput(final)
        return DecoderOutput(
            final, clip_probabilities=softmax(self._best_similarities.astype(float) / LABEL_TEMPERATURE)
        )

    def decode_block(self, block: DescribedBlock) -> Sequence[DecoderEvent]:
        """Return the events that became final."""
        steps = self._score_block(block) if len(block.step_counts) else [None] * BLOCK_STEPS
        output = self._decoder.push_steps(block.first_step_index, steps)
        latest = output.partial[-1] if output.partial else None
        is_current = isinstance(latest, Segment) and latest.end >= (block.first_step_index + 1) * STEP_SECONDS
        self._output = replace(output, current=latest if is_current and isinstance(latest, Segment) else None)
        return output.final

    def _score_block(self, block: DescribedBlock) -> list[SegmentCandidates | None]:
        recognizer = self._recognizer
        similarities = recognizer.compute_similarities(block.descriptors)
        if recognizer.appearance_head:
            ends = STEP_SECONDS * block.stop_indices
            starts = ends - STEP_SECONDS * block.step_counts
            corrections = recognizer.appearance_head.compute_corrections(block.frames, starts, ends)
            similarities[:, : corrections.shape[1]] += corrections
        gains = np.sqrt(block.step_counts) * similarities[:, :-1].max(axis=1)
        if gains.max() > self._best_gain:
            self._best_gain, self._best_similarities = float(gains.max()), similarities[gains.argmax(), :-1]
        probabilities = recognizer.head.compute_probabilities(similarities)

        def select_candidates(rows: Ints) -> SegmentCandidates:
            @functools.cache
            def compute_box(candidate_index: int) -> Box:
                frame = block.get_middle_frame(rows[candidate_index])
                return compute_sign_box(frame.hands, recognizer.config.box_margins, frame.image_size)

            return SegmentCandidates(
                block.step_counts[rows], similarities[rows], probabilities[rows], compute_box
            )

        stop_indices = block.first_step_index + 1 + np.arange(BLOCK_STEPS)
        step_rows = [np.flatnonzero(block.stop_indices == stop_index) for stop_index in stop_indices]
        return [select_candidates(rows) if len(rows) else None for rows in step_rows]


class _ExtendedStream:
    """A base model's stream, with zero probability for the labels that were added after its own."""

    def __init__(self, stream: RecognizerStream, label_count: int) -> None:
        self._stream = stream
        self._label_count = label_count

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        return self._extend_output(self._stream.push_frame(image, pose))

    def finish_stream(self) -> DecoderOutput:
        return self._extend_output(self._stream.finish_stream())

    def _extend_output(self, output: DecoderOutput) -> DecoderOutput:
        def extend_events(events: Sequence[DecoderEvent]) -> list[DecoderEvent]:
            return [
                _extend_segment(event, self._label_count) if isinstance(event, Segment) else event
                for event in events
            ]

        posterior = output.clip_probabilities
        return replace(
            output,
            final=extend_events(output.final),
            partial=extend_events(output.partial),
            current=output.current and _extend_segment(output.current, self._label_count),
            clip_probabilities=None
            if posterior is None
            else np.pad(posterior, (0, self._label_count - len(posterior))),
        )


def _extend_segment(segment: Segment, label_count: int) -> Segment:
    probabilities = np.zeros(label_count + 1, np.float32)
    probabilities[: len(segment.probabilities) - 1] = segment.probabilities[:-1]
    probabilities[-1] = segment.probabilities[-1]
    return replace(segment, probabilities=probabilities)
