"""The Ray back end of `map_parallel`. The cluster's nodes must share a file system."""

import itertools
import logging
import os
import re
import socket
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from types import ModuleType

from signlens.core.errors import SettingError, SignlensError, translate_os_errors
from signlens.core.parallel import Item, Result, capture_error, set_thread_limit
from signlens.core.processes import MAX_ATTEMPTS, WorkerDiedError

_CONNECT_TIMEOUT_SECONDS = 5


def map_on_cluster(
    address: str,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int | None = None,
    use_gpu: bool = False,
) -> Generator[tuple[Item, Result | SignlensError], None, None]:
    """Yield in completion order. Ray reschedules the items of a dead node."""
    ray = _connect_to_cluster(address)
    try:
        resources = ray.cluster_resources()
        gpu_count = 1 if use_gpu and "GPU" in resources else 0
        # One more attempt than in local processes, because a dying node also fails its queued tasks.
        task = ray.remote(max_retries=MAX_ATTEMPTS, num_gpus=gpu_count)(_run_in_directory)
        function_reference = ray.put(function)
        pending = iter(items)
        running: dict[object, Item] = {}
        max_running = jobs or 2 * max(1, int(resources.get("CPU", 1)))
        while True:
            for item in itertools.islice(pending, max_running - len(running)):
                running[task.remote(Path.cwd(), function_reference, item)] = item
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            item = running.pop(finished)
            try:
                result = ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                result = SignlensError(f"{item}: failed on the cluster ({error.cause!r})")
            except ray.exceptions.RayError:
                result = WorkerDiedError(item)
            yield item, result
    finally:
        ray.shutdown()


def _run_in_directory(
    directory: Path, function: Callable[[Item], Result], item: Item
) -> Result | SignlensError:
    """Run in the driver's working `directory`, so that relative paths resolve as they do there."""
    set_thread_limit(1)
    try:
        os.chdir(directory)
    except OSError:
        return SignlensError(f"{item}: a node has no directory {directory}; every node must share the files")
    return capture_error(function, item)


def _connect_to_cluster(address: str) -> ModuleType:
    """Return the initialized `ray` module."""
    match = re.fullmatch(r"\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})", address)
    if address != "auto" and not (match and int(match["port"]) < 2**16):
        raise SettingError(f"the cluster address must be HOST:PORT or auto, got {address}")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ModuleNotFoundError as error:
        raise SignlensError('a cluster needs Ray: in the clone, run pip install ".[cluster]"') from error
    with translate_os_errors(f"the cluster at {address}"):
        if match:  # Ray would retry for minutes
            socket.create_connection((match["host"], int(match["port"])), _CONNECT_TIMEOUT_SECONDS).close()
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (RuntimeError, ray.exceptions.RayError) as error:  # such as a missing token or another version
            raise OSError(" ".join(str(error).split())) from error
    module: ModuleType = ray
    return module
