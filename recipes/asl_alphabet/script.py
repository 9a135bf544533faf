"""The input and the output of a synthetic signer.

Times are in seconds and lengths in palm lengths, for a right hand as the camera sees it, y down.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from recipes.asl_alphabet.animation import (
    Keyframe,
)
from recipes.asl_alphabet.poses import LabeledPoses
from signlens.core.arrays import Floats


@dataclass(frozen=True)
class Clip:
    """A recording of other signing, reduced to its more active hand."""

    times: Floats
    points: Floats
    """(frames, 21, 3)."""
    other_hand: Floats
    """(frames, 2), NaN where absent."""


@dataclass(frozen=True)
class Corpus:
    letters: LabeledPoses
    variants: LabeledPoses
    rest_poses: Floats
    """(n, 21, 3): real hands that are no letter."""
    stroke_clips: dict[str, list[Floats]]
    other_signing: list[list[Clip]]
    """By source."""

    @cached_property
    def poses_by_signer(self) -> list[dict[str, Floats]]:
        signers = self.letters.signers
        return [_group_by_label(self.letters[signers == signer]) for signer in np.unique(signers)]

    @cached_property
    def variant_poses(self) -> dict[str, Floats]:
        return _group_by_label(self.variants)


@dataclass(frozen=True)
class Letter:
    label: str
    start: float
    end: float
    """The hold's span. Both are a stroke's end."""
    is_stroke_onset: bool = False


@dataclass
class Script:
    keyframes: list[Keyframe] = field(default_factory=list)
    words: list[list[Letter]] = field(default_factory=list)
    other_signing_spans: list[tuple[float, float]] = field(default_factory=list)


def _group_by_label(samples: LabeledPoses) -> dict[str, Floats]:
    return {label: samples.poses[samples.labels == label] for label in np.unique(samples.labels).tolist()}
