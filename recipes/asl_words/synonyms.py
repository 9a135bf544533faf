"""Groups the glosses that have the same sign."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from recipes.asl_words.corpora import CorpusClip
from signlens.core.arrays import Floats

MIN_SIMILARITY = 0.62


def find_synonyms(
    glosses: Sequence[str], prototypes: Floats, entries: Sequence[CorpusClip]
) -> dict[str, list[str]]:
    """Map each gloss to the others in its group. `prototypes` (glosses, D) are unit vectors.

    Two glosses have the same sign if a dictionary showed one recording for both, and their prototypes are
    similar. Complete linkage requires that of every pair in a group, so near synonyms do not form chains.
    """
    index_by_gloss = {gloss: index for index, gloss in enumerate(glosses)}
    is_shared = np.zeros((len(glosses), len(glosses)), bool)
    for entry in entries:
        for first, second in itertools.permutations(entry.labels, 2):
            is_shared[index_by_gloss[first], index_by_gloss[second]] = True
    distances = squareform((1 - is_shared * (prototypes @ prototypes.T)).clip(min=0), checks=False)
    groups = fcluster(linkage(distances, "complete"), 1 - MIN_SIMILARITY, "distance")
    return {
        gloss: [glosses[other] for other in np.flatnonzero(groups == groups[index]) if other != index]
        for index, gloss in enumerate(glosses)
    }
