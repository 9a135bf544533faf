"""Format-1 model files give the results that release 0.1.0 gave. See stored/README.md.

Never rebuild the files or expected.json: a failure here means that users' model files need an upgrade step.
"""

import functools
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import signlens

STORED = Path(__file__).with_name("stored")
FPS = 10
SIGN_SECONDS = 1.6
# Handshape, and the amplitude of its oscillation in pixels (x, y).
MOVING_SIGNS = {"wave": ("open", (60, 0)), "pat": ("open", (0, 40))}
# Handshape, and the waypoints of its stroke in pixels (x, y).
STROKES = {"Z": ("index", [(60, -45), (-60, -45), (60, 45), (-60, 45)])}
PHOTOS = ["L", "V", "Y", "horns", None]
SPELLING = [["L", "V", None, "Y"]]
SIGNING = [["wave", None, "pat"], ["pat"]]
# By file: the photos, and the frame sequences.
INPUTS = {
    "format-1": (PHOTOS, [["wave", None, "pat", None, "horns", None, "Y"], ["pat"]]),
    "format-1-still": (PHOTOS, SPELLING),
    "format-1-moving": ([], SIGNING),
    "format-1-landmarks": ([], SIGNING),
    "format-1-temporal": ([], SIGNING),
    "format-1-alphabet-init": (["L", "V", "Y", "open"], [["L", None, "Z", None, "open"]]),
    "format-1-cnn": (PHOTOS, SPELLING),
    "format-1-bilstm": ([], [["wave"], ["pat"]]),
    "format-1-detector": (["L", "V"], [["L", "V"]]),
    "format-1-timm-detector": (["L", "V"], [["L", "V"]]),
}
# Upper bounds on the differences between bf16 and f32 inference.
SCORE_TOLERANCE = 0.08
TIME_TOLERANCE_SECONDS = 0.21
BOX_TOLERANCE_PIXELS = 12


@functools.cache
def load_hand_image(handshape):
    return np.asarray(Image.open(STORED / "hands" / f"{handshape or 'none'}.png"))


def render_hand(handshape, offset=(0, 0), scale=1.0):
    """A stored image, scaled about its centre and translated by `offset` pixels."""
    image = load_hand_image(handshape)
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, scale)
    matrix[:, 2] += offset
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def render_sequence(signs, scale=1.0):
    """RGB frames at FPS, SIGN_SECONDS for each sign. None is no hand."""
    progress = np.linspace(0, 1, round(SIGN_SECONDS * FPS))
    frames = []
    for sign in signs:
        if sign in STROKES:
            handshape, waypoints = STROKES[sign]
            knots = np.linspace(0.2, 0.8, len(waypoints))
            offsets = np.transpose([np.interp(progress, knots, axis) for axis in np.transpose(waypoints)])
        else:
            handshape, amplitude = MOVING_SIGNS.get(sign, (sign, (0, 0)))
            offsets = np.outer(np.sin(4 * np.pi * progress), amplitude)
        frames += [render_hand(handshape, offset, scale) for offset in offsets]
    return frames


def read_sequence(model, signs):
    stream = model.stream()
    for index, frame in enumerate(render_sequence(signs)):
        stream.push(frame, index / FPS)
    return stream.finish()


def read_inputs(model, name):
    """Readings by a description of their input."""
    photos, sequences = INPUTS[name]
    readings = {f"photo {handshape}": model.read(render_hand(handshape)) for handshape in photos}
    return readings | {f"frames {signs}": read_sequence(model, signs) for signs in sequences}


def assert_released_results(model, name):
    expected_results = json.loads((STORED / "expected.json").read_text())[name]
    assert model.labels == expected_results["labels"]
    for description, reading in read_inputs(model, name).items():
        expected = expected_results["readings"][description]
        assert reading.text == expected["text"], description
        assert [sign.label for sign in reading.signs] == [sign["label"] for sign in expected["signs"]]
        for sign, expected_sign in zip(reading.signs, expected["signs"], strict=True):
            assert sign.score == pytest.approx(expected_sign["score"], abs=SCORE_TOLERANCE), description
            if sign.start is None:  # in a video, the box is of the best frame, which rounding can change
                assert sign.box == pytest.approx(expected_sign["box"], abs=BOX_TOLERANCE_PIXELS), description
            times = pytest.approx([expected_sign["start"], expected_sign["end"]], abs=TIME_TOLERANCE_SECONDS)
            assert [sign.start, sign.end] == times, description
        candidates = {candidate.label: candidate.score for candidate in reading.candidates}
        assert candidates == pytest.approx(expected["candidates"], abs=SCORE_TOLERANCE), description


@pytest.mark.parametrize("name", INPUTS)
def test_stored_model_gives_released_results(name):
    assert_released_results(signlens.load(STORED / f"{name}.signlens"), name)


@pytest.mark.parametrize("name", INPUTS)
def test_stored_model_gives_released_results_after_saving(name, tmp_path):
    signlens.load(STORED / f"{name}.signlens").save(tmp_path / "saved.signlens")
    assert_released_results(signlens.load(tmp_path / "saved.signlens"), name)


def test_stored_alphabet_reads_a_recorded_j(data):
    """The tracker is too unstable on a synthetic little finger."""
    model = signlens.load(STORED / "format-1-alphabet-init.signlens")
    (sign,) = model.read(data / "asl-spelling/letters/e_j.mp4").signs
    assert (sign.label, sign.score) == ("J", pytest.approx(0.983, abs=SCORE_TOLERANCE))
    assert (sign.start, sign.end) == pytest.approx((1.1, 3.87), abs=TIME_TOLERANCE_SECONDS)


def write_photos(directory, handshape):
    directory.mkdir(parents=True)
    for index, scale in enumerate([0.85, 0.92, 1.0, 1.08]):
        image = render_hand(handshape, (20 * index - 30, 0), scale)
        Image.fromarray(image).save(directory / f"{index}.jpg", quality=92)


@pytest.mark.parametrize(
    ("name", "new_handshape", "signs", "expected_labels"),
    [
        ("format-1", "index", ["wave", None, "Y"], ["wave", "phone"]),
        ("format-1-still", "open", ["L", None, "Y"], ["L", "Y"]),
        ("format-1-alphabet-init", "horns", ["L", None, "Z", None, "open"], ["L", "Z", "open"]),
    ],
)
def test_init_from_stored_model_adds_a_sign(name, new_handshape, signs, expected_labels, tmp_path):
    write_photos(tmp_path / "new", new_handshape)
    model = signlens.train(tmp_path, init=STORED / f"{name}.signlens", steps=150, views=2)
    assert model.read(render_hand(new_handshape)).text == "new"
    assert [sign.label for sign in read_sequence(model, signs).signs] == expected_labels


def test_init_from_stored_detector_starts_from_its_weights(tmp_path):
    """One epoch at a negligible learning rate learns nothing: only stored weights can tell L from V."""
    pytest.importorskip("torch")
    for label in "LV":
        write_photos(tmp_path / label, label)
    settings = {"size": 64, "epochs": 1, "rate": 1e-9, "validation": 0, "threshold": 0.1, "close_ups": False}
    augmentation = {"mosaic": 0, "focus": False, "camera": 0, "invert": 0}
    init = STORED / "format-1-detector.signlens"
    model = signlens.train(tmp_path, arch="yolov5s", init=init, **settings, **augmentation)
    assert [model.read(render_hand(label)).text for label in "LV"] == ["L", "V"]
