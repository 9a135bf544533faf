"""The Python API, on synthetic hands."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import signlens
from signlens.pose.hand_detector import HandDetector
from signlens.runtime import Session
from tests import synthetic_hands


def record_calls(monkeypatch, owner, method_name):
    calls = []
    method = getattr(owner, method_name)
    monkeypatch.setattr(owner, method_name, lambda *arguments: calls.append(arguments) or method(*arguments))
    return calls


def stream_frames(reader, frames):
    stream = reader.stream()
    return [stream.push(*frame) for frame in frames], stream.finish()


@pytest.mark.parametrize("letter", "LVY")
def test_photo_and_its_mirror_image_give_the_same_letter(model, letter):
    image = synthetic_hands.render_hand(letter, position=(0.4, 0.6))
    reading, mirrored = model.read(image), model.read(image[:, ::-1])
    assert reading.text == mirrored.text == letter
    (sign,), (mirrored_sign,) = reading.signs, mirrored.signs
    assert sign.start is sign.end is None
    assert sign.box[0] < 0.4 * 480 < sign.box[2] and sign.box[1] < 0.6 * 400 < sign.box[3]
    assert mirrored_sign.box[0] == pytest.approx(480 - sign.box[2], abs=2)
    assert letter not in [alternative.label for alternative in sign.alternatives]


def test_all_source_types_give_the_same_score(model, photo):
    sources = [photo, str(photo), photo.read_bytes(), Image.open(photo), synthetic_hands.render_hand("L")]
    assert len({model.read(source).signs[0].score for source in sources}) == 1


@pytest.mark.parametrize("shape", [None, "open", "horns"])
def test_non_letter_handshape_gives_no_sign(model, shape):
    reading = model.read(synthetic_hands.render_hand(shape))
    assert (reading.text, reading.signs, len(reading.hands)) == ("", [], int(shape is not None))


def test_distant_and_underexposed_hands_are_read(model):
    assert (
        model.read(
            synthetic_hands.render_hand("L", palm_size=60, position=(0.8, 0.5), image_size=(1280, 720))
        ).text
        == "L"
    )
    for shape in "VY":
        assert {model.read(synthetic_hands.render_hand(shape) // divisor).text for divisor in (4, 6)} == {
            shape
        }


def test_box_is_in_original_pixels_of_a_downscaled_photo(model, tmp_path):
    large = np.asarray(Image.fromarray(synthetic_hands.render_hand("L")).resize((4800, 4000)))
    box = model.read(synthetic_hands.save_image(tmp_path / "large.jpg", large)).signs[0].box
    assert box == pytest.approx(
        10 * np.array(model.read(synthetic_hands.render_hand("L")).signs[0].box), abs=80
    )


def test_video_gives_timed_letters_and_words(model, video):
    reading = model.read(video)
    assert reading.text == "LV Y"
    spans = [(sign.start, sign.end) for sign in reading.signs]
    assert np.array(spans) == pytest.approx(np.array([(0, 0.8), (0.8, 1.6), (2.4, 3.2)]), abs=0.2)
    assert [word.spoken for word in reading.words] == ["lv", "Y"]


@pytest.mark.parametrize("fps", [10, 60])
def test_stream_reports_each_sign_once_at_any_frame_rate_and_time_origin(model, fps):
    frames = [(image, 1.8e9 + t) for image, t in synthetic_hands.render_spelling(["L", "V", None, None], fps)]
    updates, reading = stream_frames(model, frames)
    assert [sign for update in updates for sign in update.finished] == reading.signs
    assert updates[fps // 2].current.label == updates[fps * 7 // 10].text == "L"
    assert reading.text == updates[-1].text == "LV"
    assert reading.signs[1].start == pytest.approx(1.8e9 + 0.8, abs=0.2, rel=0)


def test_bystander_is_not_tracked(model):
    bystander = synthetic_hands.render_hand("Y", palm_size=42, position=(0.85, 0.4), image_size=(640, 400))
    image = synthetic_hands.render_hand(
        "L", position=(0.3, 0.6), palm_size=120, image_size=(640, 400), background=bystander
    )
    updates, reading = stream_frames(model, [(image, n / 10) for n in range(20)])
    assert reading.text == "L"
    assert {len(update.hands) for update in updates} == {1}


def test_both_hands_are_tracked(model):
    left = synthetic_hands.render_hand("open", position=(0.72, 0.6), image_size=(720, 400))[:, ::-1]
    image = synthetic_hands.render_hand(
        "L", position=(0.7, 0.55), image_size=(720, 400), background=np.ascontiguousarray(left)
    )
    updates, reading = stream_frames(model, [(image, n / 10) for n in range(12)])
    assert len(updates[-1].hands) == 2
    assert reading.text == "L"


def test_two_models_write_a_shared_shape_once(model):
    reader = signlens.Reader([model, signlens.load("asl-digits")])
    assert stream_frames(reader, synthetic_hands.render_spelling(["V", None]))[1].text in ("V", "2")
    assert stream_frames(reader, synthetic_hands.render_spelling(["open", None, "Y", None]))[1].text == "5 Y"


def test_stream_rejects_invalid_timestamps_and_frames_after_finish(model):
    stream = model.stream()
    stream.push(synthetic_hands.render_hand(None), 1)
    for seconds in (0.5, float("nan")):
        with pytest.raises(signlens.SignlensError, match="time"):
            stream.push(synthetic_hands.render_hand(None), seconds)
    assert stream.finish() == stream.finish() == signlens.Reading()
    with pytest.raises(signlens.SignlensError, match="finished"):
        stream.push(synthetic_hands.render_hand(None), 2)


@pytest.mark.parametrize(
    "create_argument", [lambda model: model, lambda _: "asl-alphabet", lambda _: ["asl-alphabet"]]
)
def test_reader_accepts_a_model_or_a_name(model, photo, create_argument):
    assert signlens.Reader(create_argument(model)).read(photo).text == "L"


@pytest.mark.parametrize(("models", "cause"), [([], "empty"), (None, "got NoneType"), ([3], "got int")])
def test_reader_rejects_other_arguments(models, cause):
    with pytest.raises(signlens.SignlensError, match=cause):
        signlens.Reader(models)


def test_threshold_and_word_timeout_are_set_when_reading(model, photo, video):
    assert model.read(photo, threshold=1).text == model.read(video, threshold=1).text == ""
    assert model.read(video, word_timeout=2).text == "LVY"
    for options in ({"threshold": 2}, {"threshold": float("nan")}, {"word_timeout": 0}):
        with pytest.raises(signlens.SignlensError, match=f"{next(iter(options))} must be from"):
            model.stream(**options)


def test_reading_needs_no_cache_telemetry_training_library_or_socket(photo):
    program = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.getaddr")) and print(event))
import signlens
assert "numpy" not in sys.modules
print(signlens.load().read({str(photo)!r}).text)
print([name for name in ("openvino_telemetry", "sklearn", "scipy", "torch", "av") if sys.modules.get(name)])
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(photo)}  # a file, so no cache directory can be created
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=environment).split() == [
        "L",
        "[]",
    ]


def test_static_scene_skips_inference_and_a_new_hand_is_detected_quickly(model, monkeypatch):
    calls = record_calls(monkeypatch, Session, "run_inference")
    stream, empty, hand = model.stream(), synthetic_hands.render_hand(None), synthetic_hands.render_hand("L")
    for image, start, max_call_count in [(empty, 0, 30), (hand, 5, 50)]:
        calls.clear()
        updates = [stream.push(image, start + index / 30) for index in range(150)]
        # The sequence network runs once for each frame with a hand, and not at all without one.
        hand_frame_count = sum(bool(update.hands) for update in updates)
        assert sum("state" in inputs for _, inputs in calls) == hand_frame_count
        assert len(calls) - hand_frame_count < max_call_count
    assert updates[8].hands and stream.finish().text == "L"


def test_motion_model_disables_search_backoff(monkeypatch):
    searches = record_calls(monkeypatch, HandDetector, "detect_in_region")
    stream, hand = signlens.load("isl-emergency").stream(), synthetic_hands.render_hand("L")
    for index in range(30):
        stream.push(hand, index / 10)
    assert len(searches) >= 8


def test_reading_works_with_onednn_limited_to_avx2(photo):
    command = [sys.executable, "-m", "signlens", "read", photo]
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output(command, text=True, env=environment) == "L\n"
