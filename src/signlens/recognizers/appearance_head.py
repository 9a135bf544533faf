"""A linear classifier of the hand network's embedding, which corrects an `ExemplarHead`'s similarities.

The embedding describes the pixels around a hand, so it still tells signs apart where the landmarks are wrong
or a second hand is missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.landmarks import NO_EMBEDDING
from signlens.core.model_file import Assets
from signlens.core.poses import PoseFrame

ASSET_PREFIX = "appearance."
SIMILARITY_WEIGHT = 0.4
NEUTRAL_SCORE = 0.4
"""The score that changes no similarity, as in input without pixels."""
MAX_CORRECTION = 0.04
"""The classifier knows only the taught signs, so a larger gain lifts untaught ones over the threshold."""


@dataclass(frozen=True, eq=False)
class AppearanceHead:
    mean: Floats
    """(EMBEDDING_SIZE,), as is `std`."""
    std: Floats
    weights: Floats
    """(EMBEDDING_SIZE + 1, labels), with the bias last. Labels that `--init` added have no column."""

    @classmethod
    def from_assets(cls, assets: Assets) -> "AppearanceHead | None":
        names = [ASSET_PREFIX + item.name for item in fields(cls)]
        return cls(*(assets[name] for name in names)) if names[0] in assets else None

    def to_assets(self) -> Assets:
        return {ASSET_PREFIX + item.name: getattr(self, item.name) for item in fields(self)}

    def compute_features(self, embeddings: Floats) -> Floats:
        """Return standardized unit vectors, each followed by 1."""
        vectors = (embeddings.astype(np.float32) - self.mean) / self.std
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
        return np.pad(vectors, ((0, 0), (0, 1)), constant_values=1)

    def compute_corrections(self, frames: Sequence[PoseFrame], starts: Floats, ends: Floats) -> Floats:
        """Return (N, labels) to add to the similarities of N segments of `frames`, given in seconds."""
        rows = [
            (frame.timestamp, hand.embedding)
            for frame in frames
            for hand in frame.hands
            if hand.embedding is not NO_EMBEDDING
        ]
        if not rows:
            return np.zeros((len(starts), self.weights.shape[1]), np.float32)
        timestamps, embeddings = map(np.array, zip(*rows, strict=True))
        scores = self.compute_features(embeddings) @ self.weights - NEUTRAL_SCORE
        is_inside = (timestamps >= starts[:, np.newaxis]) & (timestamps <= ends[:, np.newaxis])
        corrections: Floats = is_inside @ scores / is_inside.sum(axis=1, keepdims=True).clip(1)
        return (SIMILARITY_WEIGHT * corrections).clip(max=MAX_CORRECTION)
