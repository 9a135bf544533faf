"""The bundled fingerspelling models, on landmarks that are animated from their own typical poses."""

from unittest import mock

import numpy as np
import pytest

import signlens
from signlens.core.manifest import Label, Manifest
from signlens.decoding.frame_buffer import FramePrediction
from signlens.decoding.hold_config import HoldDecoderConfig
from signlens.decoding.segments import Segment, WordBoundary
from signlens.decoding.spelling import SpellingDecoder, SpellingFrame
from signlens.recognizers.spelling import SPELLING_GRAPH, SpellingModel, add_spelling_network

PALM_PIXELS = 100
ORIGIN = np.array([500, 400, 0])
NO_HAND = " "
IDLE = "5"  # an open hand, which is no letter


@pytest.fixture(scope="module")
def labels(model):
    return {
        label.name: label for label in [*model.manifest.labels, *signlens.load("asl-digits").manifest.labels]
    }


@pytest.fixture(scope="module")
def animate(labels):
    def animate_signs(names, hold=0.5, transition=0.15, fps=30, gap=1.0):
        """Return (hands, timestamp) for each frame. A repeated sign slides; a space lasts `gap`."""
        times, keyframes = [], []
        offset = np.zeros(3)
        for previous, name in zip([NO_HAND, *names], names, strict=False):
            time = times[-1] if times else 0
            if name == NO_HAND:
                times += [time + 1e-3, time + gap]
                keyframes += [np.full((21, 3), np.nan)] * 2
                continue
            offset = offset + np.array([-0.9 if name == previous else 0, 0, 0])
            pose = np.array(labels[name].pose[0]) + offset
            time += 1e-3 if previous == NO_HAND else max(transition, 0.25 * (name == previous))
            times += [time, time + hold]
            keyframes += [pose, pose]
            if stroke := labels[name].stroke:
                times += list(time + hold + np.linspace(0, 0.8, len(stroke.path))[1:])
                keyframes += [pose + np.append(point, 0) for point in stroke.path[1:]]
        timestamps = np.arange(times[0], times[-1], 1 / fps)
        columns = np.reshape(keyframes, (-1, 63)).T
        points = np.stack([np.interp(timestamps, times, column) for column in columns], axis=1).reshape(
            -1, 21, 3
        )
        points += np.random.default_rng(0).normal(0, 0.005, points.shape)
        return [
            ([hand * PALM_PIXELS + ORIGIN], timestamp)
            for hand, timestamp in zip(points, timestamps, strict=True)
        ]

    return animate_signs


def read_frames(frames, models="asl-alphabet", **options):
    stream = signlens.Reader(models, **options).stream()
    for hands, timestamp in frames:
        stream.push_landmarks(hands, timestamp, (1000, 1000))
    return stream.finish()


@pytest.mark.parametrize(
    ("hold", "transition", "fps"), [(2, 0.4, 15), (0.5, 0.15, 10), (0.3, 0.15, 60), (0.12, 0.1, 30)]
)
def test_word_is_read_at_any_speed_and_frame_rate(animate, hold, transition, fps):
    assert read_frames(animate("WALKBY", hold, transition, fps)).text == "WALKBY"


@pytest.mark.parametrize("word", ["HELLO", "JAW", "LAZY"])
def test_double_letters_and_strokes_are_read_with_either_hand(animate, word):
    frames = animate(word)
    mirrored = [([hands[0] * (-1, 1, 1) + (1000, 0, 0)], timestamp) for hands, timestamp in frames]
    assert read_frames(frames).text == word
    assert read_frames(mirrored).text == word


def test_signs_span_their_holds(animate):
    signs = read_frames(animate("LAB", hold=1, transition=0.2)).signs
    spans = [(sign.start, sign.end) for sign in signs]
    np.testing.assert_allclose(spans, [(0, 1), (1.2, 2.2), (2.4, 3.4)], atol=0.2)
    assert all(sign.score > 0.5 for sign in signs)


def test_hold_longer_than_the_buffer_is_one_letter(animate):
    assert read_frames(animate("L", hold=70, fps=3)).text == "L"


def test_letter_is_pending_within_a_second_and_final_before_the_word_ends(animate, model):
    stream = model.stream()
    updates = [
        (timestamp, stream.push_landmarks(hands, timestamp)) for hands, timestamp in animate("LABY", hold=1)
    ]
    assert next(timestamp for timestamp, update in updates if update.text == "L") < 1
    assert [sign.label for _, update in updates for sign in update.finished] == list("LAB")


def test_absent_hand_ends_a_word_after_the_timeout(animate):
    frames = animate("BY LAW")
    assert read_frames(frames).text == "BY LAW"
    assert read_frames(frames, word_timeout=3).text == "BYLAW"
    assert read_frames(animate("BY LAW", gap=0.35)).text == "BYLAW"
    assert read_frames(animate("BY LAW", gap=0.35), word_timeout=0.2).text == "BY LAW"


def test_sequence_network_stops_without_a_hand_and_resumes(animate):
    frames = animate("BY LAW", gap=8)
    with mock.patch.object(
        SpellingModel, "run_network", autospec=True, side_effect=SpellingModel.run_network
    ) as method:
        assert read_frames(frames).text == "BY LAW"
    assert method.call_count < len(frames) - 6 * 30


@pytest.mark.parametrize(
    ("is_fingerspelling", "hand_count", "expected"), [(True, 1, True), (False, 1, False), (True, 2, False)]
)
def test_only_a_one_handed_alphabet_gets_the_sequence_network(
    labels, is_fingerspelling, hand_count, expected
):
    new_labels = [Label(name="A", pose=labels["A"].pose * hand_count), Label(name="B")]
    manifest, assets = add_spelling_network(
        Manifest(labels=new_labels, is_fingerspelling=is_fingerspelling), {}
    )
    assert (SPELLING_GRAPH in manifest.shared_assets, SPELLING_GRAPH in assets) == (expected, expected)


def test_idle_hand_ends_a_word(animate):
    assert read_frames(animate(["B", "Y", IDLE, IDLE, IDLE, "L", "A", "W"])).text == "BY LAW"


def test_jump_in_the_timestamps_ends_a_word(animate):
    later = [(hands, timestamp + 3600) for hands, timestamp in animate("LAW")]
    reading = read_frames(animate("BY") + later)
    assert reading.text == "BY LAW"
    assert reading.words[1].start == pytest.approx(3600, abs=0.2)


@pytest.mark.parametrize("words", [None, ["by", "law"]])
def test_space_and_delete_act_only_when_enabled(animate, words):
    frames = animate(["B", "Y", "space", "L", "A", "V", "del", "W"])
    assert read_frames(frames, actions=True, words=words).text == "BY LAW"
    assert {sign.label for sign in read_frames(frames, words=words).signs}.isdisjoint(["space", "del"])


def test_clearly_spelled_name_is_not_replaced_by_a_listed_one(animate):
    assert read_frames(animate("LYLA"), words=["Lila", "Lola"]).text == "LYLA"


def test_waving_a_letter_handshape_is_not_spelling(animate):
    frames = [
        ([hands[0] + (PALM_PIXELS * np.sin(12 * timestamp), 0, 0)], timestamp)
        for hands, timestamp in animate("Y", hold=2)
    ]
    assert read_frames(frames).text == ""


@pytest.mark.parametrize("text", ["HOW", "VALUE", "OF", "V", "305", "2026", "7", "FLOW 380 BOY"])
def test_letters_and_digits_are_told_apart_by_the_whole_word(animate, text):
    assert read_frames(animate(text), ["asl-alphabet", "asl-digits"]).text == text


@pytest.mark.parametrize(
    ("score", "frame_count", "threshold", "expected_count"),
    [(0.45, 20, 0.2, 0), (0.55, 20, 0.2, 1), (0.45, 60, 0.2, 1), (0.45, 20, 0.1, 1)],
)
def test_brief_lone_letter_needs_a_higher_score(score, frame_count, threshold, expected_count):
    decoder = SpellingDecoder(HoldDecoderConfig(threshold), None, {}, [True] * 3)
    scores = np.array([score, (1 - score) / 2, (1 - score) / 2])
    prediction = FramePrediction(np.append(scores, 0), (0, 0, 1, 1), np.ones(3), np.zeros((1, 2)))
    events = []
    for index in range(frame_count):
        emission_probability = 0.999 if index == 10 else 0.001
        frame = SpellingFrame(prediction, 1 - emission_probability, emission_probability * scores, 5, 1)
        events += decoder.push_frame(index, frame)
    events += decoder.end_word()
    assert [type(event) for event in events] == [Segment, WordBoundary] * expected_count
