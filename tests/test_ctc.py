"""The CTC beam search, the sequence network and its loss, each alone."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recipes.asl_alphabet.sequence_training import DELAY_PENALTY, compute_windowed_ctc_loss
from signlens.core.manifest import Label
from signlens.decoding import ctc
from signlens.decoding.lexicon import Lexicon
from signlens.networks.spelling import SpellingNetwork

ALPHABET = "AEHIJNO"


def search_frames(frames, words=None):
    """Each frame maps letters to probabilities; the rest is the blank's. A blank frame follows each."""
    lexicon = words and Lexicon(words, [Label(name=letter) for letter in ALPHABET])
    search = ctc.CtcBeamSearch(lexicon, {ALPHABET.index("J"): [ALPHABET.index("I")]})
    for index, frame in enumerate(frames):
        probabilities = np.array([frame.get(letter, 0.001) for letter in ALPHABET])
        search.push_frame(2 * index, max(1e-4, 1 - probabilities.sum()), probabilities)
        search.push_frame(2 * index + 1, 1, np.zeros(len(ALPHABET)))
    return "".join(ALPHABET[emission.label_index] for emission in search.get_best_emissions(is_complete=True))


def create_frames(text):
    return [{letter: 0.99} for letter in text]


@given(st.integers(0, 10_000))
def test_beam_search_finds_the_most_probable_labeling(seed):
    frames = np.random.default_rng(seed).dirichlet([0.5] * 3, size=4).clip(0.001)
    totals = Counter()
    for path in itertools.product(range(3), repeat=len(frames)):
        labels = tuple(token - 1 for token, _ in itertools.groupby(path) if token)
        totals[labels] += frames[range(len(frames)), path].prod()
    search = ctc.CtcBeamSearch(None, {})
    for index, frame in enumerate(frames):
        search.push_frame(index, frame[0], frame[1:])
    labels = tuple(emission.label_index for emission in search.get_best_emissions(is_complete=True))
    assert labels == totals.most_common(1)[0][0]


def test_lexicon_decides_an_uncertain_letter():
    frames = [*create_frames("J"), {"E": 0.8, "O": 0.19}, *create_frames("HN")]
    assert search_frames(frames) == "JEHN"
    assert search_frames(frames, ["John", "Jane"]) == "JOHN"


def test_lexicon_recovers_a_faint_letter_and_drops_a_doubtful_one():
    assert search_frames([*create_frames("AN"), {"N": 0.05}, *create_frames("A")], ["Anna"]) == "ANNA"
    assert search_frames([*create_frames("A"), {"E": 0.8}, *create_frames("NN")], ["Ann"]) == "ANN"


def test_lexicon_restores_a_double_letter_unless_the_single_one_is_listed():
    assert search_frames(create_frames("ANA"), ["Anna"]) == "ANNA"
    assert search_frames(create_frames("ANA"), ["Anna", "Ana"]) == "ANA"


@pytest.mark.parametrize("name", ["JOAN", "JON", "JOHNNE", "HANNAH"])
def test_unlisted_name_is_kept_as_spelled(name):
    assert search_frames(create_frames(name), ["John", "Hannoh"]) == name


def test_stroke_replaces_its_onset_unless_the_lexicon_lists_both():
    assert search_frames(create_frames("HIJO")) == "HJO"
    assert search_frames(create_frames("HIJO"), ["hijo"]) == "HIJO"


@pytest.fixture(scope="module")
def network_inputs():
    torch.manual_seed(0)
    side = torch.ones(1, 40)
    side[:, 7] = 0
    other_hand = torch.cat([torch.rand(1, 40, 2), torch.ones(1, 40, 1)], dim=2)
    inputs = [torch.rand(1, 40, 21, 2), side, other_hand, torch.rand(1, 40, 5) / 5]
    return SpellingNetwork().eval().requires_grad_(False), inputs


def test_streaming_equals_the_whole_sequence(network_inputs):
    network, inputs = network_inputs
    state = network.create_state(1, 5)
    expected = network(*inputs, state).log_probabilities
    for frames in (slice(0, 1), slice(1, 9), slice(9, 40)):
        output = network(*(values[:, frames] for values in inputs), state)
        state = output.next_state
        torch.testing.assert_close(output.log_probabilities, expected[:, frames], atol=1e-4, rtol=0)


def test_network_ignores_position_scale_mirroring_and_label_order(network_inputs):
    network, (points, side, other_hand, probabilities) = network_inputs
    state = network.create_state(1, 5)
    expected = network(points, side, other_hand, probabilities, state).log_probabilities
    scale = torch.tensor([-90.0, 90])
    other_hand = torch.cat([other_hand[..., :2] * scale + 200, other_hand[..., 2:]], dim=2)
    actual = network(points * scale + 200, -side, other_hand, probabilities.flip(2), state).log_probabilities
    torch.testing.assert_close(actual[..., :3], expected[..., :3], atol=1e-3, rtol=0)
    torch.testing.assert_close(actual[..., 3:].flip(2), expected[..., 3:], atol=1e-3, rtol=0)


def test_windowed_loss_and_gradient_equal_a_sum_over_the_allowed_alignments():
    logits = torch.randn(1, 5, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = compute_windowed_ctc_loss(logits.log_softmax(2), torch.tensor([[1]]), torch.tensor([[[2, 3]]]))
    log_probabilities = logits.log_softmax(2)[0]
    alignments = {(0, 0, 1, 0, 0): 0, (0, 0, 0, 1, 0): DELAY_PENALTY, (0, 0, 1, 1, 0): DELAY_PENALTY}
    scores = [log_probabilities[range(5), path].sum() - penalty for path, penalty in alignments.items()]
    expected = -torch.stack(scores).logsumexp(0)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits))
