"""Serves examples/browser on loopback with an exported model, and drives it in Chromium."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from selenium.webdriver.common.by import By

from signlens.outputs.exporting import export_model
from tests.browsing import launch_browser, wait_until

EXAMPLES = Path(__file__).parents[1] / "examples"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def open_example_page(model, directory, *browser_arguments):
    for name in ("index.html", "node_modules"):
        (directory / name).symlink_to(EXAMPLES / "browser" / name)
    export_model(model.manifest, model.assets, directory / "model")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with launch_browser("chromium", *browser_arguments) as driver:
                driver.get(f"http://127.0.0.1:{server.server_port}/")
                wait_for_status(driver, "is ready")
                yield driver
        finally:
            server.shutdown()


def get_text(driver, element_id):
    return driver.find_element(By.ID, element_id).text


def wait_for_status(driver, expected):
    status = wait_until(lambda: get_text(driver, "status"), lambda text: expected in text or "Error" in text)
    assert expected in status, status
    return status


def read_recording(driver, poses, path):
    """Save `poses` at `path` as MediaPipe Hands' results. Returns the text and the milliseconds a frame."""
    width, height = poses.image_size
    frames = [
        {
            "seconds": frame.timestamp,
            "width": width,
            "height": height,
            "multiHandLandmarks": [
                [
                    dict(zip("xyz", point, strict=True))
                    for point in (hand.points / (width, height, width)).tolist()
                ]
                for hand in frame.hands
            ],
            # MediaPipe Hands labels a hand as if the image were mirrored.
            "multiHandedness": [
                {"label": "Right" if hand.roi.is_mirrored else "Left"} for hand in frame.hands
            ],
            "face": None
            if np.isnan(frame.face[0])
            else dict(
                zip(
                    ("xCenter", "yCenter", "width", "height"),
                    (frame.face[[0, 1, 2, 2]] / (poses.image_size * 2)).tolist(),
                    strict=True,
                )
            ),
        }
        for frame in poses
    ]
    path.write_text(json.dumps(frames))
    driver.find_element(By.ID, "recording").send_keys(str(path))
    status = wait_for_status(driver, "Done")
    return get_text(driver, "text"), float(status.split()[1])
