"""The hold decoder, the merger and the transcript, on synthetic predictions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signlens import SignlensError
from signlens.core.manifest import Label, Manifest
from signlens.decoding.frame_buffer import FramePrediction
from signlens.decoding.hold import HoldDecoder
from signlens.decoding.hold_config import HoldDecoderConfig
from signlens.decoding.label_map import LabelMap
from signlens.decoding.lexicon import Lexicon, list_words
from signlens.decoding.merging import SegmentMerger
from signlens.decoding.segments import Segment, WordBoundary
from signlens.decoding.transcript import Transcript

LABEL_NAMES = [*"AEHILNOS", "_", "<"]
BACKGROUND = "?"
CLASS_NAMES = [*LABEL_NAMES, BACKGROUND]
ACTIONS = {"_": "space", "<": "delete"}
MANIFEST = Manifest(
    labels=[Label(name=name, action=ACTIONS.get(name)) for name in LABEL_NAMES], is_fingerspelling=True
)
SHAPES = dict(
    zip(CLASS_NAMES, np.random.default_rng(0).normal(0, 0.25, (len(CLASS_NAMES), 21, 2)), strict=True)
)


def create_probabilities(name, second_name=None):
    probabilities = np.full(len(CLASS_NAMES), 1e-4)
    probabilities[CLASS_NAMES.index(name)] = 0.8 if second_name else 1
    if second_name:
        probabilities[CLASS_NAMES.index(second_name)] = 0.2
    return probabilities / probabilities.sum()


def decode_steps(steps, fps=30, words=None, **config):
    """Each step is a class name or None for no hand, a duration, and optionally a trajectory over 0..1."""
    label_map = LabelMap(MANIFEST, words and Lexicon(words, MANIFEST.labels))
    decoder = HoldDecoder(len(CLASS_NAMES), (21, 2), HoldDecoderConfig(**config))
    events = []
    ends = np.cumsum([step[1] for step in steps])
    for timestamp in np.arange(0, ends[-1] - 1e-6, 1 / fps):
        index = int(np.searchsorted(ends, timestamp, side="right"))
        name, duration, *trajectory = steps[index]
        x, y = trajectory[0](1 - (ends[index] - timestamp) / duration) if trajectory else (0, 0)
        position = np.array([100 * x, 100 * y, 100])
        prediction = name and FramePrediction(
            create_probabilities(*name), (0, 0, 1, 1), position, SHAPES[name[0]]
        )
        events += decoder.push_prediction(prediction, timestamp).final
    events += decoder.finish_stream().final
    transcript = Transcript()
    transcript.add_events(
        [label_map.attach_label(event) if isinstance(event, Segment) else event for event in events]
    )
    return transcript


def decode_text(*arguments, **options):
    return decode_steps(*arguments, **options).get_text()


def create_holds(letters, duration=0.5):
    return [(letter, duration) for letter in letters]


@given(
    st.lists(st.sampled_from(LABEL_NAMES[:8]), min_size=1, max_size=8),
    st.floats(0.4, 1.5),
    st.sampled_from([10, 24, 60]),
)
def test_holds_are_written_once_in_order_at_any_frame_rate(letters, duration, fps):
    expected = [letter for letter, _ in itertools.groupby(letters)]
    transcript = decode_steps(create_holds(expected, duration), fps)
    assert [sign.label for sign in transcript.signs] == expected
    timestamps = [timestamp for sign in transcript.signs for timestamp in (sign.start, sign.end)]
    assert timestamps == pytest.approx(sorted(timestamps))


def test_hold_longer_than_the_buffer_is_one_letter():
    (sign,) = decode_steps([("A", 50)], 10).signs
    assert (sign.start, sign.end) == pytest.approx((0, 50), abs=0.2)


@pytest.mark.parametrize("fps", [10, 30, 60])
def test_bounce_or_slide_doubles_a_letter(fps):
    bounce = [("L", 0.4, lambda t: (0, 0.5 * np.sin(np.pi * t))), ("L", 0.5), ("O", 0.5)]
    slide = [
        ("L", 0.3, lambda t: (0.8 * t, 0)),
        ("L", 0.5, lambda t: (0.8, 0)),
        ("O", 0.5, lambda t: (0.8, 0)),
    ]
    assert decode_text([*create_holds("HEL"), *bounce], fps) == "HELLO"
    assert decode_text([*create_holds("HEL"), *slide], fps) == "HELLO"


def test_drift_does_not_double_a_letter():
    assert decode_text([("L", 3, lambda t: (0.8 * t, 0))]) == "L"


def test_transitions_are_not_written():
    assert decode_text([("H", 0.8), ("S", 0.15), ("I", 0.8), ("E", 0.15), (None, 1)]) == "HI"


@pytest.mark.parametrize("gap", [(None, 0.8), (BACKGROUND, 1.6)])
def test_absent_or_idle_hand_ends_a_word_after_its_timeout(gap):
    steps = [*create_holds("HI"), gap, *create_holds("AL")]
    assert decode_text(steps) == "HI AL"
    assert decode_text(steps, word_timeout=3, no_hand_timeout=3) == "HIAL"


def test_dropped_frames_do_not_split_a_hold():
    assert decode_text([("H", 0.5), (None, 0.1), ("H", 0.5), ("I", 0.8)]) == "HI"


def test_space_and_delete_edit_the_text():
    assert decode_text(create_holds("HA<I_AL_<")) == "HI A"


def test_spelling_is_corrected_only_with_a_word_list():
    ambiguous = [*create_holds("LI"), ("EO", 0.5), ("N", 0.5)]
    assert decode_text(ambiguous) == "LIEN"
    assert decode_text(ambiguous, words=["lion", "line"]) == "LION"
    assert decode_text(create_holds("HELO"), words=["Héllo"]) == "HELLO"
    assert decode_text(create_holds("LIEN"), words=["lion"]) == "LIEN"


def test_inserted_letter_has_a_score_of_zero():
    signs = decode_steps(create_holds("ANA"), words=["Anna"]).signs
    assert [sign.label for sign in signs] == list("ANNA")
    assert [sign.score > 0 for sign in signs] == [True, True, False, True]


def test_word_list_with_bom_and_crlf_is_read_and_utf16_is_rejected(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes(b"\xef\xbb\xbfAnna\r\n\r\n O'Neil, Lee \r\n")
    assert list_words(path) == ["Anna", "O'Neil", "Lee"]
    path.write_text("Anna", encoding="utf-16")
    with pytest.raises(SignlensError, match="UTF-8"):
        list_words(path)


def test_merger_waits_for_every_stream_and_selects_the_longer_evidence():
    letter = Segment(0, np.array([0.9, 0.1]), (0, 0, 1, 1), 0.2, 0.5)
    word = Segment(0, np.array([0.6, 0.4]), (0, 0, 1, 1), 0, 1)
    later_letter = Segment(0, np.array([0.9, 0.1]), (0, 0, 1, 1), 2, 2.5)
    merger = SegmentMerger()
    assert merger.merge_final([[letter], []], [0.5, 0]) == []
    assert merger.merge_partial([[], []]) == [letter]
    assert merger.merge_final([[], [word]], [1, 1]) == [word]
    assert merger.merge_final([[later_letter, WordBoundary()], []], [3, 3]) == [later_letter, WordBoundary()]
