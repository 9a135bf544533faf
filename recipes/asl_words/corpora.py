"""The landmark corpora as training clips."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.pose_windows import State
from signlens.training.pose_encoder.clips import TrainingClip, create_clip

# The corpora give face mesh points and the tracker a BlazeFace box.
# These two constants were measured on videos of the same words.
FACE_WIDTH_IN_EYE_DISTANCES = 1.8
NOSE_TO_FACE_CENTER = 0.06  # down, in face widths
DEPTH_RATIO = 0.26
"""The tracker's median standard deviation of a hand's z, over that of its x and y."""


@dataclass(frozen=True, eq=False)
class CorpusClip:
    clip: TrainingClip
    labels: tuple[str, ...]
    """The clip's label, then other labels that the corpus gave the same recording."""
    variant: int = 0
    split: str = "train"

    @property
    def class_keys(self) -> list[tuple[str, int]]:
        """The label and variant of each class that the clip shows."""
        if self.clip.state == State.BACKGROUND:
            return []
        return [(self.labels[0], self.variant), *((label, 0) for label in self.labels[1:])]


def load_wlasl(data_directory: Path) -> list[CorpusClip]:
    with np.load(data_directory / "word-landmarks" / "wlasl2000.npz") as file:
        corpus = dict(file)
    entries = []
    for index, clip in _convert_clips(corpus):
        labels = (str(corpus["labels"][index]), *filter(None, str(corpus["also_labels"][index]).split("|")))
        state = State.FINGERSPELLING if all(len(label) == 1 for label in labels) else State.SIGN
        clip = replace(clip, signer=str(corpus["signers"][index]), state=state)
        entries.append(
            CorpusClip(clip, labels, int(corpus["variations"][index]), str(corpus["splits"][index]))
        )
    return entries


def load_webcam_words(data_directory: Path) -> list[CorpusClip]:
    """Labels are `repository/label`, since nobody checked that two repositories make a word alike."""
    with np.load(data_directory / "word-landmarks" / "webcam-words.npz") as file:
        corpus = dict(file)
    corpus["hands"] = corpus["hands"].astype(np.float32)
    frame_signers = corpus["signers"].repeat(corpus["lengths"])
    for signer in np.unique(corpus["signers"]):  # one source has an older hand model's depth scale
        is_own = frame_signers == signer
        corpus["hands"][is_own, ..., 2] *= DEPTH_RATIO / measure_depth_ratio(corpus["hands"][is_own][::10])
    entries = []
    for index, clip in _convert_clips(corpus):
        signer, label = str(corpus["signers"][index]), str(corpus["labels"][index])
        state = State.BACKGROUND if label == "_none" else State.SIGN
        entries.append(
            CorpusClip(replace(clip, signer=signer, state=state), (f"{signer.split('/')[0]}/{label}",))
        )
    return entries


def measure_depth_ratio(hands: Floats) -> float:
    """See DEPTH_RATIO. `hands` is (..., 21, 3)."""
    variances = hands.var(axis=-2)
    return float(np.nanmedian(np.sqrt(variances[..., 2] / (variances[..., :2].sum(axis=-1) + 1e-12))))


def _convert_clips(corpus: dict[str, np.ndarray]) -> list[tuple[int, TrainingClip]]:
    """Each clip that has hands, with its index in the corpus."""
    noses, _, right_eyes, left_eyes = corpus["face"][..., :2].astype(np.float32).swapaxes(0, 1)
    widths = FACE_WIDTH_IN_EYE_DISTANCES * np.linalg.norm(right_eyes - left_eyes, axis=-1)
    faces = np.column_stack([noses[:, 0], noses[:, 1] + NOSE_TO_FACE_CENTER * widths, widths])
    sequences = np.split(corpus["hands"][:, ::-1], corpus["lengths"].cumsum()[:-1])
    return [
        (index, clip) for index, hands in enumerate(sequences) if (clip := create_clip(hands, faces[index]))
    ]
