"""Photos, videos, cameras and streams as upright RGB frames with presentation timestamps; and landmarks."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from signlens.core.arrays import RgbImage
from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.poses import PoseSequence
from signlens.media import photos
from signlens.media.clips import Clip
from signlens.media.frames import Frame, Photo, Video

__all__ = [
    "POSE_SUFFIX",
    "SUFFIXES",
    "UNSUPPORTED_SUFFIXES",
    "VIDEO_SUFFIXES",
    "Clip",
    "Frame",
    "Photo",
    "Source",
    "Video",
    "get_source_name",
    "is_live",
    "open_media",
    "open_photo",
]

Source = str | os.PathLike[str] | bytes | Image.Image | RgbImage
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".webm", ".mkv", ".avi", ".gif"),
    *(".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2t", ".m2ts"),
    *(".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dv"),
}
POSE_SUFFIX = ".pose"
SUFFIXES = photos.SUFFIXES | VIDEO_SUFFIXES | {POSE_SUFFIX}
UNSUPPORTED_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"),
    *(".jxl", ".jp2", ".j2k", ".psd", ".tga", ".exr", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".rm", ".rmvb", ".h264", ".264", ".h265", ".hevc", ".mjpg", ".mjpeg", ".y4m", ".r3d", ".braw", ".wtv"),
}
"""Photo and video formats that cannot be read. Whatever lists a directory reports these to the user."""
_POSE_SIGNATURES = (struct.pack("<f", 0.1), struct.pack("<f", 0.2))  # a .pose file starts with its version
_URL_PATTERN = re.compile(r"(https?|rtsps?|rtmps?|udp|tcp)://", re.IGNORECASE)


def is_live(source: Source) -> bool:
    """Return whether `source` is a camera or a stream URL."""
    return isinstance(source, str) and (source.startswith("camera:") or bool(_URL_PATTERN.match(source)))


def get_source_name(source: Source) -> str:
    """Return the name for messages and results. A URL's credentials and query are removed."""
    if isinstance(source, str) and _URL_PATTERN.match(source):
        return re.sub(r"(?<=://).*@", "", source).partition("?")[0]
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"


@contextmanager
def open_media(
    source: Source, *, reduce: bool = True, start: float = 0
) -> Iterator[Photo | Video | PoseSequence]:
    """Open `source`, detecting a file's format from its content. `reduce` downscales a large photo file.

    A video file's frames begin at or before `start` seconds, at a keyframe.
    """
    name = get_source_name(source)
    with ExitStack() as stack:
        media: Photo | Video | PoseSequence
        if isinstance(source, np.ndarray):
            media = Photo(photos.validate_rgb_image(source))
        elif isinstance(source, Image.Image):
            with translate_os_errors(name):
                media = Photo(photos.convert_to_upright_rgb(source))
        elif isinstance(source, str) and is_live(source):
            from signlens.media import live  # deferred: photos do not need FFmpeg

            media = (
                live.open_camera(source) if source.startswith("camera:") else live.open_stream(source, name)
            )
        elif isinstance(source, bytes):
            media = _decode_file(io.BytesIO(source), name, reduce, start)
        elif isinstance(source, str | os.PathLike):
            with translate_os_errors(name):
                media = _decode_file(stack.enter_context(Path(source).open("rb")), name, reduce, start)
        else:
            raise SignlensError(f"expected a path, bytes, a PIL image or an RGB array, not {name}")
        if isinstance(media, Video):
            stack.callback(media.frames.close)
        yield media


def open_photo(source: Source, *, reduce: bool = True) -> Photo:
    with open_media(source, reduce=reduce) as media:
        if not isinstance(media, Photo):
            kind = "a video" if isinstance(media, Video) else "landmarks"
            raise SignlensError(f"{get_source_name(source)}: {kind}, where a photo is needed")
        return media


def _decode_file(file: IO[bytes], name: str, reduce: bool, start: float) -> Photo | Video | PoseSequence:
    if not (signature := file.read(4)):
        raise SignlensError(f"{name}: the file is empty")
    if signature in _POSE_SIGNATURES or name.lower().endswith(POSE_SUFFIX):
        from signlens.media.pose_files import decode_pose_file

        return decode_pose_file(file, name)
    if photo := photos.decode_photo(file, name, reduce=reduce):
        return photo
    from signlens.media.videos import decode_video

    file.seek(0)
    return decode_video(file, name, start)
