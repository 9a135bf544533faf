"""Labeled hand poses, and the nearest-neighbor search that aligns poses from different sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats, Ints

MIRROR = np.array([-1, 1, 1], np.float32)


@dataclass(frozen=True, eq=False)
class LabeledPoses:
    poses: Floats
    """(n, 21, 3): right hands, centered on the palm, in palm lengths."""
    labels: np.ndarray
    signers: np.ndarray

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: np.ndarray | slice) -> "LabeledPoses":
        return LabeledPoses(self.poses[rows], self.labels[rows], self.signers[rows])

    @classmethod
    def create(cls, poses: Floats, labels: np.ndarray | str, signers: np.ndarray | str) -> "LabeledPoses":
        return cls(poses.astype(np.float32), np.full(len(poses), labels), np.full(len(poses), signers))

    @classmethod
    def concatenate(cls, parts: Sequence["LabeledPoses"]) -> "LabeledPoses":
        return cls(
            np.concatenate([part.poses for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.signers for part in parts]),
        )

    def select_labels(self, labels: Sequence[str]) -> "LabeledPoses":
        return self[np.isin(self.labels, list(labels))]

    def compute_weights(self) -> Floats:
        """Return sampling weights that sum to 1 in each label, and are nearly equal for its signers."""
        label_indices = np.unique(self.labels, return_inverse=True)[1]
        cells = np.char.add(np.char.add(self.labels, "/"), self.signers)
        _, cell_indices, cell_sizes = np.unique(cells, return_inverse=True, return_counts=True)
        weights = cell_sizes[cell_indices] ** -0.8
        return weights / np.bincount(label_indices, weights)[label_indices]


def standardize_xy(poses: Floats) -> Floats:
    """Return x and y (n, 42), centered, with unit norm."""
    centered = (poses[..., :2] - poses[..., :2].mean(axis=1, keepdims=True)).reshape(len(poses), 42)
    return centered / np.linalg.norm(centered, axis=1, keepdims=True)


def find_neighbors(queries: LabeledPoses, references: LabeledPoses, count: int = 1) -> tuple[Floats, Ints]:
    """Return the distances and indices (n, count) of the nearest references with the same label, in 2-D."""
    distances = np.empty((len(queries), count), np.float32)
    indices = np.empty((len(queries), count), int)
    for label in np.unique(queries.labels):
        rows = queries.labels == label
        candidates = np.flatnonzero(references.labels == label)
        squared = 2 - 2 * standardize_xy(queries.poses[rows]) @ standardize_xy(references.poses[candidates]).T
        nearest = np.argpartition(squared, count, axis=1)[:, :count]
        distances[rows] = np.sqrt(np.take_along_axis(squared, nearest, axis=1).clip(0))
        indices[rows] = candidates[nearest]
    return distances, indices


def align_handedness(samples: LabeledPoses, references: LabeledPoses) -> tuple[LabeledPoses, Floats]:
    """Mirror each pose whose mirror image is nearer to `references`. Also return its distance (n,)."""
    mirrored = LabeledPoses(samples.poses * MIRROR, samples.labels, samples.signers)
    distances = find_neighbors(samples, references, 3)[0].mean(axis=1)
    mirrored_distances = find_neighbors(mirrored, references, 3)[0].mean(axis=1)
    poses = np.where((mirrored_distances < distances)[:, None, None], mirrored.poses, samples.poses)
    return LabeledPoses(poses, samples.labels, samples.signers), np.minimum(distances, mirrored_distances)
