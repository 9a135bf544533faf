"""A multilayer perceptron (MLP) with ReLU activations. At this size NumPy is faster than the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Mlp:
    weights: tuple[Floats, ...]
    """(inputs, outputs) for each layer."""
    biases: tuple[Floats, ...]

    def __call__(self, features: Floats) -> Floats:
        """Return logits (..., classes) for `features` (..., inputs)."""
        activations: Floats = features.astype(np.float32, copy=False)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activations = np.maximum(activations @ weight + bias, 0)
        return activations @ self.weights[-1] + self.biases[-1]

    def to_assets(self, prefix: str) -> dict[str, Floats]:
        weights = {f"{prefix}.{layer}.weight": weight for layer, weight in enumerate(self.weights)}
        return weights | {f"{prefix}.{layer}.bias": bias for layer, bias in enumerate(self.biases)}

    @classmethod
    def from_assets(cls, assets: Mapping[str, Floats], prefix: str) -> "Mlp":
        """The result has no layers if no name in `assets` starts with `prefix`."""
        layers = range(sum(name.startswith(f"{prefix}.") for name in assets) // 2)
        return cls(
            tuple(assets[f"{prefix}.{layer}.weight"] for layer in layers),
            tuple(assets[f"{prefix}.{layer}.bias"] for layer in layers),
        )
