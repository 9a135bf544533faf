"""Writes photos and videos."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import Image

from signlens.core.arrays import RgbImage
from signlens.core.errors import SignlensError
from signlens.core.files import write_atomically
from signlens.media.photos import SUFFIXES

_H264 = "libx264", {"preset": "veryfast", "crf": "21"}
_ENCODERS = {
    **dict.fromkeys([".mp4", ".mov", ".mkv"], _H264),
    ".webm": ("libvpx", {"deadline": "realtime", "b": "3M"}),
}
_TIME_BASE = Fraction(1, 1000)
VIDEO_SUFFIXES = tuple(_ENCODERS)


def write_photo(path: Path, image: RgbImage) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SignlensError(f"{path}: a photo's name must end in .jpg, .png or .webp")
    with write_atomically(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, quality=90)


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[RgbImage, float], None]]:
    """Yield a function that takes each RGB frame and its timestamp in seconds. The video has no audio."""
    import av  # loading FFmpeg is slow, and photos do not need it

    if path.suffix.lower() not in _ENCODERS:
        raise SignlensError(f"{path}: a video's name must end in one of {', '.join(_ENCODERS)}")
    codec, options = _ENCODERS[path.suffix.lower()]
    try:
        with write_atomically(path) as temporary_path, av.open(temporary_path, "w") as container:
            stream = container.add_stream(codec, 30, dict(options))
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.time_base = _TIME_BASE
            last_pts = -1

            def write_frame(image: RgbImage, timestamp: float) -> None:
                nonlocal last_pts
                if last_pts < 0:  # the encoders need even dimensions
                    stream.codec_context.height, stream.codec_context.width = (
                        size + size % 2 for size in image.shape[:2]
                    )
                frame = av.VideoFrame.from_ndarray(image, "rgb24")
                frame.pts = last_pts = max(last_pts + 1, round(timestamp / _TIME_BASE))
                frame.time_base = _TIME_BASE
                container.mux(stream.encode(frame))

            yield write_frame
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise SignlensError(f"{path}: cannot write the video ({error.strerror})") from error
