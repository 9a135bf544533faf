"""The parallel map, its thread back end, and thread limits."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Literal, TypeVar

from signlens.core.errors import SignlensError

_THREAD_LIMIT_VARIABLE = "_SIGNLENS_THREAD_LIMIT"
_PREFETCH_PER_THREAD = 4
Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, float, float | None], None]
"""Called with the name of the stage, the completed amount, and the total or None if it is unknown."""


def ignore_progress(stage: str, completed: float, total: float | None) -> None:
    """The `Progress` of a caller that shows none."""


def map_parallel(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    backend: Literal["threads", "processes", "cluster"] = "threads",
    jobs: int | None = None,
    cluster_address: str | None = None,
    use_gpu: bool = False,
) -> Generator[tuple[Item, Result | SignlensError], None, None]:
    """Yield each item with its result, or with the `SignlensError` that `function` raised for it.

    - `threads` yields in input order. It scales because decoders and the inference engine release the GIL.
    - `processes` yields in completion order, and retries an item whose worker crashes.
    - `cluster` does the same on Ray, at `cluster_address` (default `auto`), with a GPU per item if `use_gpu`.

    At most `jobs` items run at once. Closing the generator cancels the remaining items.
    """
    if not items:
        return
    if backend == "cluster":
        from signlens.core.cluster import map_on_cluster

        yield from map_on_cluster(cluster_address or "auto", function, items, jobs, use_gpu)
    elif backend == "processes":
        from signlens.core.processes import map_in_processes

        yield from map_in_processes(function, items, min(jobs or get_cpu_count(), len(items)))
    else:
        with closing(map_in_threads(partial(capture_error, function), items, jobs)) as results:
            yield from zip(items, results, strict=True)


def map_collecting_errors(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    errors: list[str],
    progress: Progress,
    stage: str,
) -> dict[Item, Result]:
    """Map in threads. An item that raises `SignlensError` is omitted; its message goes to `errors`."""
    results = {}
    for completed_count, (item, result) in enumerate(map_parallel(function, items), 1):
        if isinstance(result, SignlensError):
            errors.append(str(result))
        else:
            results[item] = result
        progress(stage, completed_count, len(items))
    return results


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with a bounded prefetch, so that memory does not grow with the number of items."""
    jobs = jobs or get_cpu_count()
    if jobs == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(jobs)
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > _PREFETCH_PER_THREAD * jobs:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items(items: Generator[Item, None, None], count: int) -> Generator[Item, None, None]:
    """Yield `items`, none of which is None, while a thread produces up to `count` more."""
    with closing(items), ThreadPoolExecutor(1) as pool:
        futures = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item


def capture_error(function: Callable[[Item], Result], item: Item) -> Result | SignlensError:
    try:
        return function(item)
    except SignlensError as error:
        return error


def set_thread_limit(count: int) -> None:
    """Limit this process to `count` threads per library. It has no effect on pools that already exist."""
    variables = [_THREAD_LIMIT_VARIABLE, "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"]
    os.environ |= dict.fromkeys(variables, str(count))


def get_thread_limit() -> int:
    """0 if there is no limit."""
    return int(os.environ.get(_THREAD_LIMIT_VARIABLE, 0))


def get_cpu_count() -> int:
    """The number of cores that this process may use."""
    if count := get_thread_limit():
        return count
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
