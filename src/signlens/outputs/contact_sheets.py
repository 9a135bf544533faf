"""A grid of captioned thumbnails."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from signlens.core.arrays import RgbImage
from signlens.outputs.drawing import BLACK, WHITE, paste
from signlens.outputs.text_rendering import render_text

# In pixels.
TILE_SIZE = 160
_FONT_SIZE = 15
_TILE_GAP = 6


def render_tile(image: RgbImage) -> RgbImage:
    """Letterbox `image` to TILE_SIZE on white."""
    return np.asarray(ImageOps.pad(Image.fromarray(image), (TILE_SIZE, TILE_SIZE), color=WHITE))


def build_contact_sheet(tiles: Sequence[tuple[RgbImage, str]], columns: int = 8) -> RgbImage:
    """Arrange (image, caption) pairs in rows of `columns` tiles."""
    cell_width = TILE_SIZE + _TILE_GAP
    cell_height = TILE_SIZE + 2 * _FONT_SIZE + _TILE_GAP
    row_count = max(1, math.ceil(len(tiles) / columns))
    canvas = np.full((row_count * cell_height, columns * cell_width, 3), WHITE, np.uint8)
    for index, (image, caption) in enumerate(tiles):
        row_index, column_index = divmod(index, columns)
        x, y = column_index * cell_width, row_index * cell_height
        paste(canvas, render_tile(image), x, y)
        paste(canvas, render_text(caption, _FONT_SIZE, BLACK, WHITE)[:, :TILE_SIZE], x, y + TILE_SIZE)
    return canvas
