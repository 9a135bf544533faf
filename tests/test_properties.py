"""Property tests of boxes, output formats and labels."""

import csv
import io
import json
import tempfile
from pathlib import Path

import av
import numpy as np
import pympi
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from signlens import Reading, Sign, SignlensError, Word
from signlens.core.boxes import NMS_IOU_THRESHOLD, clip_boxes, compute_areas, compute_iou, suppress_non_maxima
from signlens.datasets import Annotation, Example, read_dataset
from signlens.datasets.writing import BOX_WRITERS
from signlens.outputs.formats import get_header, render_reading
from tests import fuzzing, synthetic_hands

REGRESSION_SEEDS = [70, 175, 190, 655, 1091, 1191, 1391]
sides = st.lists(st.integers(0, 40), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.builds(lambda xs, ys: np.array([xs[0], ys[0], xs[1], ys[1]], float), sides, sides)
labels = st.text(
    st.characters(categories="LNPS") | st.sampled_from('<&", =ক'), min_size=1, max_size=8
).filter(lambda text: text == text.strip() and "  " not in text)


@st.composite
def generate_readings(draw):
    names = draw(st.lists(labels, min_size=1, max_size=5))
    times = np.cumsum([draw(st.integers(40, 5_000_000)) for _ in names * 2]).reshape(-1, 2) / 1000
    signs = [Sign(name, 0.5, (1, 2, 3, 4), *span) for name, span in zip(names, times.tolist(), strict=True)]
    return Reading("a", " ".join(names), signs, [Word(s.label, s.label, s.start, s.end) for s in signs])


def create_mask(box):
    mask, (x1, y1, x2, y2) = np.zeros((40, 40), bool), box.astype(int)
    mask[y1:y2, x1:x2] = True
    return mask


@given(boxes, boxes)
def test_iou_equals_that_of_pixel_masks(item, other):
    intersection = (create_mask(item) & create_mask(other)).sum()
    assert compute_areas(clip_boxes(item, other)) == intersection
    assert compute_iou(item, other) == pytest.approx(
        intersection / (create_mask(item) | create_mask(other)).sum()
    )


@given(st.lists(boxes, min_size=1, max_size=12), st.integers(0, 99))
def test_nms_is_order_invariant_and_keeps_the_top_score(sampled_boxes, seed):
    rng, sampled_boxes = np.random.default_rng(seed), np.array(sampled_boxes)
    scores, order = rng.uniform(0.01, 1, (len(sampled_boxes), 3)), rng.permutation(len(sampled_boxes))
    detections, shuffled = (
        suppress_non_maxima(sampled_boxes, scores),
        suppress_non_maxima(sampled_boxes[order], scores[order]),
    )
    assert np.allclose([item.box for item in detections], [item.box for item in shuffled])
    assert detections[0].score == scores.max()
    isolated_count = sum(
        (compute_iou(sampled_boxes, box) > NMS_IOU_THRESHOLD).sum() == 1 for box in sampled_boxes
    )
    assert max(1, isolated_count) <= len(detections) <= len(sampled_boxes)


@given(st.sampled_from(sorted(BOX_WRITERS)), st.lists(st.tuples(labels, boxes), min_size=1, max_size=4))
def test_box_formats_round_trip(output_format, signs):
    with tempfile.TemporaryDirectory() as directory:
        path = synthetic_hands.save_image(Path(directory, "a.jpg"), np.zeros((40, 40, 3), np.uint8))
        annotations = tuple(Annotation(label, tuple((box / 40).tolist())) for label, box in signs)
        BOX_WRITERS[output_format](
            path.parent, {Example(path, annotations): (40, 40)}, sorted({label for label, _ in signs})
        )
        (example,) = read_dataset(directory).examples
        assert [annotation.label for annotation in example.annotations] == [
            annotation.label for annotation in annotations
        ]
        assert np.allclose(
            [annotation.box for annotation in example.annotations],
            [annotation.box for annotation in annotations],
            atol=1e-5,
        )
        if output_format == "coco":
            coco = COCO(path.with_name("annotations.json"))
            reference = [(coco.cats[item["category_id"]]["name"], item["bbox"]) for item in coco.imgToAnns[1]]
            assert reference == [(label, [*box[:2], *box[2:] - box[:2]]) for label, box in signs]


@given(generate_readings())
def test_each_output_format_round_trips(reading):
    signs = [(sign.label, sign.start, sign.end) for sign in reading.signs]
    assert [
        (s["label"], s["start"], s["end"]) for s in json.loads(render_reading(reading, "json"))["signs"]
    ] == signs
    rows = list(csv.DictReader(io.StringIO(get_header("csv") + render_reading(reading, "csv"))))
    assert [row["label"].lstrip("'") for row in rows] == [label.lstrip("'") for label, _, _ in signs]
    for output_format in ("srt", "vtt"):
        with av.open(io.BytesIO(render_reading(reading, output_format).encode())) as container:
            starts = [float(cue.pts * cue.time_base) for cue in container.demux() if cue.size]
        assert starts[0] == signs[0][1] and set(starts) <= {start for _, start, _ in signs}

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.mp4").touch()
        (path := Path(directory, "a.eaf")).write_text(render_reading(reading, "eaf"), encoding="utf-8")
        assert [(item.label, *item.span) for item in read_dataset(directory).examples] == signs
        reference = pympi.Eaf(str(path)).get_annotation_data_for_tier("signs")
        assert [(label, start / 1000, end / 1000) for start, end, label in reference] == signs


def test_damaged_files_end_in_a_result_or_a_clear_error():
    assert [fault for seed in [*range(60), *REGRESSION_SEEDS] if (fault := fuzzing.run_case(seed))] == []


@pytest.mark.parametrize("name", ["x" * 5000, "/", "/dev/zero"], ids=["long", "root", "device"])
def test_invalid_file_name_is_reported_as_missing(tmp_path, name):
    synthetic_hands.save_image(tmp_path / "a/a.png", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "metadata.csv").write_text(f"file_name,label\n{name},a\n")
    message = str(SignlensError(*read_dataset(tmp_path).errors))
    assert message.endswith("is missing") and len(message) < 1500


def test_timestamp_with_too_many_digits_is_rejected(tmp_path):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "a.csv").write_text(f"start,end,label\n0,{'9' * 400},a\n0,{'9' * 5000}:0,a\n0,1,a\n")
    assert ["must be seconds" in error for error in read_dataset(tmp_path).errors] == [True, True]
