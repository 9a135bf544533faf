"""Hand landmarks over time, for data that has no images."""

import math
from dataclasses import dataclass, field

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.errors import SignlensError


@dataclass(frozen=True, eq=False)
class Clip:
    points: Floats = field(repr=False)
    """(frames, hands, 21, 3) as MediaPipe gives them, for one hand or two in any order; NaN for no hand.

    x, y and depth share one unit, such as pixels or image widths.
    """
    label: str = ""
    rate: float = 30
    """Frames per second."""
    signer: str | None = None
    split: str | None = None

    def __post_init__(self) -> None:
        points = np.asarray(self.points, np.float32)
        points = points[:, np.newaxis] if points.ndim == 3 else points
        if points.shape[1:] not in ((1, 21, 3), (2, 21, 3)) or not len(points):
            raise SignlensError(f"a clip's points must have the shape (frames, 2, 21, 3), got {points.shape}")
        if not 0 < self.rate < math.inf:
            raise SignlensError(
                f"a clip's rate must be a positive number of frames per second, got {self.rate}"
            )
        object.__setattr__(self, "points", points)
