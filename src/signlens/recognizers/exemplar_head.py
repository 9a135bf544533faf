"""An open-set classifier of segment descriptors, by cosine similarity to each label's examples."""

from dataclasses import dataclass, fields

import numpy as np

from signlens.core.arrays import Floats, Ints, sigmoid, softmax
from signlens.core.model_file import Assets

BACKGROUND_CLASS = -1
"""In `ExemplarSet.class_indices`. It does not change when labels are added."""
DEFAULT_THRESHOLD = 0.3
COVARIANCE_SHRINKAGE = 0.015  # the fraction of the trace that is added to the diagonal
NEAREST_EXEMPLAR_WEIGHT = 0.7
BACKGROUND_MARGIN = 0.08
"""By which a background exemplar must be nearer than a sign."""
NEAR_MISS_MARGIN = 0.1
NEAR_MISS_COST = 1.5
"""Times the amount by which a sign's lead over the background is under the margin; it lowers the score."""
COHORT_NEIGHBOR_COUNT = 12
COHORT_WEIGHT = 0.5
LABEL_TEMPERATURE = 0.025
REJECTION_TEMPERATURE = 0.04
_ASSET_PREFIX = "exemplars."
_ABSENT_SIMILARITY = -10


@dataclass(frozen=True, eq=False)
class ExemplarSet:
    """The stored state of a `ExemplarHead`. D is the descriptor size."""

    descriptors: Floats
    """(N, D): the mean descriptor of an example's augmented views, or of a cluster of examples."""
    class_indices: Ints
    """(N,): label indices or BACKGROUND_CLASS."""
    covariance: Floats
    """(D, D): within classes."""
    cohort: Floats
    """(C, D): descriptors of other signing."""

    @classmethod
    def from_assets(cls, assets: Assets) -> "ExemplarSet":
        return cls(*(assets[_ASSET_PREFIX + item.name] for item in fields(cls)))

    def to_assets(self) -> Assets:
        return {_ASSET_PREFIX + item.name: getattr(self, item.name) for item in fields(self)}


class ExemplarHead:
    """Descriptors are centered on the cohort and whitened by the within-class covariance.

    A label's similarity is a weighted mean of the cosines with its nearest exemplar and its centroid.
    Part of the cosine with the nearest cohort members is subtracted, because a common gesture is near
    everything. This is adaptive test normalization, as in speaker verification.
    """

    def __init__(self, exemplar_set: ExemplarSet, label_count: int, min_similarity: float) -> None:
        """A segment with `min_similarity` to one label gets a score of DEFAULT_THRESHOLD."""
        self._class_count = label_count + 1
        self._midpoint = min_similarity + REJECTION_TEMPERATURE * float(np.log(1 / DEFAULT_THRESHOLD - 1))
        covariance = exemplar_set.covariance
        ridge = COVARIANCE_SHRINKAGE * np.trace(covariance) * np.eye(len(covariance), dtype=np.float32)
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T
        self._center = exemplar_set.cohort.mean(axis=0, dtype=np.float32)
        self._cohort = self.project_descriptors(exemplar_set.cohort)

        order = np.argsort(exemplar_set.class_indices, kind="stable")
        exemplars = exemplar_set.descriptors[order].astype(np.float32)
        self._class_indices, self._first_rows, counts = np.unique(
            exemplar_set.class_indices[order], return_index=True, return_counts=True
        )
        if self._class_indices[0] < BACKGROUND_CLASS or self._class_indices[-1] >= label_count:
            raise ValueError("an exemplar's class index is out of range")
        self._exemplars = self.project_descriptors(exemplars)
        self._centroids = self.project_descriptors(
            np.add.reduceat(exemplars, self._first_rows) / counts[:, None]
        )

    def project_descriptors(self, descriptors: Floats) -> Floats:
        """Return whitened unit vectors (N, D)."""
        vectors = (descriptors.astype(np.float32) - self._center) @ self._whitening
        unit_vectors: Floats = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)
        return unit_vectors

    def compute_similarities(self, descriptors: Floats) -> Floats:
        """Return (N, labels + 1), with the background last. A class without exemplars scores very low."""
        queries = self.project_descriptors(descriptors)
        nearest = np.maximum.reduceat(queries @ self._exemplars.T, self._first_rows, axis=1)
        cosines = NEAREST_EXEMPLAR_WEIGHT * nearest + (1 - NEAREST_EXEMPLAR_WEIGHT) * (
            queries @ self._centroids.T
        )
        if self._class_indices[0] == BACKGROUND_CLASS:  # it is not one cluster, so its centroid means little
            cosines[:, 0] = nearest[:, 0] - BACKGROUND_MARGIN
        neighbors = np.partition(queries @ self._cohort.T, -COHORT_NEIGHBOR_COUNT)[:, -COHORT_NEIGHBOR_COUNT:]
        similarities = np.full_like(
            cosines, _ABSENT_SIMILARITY, np.float32, shape=(len(queries), self._class_count)
        )
        similarities[:, self._class_indices] = cosines - COHORT_WEIGHT * neighbors.mean(axis=1, keepdims=True)
        return similarities

    def find_similar_labels(self, min_cosine: float) -> list[tuple[int, int]]:
        """Return the pairs of label indices whose centroids have a higher cosine than `min_cosine`."""
        pairs = self._class_indices[np.argwhere(np.triu(self._centroids @ self._centroids.T, 1) > min_cosine)]
        return [(first, second) for first, second in pairs.tolist() if first != BACKGROUND_CLASS]

    def compute_probabilities(self, similarities: Floats) -> Floats:
        """Return (N, labels + 1) that sum to 1."""
        probabilities = softmax(similarities / LABEL_TEMPERATURE)
        best = similarities[:, :-1].max(axis=1, keepdims=True)
        penalties = NEAR_MISS_COST * (similarities[:, -1:] + NEAR_MISS_MARGIN - best).clip(0)
        probabilities *= sigmoid((best - penalties - self._midpoint) / REJECTION_TEMPERATURE)
        probabilities[:, -1] = 1 - probabilities[:, :-1].sum(axis=1)
        return probabilities
