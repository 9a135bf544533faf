"""The recipes of the papers' experiments."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch")
from recipes.papers import detectors, tables
from recipes.papers.archives import Photo
from recipes.papers.experiments import STUDIES, Row, Run, Study, list_runs
from recipes.papers.pasting import paste_hands
from recipes.papers.scheduler import Job, load_scores, run_jobs
from signlens.training.detection.dataset import DetectionSample


def test_rows_of_each_study_have_distinct_valid_settings():
    for study in (study for group in STUDIES.values() for study in group):
        distinct = {(repr(detectors.build_run_settings(row.run)), bool(row.run.base)) for row in study.rows}
        assert len(distinct) == len(study.rows)
    keys = [run.key for run in list_runs()]
    assert all(run.base.key in keys for run in list_runs() if run.base)


def test_fine_tuning_starts_from_its_base_and_fills_a_table(monkeypatch):
    image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    sample = DetectionSample(image, np.array([[8.0, 8, 50, 50]]), np.array([0]))
    monkeypatch.setattr(detectors, "load_samples", lambda dataset, split: [sample] * 2)
    settings = {"size": 64, "width": 0.125, "batch": 2}
    base = Run("yolov5s", settings, step_count=1)
    tuned = Run("yolov5s", settings | {"cbam": "neck"}, step_count=1, base=base)
    with pytest.raises(FileNotFoundError):
        detectors.run_detector(tuned, "cpu")
    scores = {run.key: detectors.run_detector(run, "cpu") for run in (base, tuned)}
    table = tables.format_study(Study("CBAM", [Row("Baseline", base), Row("Neck", tuned, "0.9")]), scores)
    assert table.startswith("CBAM; one run each") and "| Neck | 0.9 |" in table


def test_table_marks_only_differences_beyond_seed_noise():
    means = {"yolov3": 0.8, "yolov3-spp": 0.805, "yolov4": 0.9}
    scores = {
        Run(arch, seed=seed).key: dict.fromkeys(
            ["mAP50", "mAP50-95", "accuracy", "occluded", "parameters"], mean + 0.01 * seed
        )
        for arch, mean in means.items()
        for seed in range(3)
    }
    table = tables.format_study(Study("Networks", [Row(arch, Run(arch)) for arch in means]), scores)
    assert ["*" in line for line in table.splitlines()[-3:]] == [False, False, True]


def test_scheduler_stores_results_and_skips_dependents_of_a_failed_job(tmp_path):
    jobs = [
        Job("second", partial(dict, value=2), "first"),
        Job("first", partial(dict, value=1)),
        Job("failed", partial(int, "not a number")),
        Job("skipped", dict, "failed"),
    ]
    assert run_jobs(jobs, tmp_path / "scores.json", 1, 1000) == 2
    assert load_scores(tmp_path / "scores.json") == {"first": {"value": 1}, "second": {"value": 2}}


def test_pasting_keeps_the_hand_and_replaces_the_background():
    rng = np.random.default_rng(0)
    image = np.zeros((200, 200, 3), np.uint8)
    image[80:120, 80:120] = (200, 0, 0)
    box, class_indices = np.array([[80.0, 80, 120, 120]]), np.array([0])
    photo = Photo(DetectionSample(image, box, class_indices), "train", rng.uniform(85, 115, (21, 2)), "")
    other = Photo(DetectionSample(np.full_like(image, 90), box, class_indices), "train", photo.landmarks, "")
    (pasted,) = paste_hands([photo], [other], rng)
    assert pasted.image[100, 100, 0] >= 80 and pasted.image[100, 100, 1] == 0
    assert (pasted.image[:60, :60] == 90).all(axis=2).mean() > 0.9
