"""The WebSocket route for live frames."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from signlens.core.errors import SignlensError
from signlens.core.parallel import get_cpu_count
from signlens.web import limits
from signlens.web.errors import BusyError
from signlens.web.registry import ModelRegistry
from signlens.web.stream_session import Message, StreamSession

PROTOCOL = """Reads signs from files and live frames. On any host but loopback, send
`Authorization: Bearer TOKEN` or add `?token=TOKEN`. An error is JSON with a `detail`.

## WebSocket `/api/stream?model=ID`

| Send | Meaning |
| --- | --- |
| A binary message | One frame: JPEG, PNG or WebP, not mirrored |
| `{"seconds": 1.5}` | The next frame's time. Without it, the time is that of its arrival |
| `{"finish": true}` | Responds with `{"reading": ...}` as `/api/read` would, and begins a new stream |

A frame that arrives while another waits replaces it. Each frame that is read gets one response:

| Key | Holds |
| --- | --- |
| `seconds`, `size` | The frame's time; its width and height |
| `hands` | For each hand, 21 points of x and y in pixels |
| `depths` | For each hand, the z of its 21 points, in pixels; smaller is nearer the camera |
| `current` | The sign being made, or null |
| `finished` | The signs that became final, in order, with `{"word_end": true}` where a word ends |
| `pending` | Signs after those, which may still change |
| `candidates` | Signs that became final, but are too uncertain to write |
| `text` | The last 500 characters so far |
| `hint` | Why nothing is recognised: `too_dark`, `no_hand`, `at_edge`, `too_far`, `not_a_sign`, or null |

A sign is as in `/api/read`, with `text`, `spoken`, `is_letter` and `action` added. A bad message gets
`{"error": ...}`, and the stream goes on. An unknown model closes it with code 1008, and a full server with
1013, each after an `error`.
"""


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid")
    seconds: float | None = Field(default=None, ge=-1e12, le=1e12)
    finish: bool = False


class LatestFrameBuffer:
    """Receives messages as fast as they arrive, and keeps only the newest frame."""

    def __init__(self) -> None:
        self.frame: tuple[bytes, float] | None = None
        self.is_finishing = False
        self.has_invalid_message = False
        self.is_closed = False
        self.changed = asyncio.Event()
        self._resumed = asyncio.Event()

    async def receive_messages(self, socket: WebSocket) -> None:
        start_time = time.monotonic()
        timestamp = None
        while (message := await socket.receive())["type"] == "websocket.receive":
            if (frame := message.get("bytes")) is not None:
                self.frame = (frame, time.monotonic() - start_time if timestamp is None else timestamp)
                timestamp = None
            else:
                try:
                    command = Command.model_validate_json(message["text"])
                    timestamp = command.seconds
                    self.is_finishing = command.finish
                except ValidationError:
                    self.has_invalid_message = True
            self.changed.set()
            if self.is_finishing:  # later messages belong to the next stream
                self._resumed.clear()
                await self._resumed.wait()
        self.is_closed = True
        self.changed.set()

    def resume_receiving(self) -> None:
        self.is_finishing = False
        self._resumed.set()


async def _serve_stream(socket: WebSocket, session: StreamSession, executor: ThreadPoolExecutor) -> None:
    buffer = LatestFrameBuffer()
    loop = asyncio.get_running_loop()

    async def send_message(message: Message) -> None:
        await asyncio.wait_for(socket.send_json(message), limits.IDLE_TIMEOUT_SECONDS)

    receiver = asyncio.create_task(buffer.receive_messages(socket))
    try:
        while not buffer.is_closed:
            if buffer.frame:
                frame, buffer.frame = buffer.frame, None
                try:
                    await send_message(await loop.run_in_executor(executor, session.process_frame, *frame))
                except SignlensError as error:
                    await send_message({"error": str(error)})
            elif buffer.has_invalid_message:
                buffer.has_invalid_message = False
                await send_message(
                    {"error": 'a text message must be {"seconds": NUMBER} or {"finish": true}'}
                )
            elif buffer.is_finishing:
                await send_message(await loop.run_in_executor(executor, session.finish_stream))
                buffer.resume_receiving()
            else:
                buffer.changed.clear()
                await asyncio.wait_for(buffer.changed.wait(), limits.IDLE_TIMEOUT_SECONDS)
    except TimeoutError:
        await socket.close(status.WS_1001_GOING_AWAY, f"idle for {limits.IDLE_TIMEOUT_SECONDS} s")
    finally:
        receiver.cancel()


def create_router(registry: ModelRegistry) -> APIRouter:
    router = APIRouter()
    stream_limiter = limits.ConcurrencyLimiter(limits.MAX_STREAMS, "live streams")
    # A dedicated pool, so that uploads and training never hold the threads that frames need.
    executor = ThreadPoolExecutor(get_cpu_count())

    def create_session(model_ids: list[str]) -> StreamSession:
        models = registry.select_models(model_ids)
        return StreamSession(registry.get_reader(models), models)

    @router.websocket("/stream")
    async def open_stream(socket: WebSocket) -> None:
        with contextlib.suppress(WebSocketDisconnect):
            await socket.accept()
            try:
                with stream_limiter.acquire_slot():
                    session = await asyncio.to_thread(create_session, socket.query_params.getlist("model"))
                    await _serve_stream(socket, session, executor)
            except SignlensError as error:
                await socket.send_json({"error": str(error)})
                is_busy = isinstance(error, BusyError)
                await socket.close(
                    status.WS_1013_TRY_AGAIN_LATER if is_busy else status.WS_1008_POLICY_VIOLATION
                )

    return router
