"""The interface that every model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

from signlens.core.arrays import RgbImage
from signlens.core.errors import SettingError
from signlens.core.manifest import FamilyConfig, Manifest
from signlens.core.model_file import Assets
from signlens.core.poses import PoseFrame
from signlens.decoding.hold_config import HoldDecoderConfig
from signlens.decoding.label_map import LabelMap
from signlens.decoding.lexicon import Lexicon
from signlens.decoding.merging import SegmentMerger
from signlens.decoding.segments import DecoderOutput, Segment
from signlens.pose.tracker import InputRequirements
from signlens.runtime import Runtime

MIN_WORD_TIMEOUT_SECONDS = 0.2
MAX_WORD_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class ReadOptions:
    """What the caller sets when reading. None selects the model's or the decoder's default."""

    actions: bool = False
    """Whether optional labels, such as space and delete, are enabled."""
    words: Sequence[str] | None = None
    threshold: float | None = None
    word_timeout: float | None = None
    """The seconds without a letter, with or without a visible hand, that end a spelled word."""

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise SettingError(f"threshold must be from 0 to 1, got {self.threshold}")
        timeout = self.word_timeout
        if timeout is not None and not MIN_WORD_TIMEOUT_SECONDS <= timeout <= MAX_WORD_TIMEOUT_SECONDS:
            raise SettingError(
                f"word_timeout must be from {MIN_WORD_TIMEOUT_SECONDS} to {MAX_WORD_TIMEOUT_SECONDS} "
                f"seconds, got {timeout}"
            )


class RecognizerStream(Protocol):
    """Owns the network state and the decoder of one signer's frames. It is used by one thread."""

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        """`image` is None only if the recognizer does not require pixels."""

    def finish_stream(self) -> DecoderOutput: ...


class Recognizer(ABC):
    """A model, ready to run. It is immutable and thread-safe."""

    config_type: ClassVar[type[FamilyConfig]]
    """The schema of `Manifest.config` for this family."""
    supports_photos: ClassVar[bool] = True

    def __init__(self, manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions) -> None:
        self.manifest = manifest
        self.options = options
        self.threshold = manifest.threshold if options.threshold is None else options.threshold

    @property
    @abstractmethod
    def requirements(self) -> InputRequirements: ...

    @abstractmethod
    def validate_assets(self) -> None:
        """Run every network once. Raises, usually `ValueError`, if the assets do not match the manifest."""

    @abstractmethod
    def create_stream(self) -> RecognizerStream: ...

    def recognize_image(self, image: RgbImage | None, pose: PoseFrame) -> list[Segment]:
        """Return a prediction for each sign in a photo, including those under the threshold."""
        return []

    @cached_property
    def lexicon(self) -> Lexicon | None:
        """The `options.words` that a fingerspelling model can spell; None if there are none."""
        if self.options.words and self.manifest.is_fingerspelling:
            return Lexicon(self.options.words, self.manifest.labels) or None
        return None

    @cached_property
    def label_map(self) -> LabelMap:
        """By default, the transcript corrects a fingerspelling model's words to `options.words`."""
        return LabelMap(self.manifest, self.lexicon)

    @property
    def uses_word_list(self) -> bool:
        """Whether the model can read at least one of `options.words`."""
        return bool(self.lexicon)

    def is_confident(self, segment: Segment) -> bool:
        return segment.score >= max(self.threshold, 1e-6)

    def build_hold_config(self) -> HoldDecoderConfig:
        timeout = self.options.word_timeout
        if timeout is None:
            return HoldDecoderConfig(self.threshold)
        return HoldDecoderConfig(self.threshold, word_timeout=timeout, no_hand_timeout=timeout)


class MergedStream:
    """Several streams over the same labels, as one."""

    def __init__(self, streams: Sequence[RecognizerStream]) -> None:
        self._streams = streams
        self._merger = SegmentMerger[Segment]()

    def push_frame(self, image: RgbImage | None, pose: PoseFrame) -> DecoderOutput:
        return self._merge_outputs([stream.push_frame(image, pose) for stream in self._streams])

    def finish_stream(self) -> DecoderOutput:
        return self._merge_outputs([stream.finish_stream() for stream in self._streams])

    def _merge_outputs(self, outputs: Sequence[DecoderOutput]) -> DecoderOutput:
        finalized_until = [output.finalized_until for output in outputs]
        final = self._merger.merge_final([output.final for output in outputs], finalized_until)
        current_segments = [output.current for output in outputs if output.current]
        posteriors = (
            output.clip_probabilities for output in outputs if output.clip_probabilities is not None
        )
        return DecoderOutput(
            final=final,
            partial=self._merger.merge_partial([output.partial for output in outputs]),
            current=max(current_segments, key=lambda segment: segment.score, default=None),
            finalized_until=min(self._merger.queue_start, *finalized_until),
            clip_probabilities=next(posteriors, None),
        )
