"""Trains the sequence network with CTC on synthetic spelling."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from threading import Thread
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from recipes.asl_alphabet.animation import FPS, sample_smooth_noise
from recipes.asl_alphabet.classifier import compute_logits
from recipes.asl_alphabet.script import Corpus, Script
from recipes.asl_alphabet.sources import STATIC_LETTERS
from recipes.asl_alphabet.synthesis import synthesize_sequence
from signlens.core.arrays import Floats, sigmoid, softmax
from signlens.core.mlp import Mlp
from signlens.evaluation.metrics import compute_error_rate
from signlens.networks.spelling import HISTORY_LENGTH, SpellingNetwork, compute_sequence_features
from signlens.training.loop import EpochContext, LoopConfig, TrainingLoop
from signlens.training.muon import Muon

FRAME_COUNT = 320
TAIL_LENGTH = 16  # frames without a hand at the end, as when a stream finishes
MAX_LETTERS = 72
STROKE_TOKENS = {"J": 1, "Z": 2}
FIRST_LABEL_TOKEN = 3
# In frames. A letter must be emitted between MIN_DELAY after its hold starts and MAX_DELAY after it ends,
# where at most MAX_WAIT frames of the hold count. This bounds the latency, and speeds up training.
MIN_DELAY = 6
MAX_DELAY = 12
MAX_WAIT = 24
DELAY_PENALTY = 0.01  # in nats a frame
MASKED_LOG_PROBABILITY = -40.0
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1


class Examples(NamedTuple):
    """Axis 0 is the sequence. The first two are the inputs of `SpellingNetwork.run_layers`."""

    features: Tensor
    probabilities: Tensor
    tokens: Tensor
    """(sequences, MAX_LETTERS), padded with 0."""
    windows: Tensor
    """(sequences, MAX_LETTERS, 2): the first and last frame in which each token may be emitted."""
    is_spelling: Tensor
    """(sequences, FRAME_COUNT): 1, 0, or -1 where either answer is acceptable."""


def generate_examples(corpus: Corpus, mlp: Mlp, count: int, rng: Generator) -> list[np.ndarray]:
    """Return the fields of `Examples`. `mlp` classifies STATIC_LETTERS, and has not seen `corpus`."""
    labels = STATIC_LETTERS
    rows = []
    for _ in range(count):
        animation, script = synthesize_sequence(corpus, FRAME_COUNT, rng)
        is_visible = animation.is_visible & (np.arange(FRAME_COUNT) < FRAME_COUNT - TAIL_LENGTH)
        # The tracker takes some right hands for left ones, for a moment or throughout.
        is_flipped = sample_smooth_noise(FRAME_COUNT, 1, 0.3, rng)[:, 0] > rng.normal(2.2, 1.8)
        has_other = ~np.isnan(animation.other_hand[:, :1]) & is_visible[:, np.newaxis]
        probabilities = np.zeros((FRAME_COUNT, len(labels)))
        if is_visible.any():
            probabilities[is_visible] = _perturb_calibration(
                compute_logits(mlp, animation.points[is_visible]), rng
            )
        inputs = [
            animation.points[..., :2] * is_visible[:, np.newaxis, np.newaxis],
            np.where(is_flipped, -1, 1) * is_visible,
            np.hstack([np.nan_to_num(animation.other_hand) * has_other, has_other]),
            probabilities,
        ]
        features = compute_sequence_features(*(torch.tensor(values[np.newaxis]).float() for values in inputs))
        padded = np.pad(probabilities, ((HISTORY_LENGTH, 0), (0, 0))).astype(np.float16)
        rows.append((features[0].half().numpy(), padded, *_build_targets(script, labels)))
    return [np.stack(column) for column in zip(*rows, strict=True)]


class ExamplePool:
    """Holds up to `capacity` sequences on `device`. A thread adds `parts` while training runs."""

    def __init__(self, parts: Iterator[list[np.ndarray]], capacity: int, device: torch.device) -> None:
        first_part = next(parts)
        columns = (torch.from_numpy(column) for column in first_part)
        self._examples = Examples(
            *(column.new_zeros((capacity, *column.shape[1:]), device=device) for column in columns)
        )
        self._capacity = capacity
        self._device = device
        self.added_count = 0
        self._add_parts([first_part])
        Thread(target=self._add_parts, args=(parts,), daemon=True).start()

    def sample_batch(self, batch_size: int) -> tuple[Tensor, ...]:
        rows = torch.randint(self.added_count, (batch_size,), device=self._device)
        return tuple(column[rows] for column in self._examples)

    def _add_parts(self, parts: Iterable[list[np.ndarray]]) -> None:
        for part in parts:
            if self.added_count + len(part[0]) > self._capacity:
                return
            for column, values in zip(self._examples, part, strict=True):
                column[self.added_count : self.added_count + len(values)] = torch.from_numpy(values)
            self.added_count += len(part[0])


def train_network(
    network: SpellingNetwork, pool: ExamplePool, validation: Examples, config: LoopConfig, batch_size: int
) -> SpellingNetwork:
    matrices = [parameter for parameter in network.parameters() if parameter.ndim == 2]
    others = [parameter for parameter in network.parameters() if parameter.ndim != 2]
    optimizers = [
        Muon([{"params": matrices, "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}], torch.float32),
        torch.optim.AdamW(others, LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0.02),
    ]
    loop = TrainingLoop(network, optimizers, _SpellingTask(pool, validation, batch_size), config)
    trained = loop.run_training()
    print(f"{loop.state.progress.step_count} steps on {pool.added_count} sequences", flush=True)
    assert isinstance(trained, SpellingNetwork)
    return trained


class _SpellingTask:
    def __init__(self, pool: ExamplePool, validation: Examples, batch_size: int) -> None:
        self._pool = pool
        self._validation = validation
        self._batch_size = batch_size
        self._state: Tensor | None = None

    def iterate_batches(self, epoch: EpochContext) -> Iterator[tuple[Tensor, ...]]:
        while True:
            yield self._pool.sample_batch(self._batch_size)

    def compute_losses(self, network: nn.Module, batch: tuple[Tensor, ...]) -> dict[str, Tensor]:
        assert isinstance(network, SpellingNetwork)
        examples = Examples(*batch)
        state = torch.zeros(self._batch_size, network.recurrent_size, device=examples.features.device)
        if self._state is not None:
            # Half of the sequences continue another one, so that the state stays usable in a long stream.
            state[::2] = self._state[1::2]
        output = network.run_layers(examples.features.float(), examples.probabilities.float(), state)
        self._state = output.next_state.detach().float()

        spelling_losses = functional.binary_cross_entropy_with_logits(
            output.spelling_logit, examples.is_spelling.clamp(min=0).float(), reduction="none"
        )
        return {
            "CTC": compute_windowed_ctc_loss(
                output.log_probabilities, examples.tokens.long(), examples.windows
            ),
            "spelling": (spelling_losses * (examples.is_spelling >= 0)).mean(),
        }

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        """Return 1 less the CER of greedy decoding."""
        assert isinstance(network, SpellingNetwork)
        features, probabilities, tokens = self._validation[:3]
        state = torch.zeros(len(features), network.recurrent_size, device=features.device)
        best = network.run_layers(features.float(), probabilities.float(), state).log_probabilities.argmax(2)
        pairs = (
            ([token for token in expected if token], [token for token, _ in groupby(row) if token])
            for expected, row in zip(tokens.tolist(), best.tolist(), strict=True)
        )
        error_rate = compute_error_rate(pairs) or 0
        print(f"validation CER {error_rate:.4f} after {self._pool.added_count} sequences", flush=True)
        return {"accuracy": 1 - error_rate}


def compute_windowed_ctc_loss(log_probabilities: Tensor, tokens: Tensor, windows: Tensor) -> Tensor:
    """Return the CTC loss per token, over the alignments that emit each token within its window."""
    batch_size, frame_count, _ = log_probabilities.shape
    frames = torch.arange(frame_count, device=tokens.device)[:, None]
    first, last = windows[:, None, :, 0], windows[:, None, :, 1]
    priors = torch.where(
        (frames >= first) & (frames <= last), -DELAY_PENALTY * (frames - first), MASKED_LOG_PROBABILITY
    )
    mask = torch.full_like(log_probabilities, MASKED_LOG_PROBABILITY)
    mask.scatter_reduce_(2, tokens[:, None].expand_as(priors), priors, "amax")
    mask[..., 0] = 0
    masked = log_probabilities + mask
    token_counts = (tokens > 0).sum(dim=1)
    frame_counts = torch.full((batch_size,), frame_count)
    loss = functional.ctc_loss(
        masked.transpose(0, 1), tokens, frame_counts, token_counts, reduction="sum", zero_infinity=True
    )
    # torch's gradient includes that of a log-softmax, exp(input), which is wrong for masked input.
    correction = masked.exp().sum()
    return (loss - (correction - correction.detach())) / token_counts.sum().clamp(min=1)


def _perturb_calibration(logits: Floats, rng: Generator) -> Floats:
    """Vary the temperature and the rejection, since another alphabet's classifier has its own."""
    sign_probability = sigmoid(rng.normal(0, 0.8) - logits[:, -1:])
    return softmax(logits[:, :-1] / rng.lognormal(-0.1, 0.2)) * sign_probability


def _build_targets(script: Script, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    last_frame = FRAME_COUNT - TAIL_LENGTH - 1
    letters = [letter for word in script.words for letter in word if letter.start * FPS <= last_frame]
    tokens = np.zeros(MAX_LETTERS, np.int16)
    windows = np.zeros((MAX_LETTERS, 2), np.int16)
    for index, letter in enumerate(letters):
        start, end = round(letter.start * FPS), round(letter.end * FPS)
        if letter.label in STROKE_TOKENS:
            tokens[index] = STROKE_TOKENS[letter.label]
            windows[index] = start, start + MAX_DELAY
        else:
            tokens[index] = FIRST_LABEL_TOKEN + labels.index(letter.label)
            windows[index] = start + MIN_DELAY, min(end, start + MAX_WAIT) + MAX_DELAY

    times = np.arange(FRAME_COUNT) / FPS
    in_word = np.zeros(FRAME_COUNT, bool)
    in_other_signing = np.zeros(FRAME_COUNT, bool)
    for word in script.words:
        if word[0].start * FPS <= last_frame:
            in_word |= (times > word[0].start + 0.2) & (times < word[-1].end + 0.7)
    for start_time, end_time in script.other_signing_spans:
        in_other_signing |= (times > start_time + 0.3) & (times < end_time + 0.3)
    return tokens, windows, np.where(in_word == in_other_signing, -1, in_word).astype(np.int8)
