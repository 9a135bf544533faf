"""Opens an example as a photo, a video or landmarks."""

import functools
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from signlens.core.arrays import RgbImage
from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.poses import PoseSequence
from signlens.datasets.dataset import Example
from signlens.datasets.frame_directories import list_frame_paths
from signlens.media import Frame, Photo, Video, open_media, open_photo
from signlens.pose.track_assignment import assign_track_ids

MAX_SIGN_SECONDS = 30
_ASSUMED_SIGN_SECONDS = 2.5
_MIN_ASSUMED_FPS = 5
_MAX_ASSUMED_FPS = 30
_SPAN_END_TOLERANCE_SECONDS = 0.25
_MAX_FRAME_DURATION_SECONDS = 1


@contextmanager
def open_example(example: Example) -> Iterator[Photo | Video | PoseSequence]:
    """Open `example`. A video's timestamps are relative to the start of its span."""
    if example.clip:
        yield assign_track_ids(example.clip.points, example.clip.rate)
    elif example.path.is_dir():
        paths = list_frame_paths(example.path)
        # Frame files have no timestamps, and a short sequence has usually been subsampled.
        fps = min(_MAX_ASSUMED_FPS, max(_MIN_ASSUMED_FPS, len(paths) / _ASSUMED_SIGN_SECONDS))
        frames = (Frame(open_photo(path).image, index / fps) for index, path in enumerate(paths))
        yield Video(frames, len(paths) / fps)
    elif example.span is None:
        with open_media(example.path) as media:
            yield media
    else:
        start, end = example.span
        with _open_recording(example, start) as video:
            if isinstance(video, Photo):
                raise SignlensError(f"{example}: a photo has no time spans")
            if video.duration and end > video.duration + _SPAN_END_TOLERANCE_SECONDS:
                raise SignlensError(f"{example}: past the video's end at {video.duration:.1f} s")
            if isinstance(video, PoseSequence):
                yield _trim_poses(video, example, start, end)
                return
            with closing(_trim_frames(video, example, start, end)) as frames:
                yield Video(frames, end - start)


def iterate_sign_frames(video: Video, example: Example) -> Iterator[Frame]:
    """Yield the frames of one sign. A stated duration over MAX_SIGN_SECONDS raises at the first frame."""
    for frame in video.frames:
        validate_duration(max(frame.timestamp, video.duration or 0), example)
        yield frame


def validate_duration(duration: float, example: Example) -> None:
    if duration > MAX_SIGN_SECONDS:
        raise SignlensError(
            f"{example}: over the limit of {MAX_SIGN_SECONDS} s for one sign; give time spans for its signs"
        )


def get_preview_image(example: Example) -> RgbImage:
    """Return a photo, the middle frame of a video, or a white pixel for landmarks."""
    with open_example(example) as media:
        if not isinstance(media, Video):
            return media.image if isinstance(media, Photo) else np.full((1, 1, 3), 255, np.uint8)
        for frame in media.frames:
            if frame.timestamp >= (media.duration or 0) / 2:
                break
        return frame.image


def _open_recording(example: Example, start: float) -> AbstractContextManager[Photo | Video | PoseSequence]:
    if not example.is_landmarks:
        return open_media(example.path, start=start)
    with translate_os_errors(example.path):
        status = example.path.stat()
    return nullcontext(_load_pose_file(example.path, (status.st_ctime_ns, status.st_size)))


@functools.lru_cache(maxsize=2)  # a long recording has many spans, which are consecutive examples
def _load_pose_file(path: Path, version: tuple[int, int]) -> PoseSequence:
    with open_media(path) as poses:
        assert isinstance(poses, PoseSequence)
        return poses


def _trim_poses(poses: PoseSequence, example: Example, start: float, end: float) -> PoseSequence:
    first_index, stop_index = np.searchsorted(poses.timestamps, [start - 1e-3, end]).tolist()
    if first_index == len(poses):
        raise SignlensError(f"{example}: past the video's end")
    span = poses[np.arange(first_index, max(stop_index, first_index + 1))]  # a copy, which frees the rest
    return replace(span, timestamps=(span.timestamps - start).clip(0))


def _trim_frames(video: Video, example: Example, start: float, end: float) -> Generator[Frame, None, None]:
    last_timestamp = None
    for frame in video.frames:
        if frame.timestamp >= end and last_timestamp is not None:
            return
        if frame.timestamp >= start - 1e-3:
            last_timestamp = frame.timestamp
            yield Frame(frame.image, max(0, frame.timestamp - start))
    if (
        last_timestamp is None
        or end > last_timestamp + _MAX_FRAME_DURATION_SECONDS + _SPAN_END_TOLERANCE_SECONDS
    ):
        raise SignlensError(f"{example}: past the video's end")
