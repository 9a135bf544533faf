"""Draws hands from landmarks as shaded capsules, in batches on the training device."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from signlens.core.landmarks import FINGERS

_ELBOW = 21
# The joints at both ends of each capsule, and its radius at both ends in palm lengths.
_CAPSULES = (
    (0, _ELBOW, 0.29, 0.38),
    (0, 1, 0.27, 0.24),
    (1, 2, 0.24, 0.16),
    (2, 3, 0.15, 0.125),
    (3, 4, 0.125, 0.105),
    (2, 5, 0.13, 0.1),
    *((0, int(finger[0]), 0.28, 0.15) for finger in FINGERS[1:]),
    *(
        (int(finger[joint]), int(finger[joint + 1]), 0.125 - 0.013 * joint, 0.112 - 0.013 * joint)
        for finger in FINGERS[1:]
        for joint in range(3)
    ),
)


def compute_hand_mask(points: Tensor, palm_sizes: Tensor, size: int) -> Tensor:
    """Return (N, 1, size, size): a soft, slightly dilated silhouette of `points` (N, 21, 2) in -0.5..0.5."""
    distances, radii, _ = _measure_capsules(points, palm_sizes, min(size, 80))
    margins = (radii - distances).amax(dim=1, keepdim=True) / palm_sizes[:, None, None, None]
    return functional.interpolate((margins / 0.1 + 1).clamp(0, 1), size, mode="bilinear")


def render_hands(points: Tensor, palm_sizes: Tensor, backgrounds: Tensor) -> Tensor:
    """Draw `points` (N, 21, 3) in -0.5..0.5 on `backgrounds` (N, 3, size, size) in random colors."""
    count, size = len(points), backgrounds.shape[-1]

    def sample(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=points.device)

    distances, radii, depths = _measure_capsules(points, palm_sizes * (0.8 + 0.3 * sample()), size)
    palm_sizes = palm_sizes[:, None, None, None]
    heights = (radii**2 - distances**2).clamp(min=0).sqrt() - depths
    alpha = ((radii - distances).amax(dim=1, keepdim=True) * size + 0.5).clamp(0, 1)
    # A smooth maximum joins the capsules of the palm into one surface.
    heights = torch.where(distances < radii + 1 / size, heights, -1) / palm_sizes
    surface = (heights * 22).logsumexp(dim=1, keepdim=True) / 22
    slopes = [slope.mul(size * palm_sizes).clamp(-4, 4) for slope in torch.gradient(surface, dim=(3, 2))]
    normals = functional.normalize(torch.cat([-slopes[0], -slopes[1], torch.ones_like(surface)], dim=1))
    light = sample(3, 1, 1) * 2 - 1
    light[:, 2] = 0.9
    diffuse = (normals * functional.normalize(light)).sum(dim=1, keepdim=True).clamp(min=0)
    neighborhood = functional.avg_pool2d(surface * alpha, 11, 1, 5) / (
        functional.avg_pool2d(alpha, 11, 1, 5) + 1e-3
    )
    occlusion = (3 * (neighborhood - surface)).clamp(0, 0.6)
    ambient = 0.3 + 0.4 * sample(1, 1, 1)
    texture = functional.interpolate(sample(1, size // 5, size // 5), size, mode="bilinear")
    shading = (ambient + (1 - ambient) * diffuse) * (1 - occlusion) * (0.95 + 0.1 * texture)
    # Each channel is darker than the one before it, and more so in shadow, as light scatters in skin.
    channels = torch.arange(3, device=points.device)[:, None, None]
    skin = (0.4 + 0.65 * sample(1, 1, 1)) * (0.72 + 0.16 * sample(1, 1, 1)) ** channels.pow(0.7)
    return backgrounds.lerp((skin * shading ** (1 + 0.15 * channels)).clamp(0, 1), alpha)


@functools.cache
def get_pixel_grid(size: int, device: torch.device) -> Tensor:
    """Return (size, size, 2): the x and y of each pixel's center in -0.5..0.5."""
    centers = (torch.arange(size, device=device) + 0.5) / size - 0.5
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1)


@functools.cache
def _get_capsules(device: torch.device) -> Tensor:
    return torch.tensor(_CAPSULES, device=device)


def _measure_capsules(points: Tensor, palm_sizes: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return three (N, capsules, size, size): each pixel's distance from the capsule's axis, and the radius
    and the last coordinate at the nearest point of the axis."""
    capsules = _get_capsules(points.device)
    elbow = points[:, :1] + 2.5 * (points[:, :1] - points[:, 9:10])
    points = torch.cat([points, elbow], dim=1)[..., None, None]
    starts, ends = points[:, capsules[:, 0].long()], points[:, capsules[:, 1].long()]
    grid, axes = get_pixel_grid(size, points.device), ends - starts
    x, y = grid[:1, :, 0] - starts[:, :, 0], grid[:, :1, 1] - starts[:, :, 1]
    squared_lengths = axes[:, :, :2].square().sum(dim=2) + 1e-8
    fractions = (x * axes[:, :, 0] / squared_lengths + y * axes[:, :, 1] / squared_lengths).clamp(0, 1)
    distances = torch.hypot(x - fractions * axes[:, :, 0], y - fractions * axes[:, :, 1])
    radii = capsules[:, 2:, None, None] * palm_sizes[:, None, None, None, None]
    depths = torch.lerp(starts[:, :, -1], ends[:, :, -1], fractions)
    return distances, torch.lerp(radii[:, :, 0], radii[:, :, 1], fractions), depths
