"""Renders the warped and colour-jittered tiles of a batch: with OpenCV on a CPU, or batched on a GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from signlens.core.arrays import RgbImage
from signlens.training.devices import move_batch

TILES_PER_IMAGE = 4


class Tiles(NamedTuple):
    """Arrays or tensors with one row for each tile, and TILES_PER_IMAGE consecutive rows for each image.

    An image's tiles are its top left, top right, bottom left and bottom right. Without a mosaic the first
    covers the image, and the others are empty.
    """

    source_indices: Any
    regions: Any
    """(tiles, 4): xyxy in the output image."""
    inverse_matrices: Any
    """(tiles, 2, 3): from pixel indices of the tile to those of its source."""
    replicates_border: Any
    """Otherwise the area outside the source is black."""
    hue_shifts: Any
    """As a fraction of the colour circle."""
    saturation_gains: Any
    value_tables: Any
    """(tiles, 256) uint8: a lookup table for the V of HSV."""
    tone_tables: Any
    """(tiles, 256, 3) uint8: a lookup table for each of R, G and B, applied last."""


def render_tiles_on_cpu(sources: Sequence[RgbImage], tiles: Tiles, size: int) -> Tensor:
    """Return uint8 images (batch, size, size, 3)."""
    images = np.empty((len(tiles.regions) // TILES_PER_IMAGE, size, size, 3), np.uint8)
    levels = np.arange(256)
    for index, tile in enumerate(map(Tiles._make, zip(*tiles, strict=True))):
        x1, y1, x2, y2 = tile.regions.tolist()
        if x1 == x2 or y1 == y2:
            continue
        warped = cv2.warpAffine(
            sources[tile.source_indices],
            tile.inverse_matrices,
            (x2 - x1, y2 - y1),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE if tile.replicates_border else cv2.BORDER_CONSTANT,
        )
        hues = (levels + round(180 * float(tile.hue_shifts))) % 180
        table = np.dstack([hues, levels * tile.saturation_gains, tile.value_tables]).clip(0, 255)
        hsv = cv2.LUT(cv2.cvtColor(warped, cv2.COLOR_RGB2HSV), table.astype(np.uint8))
        rgb = cv2.LUT(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), tile.tone_tables[np.newaxis])
        images[index // TILES_PER_IMAGE, y1:y2, x1:x2] = rgb
    return torch.from_numpy(images)


class DeviceTileRenderer:
    """Keeps the source images on `device`, and renders a batch there without waiting for the device."""

    def __init__(self, sources: Sequence[RgbImage], device: torch.device) -> None:
        self._device = device
        sizes = np.array([source.shape[1::-1] for source in sources])
        pixel_counts = sizes.prod(axis=1)
        self._sizes = torch.tensor(sizes, dtype=torch.float32, device=device)
        self._offsets = torch.tensor(pixel_counts.cumsum() - pixel_counts, device=device)
        self._pixels = torch.from_numpy(np.concatenate([image.reshape(-1, 3) for image in sources])).to(
            device
        )
        self._channels = torch.arange(3, device=device)

    def render_tiles(self, tiles: Tiles, size: int) -> Tensor:
        """Return the result of `render_tiles_on_cpu`, to within rounding."""
        tiles = move_batch(tiles, self._device)
        positions = torch.arange(size, device=self._device)
        x, y = positions, positions[:, None]
        mosaic_centers = tiles.regions[::TILES_PER_IMAGE, None, None, 2:]
        first_tiles = torch.arange(0, len(tiles.regions), TILES_PER_IMAGE, device=self._device)[:, None, None]
        tile_indices = first_tiles + (x >= mosaic_centers[..., 0]) + 2 * (y >= mosaic_centers[..., 1])
        rgb = self._jitter_hsv(self._sample_bilinear(tiles, tile_indices, x, y), tiles, tile_indices)
        images: Tensor = tiles.tone_tables[tile_indices[..., None], rgb.round_().long(), self._channels]
        return images

    def _sample_bilinear(self, tiles: Tiles, tile_indices: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """`grid_sample` would need a float copy of the sources, padded to one size."""
        linear = tiles.inverse_matrices[..., :2]
        translations = tiles.inverse_matrices[..., 2] - (linear * tiles.regions[:, None, :2]).sum(-1)
        replicates_border = tiles.replicates_border[tile_indices]
        sizes = self._sizes[tiles.source_indices]
        neighbours = []
        for axis in range(2):
            position = translations[:, axis][tile_indices]
            position += linear[:, axis, 0][tile_indices] * x + linear[:, axis, 1][tile_indices] * y
            first = position.floor()
            indices = torch.stack([first, first + 1])
            clipped = torch.minimum(indices.clamp(min=0), (sizes[:, axis] - 1)[tile_indices])
            weights = (1 - (position - indices).abs()) * ((clipped == indices) | replicates_border)
            neighbours.append((clipped.long(), weights))
        (columns, column_weights), (rows, row_weights) = neighbours
        row_offsets = self._offsets[tiles.source_indices][tile_indices]
        row_offsets = row_offsets + rows * sizes[:, 0].long()[tile_indices]
        rgb = torch.zeros(*tile_indices.shape, 3, device=self._device)
        for row, column in (0, 0), (0, 1), (1, 0), (1, 1):
            weights = row_weights[row] * column_weights[column]
            pixel_indices = row_offsets[row] + columns[column]
            rgb.addcmul_(self._pixels[pixel_indices[..., None], self._channels], weights[..., None])
        return rgb

    def _jitter_hsv(self, rgb: Tensor, tiles: Tiles, tile_indices: Tensor) -> Tensor:
        red, green, blue = rgb.unbind(-1)
        value = torch.maximum(torch.maximum(red, green), blue)
        chroma = (value - torch.minimum(torch.minimum(red, green), blue)).clamp_(min=1e-3)
        # In sixths of the colour circle
        hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        hue = torch.where(value == red, green - blue, hue) / chroma + (6 * tiles.hue_shifts)[tile_indices]
        saturation = (chroma / value.clamp(min=1e-3) * tiles.saturation_gains[tile_indices]).clamp_(max=1)
        saturation *= value > 0
        new_value = tiles.value_tables[tile_indices, value.round().long().clamp_(max=255)].float()
        phases = (hue[..., None] + (5 - 2 * self._channels)).remainder_(6)
        ramps = (2 - phases.sub_(2).abs_()).clamp_(0, 1)
        return torch.addcmul(new_value[..., None], ramps, (new_value * saturation)[..., None], value=-1)
