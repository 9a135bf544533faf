"""Nothing leaves the machine. strace sees the system calls of native code and child processes too."""

import ipaddress
import re
import shutil
import subprocess
import sys

import pytest

from tests import synthetic_hands
from tests.test_detectors import create_yolo_dataset

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

COMMANDS = """
import subprocess, sys
for line in sys.argv[1:]:
    subprocess.run([sys.executable, "-m", "signlens", *line.split()], check=True)
"""
SERVING = """
import httpx, pathlib
from websockets.sync.client import connect
from tests.serving import ServerProcess

with ServerProcess("taught") as server:
    api = httpx.Client(base_url=server.url + "api/", trust_env=False, timeout=90)
    photos = sorted(pathlib.Path("signs").rglob("*.jpg"))
    api.post("read", content=photos[0].read_bytes()).raise_for_status()
    with connect(server.stream_url, proxy=None) as stream:
        stream.send(photos[0].read_bytes())
        stream.recv()
    path = "vocabularies/" + api.post("vocabularies", json={"name": "a"}).json()["id"]
    for photo in photos:
        params = {"label": photo.parent.name, "signer": "a"}
        headers = {"Content-Type": "image/jpeg"}
        api.post(path + "/examples", params=params, content=photo.read_bytes(), headers=headers)
    api.post(path + "/model", json={}).raise_for_status()
"""


@pytest.fixture
def trace_connections(tmp_path, pytestconfig):
    """Run a program, and return every address and port that it connects or sends to."""

    def trace(program, *arguments):
        # A first run, in an environment that disables no library's telemetry.
        environment = {"HOME": tmp_path, "PYTHONPATH": pytestconfig.rootpath}
        calls = "trace=connect,sendto,sendmsg,sendmmsg"
        strace = [shutil.which("strace"), "-f", "--seccomp-bpf", "-s0", "-e", calls, "-o", "calls.log"]
        subprocess.run(
            [*strace, sys.executable, "-c", program, *arguments], cwd=tmp_path, env=environment, check=True
        )
        log = (tmp_path / "calls.log").read_text()
        endpoints = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]*)"', log)
        assert len(endpoints) == len(re.findall(r"sa_family=AF_INET", log))
        return {(ipaddress.ip_address(host), int(port)) for port, host in endpoints}

    return trace


def test_reading_and_training_open_no_connection(trace_connections, tmp_path, video):
    pytest.importorskip("torch")
    shutil.copy(
        video,
        synthetic_hands.create_label_directories(tmp_path / "signs", {"one": "L", "two": "V"}, 3).parent
        / "a.mp4",
    )
    create_yolo_dataset(tmp_path / "boxes", count=2)
    assert not trace_connections(
        COMMANDS,
        "train signs -o a.signlens --set steps=50",
        "read signs a.mp4 -m a.signlens -m isl-emergency -o out --annotate annotated -j 1",
        "train boxes -o b.signlens --arch yolov5s --set width=0.125 --set size=64 --set epochs=1",
        "export b.signlens -o onnx",
    )


def test_serving_stays_on_loopback(trace_connections, tmp_path):
    synthetic_hands.create_label_directories(tmp_path / "signs", {"one": "L", "two": "V"}, 3)
    ((host, port),) = trace_connections(SERVING)  # the client's connection, which proves that tracing works
    assert host.is_loopback and port != 53
