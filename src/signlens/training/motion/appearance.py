"""Fits an `AppearanceHead` by ridge regression, if it generalizes to unseen signers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Floats, Ints
from signlens.core.poses import POSE_FPS
from signlens.datasets.dataset import Example
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.recognizers.appearance_head import AppearanceHead
from signlens.training.instances import LabeledInstance

MIN_SIGNER_COUNT = 5
"""With fewer, the embedding learns the room and the skin along with the sign."""
MIN_LABEL_COUNT = 4
"""With fewer, an untaught sign gets a high score for one of them."""
MIN_VALIDATION_ACCURACY = 0.8
HANDS_PER_CLIP = 6
RIDGE = 1.0
_MAX_CLIP_COUNT = 2000


@dataclass(frozen=True, eq=False)
class AppearanceSamples:
    examples: list[Example]
    embeddings: Floats
    """(clips, HANDS_PER_CLIP, EMBEDDING_SIZE)."""
    class_indices: Ints
    label_count: int

    def fit_head(self, excluded_examples: Sequence[Example] = ()) -> AppearanceHead:
        excluded = set(excluded_examples)
        is_included = np.array([example not in excluded for example in self.examples])
        rows = np.concatenate(self.embeddings[is_included], dtype=np.float32)
        std = rows.std(axis=0)
        head = AppearanceHead(rows.mean(axis=0), std + 0.3 * std.mean(), np.zeros(0))
        features = head.compute_features(rows)
        targets = np.eye(self.label_count, dtype=np.float32)[self.class_indices[is_included]]
        gram = features.T @ features + RIDGE * np.eye(features.shape[1], dtype=np.float32)
        return replace(head, weights=np.linalg.solve(gram, features.T @ targets.repeat(HANDS_PER_CLIP, 0)))


def select_appearance_samples(
    instances: Sequence[LabeledInstance], poses: Mapping[Example, ExtractedPoses], labels: Sequence[str]
) -> AppearanceSamples | None:
    """Return None unless each of `labels` has videos, and a head reads a third of the signers by the rest."""
    signs = [instance for instance in instances if instance.label in labels]
    if any(not sign.clip or poses[sign.example].sequence.embeddings is None for sign in signs):
        return None
    signs = signs[:: 1 + len(signs) // _MAX_CLIP_COUNT]
    signers = sorted({sign.example.signer or "" for sign in signs})
    if len(signers) < MIN_SIGNER_COUNT or len({sign.label for sign in signs}) < MIN_LABEL_COUNT:
        return None
    samples = AppearanceSamples(
        [sign.example for sign in signs],
        np.array([_sample_embeddings(sign, poses[sign.example]) for sign in signs]),
        np.array([labels.index(sign.label) for sign in signs]),
        len(labels),
    )
    indices = [index for index, sign in enumerate(signs) if (sign.example.signer or "") in signers[::3]]
    head = samples.fit_head([samples.examples[index] for index in indices])
    scores = [
        head.compute_features(samples.embeddings[index]).mean(axis=0) @ head.weights for index in indices
    ]
    accuracy = np.mean(np.argmax(scores, axis=1) == samples.class_indices[indices])
    return samples if accuracy >= MIN_VALIDATION_ACCURACY else None


def _sample_embeddings(instance: LabeledInstance, poses: ExtractedPoses) -> Floats:
    """Return the embeddings of HANDS_PER_CLIP hands, evenly spaced over the sign."""
    sequence, clip = poses.sequence, instance.clip
    assert clip and sequence.embeddings is not None
    positions = sequence.timestamps[:, np.newaxis] * POSE_FPS
    is_used = sequence.is_present & (positions >= clip.start - 1) & (positions <= clip.stop)
    embeddings: Floats = sequence.embeddings[is_used if is_used.any() else sequence.is_present]
    return embeddings.take(np.linspace(0, len(embeddings) - 1, HANDS_PER_CLIP).round().astype(int), axis=0)
