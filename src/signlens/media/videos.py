"""Videos as upright RGB frames with their presentation timestamps."""

import contextlib
from collections.abc import Generator
from typing import IO, NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from signlens.core.arrays import RgbImage
from signlens.core.errors import SignlensError
from signlens.core.parallel import get_cpu_count, prefetch_items
from signlens.media.frames import MAX_FRAME_PIXELS, Frame, Video, validate_size

# FFmpeg detects the format from the content, and its playlist formats would open other files and URLs.
CONTAINER_FORMATS = "mov,matroska,avi,gif,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv"
_AUDIO_FORMATS = "wav,mp3,flac,aac"  # allowed only for a more specific error message
# These have no keyframe index and no stated duration, and may validly begin between keyframes.
_UNINDEXED_FORMATS = {"mpeg", "mpegts", "mpegvideo"}
_MAX_SAMPLE_ASPECT_RATIO = 4
_PREFETCH_FRAME_COUNT = 4


class Orientation(NamedTuple):
    """One of the eight EXIF orientations: a transposition, followed by flips."""

    transpose: bool = False
    horizontal_flip: bool = False
    vertical_flip: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> "Orientation":
        """Read the display matrix. `frame.rotation` alone reports a mirrored frame as rotated."""
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return cls()
        # The matrix maps (x, y) to (a x + c y, b x + d y); see libavutil/display.h.
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def apply_to(self, image: np.ndarray) -> RgbImage:
        if self.transpose:
            image = cv2.transpose(image)
        if self.horizontal_flip:
            image = cv2.flip(image, 1)
        if self.vertical_flip:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image)


def decode_video(file: IO[bytes], name: str, start: float = 0) -> Video:
    """Open the video in `file`, at or before `start` seconds. A thread decodes ahead of the caller."""
    options = {"format_whitelist": f"{CONTAINER_FORMATS},{_AUDIO_FORMATS}", "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", container_options=options)
    except (av.FFmpegError, OSError) as error:
        raise SignlensError(f"{name}: not a photo or video that signlens reads, or cut off") from error
    video = decode_container(container, name, start)
    if get_cpu_count() == 1:
        return video
    return Video(prefetch_items(video.frames, _PREFETCH_FRAME_COUNT), video.duration)


def decode_container(container: InputContainer, name: str, start: float = 0) -> Video:
    """Decode the first video stream. If it is truncated or corrupt, `frames` ends with a `SignlensError`."""
    streams = [
        stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition
    ]
    if not streams:
        cause = "has audio only, no video stream" if container.streams.audio else "has no video stream"
        container.close()
        raise SignlensError(f"{name}: {cause}")
    stream = streams[0]
    if stream.codec_context is None:
        raise SignlensError(f"{name}: the video's codec is unknown")
    validate_size(name, stream.codec_context.width, stream.codec_context.height, MAX_FRAME_PIXELS)
    stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    duration = container.duration / av.time_base if container.duration else None
    if container.format.name == "avi" and stream.time_base:  # FFmpeg shortens a truncated AVI's duration
        duration = float(stream.frames * stream.time_base) or None
    if container.format.name == "mpegvideo":  # FFmpeg estimates it from the nominal bit rate
        duration = None
    if start and duration:
        with contextlib.suppress(av.FFmpegError):  # decoding then starts from the beginning
            _seek_to_keyframe(container, stream, start)
    return Video(_iterate_frames(container, stream, duration, name), duration)


def _seek_to_keyframe(container: InputContainer, stream: av.VideoStream, start: float) -> None:
    """Seek so that the first decodable frame is at or before `start` seconds."""
    target = start + (container.start_time or 0) / av.time_base
    margin = 0
    # Without an index FFmpeg seeks to any packet, and decoding resumes only at the next keyframe.
    while container.format.name in _UNINDEXED_FORMATS and margin < start + 1:
        margin = 2 * margin + 1
        container.seek(round((target - margin) * av.time_base))
        keyframe = next((packet for packet in container.demux(stream) if packet.is_keyframe), None)
        if keyframe is not None and keyframe.pts is not None and keyframe.pts * keyframe.time_base <= target:
            break
    container.seek(round((target - margin) * av.time_base))


def _iterate_frames(
    container: InputContainer, stream: av.VideoStream, duration: float | None, name: str
) -> Generator[Frame, None, None]:
    origin = (container.start_time or 0) / av.time_base
    is_indexed = container.format.name not in _UNINDEXED_FORMATS
    nominal_interval = 1 / float(stream.guessed_rate or 30)
    max_interval = nominal_interval
    reformatter = VideoReformatter()
    orientations: dict[int, Orientation] = {}
    timestamp: float | None = None
    packets_end = 0.0
    is_corrupt = False
    with container:
        try:
            for packet in container.demux():
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    packets_end = max(packets_end, float((ticks + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:  # the decoder recovers at the next keyframe
                    is_corrupt |= is_indexed or timestamp is not None
                    continue
                for frame in frames:
                    stated = None if frame.time is None else frame.time - origin
                    previous = timestamp
                    timestamp = _compute_timestamp(stated, previous, nominal_interval)
                    if previous is not None:
                        max_interval = max(max_interval, timestamp - previous)
                    # Read once: `side_data` forms a reference cycle, which delays freeing the frame.
                    if frame.rotation not in orientations:
                        orientations[frame.rotation] = Orientation.from_frame(frame)
                    aspect_ratio = min(_MAX_SAMPLE_ASPECT_RATIO, stream.sample_aspect_ratio or 1)
                    rgb = reformatter.reformat(
                        frame, round(frame.width * aspect_ratio), frame.height, "rgb24"
                    )
                    yield Frame(orientations[frame.rotation].apply_to(rgb.to_ndarray()), timestamp)
        except (av.FFmpegError, OSError):
            is_corrupt = True
    if timestamp is None:
        raise SignlensError(f"{name}: no frame could be decoded; the video is damaged or cut off")
    if is_corrupt or (is_indexed and duration and packets_end < duration - max(0.25, 2 * max_interval)):
        raise SignlensError(f"{name}: the video is damaged or cut off; read up to {timestamp:.1f} s")


def _compute_timestamp(stated: float | None, previous: float | None, nominal_interval: float) -> float:
    """Return a timestamp in seconds that is after `previous`, where `stated` may be missing or run back."""
    if previous is None:
        return max(0.0, stated or 0.0)
    if stated is None or stated < previous - 1:  # concatenated MPEG files restart their clock
        return previous + nominal_interval
    return stated if stated > previous else previous + min(nominal_interval, 0.001)
