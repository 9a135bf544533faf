"""Reading many files into a directory: reruns, worker crashes, and a cluster."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from signlens.core import processes
from signlens.core.errors import SignlensError
from signlens.core.parallel import capture_error, map_parallel
from tests import clusters, synthetic_hands


@pytest.fixture
def corpus(tmp_path):
    for shape in "LV":
        synthetic_hands.save_image(tmp_path / f"in/{shape}/a.png", synthetic_hands.render_hand(shape))
    return tmp_path / "in"


@pytest.fixture
def read_corpus(run, corpus, tmp_path, monkeypatch):
    """Read the corpus without starting workers, and return the subdirectories whose file was read."""

    def call(*options, status=0):
        names = []

        def map_serially(function, jobs, count):
            for job in jobs:
                names.append(job.result.path.parent.name)
                yield job, capture_error(function, job)

        monkeypatch.setattr(processes, "map_in_processes", map_serially)
        call.result = run("read", corpus, "-o", tmp_path / "out", *options)
        assert call.result.status == status, call.result.err
        return names

    return call


def read_texts(directory):
    return {path.stem: json.loads(path.read_text())["text"] for path in directory.glob("*.json")}


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "signlens", *map(str, arguments)]
    return psutil.Popen(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_a_rerun_reads_only_what_changed(read_corpus, corpus, tmp_path, model):
    assert read_corpus() == ["L", "V"]
    assert read_corpus() == [] and "2 of 2 results are up to date" in read_corpus.result.err
    before = (corpus / "V/a.png").stat()
    synthetic_hands.save_image(corpus / "V/a.png", synthetic_hands.render_hand("Y"))
    os.utime(corpus / "V/a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_corpus() == ["V"] and (tmp_path / "out/V/a.txt").read_text() == "Y\n"
    (tmp_path / "out/L/a.txt").unlink()
    with (tmp_path / "out/.signlens-done").open("ab") as log:
        log.write(b"\xff a truncated li")
    assert read_corpus() == ["L"]
    assert read_corpus("--annotate", tmp_path / "annotated") == read_corpus("--actions") == ["L", "V"]
    assert read_corpus("--actions", "--threshold", 0.4) == ["L", "V"]
    assert read_corpus("--actions", "--threshold", 0.4, "--word-timeout", 2) == ["L", "V"]

    model.save(model_path := tmp_path / "model_path.signlens")
    read_corpus("-m", model_path)
    assert read_corpus("-m", model_path) == []
    type(model)(model.manifest.model_copy(update={"threshold": 0.31}), model.assets).save(model_path)
    assert read_corpus("-m", model_path) == ["L", "V"]


def test_a_corrected_result_is_never_replaced(read_corpus, tmp_path):
    read_corpus()
    (corrected := tmp_path / "out/L/a.txt").write_text("corrected")
    assert read_corpus() == []
    assert read_corpus("--actions", status=1) == ["V"] and f"{corrected}: edited" in read_corpus.result.err
    assert corrected.read_text() == "corrected"
    assert read_corpus("--actions", "--overwrite") == ["L"] and corrected.read_text() == "L\n"


def test_a_corrected_result_of_a_single_input_is_never_replaced(run, corpus, tmp_path):
    command = "read", corpus / "L/a.png", "-o", f"{tmp_path}/out/"
    assert run(*command).status == run(*command).status == 0
    corrected = tmp_path / "out/a.txt"
    assert corrected.read_text() == "L\n"
    corrected.write_text("corrected")
    assert f"{corrected}: edited" in run(*command).err
    assert corrected.read_text() == "corrected"


def test_a_bad_or_truncated_file_is_named_on_every_run(read_corpus, corpus, tmp_path):
    content = synthetic_hands.save_video(
        tmp_path / "a.mkv", synthetic_hands.render_spelling("LVYLVY")
    ).read_bytes()
    (corpus / "V/cut.mkv").write_bytes(content[: len(content) * 3 // 4])
    (corpus / "V/empty.jpg").touch()
    assert len(read_corpus(status=1)) == 4
    assert len(read_corpus(status=1)) == read_corpus.result.err.count("signlens: ") == 2
    assert (tmp_path / "out/V/cut.txt").read_text().startswith("L")


def process_item(item):
    if item == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "bad":
        raise SignlensError("bad: input")
    return item.upper()


def test_an_item_that_kills_its_worker_fails_alone():
    results = dict(map_parallel(process_item, ["a", "crash", "bad", "b", "c"], backend="processes", jobs=2))
    assert str(results.pop("crash")).startswith("crash: its worker died")
    assert {item: str(result) for item, result in results.items()} == {
        "a": "A",
        "bad": "bad: input",
        "b": "B",
        "c": "C",
    }


def test_a_killed_worker_and_ctrl_c_lose_nothing(tmp_path, video, run):
    (directory := tmp_path / "in").mkdir()
    for index in range(12):
        shutil.copy(video, directory / f"{index}.mp4")
    command = "read", directory, "-f", "json", "-o", (out := tmp_path / "out"), "--jobs", 2
    process = start_command(*command)
    while not read_texts(out):
        time.sleep(0.02)
    first, second = (child for child in process.children() if "spawn_main" in " ".join(child.cmdline()))
    first.kill()
    while len(read_texts(out)) < 3:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (
        "Stopped. Run the same command to resume.\n",
        130,
    )
    assert not second.is_running() and len(read_texts(out)) < 12
    assert run(*command).status == 0 and [*read_texts(out).values()] == ["LV Y"] * 12


def test_an_unreachable_cluster_fails_immediately(run, corpus, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run("read", corpus, "-o", tmp_path / "out", "--cluster", address)
    assert (result.status, result.err) == (1, f"signlens: the cluster at {address}: connection refused\n")
    assert run("read", corpus, "-o", tmp_path / "out", "--cluster", "local").status == 2
    assert run("read", corpus, "--cluster", address).status == 2
    monkeypatch.setitem(sys.modules, "ray", None)
    assert '".[cluster]"' in run("read", corpus, "-o", tmp_path / "out", "--cluster", address).err


def test_a_cluster_compares_and_keeps_reading_when_a_node_dies(tmp_path, video, model):
    pytest.importorskip("ray")
    synthetic_hands.create_label_directories(tmp_path / "signs", {"one": "L", "two": "V"}, count=4)
    (tmp_path / "in").mkdir()
    for index in range(8):
        shutil.copy(video, tmp_path / f"in/{index}.mp4")
    (tmp_path / "in/empty.mp4").touch()
    with clusters.start_cluster() as (address, node):
        options = {"cwd": tmp_path, "env": os.environ | clusters.CLUSTER_ENVIRONMENT}
        settings = "--folds", 2, "--set", "steps=80", "--set", "views=0"
        out, err = start_command("compare", "signs", *settings, "--cluster", address, **options).communicate()
        assert "100.0% ± 0.0%" in out, err

        arguments = "read", "signs/one", "-f", "pose", "-o", "poses", "--cluster", address
        assert start_command(*arguments, **options).communicate()[1] == ""
        assert [model.read(path).text for path in (tmp_path / "poses").glob("*.pose")] == ["L"] * 4

        process = start_command("read", "in", "-f", "json", "-o", "out", "--cluster", address, **options)
        node.wait_until_busy()
        node.kill()
        assert len(read_texts(tmp_path / "out")) < 8
        assert process.communicate()[1] == "signlens: in/empty.mp4: the file is empty\n"
    assert [*read_texts(tmp_path / "out").values()] == ["LV Y"] * 8
