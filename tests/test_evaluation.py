"""Metrics, `evaluate`, `compare` and their reports, on synthetic hands."""

import base64
import io
import itertools
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import signlens
from recipes import doc_tables
from signlens.datasets.dataset import Annotation, Example
from signlens.evaluation import comparison, metrics
from signlens.evaluation.predictions import ExamplePrediction
from signlens.evaluation.runs import Comparison, Run
from signlens.outputs.drawing import ACCENT
from tests import synthetic_hands
from tests.test_stored_models import FPS, SIGN_SECONDS, STORED, render_hand, render_sequence

WORD_MODEL = STORED / "format-1-moving.signlens"  # wave and pat


def write_video(path, signs):
    frames = [(image, index / FPS) for index, image in enumerate(render_sequence(signs))]
    return synthetic_hands.save_video(path, frames)


def read_report_images(directory):
    page = (directory / "report.html").read_text(encoding="utf-8")
    jpegs = re.findall(r'data:image/jpeg;base64,([^"]+)', page)
    return page, [np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg)))) for jpeg in jpegs]


def count_accent_pixels(image):
    return (np.abs(image.astype(int) - ACCENT).max(axis=-1) < 45).sum()


def test_error_rate_sums_edits_over_reference_tokens():
    assert metrics.compute_edit_distance("KITTEN", "SITTING") == 3
    pairs = [(["help", "doctor"], ["help", "doctor"]), (["pain", "help"], ["help"]), ([], ["call"])]
    assert [metrics.compute_error_rate(pairs[:count]) for count in (1, 2, 3)] == [0, 0.25, 0.5]
    assert metrics.compute_error_rate(pairs[2:]) is None


@pytest.mark.parametrize(
    ("column", "text", "expected_cer", "expected_wer"),
    [
        ("label", "LV Y", 0, 0),
        ("transcript", "lv y", 0, 0),
        ("transcript", "L V Y", 1 / 3, 2),  # one word, written as two
        ("transcript", "LV AY", 1 / 5, 1 / 2),
    ],
)
def test_fingerspelling_error_rates(model, video, tmp_path, column, text, expected_cer, expected_wer):
    shutil.copy(video, tmp_path / "a.mp4")
    (tmp_path / "metadata.csv").write_text(f"file_name,{column}\na.mp4,{text}\n")
    scores = signlens.evaluate(model, tmp_path)
    assert (scores.character_error_rate, scores.word_error_rate) == pytest.approx(
        (expected_cer, expected_wer)
    )
    assert scores.accuracy == (expected_wer == 0)


@pytest.fixture(scope="module")
def word_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("words") / "talk.mp4", ["wave", None, "pat"])


def test_correct_word_sequence_has_no_errors(word_video, tmp_path, caplog):
    shutil.copy(word_video, tmp_path)
    (tmp_path / "metadata.csv").write_text("file_name,transcript\ntalk.mp4,wave pat\n")
    scores = signlens.evaluate(WORD_MODEL, tmp_path)
    assert (scores.accuracy, scores.word_error_rate, scores.top1_accuracy) == (1, 0, None)
    assert not caplog.text


def test_reference_matches_display_text_and_synonyms(tmp_path):
    stored = signlens.load(WORD_MODEL)
    changes = {"display": "good dog", "synonyms": ["stroke"]}
    labels = [
        label.model_copy(update=changes) if label.name == "pat" else label for label in stored.manifest.labels
    ]
    model = signlens.Model(stored.manifest.model_copy(update={"labels": labels}), stored.assets)
    for name in ("pat", "stroke"):
        write_video(tmp_path / name / "a.mp4", ["pat"])
    scores = signlens.evaluate(model, tmp_path)
    assert (scores.accuracy, scores.top1_accuracy, list(scores.labels)) == (1, 1, ["pat"])


def test_clip_accuracy_is_of_the_written_text(run, word_video, tmp_path):
    """A clip whose first candidate is correct, but which also writes a false word, is wrong."""
    write_video(tmp_path / "data/pat/a.mp4", ["pat"])
    (tmp_path / "data/wave").mkdir()
    shutil.copy(word_video, tmp_path / "data/wave")
    result = run(
        "evaluate", tmp_path / "data", "-m", WORD_MODEL, "-f", "json", "--report", tmp_path / "report"
    )
    scores = json.loads(result.out)
    expected = {"accuracy": 0.5, "word_error_rate": 0.5, "top1_accuracy": 1, "top5_accuracy": 1}
    assert {key: scores[key] for key in expected} == expected
    page, (filmstrip,) = read_report_images(tmp_path / "report")
    assert "Candidates: wave" in page and re.search(r"pat \d+% at", page)
    has_overlay = [count_accent_pixels(tile) > 50 for tile in np.split(filmstrip, 5, axis=1)]
    assert has_overlay == [True, True, False, False, True]


def test_signs_between_spans_are_false_words_of_the_uncut_video(run, tmp_path):
    write_video(tmp_path / "data/talk.mp4", ["wave", None, "pat", None, "wave"])
    rows = [f"talk.mp4,wave,{index * SIGN_SECONDS:.1f},{(index + 1) * SIGN_SECONDS:.1f}" for index in (0, 4)]
    (tmp_path / "data/metadata.csv").write_text("\n".join(["file_name,label,start,end", *rows]))
    result = run(
        "evaluate", tmp_path / "data", "-m", WORD_MODEL, "-f", "json", "--report", tmp_path / "report"
    )
    scores = json.loads(result.out)
    assert (scores["accuracy"], scores["word_error_rate"]) == (1, 0)
    assert scores["streams"] == {"count": 1, "word_error_rate": 0.5, "character_error_rate": None}
    assert "<span>wave</span> <ins>pat</ins> <span>wave</span>" in read_report_images(tmp_path / "report")[0]


def test_video_with_spans_of_another_split_between_is_not_scored_uncut(word_video, tmp_path):
    shutil.copy(word_video, tmp_path)
    rows = ["talk.mp4,wave,0,1,test", "talk.mp4,wave,1,1.6,train", "talk.mp4,pat,3.2,4.7,test"]
    (tmp_path / "metadata.csv").write_text("\n".join(["file_name,label,start,end,split", *rows]))
    assert signlens.evaluate(WORD_MODEL, tmp_path).streams is None


def test_photo_report_counts_and_draws_mistakes(run, tmp_path):
    data = tmp_path / "data"
    for handshape, index in itertools.product("LV", range(4)):
        synthetic_hands.save_image(data / handshape / f"{index}.png", render_hand(handshape, (5 * index, 0)))
    synthetic_hands.save_image(data / "V/blank.png", render_hand(None))
    synthetic_hands.save_image(data / "&<b>ক/a.png", render_hand("Y"))
    scores = json.loads(run("evaluate", data, "-f", "json", "--report", tmp_path / "report").out)
    assert scores["accuracy"] == 0.8 and scores["accuracy_interval"] == pytest.approx(
        [0.490, 0.943], abs=1e-3
    )
    assert scores["labels"]["V"] == {"precision": 1, "recall": 0.8, "f1": pytest.approx(8 / 9), "count": 5}
    assert scores["robustness"].keys() == {"unchanged", "occlusion", "clutter", "dim light", "blur"}
    page, images = read_report_images(tmp_path / "report")
    assert [count_accent_pixels(image) > 50 for image in images] == [True, False]
    assert "&lt;b&gt;ক" in page and "<b>ক" not in page
    assert page.count("<polyline") == 2 and "http" not in page.replace("http-equiv", "")


def test_interval_widens_when_errors_cluster_by_signer():
    def predict(signer, hypothesis):
        return ExamplePrediction(Example(Path("a.jpg"), (), signer), signlens.Reading(), "A", hypothesis)

    predictions = 50 * [predict("first", "A"), predict("second", "B")]
    assert metrics.compute_accuracy_interval(predictions) == (0, 1)


def test_mean_average_precision_of_a_known_overlap():
    example = Example(Path("a.jpg"), (Annotation("A", (0, 0, 1, 1)),))
    detections = [signlens.Sign("A", 0.9, (0, 0, 100, 72))]  # IoU 0.72 passes 5 of 10 thresholds
    hit = ExamplePrediction(
        example, signlens.Reading(), "A", "A", image_size=(100, 100), detections=detections
    )
    assert metrics.compute_box_metrics([hit]) == pytest.approx((1, 0.5))
    assert metrics.compute_box_metrics([hit, replace(hit, detections=[])])[0] == pytest.approx(51 / 101)


def test_boxed_photos_are_read_once_and_thresholded_as_read_does(tmp_path, monkeypatch):
    stored = signlens.load(STORED / "format-1-detector.signlens")
    (tmp_path / "classes.txt").write_text("L\nV\n")
    for index, handshape in enumerate("LV"):
        path = synthetic_hands.save_image(tmp_path / f"{handshape}.png", render_hand(handshape))
        x1, y1, x2, y2 = np.divide(stored.read(path).signs[0].box, [480, 400] * 2)
        path.with_suffix(".txt").write_text(f"{index} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
    synthetic_hands.save_image(tmp_path / "background.png", render_hand(None)).with_suffix(".txt").touch()
    sources = []
    read_media = signlens.Reader.read_media
    monkeypatch.setattr(
        signlens.Reader,
        "read_media",
        lambda *arguments: sources.append(arguments[2]) or read_media(*arguments),
    )
    scores = signlens.evaluate(stored, tmp_path)
    assert len(sources) == 3 and (scores.accuracy, scores.false_positive_rate, scores.map50) == (1, 0, 1)
    strict = signlens.Model(stored.manifest.model_copy(update={"threshold": 0.99}), stored.assets)
    scores = signlens.evaluate(strict, tmp_path)
    assert (scores.accuracy, scores.map50) == (1 / 3, 1)


def test_compare_resumes(run, monkeypatch, tmp_path):
    data = synthetic_hands.create_label_directories(tmp_path / "data", {"L": "L", "V": "V"}, count=4)
    rows = [f"{label}/{index}.jpg,{label},{'ab'[index % 2]}" for label in "LV" for index in range(4)]
    (data / "metadata.csv").write_text("\n".join(["file_name,label,signer", *rows]))
    command = ["compare", data, "--folds", "signer", "--vary", "views=0,2", "--set", "steps=20"]
    first = run(*command)
    assert "2 folds, split by signer" in first.out and "hands views=2" in first.out
    monkeypatch.setattr(comparison, "train_model", None)
    assert run(*command, "--report", tmp_path / "report").out == first.out
    figures = json.loads((tmp_path / "report/scores.json").read_text())
    assert len(figures["variants"]["hands views=0"]["runs"]) == 2


def test_comparison_statistics_match_closed_forms():
    def create_runs(*accuracies):
        return [Run(fold, 0, 10, accuracy, accuracy, None, 1) for fold, accuracy in enumerate(accuracies)]

    result = Comparison("", {"a": create_runs(0.1, 0.2, 0.3), "b": create_runs(0.2, 0.4, 0.6)})
    assert result.compute_anova()[0] == pytest.approx(2.4)
    t = 0.2 / (0.01 * (1 / 3 + 1 / 2)) ** 0.5
    assert result.compute_paired_p_value("b") == pytest.approx(1 - t / (t * t + 2) ** 0.5)


def test_doc_table_rows_are_merged_by_key(tmp_path, monkeypatch):
    monkeypatch.setattr(doc_tables, "DOCS_DIRECTORY", tmp_path)
    (tmp_path / "a.md").write_text("Before\n<!-- scores -->\n<!-- end -->\nAfter\n")
    doc_tables.update_table("a.md", "scores", ["Data", "Score"], [["x", 1], ["y|z", 2]])
    doc_tables.update_table("a.md", "scores", ["Data", "Score"], [["x", 3]])
    table = "| Data | Score |\n| --- | --- |\n| x | 3 |\n| y\\|z | 2 |"
    assert (tmp_path / "a.md").read_text() == f"Before\n<!-- scores -->\n{table}\n<!-- end -->\nAfter\n"
