import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from signlens import Reader, Reading
from signlens.core.results import Alternative
from signlens.media import Frame, Video, live, open_media
from signlens.stream import Stream
from tests import synthetic_hands


def test_one_input_prints_its_text(run, photo):
    assert vars(run("read", photo)) == {"status": 0, "out": "L\n", "err": ""}


def test_a_batch_continues_after_a_bad_file(run, tmp_path, photo, video):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "._l.png").touch()
    result = run("read", tmp_path, video, "--format", "json", "--jobs", 2)
    first, second = map(json.loads, result.out.splitlines())
    assert (result.status, result.err) == (1, f"signlens: {tmp_path / 'empty.jpg'}: the file is empty\n")
    assert (first["source"], first["text"], second["text"]) == (str(photo), "L", "LV Y")
    assert first["signs"][0].keys() == {"label", "score", "box", "start", "end", "alternatives", "synonyms"}
    assert first["signs"][0]["start"] is None


def test_each_input_gets_a_file_of_its_own(run, tmp_path, video):
    for name in ("a.mp4", "a.mov"):
        shutil.copy(video, tmp_path / name)
    assert run("read", tmp_path, "-f", "srt", "-o", tmp_path / "out").status == 0
    assert ["LV Y" in path.read_text() for path in (tmp_path / "out").glob("*.srt")] == [True, True]


def test_the_outputs_suffix_selects_the_format(run, tmp_path, video):
    run("read", video, "--output", tmp_path / "a.vtt")
    assert (tmp_path / "a.vtt").read_text().startswith("WEBVTT")


def test_a_failed_read_keeps_the_earlier_output(run, tmp_path):
    (tmp_path / "out.txt").write_text("kept")
    assert run("read", tmp_path / "missing.jpg", "-o", tmp_path / "out.txt", "--overwrite").status == 1
    assert (tmp_path / "out.txt").read_text() == "kept"


@pytest.mark.parametrize("option", ["--output", "--annotate"])
def test_no_output_overwrites_an_input(run, tmp_path, photo, option):
    before = photo.read_bytes()
    (tmp_path / "link.png").symlink_to(photo)
    for name in (photo, tmp_path / "link.png"):
        result = run("read", photo, option, name, "--overwrite")
        assert result.status == 2 and "would be overwritten" in result.err
    assert photo.read_bytes() == before


def test_wrong_usage_exits_2(run, photo):
    assert (
        run("read").status
        == run("read", photo, "-f", "pdf").status
        == run("read", photo, photo, "-f", "srt").status
        == 2
    )


def test_a_missing_camera_is_one_line(run):
    result = run("read", "camera:97")
    assert (result.status, result.err.count("\n")) == (1, 1) and "camera:97: no such camera" in result.err


def test_annotated_copies_keep_size_and_times(run, tmp_path, photo, video):
    assert run("read", photo, video, "--annotate", tmp_path / "out").status == 0
    annotated = np.asarray(Image.open(tmp_path / "out/l.jpg")).astype(int)
    assert 0.01 < (np.abs(annotated - synthetic_hands.render_hand("L")).max(axis=2) > 50).mean() < 0.2
    with open_media(tmp_path / "out/lv y.mp4") as copy:
        assert [frame.timestamp for frame in copy.frames] == pytest.approx(np.arange(48) / 15, abs=0.002)


def test_ctrl_c_keeps_the_text_so_far(run, video, monkeypatch):
    push = Stream.push_frame

    def push_and_interrupt(stream, frame):
        if frame.timestamp > 1.5:
            signal.raise_signal(signal.SIGINT)
        return push(stream, frame)

    monkeypatch.setattr(Stream, "push_frame", push_and_interrupt)
    result = run("read", video)
    assert (result.status, result.out) == (130, "LV\n")


def test_a_word_list_corrects_spelling(run, tmp_path, video):
    (tmp_path / "names.txt").write_text("llv\n")
    assert run("read", video, "--words", tmp_path / "names.txt").out == "LLV Y\n"


def test_signs_lists_the_alphabet_and_draws_it(run, tmp_path):
    result = run("signs", "--picture", tmp_path / "menu.png")
    assert " ".join("ABCDEFGHIJKLMNOPQRSTUVWXYZ") + "\n" in result.out and "David Lee" in result.out
    assert np.asarray(Image.open(tmp_path / "menu.png")).min() == 0


def test_a_second_ctrl_c_on_a_stalled_camera_keeps_the_text(run, monkeypatch):
    def generate_frames():
        yield from (Frame(*frame) for frame in synthetic_hands.render_spelling("LV"))
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(live, "open_camera", lambda name: Video(generate_frames(), None))
    result = run("read", "camera:0")
    assert (result.status, result.out) == (0, "LV\n")


@pytest.mark.parametrize(
    "options",
    [["a.mp4"], ["a.JPG"], ["a.xlsx"], ["a.pdf"], ["a.TextGrid"], ["a.html"], ["a.srt", "-f", "json"]],
)
def test_an_output_suffix_of_another_format_is_refused(run, tmp_path, photo, options):
    result = run("read", photo, "-o", tmp_path / options[0], *options[1:])
    assert result.status == 2 and "denotes a format other than" in result.err
    assert list(tmp_path.iterdir()) == [photo]


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.out", "a"])
def test_a_generic_output_suffix_is_accepted(run, tmp_path, photo, name):
    assert run("read", photo, "-f", "json", "-o", tmp_path / name).status == 0
    assert json.loads((tmp_path / name).read_text())["text"] == "L"


def test_skipped_media_in_a_directory_are_named(run, tmp_path, photo):
    for name in ("raw.CR2", "no-suffix", "labels.txt", "l.eaf", "l.xml"):
        shutil.copy(photo, tmp_path / name)
    result = run("read", tmp_path)
    assert (result.status, result.out) == (1, f"{photo}\tL\n")
    assert "unknown suffix: no-suffix. " in result.err and "raw.CR2: .CR2 is not supported" in result.err


def test_a_csv_file_is_marked_as_utf8_if_a_later_row_needs_it(run, tmp_path, photo):
    shutil.copy(photo, tmp_path / "é.png")
    assert run("read", photo, tmp_path / "é.png", "-o", tmp_path / "a.csv").status == 0
    content = (tmp_path / "a.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbfsource,") and content.count(b"\xef\xbb\xbf") == 1
    assert run("read", tmp_path / "é.png", "-f", "csv").out.startswith("source,")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_disk_is_reported_in_one_line(run, photo):
    assert run("read", photo, "-o", "/dev/full").err == "signlens: /dev/full: no space left on device\n"
    for arguments in (["read", photo], ["--help"]):
        with Path("/dev/full").open("w") as stdout:
            command = [sys.executable, "-m", "signlens", *arguments]
            process = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
        assert (process.returncode, process.stderr.count("\n")) == (1, 1)
        assert process.stderr.endswith(": no space left on device\n")


def test_threshold_and_word_timeout_change_the_text(run, photo, video):
    assert run("read", video, "--word-timeout", 5).out == "LVY\n"
    assert run("read", photo, "--threshold", 1).out == "\n"
    assert run("read", photo, "--threshold", 2).status == run("read", photo, "--word-timeout", 0).status == 2


@pytest.mark.parametrize("is_terminal", [False, True])
def test_candidates_are_shown_only_in_a_terminal(run, video, monkeypatch, is_terminal):
    reading = Reading("a.mp4", "help", candidates=[Alternative("help", 0.6), Alternative("pain", 0.3)])

    def read_video(*arguments):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
        return reading

    monkeypatch.setattr(Reader, "read_video", read_video)
    result = run("read", video)
    assert result.out == "help\n" and ("help 60%, pain 30%" in result.err) == is_terminal
