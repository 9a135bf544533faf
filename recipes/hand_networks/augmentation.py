"""Samples batches on the training device. The teacher gets each image before `degrade_images`."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from recipes.hand_networks.image_pool import ImagePool, Views, compute_axes
from recipes.hand_networks.rendering import get_pixel_grid
from signlens.pose.photometric import TARGET_BRIGHTNESS

CROP_SIZE = 224
_BLUR_KERNEL_SIZE = 15
_HIDDEN = 100.0


def sample_crops(pool: ImagePool, count: int) -> tuple[Tensor, Tensor]:
    """Return landmark crops (count, 3, CROP_SIZE, CROP_SIZE), and each one's letter index or -1."""
    hand_indices = pool.sample_hands(count)
    rois, is_left = pool.get_rois(hand_indices)
    # Most crops are placed as by the tracker, some as after fast motion, and a few miss the hand.
    jitter = 0.5 + 1.5 * _sample_flags(rois, 0.3) + 4 * _sample_flags(rois, 0.07)
    noise = torch.randn_like(rois) * jitter
    is_mirrored = is_left ^ _sample_flags(rois, 0.2)[:, 0].bool()
    axes = compute_axes(rois[:, 2] * (0.11 * noise[:, 2]).exp(), rois[:, 3] + 0.2 * noise[:, 3], is_mirrored)
    axes = axes + (0.05 * torch.randn_like(axes)) @ axes
    centers = rois[:, :2] + 0.05 * noise[:, :2] * rois[:, 2:3]
    views = pool.crop_views(hand_indices, centers, axes, CROP_SIZE, distortion=0.012)
    mask = views.compute_mask()
    backgrounds = pool.sample_backgrounds(count, CROP_SIZE, 0.7).images
    images = vary_skin(views.images, mask)
    images = images.lerp(backgrounds, (1 - mask) * _sample_flags(images, 0.3))
    # A second hand, either behind the first or in front of it.
    rows = slice(count // 5)
    offsets = functional.normalize(torch.randn_like(rois[rows, :2])) * _sample_like(rois[rows], 0.2, 0.5)
    other = _sample_placed_hands(pool, offsets, pool.sample_uniform(0.8, 1.2, len(offsets)), CROP_SIZE, 1.5)
    alpha = other.compute_mask() * (1 - mask[rows] * _sample_flags(mask[rows], 0.6))
    images[rows] = images[rows].lerp(other.images, alpha)
    images = images.lerp(backgrounds, _sample_flags(images, 0.1) * _sample_like(images, 0, 0.4))
    is_background = _sample_flags(images, 0.07)
    images = images.lerp(backgrounds.roll(1, 0), is_background)
    has_label = (jitter[:, 0] < 3) & (is_background.flatten() == 0)
    return vary_colors(images), torch.where(has_label, pool.letters[hand_indices // 2], -1)


def sample_scenes(pool: ImagePool, count: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return detector inputs (count, 3, size, size), `Views.rois` (count, hands, 5) and `Views.is_left`.

    Every value of a hidden hand's ROI is far outside the image.
    """
    roi_sizes = pool.sample_uniform(math.log(0.11), math.log(1.4), count).exp()
    centers = pool.sample_uniform(-0.4, 0.4, count, 2) * (1.1 - 0.6 * roi_sizes[:, None])
    offsets = functional.normalize(torch.randn_like(centers)) * pool.sample_uniform(0.2, 1.3, count, 1)
    other_sizes = roi_sizes * pool.sample_uniform(0.8, 1.2, count)
    # As in `RotatedRoi.crop_image`, the scene is supersampled.
    layers = [
        pool.sample_backgrounds(count, 2 * size, 1.2),
        _sample_placed_hands(pool, centers, roi_sizes, 2 * size, 0.3),
        _sample_placed_hands(pool, centers + offsets * roi_sizes[:, None], other_sizes, 2 * size, 0.8),
    ]
    images, mask = layers[0].images, layers[1].compute_mask()
    first_alpha = torch.maximum(mask, _sample_flags(images, 0.65)) * layers[1].is_inside
    first_alpha = first_alpha * _sample_flags(images, 0.9)
    second_alpha = layers[2].compute_mask() * layers[2].is_inside * _sample_flags(images, 0.4)
    images = images.lerp(vary_skin(layers[1].images, mask), first_alpha).lerp(layers[2].images, second_alpha)
    grid = get_pixel_grid(size, pool.device).abs()
    half_heights, half_widths = _sample_like(images, 0.27, 0.65), _sample_like(images, 0.3, 1.2)
    is_in_frame = (grid[..., 0] < half_widths) & (grid[..., 1] < half_heights)
    alphas = [(1 - first_alpha) * (1 - second_alpha), first_alpha * (1 - second_alpha), second_alpha]
    rois = []
    for layer, alpha in zip(layers, alphas, strict=True):
        visibility = functional.grid_sample(
            functional.avg_pool2d(alpha, 2) * is_in_frame, 2 * layer.points, align_corners=False
        )
        rois.append(torch.where(visibility[:, 0].mean(dim=2, keepdim=True) > 0.5, layer.rois, _HIDDEN))
    images = vary_colors(functional.avg_pool2d(images, 2)) * is_in_frame
    return images, torch.cat(rois, dim=1), torch.cat([layer.is_left for layer in layers], dim=1)


def vary_skin(images: Tensor, mask: Tensor) -> Tensor:
    """Darken and tint the pixels of `mask`, as darker skin or backlight does."""
    darkness = _sample_flags(images, 0.25) * _sample_like(images, 0, 0.75)
    channels = torch.arange(3, device=images.device)[:, None, None]
    return images * (1 - mask * (1 - (1 - darkness) ** (1 + channels * _sample_like(images, 0, 0.2))))


def vary_colors(images: Tensor) -> Tensor:
    """Randomize saturation, color balance, uneven light, gamma and haze."""
    strength = _sample_like(images, 0, 1.4)
    saturation = (1 + strength * _sample_like(images, -0.6, 0.6)) * (1 - _sample_flags(images, 0.05))
    grey = images.mean(dim=1, keepdim=True)
    # Grey footage is tinted like skin in half of the cases.
    is_grey = (images[:, :1, ::8, ::8] - grey[:, :, ::8, ::8]).abs().mean(dim=(2, 3), keepdim=True) < 0.01
    tint = (1 - torch.arange(3, device=images.device)[:, None, None]) * _sample_like(images, -0.25, 0.3)
    gain = (0.12 * torch.randn_like(images[:, :, :1, :1]) + _sample_like(images, -0.6, 0.4)) * strength
    light = functional.interpolate(torch.randn_like(grey[..., :4, :4]), images.shape[-1], mode="bilinear")
    images = grey.lerp(images, saturation) * (gain + is_grey * tint * (tint[:, :1] > 0)).exp()
    images = (images * (0.2 * strength * light).exp()).clamp(0, 1)
    images = images ** (strength * _sample_like(images, -0.45, 0.45)).exp()
    haze = _sample_flags(images, 0.2) * _sample_like(images, 0, 0.5)
    return images.lerp(_sample_like(images, 0.2, 0.7) + 0.2 * torch.rand_like(images[:, :, :1, :1]), haze)


def degrade_images(images: Tensor, max_blur: float) -> Tensor:
    """Add occlusion, dim light, noise, and blur with a std of up to `max_blur` pixels, to some images."""
    images = images.clone()
    blurred = images[::3]
    count, _, size, _ = blurred.shape
    grid = get_pixel_grid(_BLUR_KERNEL_SIZE, images.device) * _BLUR_KERNEL_SIZE
    angles, widths = _sample_like(blurred, 0, math.pi), 0.3 + _sample_like(blurred, 0, 0.35 * max_blur)
    along = (grid[..., 0] * angles.cos() + grid[..., 1] * angles.sin()) / (
        0.3 + _sample_like(blurred, 0, max_blur)
    )
    across = (grid[..., 1] * angles.cos() - grid[..., 0] * angles.sin()) / widths
    kernels = (-0.5 * (along**2 + across**2)).flatten(1).softmax(dim=1).view_as(along)
    padded = functional.pad(blurred, [_BLUR_KERNEL_SIZE // 2] * 4, mode="replicate")
    channels_first = padded.transpose(0, 1).contiguous()
    images[::3] = functional.conv2d(channels_first, kernels, groups=count).transpose(0, 1)
    occluded = images[1::12]
    offsets = (get_pixel_grid(size, images.device) - (torch.rand_like(occluded[:, :1, :1, :2]) - 0.5)).abs()
    is_covered = (offsets < 0.14 * torch.rand_like(occluded[:, :1, :1, :2])).all(dim=3)[:, None]
    images[1::12] = torch.where(is_covered, occluded.flip(0, 2), occluded)
    exposure = 1 - _sample_flags(images, 0.2) * _sample_like(images, 0, 0.75)
    noise = torch.randn_like(images) * _sample_flags(images, 0.4) * _sample_like(images, 0, 0.025)
    return (images * exposure + noise).clamp(0, 1)


def normalize_brightness(crops: Tensor) -> Tensor:
    """The batched form of `photometric.normalize_brightness`."""
    size = crops.shape[-1]
    palm_regions = crops[:, :, size * 3 // 8 : size * 3 // 4, size * 3 // 8 : size * 5 // 8]
    brightness = palm_regions.mean(dim=(1, 2, 3), keepdim=True).clamp(0.02, TARGET_BRIGHTNESS)
    gain = TARGET_BRIGHTNESS * (1 - brightness) / (brightness * (1 - TARGET_BRIGHTNESS))
    return gain * crops / (1 + (gain - 1) * crops)


def _sample_placed_hands(
    pool: ImagePool, positions: Tensor, roi_sizes: Tensor, size: int, angle_std: float
) -> Views:
    """Crop views in which a random hand's ROI has its center at `positions` and the side `roi_sizes`."""
    hand_indices = pool.sample_hands(len(positions))
    rois, _ = pool.get_rois(hand_indices)
    angles = torch.randn_like(roi_sizes) * (angle_std + 1.5 * _sample_flags(roi_sizes, 0.2))
    axes = compute_axes(rois[:, 2] / roi_sizes, angles, _sample_flags(roi_sizes, 0.5).bool())
    axes = axes + (0.04 * torch.randn_like(axes)) @ axes
    return pool.crop_views(hand_indices, rois[:, :2] - (positions[:, None] @ axes)[:, 0], axes, size)


def _sample_like(batch: Tensor, minimum: float, maximum: float) -> Tensor:
    """Return one uniform value for each row of `batch`, which broadcasts against it."""
    return batch.new_empty(len(batch), *[1] * (batch.ndim - 1)).uniform_(minimum, maximum)


def _sample_flags(batch: Tensor, probability: float) -> Tensor:
    return (_sample_like(batch, 0, 1) < probability).float()
