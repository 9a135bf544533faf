import csv
import io
import os
import shutil
import time
import wave
from functools import partial

import av
import numpy as np
import pympi
import pytest
from PIL import features

from signlens import Reading, Sign, Word
from signlens.outputs import text_rendering
from signlens.outputs.formats import get_header, render_document, render_reading
from signlens.outputs.menu import render_menu_image
from signlens.outputs.speech import Speaker
from signlens.outputs.text_rendering import render_text

MARKUP_TEXT = '=<b>&"ক" --> {\\an8}'
READING = Reading(
    "+a.mp4",
    f"HI {MARKUP_TEXT}",
    [
        Sign("H", 0.9, (1, 2, 3, 4), 0.5, 1),
        Sign("I", 0.8, (1, 2, 3, 4), 1, 1.5),
        Sign(MARKUP_TEXT, 1, (0, 0, 1, 1), 3700, 3701),
    ],
    [Word("HI", "hi", 0.5, 1.5), Word(MARKUP_TEXT, MARKUP_TEXT, 3700, 3701)],
)


@pytest.mark.parametrize("output_format", ["srt", "vtt"])
def test_ffmpeg_reads_the_subtitles_and_finds_no_markup(output_format):
    with av.open(io.BytesIO(render_reading(READING, output_format).encode())) as container:
        cues = [(float(p.pts * p.time_base), bytes(p).decode()) for p in container.demux() if p.size]
    assert [start for start, _ in cues] == [0.5, 3700]
    assert cues[0][1] == "HI"
    assert "ক" in cues[1][1] and "<" not in cues[1][1]


def test_pympi_reads_the_elan_file(tmp_path):
    (tmp_path / "a.eaf").write_text(render_reading(READING, "eaf"), encoding="utf-8")
    eaf = pympi.Eaf(str(tmp_path / "a.eaf"))
    assert eaf.get_annotation_data_for_tier("words") == [
        (500, 1500, "HI"),
        (3_700_000, 3_701_000, MARKUP_TEXT),
    ]
    assert eaf.get_annotation_data_for_tier("signs")[1] == (1000, 1500, "I")


def test_csv_escapes_formulas():
    rows = list(csv.DictReader(io.StringIO(get_header("csv") + render_reading(READING, "csv"))))
    assert [row["label"] for row in rows] == ["H", "I", f"'{MARKUP_TEXT}"]
    assert (rows[0]["source"], rows[0]["start"], rows[0]["y2"]) == ("'+a.mp4", "0.5", "4")


def measure_ink_width(text):
    return int((render_text(text, 40, (0, 0, 0), (255, 255, 255)).min(axis=(0, 2)) < 128).sum())


def test_scripts_are_shaped():
    for script, text in {"BENGALI": "ক", "ARABIC": "ب", "LATIN": "İğş"}.items():
        if text_rendering._select_font(script, text, 40)[1] != text:
            pytest.skip(f"no font or no FriBiDi for {script}")
    assert measure_ink_width("ক্ষ") < 0.8 * measure_ink_width("কষ")  # one conjunct
    assert measure_ink_width("ببب") < 0.8 * 3 * measure_ink_width("ب")  # joined forms
    assert measure_ink_width("a(আ)") > measure_ink_width("a()")
    assert len({np.sum(render_text(text, 40, (0, 0, 0), (255, 255, 255))) for text in "İIıiğş"}) == 6


@pytest.mark.parametrize("missing", ["FriBiDi", "Noto"])
def test_text_that_cannot_be_drawn_appears_as_code_points(monkeypatch, caplog, missing):
    load_font = text_rendering._load_font
    monkeypatch.setattr(features, "check", lambda name: missing != "FriBiDi")
    if missing == "Noto":
        monkeypatch.setattr(
            text_rendering, "_load_font", lambda name, size: None if name else load_font(None, size)
        )
    text_rendering._warn_once.cache_clear()
    render_uncached = partial(render_text.__wrapped__, size=20, color=(0, 0, 0), background=(255, 255, 255))
    actual, expected = render_uncached("ক"), render_uncached("U+0995")
    assert np.array_equal(actual[:, : expected.shape[1]], expected)
    assert not np.array_equal(render_uncached("খ"), actual)
    assert caplog.text.count(missing) == 1


def test_only_a_non_ascii_csv_document_has_a_byte_order_mark():
    assert render_document([READING], "csv").startswith("\ufeffsource,")
    assert render_document([Reading("a.mp4")], "csv").startswith("source,")
    assert render_document([READING], "json").startswith("{")


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_speech_does_not_block_the_caller(tmp_path, monkeypatch):
    gate, voice = tmp_path / "gate", tmp_path / "espeak-ng"
    espeak = shutil.which("espeak-ng")
    voice.write_text(
        f'#!/bin/sh\nuntil [ -e {gate} ]; do sleep 0.05; done\nexec {espeak} -w {tmp_path}/speech.wav "$@"\n'
    )
    voice.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("sys.platform", "linux")
    speaker = Speaker()
    speaker.speak_text(f"--help; touch {tmp_path}/run")
    time.sleep(0.1)
    assert not (tmp_path / "speech.wav").exists()
    gate.touch()
    speaker.close()
    with wave.open(str(tmp_path / "speech.wav")) as audio:
        assert audio.getnframes() > audio.getframerate()
    assert not (tmp_path / "run").exists()


def test_the_menu_ignores_depth_and_can_cover_the_thumb(model):
    label = next(label for label in model.manifest.labels if label.name == "S")
    pose_with_depth = [[(*point[:2], 0.5) for point in skeleton] for skeleton in label.pose]
    image = render_menu_image([label])
    assert np.array_equal(render_menu_image([label.model_copy(update={"pose": pose_with_depth})]), image)
    assert not np.array_equal(render_menu_image([label.model_copy(update={"fingers_over_thumb": 2})]), image)
