"""Detection augmentation, a batch at a time.

Parameters and boxes are computed in NumPy, so that only pixels are on the device and none is read back.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import interpolate

from signlens.core.arrays import Floats, Ints
from signlens.core.boxes import compute_areas
from signlens.training.detection.assigners import Targets
from signlens.training.detection.dataset import DetectionSample
from signlens.training.detection.settings import AugmentationSettings
from signlens.training.detection.tiles import TILES_PER_IMAGE, DeviceTileRenderer, Tiles, render_tiles_on_cpu

MIN_VISIBLE_FRACTION = 0.4  # of a box's area; a box with less is dropped
MAX_TRANSLATION = 0.1  # of the input size
ZOOM_OUT_PROBABILITY = 0.12  # of a box-centered crop, to simulate a distant signer
CUTOUT_FILL_VALUE = 114
MAX_GPU_MEMORY_FRACTION = 0.25  # for the source images; a larger data set is rendered on the CPU
_QUADRANTS = np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])
_LEVELS = np.arange(256, dtype=np.float32)
DetectionBatch = tuple[Tensor, Targets]
"""uint8 RGB images (batch, size, size, 3), and their boxes."""


class _PaddedBoxes(NamedTuple):
    boxes: Floats
    """(rows, slots, 4)."""
    class_indices: Ints
    """(rows, slots); -1 in an unused slot."""

    def filter_boxes(self, is_kept: np.ndarray) -> "_PaddedBoxes":
        return _PaddedBoxes(self.boxes, np.where(is_kept, self.class_indices, -1))

    def merge_boxes(self, other: "_PaddedBoxes") -> "_PaddedBoxes":
        boxes = np.hstack([self.boxes, other.boxes])
        return _PaddedBoxes(boxes, np.hstack([self.class_indices, other.class_indices]))

    def clip_to_regions(self, regions: Ints) -> "_PaddedBoxes":
        """Clip each row's boxes to its region, and drop those that lie mostly outside it."""
        boxes = self.boxes.clip(regions[:, None, [0, 1, 0, 1]], regions[:, None, [2, 3, 2, 3]])
        is_visible = compute_areas(boxes) > np.maximum(1, MIN_VISIBLE_FRACTION * compute_areas(self.boxes))
        return _PaddedBoxes(boxes, self.class_indices).filter_boxes(is_visible)

    def occlude_regions(self, regions: Ints) -> "_PaddedBoxes":
        """Drop the boxes that their row's region mostly covers."""
        covered_areas = compute_areas(self.clip_to_regions(regions).boxes)
        return self.filter_boxes(covered_areas <= (1 - MIN_VISIBLE_FRACTION) * compute_areas(self.boxes))


class DetectionAugmenter:
    """`flip_sensitive_classes` are never flipped, because a flip would turn them into another class."""

    def __init__(
        self,
        samples: Sequence[DetectionSample],
        settings: AugmentationSettings,
        flip_sensitive_classes: Collection[int] = (),
    ) -> None:
        self.samples = samples
        self.device = torch.device("cpu")
        self._settings = settings
        self._sources = [sample.image for sample in samples]
        self._renderer: DeviceTileRenderer | None = None
        self._source_sizes = np.array([image.shape[1::-1] for image in self._sources])
        self._box_counts = np.array([len(sample.boxes) for sample in samples])
        self._boxes = np.zeros((len(samples), max(1, self._box_counts.max()), 4))
        self._class_indices = np.full(self._boxes.shape[:2], -1)
        for index, sample in enumerate(samples):
            self._boxes[index, : len(sample.boxes)] = sample.boxes
            self._class_indices[index, : len(sample.boxes)] = sample.class_indices
        self._can_flip = np.isin(self._class_indices, list(flip_sensitive_classes)).sum(axis=1) == 0

    def move_to_device(self, device: torch.device) -> None:
        """Render on `device` from now on, if it is a CUDA device with memory for the source images."""
        if device.type != "cuda" or device == self.device:
            return
        max_bytes = MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        if sum(image.nbytes for image in self._sources) <= max_bytes:
            self._renderer = DeviceTileRenderer(self._sources, device)
            self.device = device

    def augment_batch(self, indices: Ints, rng: Generator, allow_mosaic: bool = True) -> DetectionBatch:
        """Return an `input_size` square for each of `indices`, on `device`. The targets are on the CPU."""
        size = self._settings.input_size
        tiles, boxes = self.sample_tiles(indices, rng, allow_mosaic)
        if self._renderer:
            images = self._renderer.render_tiles(tiles, size)
        else:
            images = render_tiles_on_cpu(self._sources, tiles, size)
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        self._add_blur_and_noise(images, rng, generator)
        boxes = self._erase_regions(images, self._mix_images(images, boxes, rng), rng, generator)
        image_indices, slots = np.nonzero(boxes.class_indices >= 0)
        targets = Targets(
            torch.tensor(image_indices),
            torch.tensor(boxes.boxes[image_indices, slots], dtype=torch.float32),
            torch.tensor(boxes.class_indices[image_indices, slots]),
        )
        return images, targets

    def sample_tiles(
        self, indices: Ints, rng: Generator, allow_mosaic: bool = True
    ) -> tuple[Tiles, _PaddedBoxes]:
        """Return the tiles of an image for each of `indices`, and the boxes of each image."""
        settings, size, image_count = self._settings, self._settings.input_size, len(indices)
        is_mosaic = rng.random(image_count) < settings.mosaic * allow_mosaic
        centers = np.where(is_mosaic[:, None], size * rng.uniform(0.3, 0.7, (image_count, 2)), size)
        centers = centers.astype(int)[:, None]
        corners = np.where(_QUADRANTS > 0, centers, 0), np.where(_QUADRANTS > 0, size, centers)
        regions = np.concatenate(corners, axis=2).reshape(-1, 4)
        source_indices = rng.integers(len(self.samples), size=len(regions))
        source_indices[::TILES_PER_IMAGE] = indices
        quadrants = (_QUADRANTS * is_mosaic[:, None, None]).reshape(-1, 2)
        tile_sizes = np.maximum(1, regions[:, 2:] - regions[:, :2])
        linear, translations = self._sample_affine(source_indices, tile_sizes, quadrants, rng)

        # A pixel's index refers to its center, and box coordinates to its corner.
        inverse = np.linalg.inv(linear)
        inverse_translations = inverse @ (0.5 - translations[..., None]) - 0.5
        tiles = Tiles(
            source_indices,
            regions,
            np.concatenate([inverse, inverse_translations], axis=2, dtype=np.float32),
            rng.random(len(regions)) < 0.5 * settings.box_centered_crop,
            settings.hue * rng.uniform(-1, 1, len(regions)).astype(np.float32),
            1 + settings.saturation * rng.uniform(-1, 1, len(regions)).astype(np.float32),
            self._sample_value_tables(source_indices, rng),
            self._sample_tone_tables(len(regions), rng),
        )
        boxes = _transform_boxes(self._boxes[source_indices], linear)
        boxes += np.tile(translations + regions[:, :2], 2)[:, None]
        boxes, class_indices = _PaddedBoxes(boxes, self._class_indices[source_indices]).clip_to_regions(
            regions
        )
        return tiles, _PaddedBoxes(boxes.reshape(image_count, -1, 4), class_indices.reshape(image_count, -1))

    def _sample_affine(
        self, source_indices: Ints, tile_sizes: Ints, quadrants: Ints, rng: Generator
    ) -> tuple[Floats, Floats]:
        """Return the linear parts (tiles, 2, 2) and translations (tiles, 2), from source to tile pixels.

        `quadrants` point away from a mosaic's center, and are 0 without a mosaic.
        """
        settings, count = self._settings, len(source_indices)
        source_sizes, box_counts = self._source_sizes[source_indices], self._box_counts[source_indices]
        linear = self._sample_linear_transforms(source_indices, rng)
        linear *= settings.input_size / source_sizes.max(axis=1)[:, None, None]

        has_focus = (box_counts > 0) & settings.box_centered_crop
        focus_boxes = self._boxes[source_indices, rng.integers(np.maximum(1, box_counts))][:, None]
        is_distant = rng.random(count) < ZOOM_OUT_PROBABILITY * bool(settings.scale_jitter)
        zooms = np.where(is_distant, rng.uniform(0.25, 0.6, count), 1)
        focus_sizes = np.ptp(_transform_boxes(focus_boxes, linear).reshape(count, 2, 2), axis=1)
        max_zooms = (tile_sizes / (focus_sizes + 1e-9)).min(axis=1) * rng.uniform(0.8, 1.05, count)
        linear *= np.where(has_focus, np.minimum(zooms, max_zooms), 1)[:, None, None]

        overhangs = (source_sizes * np.sqrt(abs(np.linalg.det(linear)))[:, None] - tile_sizes) / 2
        max_offsets = MAX_TRANSLATION * settings.input_size * bool(settings.scale_jitter)
        offsets = rng.uniform(-1, 1, (count, 2)) * (max_offsets + abs(overhangs) * settings.box_centered_crop)
        # Without a focus, a mosaic has each source's corner at its center.
        offsets = np.where((quadrants != 0) & ~has_focus[:, None], quadrants * overhangs, offsets)
        translations = tile_sizes / 2 + offsets - (linear @ source_sizes[..., None])[..., 0] / 2
        boxes = _transform_boxes(focus_boxes, linear)[:, 0]
        focused_translations = translations.clip(-boxes[:, :2], tile_sizes - boxes[:, 2:])
        return linear, np.where(has_focus[:, None], focused_translations, translations)

    def _sample_linear_transforms(self, source_indices: Ints, rng: Generator) -> Floats:
        """Return (tiles, 2, 2): a random flip, aspect ratio change, rotation and scale."""
        settings, count = self._settings, len(source_indices)
        is_flipped = (rng.random(count) < settings.horizontal_flip) & self._can_flip[source_indices]
        angles = np.radians(settings.max_rotation_degrees * rng.triangular(-1, 0, 1, count))
        stretches = rng.lognormal(0, 0.2 * settings.scale_jitter * settings.box_centered_crop, count)
        scales = rng.uniform(1 - settings.scale_jitter, 1 + settings.scale_jitter, count)
        rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
        linear: Floats = rotations * [np.where(is_flipped, -stretches, stretches), 1 / stretches] * scales
        return linear.transpose(2, 0, 1)

    @cached_property
    def _value_histograms(self) -> Floats:
        """(samples, 256): the distribution of the V of HSV in each source."""
        values = (image[::8, ::8].max(axis=2).ravel() for image in self._sources)
        return np.array([np.bincount(row, minlength=256) / len(row) for row in values], np.float32)

    def _sample_value_tables(self, source_indices: Ints, rng: Generator) -> np.ndarray:
        """Combine histogram equalization, contrast, brightness and inversion."""
        settings, count = self._settings, len(source_indices)
        histograms = self._value_histograms[source_indices]
        values = np.tile(_LEVELS, (count, 1))
        is_equalized = rng.random(count) < settings.histogram_equalization
        values[is_equalized] = 255 * histograms[is_equalized].cumsum(axis=1)
        means = (histograms * values).sum(axis=1, keepdims=True)
        contrasts, brightnesses = rng.uniform(-1, 1, (2, count, 1)).astype(np.float32)
        values = means + (values - means) * (1 + settings.contrast * contrasts)
        values = (values * (1 + settings.brightness * brightnesses)).clip(0, 255)
        # Inversion simulates backlighting, where the hand is darker than the background.
        is_inverted = rng.random(count) < settings.value_inversion
        values[is_inverted] = 255 * (1 - values[is_inverted] / 255) ** 2
        return np.asarray(values.round(), np.uint8)

    def _sample_tone_tables(self, tile_count: int, rng: Generator) -> np.ndarray:
        """Combine gamma, exposure, colour balance and haze."""
        tables = np.tile(_LEVELS.astype(np.uint8)[:, None].repeat(3, axis=1), (tile_count, 1, 1))
        is_changed = rng.random(tile_count) < self._settings.photometric_noise
        shape, color_shape = (is_changed.sum(), 1, 1), (is_changed.sum(), 3, 1)
        hazes = rng.uniform(0, 0.5, shape) * (rng.random(shape) < 0.35)
        gains = (1 - hazes) * rng.lognormal(-0.15, 0.3, shape) * rng.lognormal(0, 0.1, color_shape)
        offsets = hazes * rng.uniform(0.2, 0.8, shape) * rng.lognormal(0, 0.2, color_shape)
        levels = (_LEVELS / 255) ** rng.lognormal(0, 0.3, shape).astype(np.float32)
        levels = levels * gains.astype(np.float32) + offsets.astype(np.float32)
        tables[is_changed] = (255 * levels.clip(0, 1)).transpose(0, 2, 1)
        return tables

    def _add_blur_and_noise(self, images: Tensor, rng: Generator, generator: torch.Generator) -> None:
        size, probability = self._settings.input_size, self._settings.photometric_noise
        for index in np.flatnonzero(rng.random(len(images)) < 0.5 * probability).tolist():
            image = images[index : index + 1].permute(0, 3, 1, 2)
            reduced_size = round(size * rng.uniform(0.3, 0.9))
            reduced = interpolate(image.float(), reduced_size, mode="bilinear", antialias=True)
            image.copy_(interpolate(reduced, size, mode="bilinear"))
        for index in np.flatnonzero(rng.random(len(images)) < 0.4 * probability).tolist():
            noise = torch.randn(size, size, 3, generator=generator, device=self.device)
            images[index] = images[index].add(noise, alpha=rng.uniform(1, 7)).clamp_(0, 255)

    def _mix_images(self, images: Tensor, boxes: _PaddedBoxes, rng: Generator) -> _PaddedBoxes:
        """Apply mixup and CutMix in place. Each image's partner is the previous one in the batch."""
        settings = self._settings
        if not settings.mixup and not settings.cutmix:
            return boxes
        partners = images.roll(1, 0)
        partner_boxes = _PaddedBoxes(np.roll(boxes.boxes, 1, 0), np.roll(boxes.class_indices, 1, 0))
        is_blended = rng.random(len(images)) < settings.mixup
        for index in np.flatnonzero(is_blended).tolist():
            images[index] = images[index].float().lerp_(partners[index].float(), rng.beta(32, 32))
        boxes = boxes.merge_boxes(partner_boxes.filter_boxes(is_blended[:, None]))
        regions = self._sample_regions(len(images), settings.cutmix, (0.2, 0.5), rng)
        for key in _list_region_keys(regions):
            images[key] = partners[key]
        return boxes.occlude_regions(regions).merge_boxes(partner_boxes.clip_to_regions(regions))

    def _erase_regions(
        self, images: Tensor, boxes: _PaddedBoxes, rng: Generator, generator: torch.Generator
    ) -> _PaddedBoxes:
        """Apply Cutout and random erasing in place."""
        settings = self._settings
        cutouts = self._sample_regions(
            len(images), settings.cutout, (1 / 16, 1 / 16), rng, min_aspect_ratio=1
        )
        for key in _list_region_keys(cutouts):
            images[key].fill_(CUTOUT_FILL_VALUE)
        erasures = self._sample_regions(len(images), settings.random_erasing, (0.02, 0.1), rng)
        for key in _list_region_keys(erasures):
            images[key].random_(256, generator=generator)
        return boxes.occlude_regions(cutouts).occlude_regions(erasures)

    def _sample_regions(
        self,
        count: int,
        probability: float,
        area_range: tuple[float, float],
        rng: Generator,
        min_aspect_ratio: float = 0.5,
    ) -> Ints:
        """Return xyxy rectangles, empty except with `probability`. Areas are fractions of the image's."""
        input_size = self._settings.input_size
        stretches = min_aspect_ratio ** (rng.uniform(-0.5, 0.5, (count, 1)) * [1, -1])
        sizes = (input_size * np.sqrt(rng.uniform(*area_range, (count, 1))) * stretches).astype(int)
        top_lefts = rng.integers(input_size - sizes + 1)
        regions: Ints = np.hstack([top_lefts, top_lefts + sizes]) * (rng.random((count, 1)) < probability)
        return regions


def _transform_boxes(boxes: Floats, linear: Floats) -> Floats:
    """Return the bounds of each box's inscribed ellipse under `linear`. Rotated corners would inflate it."""
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2 @ linear.swapaxes(1, 2)
    half_sizes = np.sqrt(((boxes[..., 2:] - boxes[..., :2]) / 2) ** 2 @ (linear**2).swapaxes(1, 2))
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def _list_region_keys(regions: Ints) -> list[tuple[int, slice, slice]]:
    """Return an index into a batch of images for each of `regions` that is not empty."""
    return [
        (index, slice(y1, y2), slice(x1, x2))
        for index, (x1, y1, x2, y2) in enumerate(regions.tolist())
        if x2 > x1
    ]
