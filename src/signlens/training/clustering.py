"""K-means, by which training summarizes many examples in a small model file."""

import numpy as np

from signlens.core.arrays import Floats, Ints

_ITERATION_COUNT = 8


def cluster_rows(rows: Floats, cluster_count: int) -> list[Ints]:
    """Return the row indices of at most `cluster_count` clusters, seeded by evenly spaced rows.

    Importing SciPy's or scikit-learn's k-means takes longer than fitting a small vocabulary does.
    """
    clusters: list[Ints] = list(np.linspace(0, len(rows) - 1, cluster_count).astype(int)[:, np.newaxis])
    for _ in range(_ITERATION_COUNT):
        centers = np.array([rows[members].mean(axis=0) for members in clusters])
        nearest = ((centers**2).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        clusters = [np.flatnonzero(nearest == index) for index in np.unique(nearest)]
    return clusters
