"""Clips that are time spans of a video, or directories of frames."""

import numpy as np
import pytest

from signlens.datasets import read_dataset
from signlens.datasets.opening import open_example
from tests import synthetic_hands


def read_brightness(example):
    with open_example(example) as video:
        return [(round(frame.timestamp, 1), round(frame.image.mean() / 5)) for frame in video.frames]


@pytest.fixture
def long_video(tmp_path):
    """Ten frames a second, each brighter than the last."""
    frames = [(np.full((32, 32, 3), 5 * index, np.uint8), index / 10) for index in range(40)]
    return synthetic_hands.save_video(tmp_path / "talk.mp4", frames)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("metadata.csv", "file_name,label,start,end\ntalk.mp4,a,0,1\ntalk.mp4,b,2.5E+00,2.8\n"),
        ("talk.csv", "\ufeffLabel;Start;End\r\na;0;0:01\r\nb;2,5;00:00:02,800\r\n"),
    ],
)
def test_time_spans_cut_a_long_video(long_video, file_name, content):
    long_video.with_name(file_name).write_bytes(content.encode())
    dataset = read_dataset(long_video.parent)
    assert (dataset.errors, dataset.labels) == ([], ["a", "b"])
    assert read_brightness(dataset.examples[1]) == [(0, 25), (0.1, 26), (0.2, 27)]


def test_invalid_time_spans_are_reported(run, long_video):
    long_video.with_suffix(".csv").write_text("start,end,label\n0,2,a\n1,3,b\n3,2,c\nsoon,3,d\n3.5,9,e\n")
    result = run("check", long_video.parent)
    assert result.status == 1
    for cause in ["talk.csv:4: ", "talk.csv:5: ", "overlaps", "3.5 to 9 s: "]:
        assert cause in result.err


def test_numbered_frames_are_a_clip_and_unrelated_photos_are_not(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        frame = synthetic_hands.render_hand("L", angle=index / 50) // 4 + 5 * index
        synthetic_hands.save_image(tmp_path / f"a/take/f{index}.png", frame)
        synthetic_hands.save_image(
            tmp_path / f"a/ana/IMG_{index}.png", rng.integers(256, size=(40, 40, 3), dtype=np.uint8)
        )
    *photos, clip = read_dataset(tmp_path).examples
    timestamps, levels = zip(*read_brightness(clip), strict=True)
    assert len(photos) == 12 and timestamps[-1] == 2.2 and list(levels) == sorted(levels)
