"""The photos, video frames and rendered hands that crops are sampled from, on the training device."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from recipes.hand_networks.rendering import compute_hand_mask, get_pixel_grid, render_hands
from signlens.core.landmarks import compute_hand_roi, compute_palm_size

CANVAS_SIZE = 320
RENDERED_FRACTION = 0.2
_RENDER_SIZE = 192
_RENDER_BATCH_SIZE = 100


@dataclass(frozen=True)
class Views:
    """N squares of pool images. Coordinates are in -0.5..0.5 of the square."""

    images: Tensor
    """(N, 3, size, size): RGB in 0..1."""
    is_inside: Tensor
    """(N, 1, size, size): whether the pixel is within its source image."""
    points: Tensor
    """(N, 2, 21, 2): the landmarks of the sampled hand and of the other; far outside for an absent hand."""
    rois: Tensor
    """(N, 2, 5): center x and y, size, and the unit up direction."""
    is_left: Tensor
    """(N, 2)."""

    def compute_mask(self) -> Tensor:
        """Return the sampled hand's silhouette."""
        return compute_hand_mask(self.points[:, 0], self.rois[:, 0, 2] / 2.7, self.images.shape[-1])


class ImagePool:
    def __init__(self, directory: Path, device: torch.device, rendered_count: int, stride: int = 1) -> None:
        """Load every `stride`th image of `prepare`, and add `rendered_count` rendered hands."""
        self.device = device
        data = dict(np.load(directory / "images.npz"))
        files = np.split(data.pop("webp"), data["lengths"].cumsum()[:-1])[::stride]
        data = {key: values[::stride] for key, values in data.items()}
        rendered_points = _place_poses(np.load(directory / "poses.npy"), rendered_count)
        points = np.concatenate([data["points"], rendered_points])
        is_present = np.isfinite(points).all(axis=(2, 3))
        points[~is_present] = rendered_points[0, 0] + 1e4
        self.photo_count = len(files)
        self._images = torch.empty(len(points), 3, CANVAS_SIZE, CANVAS_SIZE, dtype=torch.uint8, device=device)
        sizes = np.full((len(points), 2), CANVAS_SIZE)
        for index, file in enumerate(files):
            image = cv2.cvtColor(cv2.imdecode(file, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
            sizes[index] = width, height = image.shape[1::-1]
            padding = 0, CANVAS_SIZE - height, 0, CANVAS_SIZE - width
            canvas = cv2.copyMakeBorder(image, *padding, cv2.BORDER_REPLICATE)
            self._images[index] = torch.from_numpy(canvas).to(device).permute(2, 0, 1)
        rois = [compute_hand_roi(hand, compute_palm_size(hand), False) for hand in points[is_present]]
        roi_values = np.tile([1e4, 1e4, 100.0, 0], (len(points), 2, 1))
        roi_values[is_present] = [(roi.x, roi.y, roi.size, roi.angle) for roi in rois]
        self._sizes, self._points, self._rois = map(self._upload, (sizes, points, roi_values))
        self._is_left = self._upload(np.pad(data["is_left"], ((0, rendered_count), (0, 0)))).bool()
        self.letters = self._upload(np.pad(data["letters"], (0, rendered_count), constant_values=-1)).long()
        # Large sources have many near copies, so a source's weight is the square root of its size.
        weights = is_present[: len(files)] / np.sqrt(np.bincount(data["sources"]))[data["sources"], None]
        rendered_weights = is_present[len(files) :] * RENDERED_FRACTION / rendered_count
        weights = np.concatenate([weights * (1 - RENDERED_FRACTION) / weights.sum(), rendered_weights])
        self._cumulative_weights = self._upload(weights.cumsum())
        for start in range(len(files), len(points), _RENDER_BATCH_SIZE):
            self._render_images(slice(start, start + _RENDER_BATCH_SIZE))

    def sample_uniform(self, minimum: float, maximum: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(minimum, maximum)

    def sample_hands(self, count: int) -> Tensor:
        """Return hand indices: twice the image's index, plus 1 for its second hand."""
        return torch.searchsorted(self._cumulative_weights, self.sample_uniform(1e-6, 0.9999, count))

    def get_rois(self, hand_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return each hand's ROI (N, 4) as x, y, size and angle, and whether it is a left hand."""
        return self._rois.flatten(0, 1)[hand_indices], self._is_left.flatten()[hand_indices]

    def sample_backgrounds(self, count: int, size: int, max_fraction: float) -> Views:
        """Crop squares of up to `max_fraction` of a photo's side, at any position and angle."""
        indices = torch.randint(self.photo_count, (count,), device=self.device)
        centers = self._sizes[indices] * self.sample_uniform(0, math.pi, count, 2).cos().mul(0.42).add(0.5)
        sides = self._sizes[indices].amin(dim=1) * self.sample_uniform(0.15, max_fraction, count)
        axes = compute_axes(sides, self.sample_uniform(-1, 1, count) ** 3 * math.pi, indices % 2 == 0)
        return self.crop_views(2 * indices, centers, axes, size)

    def crop_views(
        self, hand_indices: Tensor, centers: Tensor, axes: Tensor, size: int, distortion: float = 0
    ) -> Views:
        """Crop squares whose x and y `axes` (N, 2, 2) and `centers` (N, 2) are in pixels of the source.

        `distortion` is the standard deviation of a smooth random displacement, as a fraction of the side.
        """
        indices = hand_indices // 2
        grid = get_pixel_grid(size, self.device)[None]
        if distortion:
            displacement = torch.randn(len(indices), 2, 6, 6, device=self.device) * distortion
            displacement *= self.sample_uniform(-0.5, 1.5, len(indices), 1, 1, 1).clamp(min=0)
            grid = grid + functional.interpolate(displacement, size, mode="bilinear").permute(0, 2, 3, 1)
        x_axes, y_axes = axes[:, None, None].unbind(dim=3)
        grid = centers[:, None, None] + grid[..., :1] * x_axes + grid[..., 1:] * y_axes
        images = functional.grid_sample(
            self._images[indices].float(), grid * (2 / CANVAS_SIZE) - 1, "bilinear", "border", False
        )
        is_inside = ((grid > 0) & (grid < self._sizes[indices, None, None])).all(dim=3)[:, None]
        pairs = torch.stack([hand_indices, hand_indices ^ 1], dim=1)
        rois, is_left = self.get_rois(pairs)
        a, b, c, d = axes.flatten(1).split(1, dim=1)
        determinants = a * d - b * c
        inverse = (torch.cat([d, -b, -c, a], dim=1) / determinants).view(-1, 2, 2)
        up_directions = torch.stack([rois[..., 3].sin(), -rois[..., 3].cos()], dim=2) @ inverse
        view_rois = [
            (rois[..., :2] - centers[:, None]) @ inverse,
            (rois[..., 2] / determinants.abs().sqrt())[..., None],
            functional.normalize(up_directions, dim=2),
        ]
        points = (self._points.flatten(0, 1)[pairs][..., :2] - centers[:, None, None]) @ inverse[:, None]
        return Views(images / 255, is_inside, points, torch.cat(view_rois, 2), is_left ^ (determinants < 0))

    def _upload(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def _render_images(self, rows: slice) -> None:
        points = self._points[rows, 0] / CANVAS_SIZE - 0.5
        backgrounds = self.sample_backgrounds(len(points), _RENDER_SIZE, 0.4).images
        palm_sizes = self._upload(compute_palm_size(points.cpu().numpy()))
        images = render_hands(points, palm_sizes, backgrounds)
        self._images[rows] = (functional.interpolate(images, CANVAS_SIZE, mode="bilinear") * 255).byte()


def compute_axes(sizes: Tensor, angles: Tensor, is_mirrored: Tensor) -> Tensor:
    """Return (N, 2, 2): `RotatedRoi.axes` times `sizes`."""
    cos, sin, x_signs = angles.cos() * sizes, angles.sin() * sizes, 1 - 2 * is_mirrored.float()
    return torch.stack([x_signs * cos, x_signs * sin, -sin, cos], dim=1).view(-1, 2, 2)


def _place_poses(poses: np.ndarray, count: int) -> np.ndarray:
    """Return (count, 2, 21, 3): randomly rotated `poses` at the canvas's center, and no second hand."""
    rng = np.random.default_rng(0)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.35, (count, 3))).as_matrix()
    points = np.full((count, 2, 21, 3), np.nan, np.float32)
    points[:, 0] = rng.choice(poses, count).astype(np.float32) @ rotations * 80
    points[:, 0] += CANVAS_SIZE / 2 - points[:, 0].mean(axis=1, keepdims=True)
    return points
