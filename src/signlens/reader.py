"""The single path from a photo, a video or landmarks to a `Reading`."""

import functools
import operator
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol, get_args, runtime_checkable

from signlens.core.arrays import get_image_size
from signlens.core.errors import SignlensError
from signlens.core.manifest import DEFAULT_HAND_NETWORKS, HandNetworks, Manifest
from signlens.core.model_file import Assets
from signlens.core.poses import MAX_FRAME_COUNT, MIN_FPS, PoseFrame, PoseSequence, fit_to_image
from signlens.core.results import CutOffError, Reading, Update, Word
from signlens.decoding.lexicon import Words, list_words
from signlens.media import Clip, Frame, Photo, Source, Video, get_source_name, open_media
from signlens.pose.external import validate_poses
from signlens.pose.hand_detector import get_hand_detector
from signlens.pose.recording import RecordingTracker, convert_frames, join_chunks
from signlens.pose.track_assignment import assign_track_ids
from signlens.pose.tracker import MOTION_REQUIREMENTS, InputRequirements, PoseTracker
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.recognizers.registry import create_recognizer, load_named_model
from signlens.runtime import Runtime
from signlens.stream import Stream


@runtime_checkable
class LoadedModel(Protocol):
    manifest: Manifest
    assets: Assets


ModelSource = LoadedModel | str | os.PathLike[str]
"""A `Model`, an installed model's name, or the path of a model file."""


class Reader:
    """Runs one or more `models` on the same input. It is thread-safe.

    `words`, `actions`, `threshold` and `word_timeout` are as for `Model.read`. `parallel` suits many inputs
    at once: it gives each calling thread one core, instead of all cores to each input.
    """

    def __init__(
        self,
        models: ModelSource | Iterable[ModelSource],
        *,
        words: Words | None = None,
        actions: bool = False,
        threshold: float | None = None,
        word_timeout: float | None = None,
        parallel: bool = False,
    ) -> None:
        word_list = None if words is None else list_words(words)
        options = ReadOptions(actions, word_list, threshold, word_timeout)
        sources = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        if not sources:
            raise SignlensError("models is empty; a Reader needs at least one model")
        self._runtime = Runtime(optimize_throughput=parallel)
        self._recognizers = [
            create_recognizer(*_load_model(source), self._runtime, options) for source in sources
        ]
        if word_list and not any(recognizer.uses_word_list for recognizer in self._recognizers):
            raise SignlensError(
                f"the word list has no word that this model can spell or read; its first is {word_list[0]}"
            )
        self.requirements: InputRequirements = functools.reduce(
            operator.or_, (recognizer.requirements for recognizer in self._recognizers)
        )
        self._hand_networks = _select_hand_networks(self._recognizers)

    def read(self, source: Source | Clip | PoseSequence, *, keep_poses: bool = False) -> Reading:
        """See `Model.read`. Raises `CutOffError` for a truncated video."""
        if isinstance(source, Clip):
            return self.read_poses(assign_track_ids(source.points, source.rate), "<Clip>", keep_poses)
        if isinstance(source, PoseSequence):
            validate_poses(source)
            return self.read_poses(fit_to_image(source), "<PoseSequence>", keep_poses)
        with open_media(source) as media:
            return self.read_media(media, get_source_name(source), keep_poses)

    def stream(self) -> Stream:
        return Stream(PoseTracker(self._runtime, self.requirements, self._hand_networks), self._recognizers)

    def read_media(self, media: Photo | Video | PoseSequence, name: str, keep_poses: bool = False) -> Reading:
        """`name` identifies `media` in the result and in errors."""
        if isinstance(media, Photo):
            return self.read_photo(media, name, keep_poses)
        if isinstance(media, Video):
            return self.read_video(media, name, keep_poses=keep_poses)
        return self.read_poses(media, name, keep_poses)

    def read_poses(self, poses: PoseSequence, name: str, keep_poses: bool = False) -> Reading:
        """A single frame is read as a photo."""
        if self.requirements.pixels:
            raise SignlensError(f"{name}: landmarks, and this model reads only images")
        if len(poses) == 1 and any(recognizer.supports_photos for recognizer in self._recognizers):
            reading = self._read_frame(None, next(iter(poses)))
        else:
            reading = self.stream().read_poses(poses)
        return replace(reading, source=name, poses=poses if keep_poses else None)

    def read_photo(self, photo: Photo, name: str, keep_poses: bool = False) -> Reading:
        if self._recognizers and not any(recognizer.supports_photos for recognizer in self._recognizers):
            raise SignlensError(f"{name}: a photo, and this model reads only videos")
        hands = []
        if self.requirements.hands or keep_poses:
            detector = get_hand_detector(self._runtime, self._hand_networks)
            hands = detector.detect_photo_hands(photo.image, self.requirements.second_hand_search)
        reading = self._read_frame(photo, PoseFrame(0, get_image_size(photo.image), hands))
        hands = [hand.scale_coordinates(photo.scale) for hand in hands]
        poses = None
        if keep_poses:
            tracked_hands = [replace(hand, track=index) for index, hand in enumerate(hands)]
            poses = join_chunks([convert_frames([PoseFrame(0, photo.original_size, tracked_hands)])])
        return replace(reading, source=name, hands=hands, poses=poses)

    def read_video(
        self,
        video: Video,
        name: str,
        on_frame: Callable[[Frame, Update], bool] | None = None,
        keep_poses: bool = False,
    ) -> Reading:
        """`on_frame` is called after each frame, and stops the reading by returning False."""
        recorder = (
            RecordingTracker(self._runtime, self.requirements, self._hand_networks) if keep_poses else None
        )
        stream = Stream(recorder, self._recognizers) if recorder else self.stream()

        def finish_reading() -> Reading:
            poses = recorder.build_sequence(stream.time_origin) if recorder and stream.has_frames else None
            return replace(stream.finish(), source=name, poses=poses)

        while True:
            try:
                frame = next(video.frames, None)
            except SignlensError as error:
                if not stream.has_frames:
                    raise
                raise CutOffError(str(error), finish_reading()) from error
            if frame is None:
                break
            if recorder and max(recorder.frame_count, frame.timestamp * MIN_FPS + 1) >= MAX_FRAME_COUNT:
                message = f"{name}: stopped at the limit of {MAX_FRAME_COUNT:,} frames of landmarks"
                raise CutOffError(message, finish_reading())
            update = stream.push_frame(frame)
            if on_frame and not on_frame(frame, update):
                break
        return finish_reading()

    def _read_frame(self, photo: Photo | None, pose: PoseFrame) -> Reading:
        """Read one frame alone. `photo` is None if only its landmarks are known."""
        segments = [
            recognizer.label_map.attach_label(
                replace(segment, box=photo.map_to_original_size(segment.box)) if photo else segment
            )
            for recognizer in self._recognizers
            for segment in recognizer.recognize_image(photo.image if photo else None, pose)
            if recognizer.is_confident(segment)
        ]
        segments.sort(key=lambda segment: -segment.score)
        words = [Word(segment.label.text, segment.label.speech) for segment in segments[:1]]
        return Reading(
            text=words[0].text if words else "",
            signs=[segment.to_sign(include_times=False) for segment in segments],
            words=words,
            hands=list(pose.hands),
        )


class PoseReader(Reader):
    """Tracks without recognizing, for callers that want only `Reading.poses`."""

    def __init__(self, parallel: bool = False) -> None:
        self._runtime = Runtime(optimize_throughput=parallel)
        self._recognizers = []
        self.requirements = MOTION_REQUIREMENTS
        self._hand_networks = DEFAULT_HAND_NETWORKS


def extract_poses(source: Source) -> PoseSequence:
    """Return the landmarks of a video or a photo, or those in a `.pose` file. It needs no model."""
    poses = PoseReader().read(source, keep_poses=True).poses
    assert poses is not None
    return poses


def _select_hand_networks(recognizers: Iterable[Recognizer]) -> HandNetworks:
    """Models share one tracker. Each can read the networks that its own approximate."""
    names = {recognizer.manifest.hand_networks for recognizer in recognizers if recognizer.requirements.hands}
    return min(names, key=get_args(HandNetworks).index, default=DEFAULT_HAND_NETWORKS)


def _load_model(source: object) -> tuple[Manifest, Assets]:
    if isinstance(source, str | os.PathLike):
        return load_named_model(source)
    if isinstance(source, LoadedModel):
        return source.manifest, source.assets
    raise SignlensError(
        f"each of models must be a Model, a model name or a path, got {type(source).__name__}"
    )
