"""The process back end of `map_parallel`. Unlike in a `ProcessPoolExecutor`, a crash fails only one item."""

import contextlib
import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, cast

from signlens.core.errors import SignlensError
from signlens.core.parallel import Item, Result, capture_error, get_cpu_count, set_thread_limit

MAX_ATTEMPTS = 2  # the cause of a worker's death may be unrelated to its item
_TERMINATE_TIMEOUT_SECONDS = 2


class WorkerDiedError(SignlensError):
    def __str__(self) -> str:
        return f"{self.args[0]}: its worker died on every attempt (crashed or ran out of memory)"


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> Generator[tuple[Item, Result | SignlensError], None, None]:
    """Yield in completion order. Closing the generator terminates the workers."""
    pending = deque((item, 1) for item in items)
    idle_workers: list[_Worker] = []
    running: dict[Connection, tuple[_Worker, Item, int]] = {}

    def dispatch_items() -> None:
        while pending and len(running) < jobs:
            worker = (
                idle_workers.pop() if idle_workers else _Worker(function, max(1, get_cpu_count() // jobs))
            )
            item, attempt = pending.popleft()
            running[worker.connection] = worker, item, attempt
            worker.send_message(item)

    try:
        dispatch_items()
        while running:
            worker, item, attempt = running.pop(cast(Connection, wait(list(running))[0]))
            try:
                result = worker.connection.recv()
                idle_workers.append(worker)
            except (EOFError, OSError):
                worker.terminate()
                if attempt < MAX_ATTEMPTS:
                    pending.appendleft((item, attempt + 1))
                    dispatch_items()
                    continue
                result = WorkerDiedError(item)
            dispatch_items()
            yield item, result
    finally:
        for worker in [*idle_workers, *(worker for worker, _, _ in running.values())]:
            worker.terminate()


class _Worker:
    def __init__(self, function: Callable[[Any], object], thread_limit: int) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy the engine without its threads
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_worker, args=(child_connection, thread_limit), daemon=True
        )
        self._process.start()
        child_connection.close()
        self.send_message(function)  # as an argument, its imports would precede `set_thread_limit`

    def send_message(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a dead worker is detected when its result is received
            self.connection.send(message)

    def terminate(self) -> None:
        self._process.terminate()
        self._process.join(_TERMINATE_TIMEOUT_SECONDS)
        self._process.kill()
        self.connection.close()


def _run_worker(connection: Connection, thread_limit: int) -> None:
    set_thread_limit(thread_limit)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinds, so that temporary files are removed
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has exited
        function = connection.recv()
        gc.freeze()  # the imported modules; otherwise the parent waits for their collection at exit
        while True:
            connection.send(capture_error(function, connection.recv()))
