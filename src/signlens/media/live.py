"""Cameras and network streams: the latest frames, with reconnection."""

import errno
import ssl
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress

import av
import certifi
import cv2
import numpy as np

from signlens.core.errors import SignlensError
from signlens.media.frames import Frame, Video
from signlens.media.videos import CONTAINER_FORMATS, decode_container

RECONNECT_TIMEOUT_SECONDS = 15.0
READ_TIMEOUT_SECONDS = 5.0
PERMISSION_TIMEOUT_SECONDS = 20.0
PERMISSION_POLL_SECONDS = 2.0
_BUFFER_SIZE = 3  # frames; absorbs jitter without adding noticeable latency
_MIN_RTSPS_LIBAVFORMAT = (62, 3)  # FFmpeg 8.0; earlier RTSP demuxers ignore tls_verify
_MAX_CAMERA_INDEX = 99  # OpenCV takes the hundreds for the backend

# The TLS options are passed for every URL, and PyAV warns where the protocol does not use them.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)

Frames = Generator[Frame, None, None]


def open_camera(name: str) -> Video:
    """Open `camera:INDEX`. On macOS, wait up to PERMISSION_TIMEOUT_SECONDS for the user to allow access."""
    index = name.removeprefix("camera:")
    if not index.isdecimal() or int(index) > _MAX_CAMERA_INDEX:
        raise SignlensError(f"{name}: a camera is named by its number, such as camera:0")
    is_macos = sys.platform == "darwin"

    def connect(timeout: float = 0) -> Frames:
        deadline = time.monotonic() + timeout
        while not (capture := _create_capture(int(index))).isOpened():
            if time.monotonic() >= deadline:
                hint = "; see System Settings > Privacy & Security > Camera" if is_macos else ""
                raise SignlensError(f"{name}: no such camera, or it is in use or not permitted{hint}")
            time.sleep(PERMISSION_POLL_SECONDS)
        return _iterate_camera_frames(capture)

    # OpenCV's AVFoundation backend shows the permission dialog, and fails without waiting for the reply.
    return Video(
        iterate_latest_frames(connect(PERMISSION_TIMEOUT_SECONDS if is_macos else 0), connect, name), None
    )


def _create_capture(index: int) -> cv2.VideoCapture:
    """Open a camera without OpenCV's log messages."""
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        return cv2.VideoCapture(index)
    finally:
        cv2.utils.logging.setLogLevel(log_level)


def _iterate_camera_frames(capture: cv2.VideoCapture) -> Frames:
    try:
        while True:
            has_frame, bgr = capture.read()
            if not has_frame:
                return
            yield Frame(np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8), time.monotonic())
    finally:
        capture.release()


def open_stream(url: str, name: str) -> Video:
    """Open a network stream. One that states its duration is read like a file, with no frame dropped."""
    options = {
        "format_whitelist": f"{CONTAINER_FORMATS},rtsp,live_flv,mpjpeg",
        "protocol_whitelist": "http,https,tls,tcp,udp,rtp,rtsp,rtsps,rtmp,rtmps",
        "analyzeduration": "200000",
        "tls_verify": "1",  # for every scheme, since http may redirect to https
    }
    if sys.platform == "linux":
        # PyAV's GnuTLS looks only in /etc/pki, which Debian lacks. Other platforms use the system's TLS.
        options["ca_file"] = ssl.get_default_verify_paths().cafile or certifi.where()
    scheme = url.partition(":")[0].lower()
    if scheme == "rtsps" and av.library_versions["libavformat"] < _MIN_RTSPS_LIBAVFORMAT:
        raise SignlensError(
            f"{name}: verifying an rtsps certificate needs PyAV 16 or later, got {av.__version__}"
        )

    def connect() -> Video:
        try:
            container = av.open(url, "r", container_options=options, timeout=READ_TIMEOUT_SECONDS)
        except av.FFmpegError as error:
            # FFmpeg reports a rejected certificate as a generic I/O error.
            is_rejected = scheme.endswith("s") and error.errno == errno.EIO
            hint = (
                "; its TLS certificate may be untrusted, expired or for another host" if is_rejected else ""
            )
            raise SignlensError(f"{name}: cannot open the stream ({error.strerror}){hint}") from None
        video = decode_container(container, name)
        if container.format.name == "mpjpeg":  # it has no timestamps, and FFmpeg assumes 25 fps
            return Video((Frame(frame.image, time.monotonic()) for frame in video.frames), None)
        return video

    video = connect()
    if video.duration:
        return video
    return Video(iterate_latest_frames(video.frames, lambda: connect().frames, name), None)


def iterate_latest_frames(connection: Frames, reconnect: Callable[[], Frames], name: str) -> Frames:
    """Read `connection` in a thread, and drop the frames that the caller is too slow for."""
    buffer: deque[Frame] = deque(maxlen=_BUFFER_SIZE)
    frame_event = threading.Event()
    stop_event = threading.Event()

    def fill_buffer() -> None:
        with closing(_read_with_reconnect(connection, reconnect, stop_event)) as frames:
            for frame in frames:
                buffer.append(frame)
                frame_event.set()

    thread = threading.Thread(target=fill_buffer, daemon=True)
    thread.start()
    try:
        while thread.is_alive() or buffer:
            if buffer:
                yield buffer.popleft()
            elif frame_event.wait(0.1):
                frame_event.clear()
        raise SignlensError(
            f"{name}: the source stopped, and reconnecting timed out after {RECONNECT_TIMEOUT_SECONDS:.0f} s"
        )
    finally:
        stop_event.set()
        thread.join(1.0)


def _read_with_reconnect(
    connection: Frames | None, reconnect: Callable[[], Frames], stop_event: threading.Event
) -> Frames:
    """Yield frames whose timestamps start at 0 and continue across reconnections."""
    timestamp = None
    last_arrival = time.monotonic()
    while time.monotonic() - last_arrival < RECONNECT_TIMEOUT_SECONDS:
        offset = None
        # An error is retried, like the end of the stream.
        with suppress(SignlensError), closing(connection or reconnect()) as frames:
            for frame in frames:
                if stop_event.is_set():
                    return
                now = time.monotonic()
                if offset is None:
                    offset = (0 if timestamp is None else timestamp + now - last_arrival) - frame.timestamp
                timestamp = frame.timestamp + offset
                last_arrival = now
                yield Frame(frame.image, timestamp)
        connection = None
        if stop_event.wait(0.25):
            return
