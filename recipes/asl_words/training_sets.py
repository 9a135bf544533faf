"""The clips and classes that each encoder is trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from recipes.asl_words.corpora import CorpusClip, load_webcam_words
from recipes.asl_words.fingerspelling import synthesize_fingerspelling
from recipes.asl_words.handshapes import load_letter_pools
from signlens.training.pose_encoder.clips import TrainingClip, synthesize_idle_clips

SIGNER_FOLDS = (("0", "32", "41", "59"), ("6", "21", "37", "38"))
"""WLASL signers that the first stage of training does not see. Each fold has about a tenth of the clips."""


@dataclass(frozen=True)
class TrainingSet:
    clips: list[TrainingClip]
    classes: list[tuple[str, int]]
    """The label and variant of each class."""


def create_words_set(wlasl: Sequence[CorpusClip], data_directory: Path) -> TrainingSet:
    """WLASL's classes come first. A webcam clip of an ASL word joins that word's class."""
    rng = np.random.default_rng(0)
    glosses = {label for entry in wlasl for label in entry.labels}
    gloss_by_key = {gloss.replace(" ", ""): gloss for gloss in glosses}
    webcam = []
    for entry in load_webcam_words(data_directory):
        repository, label = entry.labels[0].split("/")
        is_asl = repository in ("Neat11", "Yashwanth-Karumanchi", "tamtridung", "traduttore")
        webcam.append(
            replace(entry, labels=(gloss_by_key[label],)) if is_asl and label in gloss_by_key else entry
        )
    classes = sorted({key for entry in wlasl for key in entry.class_keys})
    classes += sorted({key for entry in webcam for key in entry.class_keys} - set(classes))
    clips = assign_classes(wlasl, classes)
    total_weight = len(clips)
    letter_pools = load_letter_pools(data_directory)
    extra_clips = [
        *_scale_weights(assign_classes(webcam, classes, balance=True), 0.04 * total_weight),
        *_scale_weights(synthesize_fingerspelling(letter_pools, 3000, rng), 0.08 * total_weight),
        *_scale_weights(synthesize_idle_clips(clips, 1000, rng), 0.02 * total_weight),
    ]
    return TrainingSet([*clips, *extra_clips], classes)


def assign_classes(
    entries: Sequence[CorpusClip], classes: Sequence[tuple[str, int]], balance: bool = False
) -> list[TrainingClip]:
    """With `balance`, a signer's repetitions of a sign share one clip's weight: they are near copies."""
    index_by_key = {key: index for index, key in enumerate(classes)}
    counts = Counter((entry.clip.signer, entry.labels) for entry in entries)
    return [
        replace(
            entry.clip,
            class_indices=tuple(index_by_key[key] for key in entry.class_keys),
            sampling_weight=1 / counts[entry.clip.signer, entry.labels] if balance else 1,
        )
        for entry in entries
    ]


def _scale_weights(clips: Sequence[TrainingClip], total_weight: float) -> list[TrainingClip]:
    factor = total_weight / sum(clip.sampling_weight for clip in clips)
    return [replace(clip, sampling_weight=factor * clip.sampling_weight) for clip in clips]
