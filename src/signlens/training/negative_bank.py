"""Real signing and resting hands that ship with signlens, as examples of what is not a user's sign."""

import functools
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.model_file import load_shared_asset
from signlens.core.poses import PoseSequence

BANK_NAME = "negative-bank-1"


@dataclass(frozen=True, eq=False)
class NegativeBank:
    """The validation parts are only scored. They come from signs that the encoder was not trained on."""

    clips: list[PoseSequence]
    """At POSE_FPS, each trimmed to its sign."""
    validation_clips: list[PoseSequence]
    poses: Floats
    """(N, 21, 3): normalized still hands."""
    validation_poses: Floats


@functools.cache
def load_negative_bank() -> NegativeBank:
    assets, _ = load_shared_asset(f"{BANK_NAME}.safetensors")

    def get_array(name: str) -> Floats:
        return assets[f"{BANK_NAME}.{name}"].astype(np.float32)

    def get_clips(prefix: str) -> list[PoseSequence]:
        boundaries = assets[f"{BANK_NAME}.{prefix}.lengths"].cumsum()[:-1]
        points, faces = (np.split(get_array(f"{prefix}.{name}"), boundaries) for name in ("points", "faces"))
        return [
            PoseSequence.from_points(hands, faces=face) for hands, face in zip(points, faces, strict=True)
        ]

    return NegativeBank(
        get_clips("clips"), get_clips("validation_clips"), get_array("poses"), get_array("validation_poses")
    )
