"""The training rows of a handshape classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from signlens.core.arrays import Floats, Ints
from signlens.core.landmarks import EMBEDDING_SIZE, Hand
from signlens.pose.features import CONTEXT_SIZE, compute_context_features, normalize_hand


@dataclass(frozen=True, eq=False)
class Samples:
    """One row for each hand."""

    poses: Floats
    """(n, 21, 3), as `normalize_hand` returns them."""
    embeddings: Floats
    """(n, EMBEDDING_SIZE), float16; all zero where only landmarks are known."""
    contexts: Floats
    """(n, CONTEXT_SIZE), as `compute_context_features` returns them."""
    labels: NDArray[np.str_]
    signers: NDArray[np.str_]
    """Sampling is balanced across the signers of each label."""

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> "Samples":
        return Samples(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def from_hands(cls, views: Sequence[Sequence[Hand]], label: str, signer: str) -> "Samples":
        """Each view holds one hand, or both hands of a two-handed sign."""
        pairs = [
            (hand, view[1 - index] if len(view) == 2 else None)
            for view in views
            for index, hand in enumerate(view)
        ]
        contexts = [compute_context_features(hand, partner) for hand, partner in pairs]
        return cls(
            np.array([normalize_hand(hand) for hand, _ in pairs], np.float32).reshape(-1, 21, 3),
            np.array([hand.embedding for hand, _ in pairs], np.float16).reshape(-1, EMBEDDING_SIZE),
            np.array(contexts, np.float32).reshape(-1, CONTEXT_SIZE),
            np.full(len(pairs), label),
            np.full(len(pairs), signer),
        )

    @classmethod
    def from_poses(cls, poses: Floats, labels: NDArray[np.str_] | str, signer: str) -> "Samples":
        count = len(poses)
        embeddings = np.zeros((count, EMBEDDING_SIZE), np.float16)
        contexts = np.zeros((count, CONTEXT_SIZE), np.float32)
        return cls(
            poses.astype(np.float32), embeddings, contexts, np.full(count, labels), np.full(count, signer)
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(
            *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls))
        )
