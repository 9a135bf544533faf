"""The decoded forms of every source."""

from collections.abc import Generator
from dataclasses import dataclass

from signlens.core.arrays import Box, RgbImage
from signlens.core.errors import SignlensError

MAX_PHOTO_PIXELS = 260_000_000
MAX_FRAME_PIXELS = 40_000_000  # 8K video has 33 million


@dataclass(frozen=True, slots=True, eq=False)
class Photo:
    image: RgbImage
    scale: float = 1.0
    """The original size divided by the size of `image`."""

    def map_to_original_size(self, box: Box) -> Box:
        """Map `box` (x1, y1, x2, y2) from pixels of `image` to pixels of the original."""
        width, height = self.original_size
        x1, y1, x2, y2 = (coordinate * self.scale for coordinate in box)
        return min(x1, width), min(y1, height), min(x2, width), min(y2, height)

    @property
    def original_size(self) -> tuple[int, int]:
        """Width and height."""
        return round(self.image.shape[1] * self.scale), round(self.image.shape[0] * self.scale)


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    image: RgbImage
    timestamp: float


@dataclass(frozen=True, slots=True)
class Video:
    frames: Generator[Frame, None, None]
    duration: float | None
    """In seconds; None if the source does not state it."""


def validate_size(name: str, width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise SignlensError(
            f"{name}: {width}x{height} pixels is over the limit of {max_pixels // 10**6} megapixels"
        )
