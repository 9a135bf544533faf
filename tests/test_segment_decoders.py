"""The decoders of signs that span time, on scripted scores."""

import numpy as np
import pytest

from signlens.core.manifest import Label
from signlens.decoding.segmental import SegmentalDecoder, SegmentalDecoderConfig, SegmentCandidates
from signlens.decoding.segments import WordBoundary
from signlens.decoding.viterbi import ViterbiDecoder, ViterbiDecoderConfig, WindowPrediction

BOX = (0, 0, 1, 1)
LABELS = [Label(name="a"), Label(name="b")]
STEP_COUNTS = np.arange(1, 21)


def decode_script(script, word_timeout=None):
    """`script` has a character for each 0.1 s: a label, `?` for an unknown sign, or a space for no hand."""
    decoder = SegmentalDecoder(
        LABELS, [2, 2], SegmentalDecoderConfig(0.5, 0.1, word_timeout), int(STEP_COUNTS[-1])
    )
    events, finalized_until = [], 0
    for index in range(len(script)):
        spans = [script[index + 1 - count : index + 1] for count in STEP_COUNTS if count <= index + 1]
        spans = [span for span in spans if " " not in span]
        fractions = np.array([[span.count(name) / len(span) for name in "ab?"] for span in spans])
        candidates = SegmentCandidates(STEP_COUNTS[: len(spans)], 0.8 * fractions, fractions, lambda _: BOX)
        output = decoder.push_steps(index, [candidates if spans else None])
        assert all(event == WordBoundary() or event.start >= finalized_until for event in output.final)
        assert len(decoder._steps) < 40
        events += output.final
        finalized_until = output.finalized_until
    events += decoder.finish_stream().final
    return [
        "|"
        if event == WordBoundary()
        else (LABELS[event.label_index].name, round(event.start, 1), round(event.end, 1))
        for event in events
    ]


def test_segmental_decoder_ignores_flicker_and_unknown_signs():
    script = "aaaaabaaaa" + "b" * 10 + "?" * 100 + "a" * 10
    assert decode_script(script) == [("a", 0, 1), ("b", 1, 2), ("a", 12, 13)]


def test_segmental_decoder_writes_a_long_hold_once():
    assert decode_script(" " * 10 + "a" * 300 + " " * 10) == [("a", 1, pytest.approx(31, abs=0.4))]


def test_segmental_decoder_ends_a_word_after_the_timeout():
    script = "a" * 10 + " " * 5 + "b" * 10 + " " * 15 + "a" * 10
    assert decode_script(script, word_timeout=1) == [("a", 0, 1), ("b", 1.5, 2.5), "|", ("a", 4, 5)]


@pytest.mark.parametrize("fps", [5, 15])
def test_viterbi_decoder_ignores_flicker_and_bounds_its_buffer(fps):
    decoder = ViterbiDecoder(LABELS, ViterbiDecoderConfig())
    states = np.repeat([2, 0, 1, 0, 1, 2, 1, 2], (np.array([60, 1, 0.2, 1, 1, 1, 60, 1]) * fps).astype(int))
    segments = []
    for index, state in enumerate(states, 1):
        prediction = WindowPrediction(index / fps, 0.05 + 0.85 * np.eye(3)[state], BOX)
        segments += decoder.push_predictions([prediction]).final
        assert len(decoder._steps) < 160
    spans = np.array([(segment.label_index, segment.start, segment.end) for segment in segments])
    assert spans == pytest.approx(np.array([(0, 60, 62.2), (1, 62.2, 63.2), (1, 64.2, 124.2)]), abs=0.01)
