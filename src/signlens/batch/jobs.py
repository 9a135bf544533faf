"""Reads one input, and writes its annotated copy."""

import functools
import threading
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from signlens.core.errors import SignlensError
from signlens.core.model_names import resolve_model_path
from signlens.core.overwrite import OutputFile
from signlens.core.parallel import Progress, ignore_progress
from signlens.core.poses import PoseSequence
from signlens.core.results import CutOffError, Reading, Update, Word
from signlens.media import Frame, Photo, Video, get_source_name, is_live, open_media, open_photo
from signlens.model import load
from signlens.outputs.drawing import draw_annotations
from signlens.outputs.media_files import open_video_writer, write_photo
from signlens.reader import PoseReader, Reader

_PROGRESS_TEXT_LENGTH = 40


@dataclass(frozen=True)
class ReaderConfig:
    """Everything that a worker needs to build the same `Reader` as the main process."""

    model_names: tuple[str, ...]
    """Empty if only landmarks are written."""
    word_list_path: Path | None = None
    actions: bool = False
    threshold: float | None = None
    word_timeout: float | None = None
    keep_poses: bool = False

    @property
    def dependency_paths(self) -> list[Path]:
        """The model files and the word list."""
        return [*map(resolve_model_path, self.model_names), *filter(None, [self.word_list_path])]

    def create_reader(self, *, optimize_throughput: bool = False) -> Reader:
        if not self.model_names:
            return PoseReader(optimize_throughput)
        return Reader(
            [load(name) for name in self.model_names],
            words=self.word_list_path,
            actions=self.actions,
            threshold=self.threshold,
            word_timeout=self.word_timeout,
            parallel=optimize_throughput,
        )


@dataclass(frozen=True)
class Job:
    source: str
    result: OutputFile | None
    """None if the result goes to the combined output."""
    annotation: OutputFile | None
    input_digest: str

    def __str__(self) -> str:
        return get_source_name(self.source)


class JobResult(NamedTuple):
    """A truncated video has both a `reading` and an `error`. A cancelled job has neither."""

    reading: Reading | None = None
    error: SignlensError | None = None
    is_interrupted: bool = False


def _ignore_value(value: object) -> None:
    pass


@dataclass(frozen=True)
class JobCallbacks:
    progress: Progress = ignore_progress
    """Progress within a video."""
    on_word: Callable[[Word], None] = _ignore_value
    """Called once for each word, as soon as it is final."""
    on_status: Callable[[str], None] = _ignore_value
    """Called with messages about a source that has no end, and with its words."""


class JobRunner:
    """May be shared by threads. Setting `stop_event` ends the current videos and cancels later jobs."""

    def __init__(
        self,
        reader: Reader,
        keep_poses: bool,
        callbacks: JobCallbacks | None = None,
        stop_event: threading.Event | None = None,
    ) -> None:
        self._reader = reader
        self._keep_poses = keep_poses
        self._callbacks = callbacks or JobCallbacks()
        self._stop_event = stop_event or threading.Event()

    def run_job(self, job: Job) -> JobResult:
        if self._stop_event.is_set():
            return JobResult()
        with open_media(job.source) as media:
            if isinstance(media, PoseSequence):
                return self._read_poses(job, media)
            return self._read_photo(job, media) if isinstance(media, Photo) else self._read_video(job, media)

    def _read_poses(self, job: Job, poses: PoseSequence) -> JobResult:
        reading = self._reader.read_poses(poses, str(job), self._keep_poses)
        for word in reading.words:
            self._callbacks.on_word(word)
        if job.annotation:
            return JobResult(reading, SignlensError(f"{job}: landmarks have no images for --annotate"))
        return JobResult(reading)

    def _read_photo(self, job: Job, photo: Photo) -> JobResult:
        reading = self._reader.read_photo(photo, str(job), self._keep_poses)
        for word in reading.words:
            self._callbacks.on_word(word)
        if job.annotation:
            image = photo.image if photo.scale == 1 else open_photo(job.source, reduce=False).image
            try:
                with job.annotation.write() as path:
                    write_photo(path, draw_annotations(image, reading.hands, reading.signs, reading.text))
            except SignlensError as error:
                return JobResult(reading, error)
        return JobResult(reading)

    def _read_video(self, job: Job, video: Video) -> JobResult:
        is_endless = is_live(job.source) and not video.duration
        if is_endless:
            self._callbacks.on_status(f"Reading {job}. Press Ctrl-C to stop.")
            video = replace(video, frames=_iterate_until_interrupt(video))
        final_word_count = 0
        write_frame = None

        def process_frame(frame: Frame, update: Update) -> bool:
            nonlocal final_word_count
            if write_frame:
                signs = [update.current] if update.current else []
                write_frame(draw_annotations(frame.image, update.hands, signs, update.text), frame.timestamp)
            final_word_count += len(update.words)
            for word in update.words:
                self._callbacks.on_word(word)
                if is_endless:
                    self._callbacks.on_status(word.text)
            stage = update.text[-_PROGRESS_TEXT_LENGTH:] or "Reading"
            self._callbacks.progress(stage, frame.timestamp, video.duration)
            return not self._stop_event.is_set()

        reading, truncation = None, None
        try:
            with ExitStack() as cleanup:
                if job.annotation:
                    path = cleanup.enter_context(job.annotation.write())
                    write_frame = cleanup.enter_context(open_video_writer(path))
                try:
                    reading = self._reader.read_video(video, str(job), process_frame, self._keep_poses)
                except CutOffError as error:
                    reading, truncation = error.reading, error
        except SignlensError as error:
            return JobResult(reading, error)
        for word in reading.words[final_word_count:]:
            self._callbacks.on_word(word)
        return JobResult(reading, truncation, self._stop_event.is_set())


def run_job_in_worker(config: ReaderConfig, job: Job) -> JobResult:
    return _get_worker_runner(config).run_job(job)


@functools.cache
def _get_worker_runner(config: ReaderConfig) -> JobRunner:
    return JobRunner(config.create_reader(), config.keep_poses)


def _iterate_until_interrupt(video: Video) -> Generator[Frame, None, None]:
    """A stalled source yields no frame at which to check `stop_event`, so a second Ctrl-C ends the wait."""
    with suppress(KeyboardInterrupt), closing(video.frames) as frames:
        yield from frames
