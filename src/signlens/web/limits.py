"""The server's limits, which docs/page.md lists."""

from collections.abc import Iterator
from contextlib import contextmanager

from signlens.core.parallel import get_cpu_count
from signlens.web.errors import BusyError

MAX_UPLOAD_BYTES = 200 * 2**20
MAX_EXAMPLE_BYTES = 20 * 2**20
MAX_FRAME_BYTES = 2 * 2**20
MAX_JSON_BYTES = 2**20
MAX_FRAME_PIXELS = 9_000_000
MAX_VIDEO_SECONDS = 600
MAX_LOOKUP_SECONDS = 30
MAX_NAME_LENGTH = 60
MAX_STREAMS = max(4, 2 * get_cpu_count())
MAX_UPLOADS = max(2, get_cpu_count() // 2)
MAX_CONNECTIONS = 200 + MAX_STREAMS
IDLE_TIMEOUT_SECONDS = 30


class ConcurrencyLimiter:
    """A semaphore that fails instead of queueing. Not thread-safe: use it on the event loop only."""

    def __init__(self, slot_count: int, description: str) -> None:
        self._free_count = slot_count
        self._message = f"The server is busy with {slot_count} {description}, its limit. Try again soon."

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Hold one slot, or raise `BusyError` if none is free."""
        if not self._free_count:
            raise BusyError(self._message)
        self._free_count -= 1
        try:
            yield
        finally:
            self._free_count += 1
