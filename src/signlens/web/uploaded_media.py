"""Reads and transcodes uploaded files, in memory."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
from PIL import Image

from signlens.core.errors import SignlensError
from signlens.core.results import CutOffError, Reading, Update
from signlens.media import Frame, Photo, Video, open_media
from signlens.reader import Reader
from signlens.web.errors import TooLargeError

SOURCE_NAME = "upload"
PREVIEW_SIZE = 640  # pixels, of a video's longer side
# VP8, because Firefox on Linux decodes H.264 only with a system codec.
# One thread, because libvpx's threads spin-wait: on busy cores, two took 30 times the CPU time.
_ENCODER_OPTIONS = {"deadline": "realtime", "cpu-used": "12", "b": "800k", "g": "30", "threads": "1"}
_TIME_BASE = Fraction(1, 1000)


class UploadedMedia:
    def __init__(self, content: bytes, max_seconds: int) -> None:
        self._content = content
        self._max_seconds = max_seconds
        self.cancelled = threading.Event()
        """Set it from any thread to stop at the next frame."""
        self.is_truncated = False

    def read_signs(self, reader: Reader, on_frame: Callable[[Frame, Update], None] | None = None) -> Reading:
        """For a truncated video, set `is_truncated` and return the reading up to the break."""

        def process_update(frame: Frame, update: Update) -> bool:
            self._validate_duration(frame.timestamp)
            if on_frame:
                on_frame(frame, update)
            return not self.cancelled.is_set()

        with self._open_media() as media:
            if isinstance(media, Photo):
                return reader.read_photo(media, SOURCE_NAME)
            try:
                return reader.read_video(media, SOURCE_NAME, process_update)
            except CutOffError as error:
                self.is_truncated = True
                return error.reading

    def encode_preview(self) -> tuple[bytes, str]:
        """Return the content and media type of a JPEG at the original size, or of a small VP8 WebM."""
        output = io.BytesIO()
        with self._open_media() as media:
            if isinstance(media, Photo):
                Image.fromarray(media.image).resize(media.original_size).save(output, "JPEG")
                return output.getvalue(), "image/jpeg"
            self._encode_video(media, output)
            return output.getvalue(), "video/webm"

    def _encode_video(self, video: Video, output: io.BytesIO) -> None:
        with av.open(output, "w", format="webm") as container:
            stream = container.add_stream("libvpx", options=_ENCODER_OPTIONS)
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.time_base = _TIME_BASE
            previous_pts = -1
            for frame in _iterate_decodable_frames(video):
                self._validate_duration(frame.timestamp)
                if self.cancelled.is_set():
                    break
                if previous_pts < 0:
                    height, width = frame.image.shape[:2]
                    scale = min(1, PREVIEW_SIZE / max(width, height))
                    # 4:2:0 chroma subsampling needs even dimensions.
                    stream.codec_context.width, stream.codec_context.height = (
                        max(2, round(size * scale / 2) * 2) for size in (width, height)
                    )
                encoded_frame = av.VideoFrame.from_ndarray(frame.image, format="rgb24")
                encoded_frame.time_base = _TIME_BASE
                encoded_frame.pts = previous_pts = max(previous_pts + 1, round(frame.timestamp / _TIME_BASE))
                container.mux(stream.encode(encoded_frame))
            container.mux(stream.encode())

    @contextmanager
    def _open_media(self) -> Iterator[Photo | Video]:
        try:
            with open_media(self._content) as media:
                if not isinstance(media, Photo | Video):
                    raise SignlensError(f"{SOURCE_NAME}: it has landmarks, and no images to show")
                if not isinstance(media, Photo):
                    self._validate_duration(media.duration or 0)
                yield media
        except TooLargeError:
            raise
        except SignlensError as error:
            raise SignlensError(f"The file cannot be read: {str(error).partition(': ')[2]}.") from error

    def _validate_duration(self, seconds: float) -> None:
        if seconds > self._max_seconds:
            raise TooLargeError(f"The video is over the limit of {self._max_seconds} seconds.")


def _iterate_decodable_frames(video: Video) -> Iterator[Frame]:
    """Stop where a video is truncated. An error on the first frame is raised."""
    yield next(video.frames)
    with suppress(SignlensError):
        yield from video.frames
