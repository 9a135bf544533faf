"""The overwrite rule, through every command that writes."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from signlens.core import overwrite, processes
from signlens.core.files import create_temporary_directory, remove_stale_directories, write_text
from signlens.core.overwrite import OutputDirectory, OverwriteError, reserve_output
from signlens.core.parallel import capture_error
from signlens.datasets import read_dataset
from signlens.reader import Reader
from tests import synthetic_hands

TRAIN = "train signs --set steps=20 --set views=0"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, photo):
    """Contains l.png and the data set signs/. Corpora are read without starting workers."""
    monkeypatch.chdir(tmp_path)
    synthetic_hands.create_label_directories(tmp_path / "signs", {"one": "L", "two": "V"}, count=2)
    monkeypatch.setattr(
        processes,
        "map_in_processes",
        lambda function, items, jobs: ((item, capture_error(function, item)) for item in items),
    )


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def save_letter(path, letter):
    synthetic_hands.save_image(Path(path), synthetic_hands.render_hand(letter))


@pytest.mark.parametrize(
    ("command", "output_name"),
    [
        ("read l.png -o out/a.srt", "a.srt"),
        ("read l.png -o out -f eaf", "l.eaf"),
        ("read signs/one -o out", "0.txt"),
        ("read l.png --annotate out/a.jpg", "a.jpg"),
        ("read l.png --annotate out", "l.jpg"),
        ("signs --picture out/a.png", "a.png"),
        ("label signs -o out", "classes.txt"),
        (f"{TRAIN} -o out/a.signlens", "a.signlens"),
        (f"{TRAIN} -o a.signlens --report out", "report.html"),
        ("evaluate signs --report out", "scores.json"),
    ],
)
def test_a_command_replaces_only_its_own_unchanged_file(run, command, output_name):
    path = Path("out", output_name)
    write_text(path, "the user's")
    path.chmod(0o640)

    result = run(*command.split())
    assert result.status == 1 and f"{path}: exists" in result.err and "--overwrite" in result.err
    assert path.read_text() == "the user's" and not result.out

    assert run(*command.split(), "--overwrite").status == 0
    assert run(*command.split()).status == 0
    assert path.read_bytes() != b"the user's" and path.stat().st_mode & 0o777 == 0o640

    path.write_text("edited")
    run(*command.split())
    assert path.read_text() == "edited"
    assert not list(Path().rglob(".signlens-tmp-*"))


@pytest.mark.parametrize(
    ("command", "output_name"),
    [("compare signs --report out", "report.html"), ("export asl-digits -o out", "model.json")],
)
def test_compare_and_export_refuse_before_the_work(run, command, output_name):
    write_text(Path("out", output_name), "the user's")
    result = run(*command.split())
    assert result.status == 1 and f"{output_name}: exists" in result.err
    assert list_names("out") == [output_name]


def test_another_inputs_result_is_replaced_only_if_it_is_named(run):
    save_letter("other/l.png", "V")
    run("read", "l.png", "-o", "out/")
    assert "another input" in run("read", "other/l.png", "-o", "out/").err
    assert Path("out/l.txt").read_text() == "L\n"
    assert run("read", "other/l.png", "-o", "out/l.txt").status == 0
    assert Path("out/l.txt").read_text() == "V\n"


def test_a_moved_project_is_still_the_same_input(run):
    save_letter("project/in/a.png", "L")
    run("read", "project/in", "-o", "project/out")
    Path("project").rename("moved")
    assert run("read", "moved/in", "-o", "moved/out").status == 0


def test_adding_or_removing_an_input_renames_no_result(run):
    save_letter("in/a.png", "L")
    run("read", "in", "-o", "out")
    save_letter("in/a.jpg", "V")  # sorts before a.png
    assert run("read", "in", "-o", "out").status == 0
    Path("in/a.png").unlink()
    save_letter("in/a.bmp", "Y")
    assert "another input" in run("read", "in", "-o", "out").err
    assert {path.name: path.read_text() for path in Path("out").glob("*.txt")} == {
        "a.txt": "L\n",
        "a-2.txt": "V\n",
    }


def test_a_record_of_version_0_1_0_still_counts(run):
    def compute_digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    for name in "ab":
        save_letter(f"in/{name}.png", "L")
        write_text(Path(f"out/{name}.txt"), "old")
        with Path("out/.signlens-done").open("a") as log:
            log.write(f"\n{compute_digest(repr(f'{name}.txt'))} {'0' * 32} {compute_digest('old')}\n")
    Path("out/b.txt").write_text("edited")
    result_time = Path("in/b.png").stat().st_ctime_ns
    os.utime("out/a.txt", ns=(result_time, result_time))
    save_letter("in/a.jpg", "V")
    assert "b.txt: edited" in run("read", "in", "-o", "out").err
    assert [Path(f"out/{name}.txt").read_text() for name in ("a", "a-2", "b")] == ["L\n", "V\n", "edited"]


def test_annotated_copies_inside_the_input_directory_are_not_inputs(run):
    command = "read", "signs/one", "--annotate", "signs/one/annotated"
    first, second = run(*command), run(*command)
    assert (second.status, second.out) == (0, first.out)


@pytest.mark.parametrize("option", ["--output=out/", "--output=out/l.txt"])
@pytest.mark.parametrize("exists_before", [False, True])
def test_a_file_that_changes_during_the_work_is_kept(run, monkeypatch, option, exists_before):
    if exists_before:
        run("read", "l.png", option)
    read_photo = Reader.read_photo

    def read_and_edit(*arguments):
        write_text(Path("out/l.txt"), "the user's")
        return read_photo(*arguments)

    monkeypatch.setattr(Reader, "read_photo", read_and_edit)
    result = run("read", "l.png", option)
    (new_path,) = Path("out").glob("l.new-*.txt")
    assert result.status == 1 and str(new_path) in result.err
    assert (Path("out/l.txt").read_text(), new_path.read_text()) == ("the user's", "L\n")


def test_a_file_set_is_not_mixed_with_a_file_that_appears():
    with pytest.raises(OverwriteError), OutputDirectory(Path("out")).write_files(["a", "b"]) as directory:
        for path in (directory / "a", directory / "b", Path("out/b")):
            write_text(path, str(path))
    (kept_directory,) = Path("out").glob("new-*")
    assert list_names("out") == ["b", kept_directory.name] and list_names(kept_directory) == ["a", "b"]
    assert Path("out/b").read_text() == "out/b"


def test_an_interruption_between_logging_and_renaming_keeps_the_file_replaceable(monkeypatch):
    with reserve_output(Path("a.txt")).write() as path:
        path.write_text("first")
    monkeypatch.setattr(overwrite, "replace_file", lambda *paths: sys.exit())
    with pytest.raises(SystemExit), reserve_output(Path("a.txt")).write() as path:
        path.write_text("second")
    assert Path("a.txt").read_text() == "first" and reserve_output(Path("a.txt")).reserved_digest


def test_only_a_killed_writers_temporary_files_are_removed():
    program = (
        "import os, pathlib; from signlens.core.files import write_atomically\n"
        "with write_atomically(pathlib.Path('out/a')) as path: path.touch(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert list_names("out")
    with create_temporary_directory(Path("out")) as directory:
        remove_stale_directories(Path("out"))
        assert list_names("out") == [directory.name, f"{directory.name}.lock"]
    assert not list_names("out")


def test_an_interrupted_label_fails_check_and_can_be_rerun(run, monkeypatch):
    def replace_until_second_label(source, destination):
        if destination.name.startswith("00001") and destination.suffix == ".txt":
            sys.exit(137)
        source.replace(destination)

    with monkeypatch.context() as patch:
        patch.setattr(overwrite, "replace_file", replace_until_second_label)
        assert run("label", "signs", "-o", "out").status == 137
    result = run("check", "out")
    assert result.status == 1 and "incomplete" in result.err + result.out
    assert run("label", "signs", "-o", "out").status == 0
    assert len(read_dataset("out").examples) == 4
    assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == {0: "one", 1: "two"}


def test_label_replaces_its_earlier_set_and_nothing_else(run):
    run("label", "signs", "-o", "out")
    shutil.copytree("signs", "other")
    assert "another input" in run("label", "other", "-o", "out").err
    Path("out/notes.md").write_text("the user's")
    assert run("label", "signs", "-o", "out", "-f", "voc").status == 1
    assert run("label", "signs", "-o", "out", "-f", "voc", "--overwrite").status == 0
    assert Path("out/notes.md").exists() and not list(Path("out").glob("0*.txt"))
    assert run("label", "signs", "-o", "signs", "--overwrite").status == 2
