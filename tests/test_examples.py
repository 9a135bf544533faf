"""The programs in examples/."""

import subprocess
import sys

import pytest

from tests import synthetic_hands
from tests.browsing import find_programs
from tests.example_page import EXAMPLES, open_example_page, read_recording

requires_browser = pytest.mark.skipif(
    not all(find_programs("chromium")) or not (EXAMPLES / "browser/node_modules").is_dir(),
    reason="needs Chromium, chromedriver, and `npm install` in examples/browser",
)


def run_example(name, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, check=True
    )


def test_the_opencv_loop_reads_a_video(video):
    assert run_example("opencv_loop.py", video).stdout.splitlines()[-1] == "LV Y"


def test_the_corpus_script_tabulates_pose_files(run, video, tmp_path):
    assert run("read", video, "-o", tmp_path / "v.pose").status == 0
    (tmp_path / "empty.pose").touch()
    result = run_example("corpus.py", tmp_path)
    _, seconds, right, left, text = result.stdout.splitlines()[1].split("\t")
    assert (seconds, int(right[:-1]), left, text) == ("3.2", pytest.approx(75, abs=5), "0%", "LV Y")
    assert "empty.pose: the file is empty" in result.stderr


@requires_browser
def test_the_page_reads_recorded_landmarks(model, tmp_path):
    frames = synthetic_hands.render_spelling(["L", "V", None, None, "Y"])
    poses = model.read(synthetic_hands.save_video(tmp_path / "v.mp4", frames), keep_poses=True).poses
    with open_example_page(model, tmp_path) as driver:
        text, _ = read_recording(driver, poses, tmp_path / "landmarks.json")
        requests = driver.execute_script(
            "return performance.getEntriesByType('resource').map(({name}) => name)"
        )
        assert requests and all(url.startswith(driver.current_url) for url in requests)
    assert text == model.read(poses).text == "LV Y"
