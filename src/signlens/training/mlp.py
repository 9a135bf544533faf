"""Trains an `Mlp` in NumPy, so that teaching needs no torch.

scikit-learn's MLP lacks dropout, soft targets and fresh augmentation for each batch, and accuracy on unseen
signers depends on those.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats, softmax
from signlens.core.mlp import Mlp

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.05
WARMUP_STEPS = 30
_BATCHES_PER_SAMPLE = 8  # augmentation is vectorized, so it is cheaper for several batches at once

BatchSampler = Callable[[int], tuple[Floats, Floats]]
"""Maps a row count to random features (rows, inputs) and their target probabilities (rows, classes)."""


def train_mlp(
    sample_batch: BatchSampler,
    rng: Generator,
    *,
    hidden_sizes: tuple[int, ...],
    step_count: int,
    batch_size: int = 256,
    dropout: float = 0.2,
    input_noise: float = 0.1,
    input_gains: Floats | None = None,
    initial_mlp: Mlp | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Mlp:
    """Minimize cross-entropy with AdamW and a cosine schedule.

    Inputs are standardized during training, and the standardization is folded into the first layer.
    `input_noise` is in standard deviations. `input_gains` multiply the last standardized inputs, which are
    then learnt first. `initial_mlp`, if given, is fine-tuned.
    """
    sample_size = _BATCHES_PER_SAMPLE * batch_size
    features, targets = sample_batch(sample_size)
    mean = features.mean(axis=0)
    std = features.std(axis=0)
    std += 0.05 * std.mean()
    if input_gains is not None:
        std[len(std) - len(input_gains) :] /= input_gains
    if initial_mlp:
        weights = [matrix.copy() for matrix in initial_mlp.weights]
        biases = [bias.copy() for bias in initial_mlp.biases]
        biases[0] += mean @ weights[0]
        weights[0] *= std[:, np.newaxis]
    else:
        layer_sizes = [features.shape[1], *hidden_sizes, targets.shape[1]]
        weights = [
            rng.standard_normal((fan_in, fan_out), np.float32) / math.sqrt(fan_in)
            for fan_in, fan_out in pairwise(layer_sizes)
        ]
        biases = [np.zeros(size, np.float32) for size in layer_sizes[1:]]
    optimizer = _AdamW(weights + biases)
    # Sampling noise costs more than a step, so each step takes a random slice of these pools.
    pool_size = sample_size + batch_size
    noise_pool = input_noise * rng.standard_normal((pool_size, features.shape[1]), np.float32)
    mask_pool = (rng.random((pool_size, max(hidden_sizes)), np.float32) > dropout) / np.float32(1 - dropout)

    for step in range(step_count):
        batch_index = step % _BATCHES_PER_SAMPLE
        if batch_index == 0:
            on_progress(step / step_count)
            if step:
                features, targets = sample_batch(sample_size)
            features = ((features - mean) / std).astype(np.float32, copy=False)
        rows = slice(batch_index * batch_size, (batch_index + 1) * batch_size)
        activations = [features[rows] + noise_pool[rng.integers(sample_size) :][:batch_size]]
        for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
            mask = mask_pool[rng.integers(sample_size) :][:batch_size, : len(bias)]
            activations.append(np.maximum(activations[-1] @ matrix + bias, 0) * mask)
        probabilities = softmax(activations[-1] @ weights[-1] + biases[-1])
        smoothed_targets = (1 - LABEL_SMOOTHING) * targets[rows] + LABEL_SMOOTHING / targets.shape[1]
        output_gradient = ((probabilities - smoothed_targets) / batch_size).astype(np.float32, copy=False)
        schedule = min(1, (step + 1) / WARMUP_STEPS) * (1 + math.cos(math.pi * step / step_count)) / 2
        optimizer.apply_gradients(
            _backpropagate(output_gradient, activations, weights, dropout), LEARNING_RATE * schedule
        )

    biases[0] = (biases[0] - (mean / std) @ weights[0]).astype(np.float32)
    weights[0] = (weights[0] / std[:, np.newaxis]).astype(np.float32)
    return Mlp(tuple(weights), tuple(biases))


def _backpropagate(
    gradient: Floats, activations: list[Floats], weights: list[Floats], dropout: float
) -> list[Floats]:
    """Return the gradients of all weight matrices, then of all biases, given that of the logits."""
    weight_gradients: list[Floats] = []
    bias_gradients: list[Floats] = []
    for layer_index in reversed(range(len(weights))):
        weight_gradients.insert(0, activations[layer_index].T @ gradient)
        bias_gradients.insert(0, gradient.sum(axis=0))
        if layer_index:
            is_active = activations[layer_index] > 0
            gradient = (gradient @ weights[layer_index].T) * is_active / np.float32(1 - dropout)
    return weight_gradients + bias_gradients


class _AdamW:
    """Updates `parameters` in place, with betas 0.9 and 0.99."""

    def __init__(self, parameters: list[Floats]) -> None:
        self._parameters = parameters
        self._moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
        self._step_count = 0

    def apply_gradients(self, gradients: list[Floats], learning_rate: float) -> None:
        self._step_count += 1
        step_size = learning_rate * math.sqrt(1 - 0.99**self._step_count)
        for parameter, gradient, (first_moment, second_moment) in zip(
            self._parameters, gradients, self._moments, strict=True
        ):
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient * gradient - second_moment)
            parameter *= 1 - learning_rate * WEIGHT_DECAY
            parameter -= step_size * first_moment / (np.sqrt(second_moment) + 1e-8)
