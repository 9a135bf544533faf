"""A real Ray cluster of two nodes, on loopback."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

HOST = "127.0.0.2"  # Ray would replace 127.0.0.1 with the machine's external address
CLUSTER_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # a head node reports even that statistics are disabled
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}


class Node:
    def __init__(self, home, *options):
        command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]
        self.process = psutil.Popen(
            [*command, f"--node-ip-address={HOST}", "--object-store-memory=100000000", *options],
            env=os.environ | CLUSTER_ENVIRONMENT | {"HOME": home, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output = ""
        while "Ray runtime started" not in output:
            line = self.process.stdout.readline()
            assert line, output
            output += line

    def wait_until_busy(self):
        for _ in range(3000):
            with contextlib.suppress(psutil.Error):
                if any(
                    "_run_in_directory" in " ".join(child.cmdline()) for child in self.process.children(True)
                ):
                    return
            time.sleep(0.02)
        raise TimeoutError

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.stdout.close()
        self.process.wait()


@contextlib.contextmanager
def start_cluster():
    """Yield the head's address and the worker node."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as cleanup:
        home = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # Without this file, a head node queries the cloud providers' metadata endpoints.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        head = Node(home, "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}")
        cleanup.callback(head.kill)
        worker = Node(home, f"--address={HOST}:{port}")
        cleanup.callback(worker.kill)
        yield f"{HOST}:{port}", worker
