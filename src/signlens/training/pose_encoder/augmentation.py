"""Batched augmentation of windows, from dictionary recordings to other signers, cameras and trackers.

Every function takes and returns `hands` (B, T, 2, 21, 3) in face widths from the face, NaN where absent.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from signlens.networks.pose_features import mirror_hands


@dataclass(frozen=True)
class AugmentationConfig:
    shape_strength: float = 1.0
    """Scales the changes to each hand's proportions and orientation."""
    position_strength: float = 1.0
    """Scales the changes to the hands' paths and to the camera."""
    no_face_probability: float = 0.15


def augment_windows(hands: Tensor, has_face: Tensor, config: AugmentationConfig) -> tuple[Tensor, Tensor]:
    """Return the augmented `hands` and their face (B, T, 3). `has_face` (B,) is false for an unknown face."""
    batch_size, frame_count = hands.shape[:2]
    hands = _add_resting_hands(hands)
    hands = _vary_shapes(hands, config.shape_strength)
    hands = _vary_positions(hands, config.position_strength)
    hands = _simulate_tracking(hands)
    hands = torch.where(_sample_uniform(hands, 1, 1, 1, 1) < 0.5, mirror_hands(hands), hands)
    face = config.position_strength * 0.1 * _sample_normal(hands, 1, 3)
    face = torch.cat([face[..., :2], (1.5 * face[..., 2:]).exp()], dim=-1)
    is_absent = ~has_face[:, None, None] | (_sample_uniform(hands, 1, 1) < config.no_face_probability)
    return hands, face.masked_fill(is_absent, torch.nan).expand(batch_size, frame_count, 3)


def _sample_uniform(hands: Tensor, *shape: int) -> Tensor:
    return torch.rand(len(hands), *shape, device=hands.device)


def _sample_normal(hands: Tensor, *shape: int) -> Tensor:
    return torch.randn(len(hands), *shape, device=hands.device)


def _sample_smooth_noise(hands: Tensor, channel_count: int, period: int) -> Tensor:
    """(B, T, 2, channel_count) of about unit variance, which changes over `period` frames."""
    frame_count = hands.shape[1]
    knots = _sample_normal(hands, 2 * channel_count, frame_count // period + 1)
    noise = functional.interpolate(knots, frame_count, mode="linear", align_corners=True)
    return torch.unflatten(noise.transpose(1, 2), 2, (2, channel_count))


def _rotate_points(points: Tensor, rotation_vectors: Tensor) -> Tensor:
    """Rodrigues' formula, for `points` (..., 3) and broadcastable `rotation_vectors` in radians."""
    angles = rotation_vectors.norm(dim=-1, keepdim=True) + 1e-6
    axes = (rotation_vectors / angles).expand_as(points)
    crossed = torch.linalg.cross(axes, points)
    rotated: Tensor = points + angles.sin() * crossed + (1 - angles.cos()) * torch.linalg.cross(axes, crossed)
    return rotated


def _add_resting_hands(hands: Tensor) -> Tensor:
    """In some windows, show another window's hand, low and still, wherever a hand is absent."""
    batch_indices = torch.arange(len(hands), device=hands.device)
    lowest_frames = hands[:, :, 0, 9, 1].nan_to_num(-torch.inf).argmax(dim=1)
    shapes = hands[batch_indices, lowest_frames, 0].roll(1, dims=0)
    shapes = shapes - shapes[:, 9:10]
    x = -0.9 + 0.5 * _sample_normal(hands, 1)
    y = 1.6 + 1.6 * _sample_uniform(hands, 1)
    right = (shapes + torch.stack([x, y, torch.zeros_like(x)], dim=-1))[:, None, None].expand(
        -1, -1, 2, -1, -1
    )
    resting = torch.cat([right[:, :, :1], mirror_hands(right)[:, :, 1:]], dim=2)
    thresholds = 0.1 + 0.12 * torch.arange(2, device=hands.device)[:, None, None]
    return torch.where(hands.isnan() & (_sample_uniform(hands, 1, 1, 1, 1) < thresholds), resting, hands)


def _vary_shapes(hands: Tensor, strength: float) -> Tensor:
    """Change each bone's length and direction, then each hand's size, depth scale and orientation."""
    fingers = torch.unflatten(hands[..., 1:, :], 3, (5, 4))
    wrists = hands[..., :1, :]
    bones = fingers.diff(dim=4, prepend=wrists[..., None, :].expand(-1, -1, -1, 5, -1, -1))
    bones = (
        bones
        * (
            strength * 0.07 * (_sample_normal(hands, 1, 1, 5, 4, 1) + _sample_normal(hands, 1, 1, 1, 4, 1))
        ).exp()
    )
    bones = bones + strength * 0.012 * _sample_normal(hands, 1, 2, 5, 4, 3)
    shapes = functional.pad(bones.cumsum(dim=4).flatten(3, 4), (0, 0, 1, 0))
    shapes = shapes - shapes[..., 9:10, :]
    rotations = 0.16 * _sample_normal(hands, 1, 1, 3) + 0.14 * _sample_smooth_noise(hands, 3, 16)
    shapes = _rotate_points(shapes, strength * rotations[..., None, :])
    log_scales = 0.12 * _sample_normal(hands, 1, 1, 1) + 0.05 * _sample_smooth_noise(hands, 1, 12)
    is_depth = torch.arange(3, device=hands.device) == 2
    log_scales = log_scales + 0.2 * is_depth * _sample_normal(hands, 1, 1, 1)
    return hands[..., 9:10, :] + shapes * (strength * log_scales[..., None, :]).exp()


def _vary_positions(hands: Tensor, strength: float) -> Tensor:
    """Move and scale the paths, more so far from the face, then roll, shear and stretch the image."""
    positions = hands[..., 9:10, :2]
    face_distances = positions.norm(dim=-1, keepdim=True).clamp(0.5, 2)
    shifts = (
        0.08 * _sample_normal(hands, 1, 1, 1, 2) + 0.035 * _sample_smooth_noise(hands, 2, 12)[..., None, :]
    )
    shifts = shifts * face_distances + positions * (0.13 * _sample_normal(hands, 1, 1, 1, 2) - 0.04)
    x, y = (hands[..., :2] + strength * shifts).unbind(dim=-1)
    roll, shear, stretch = (strength * 0.08 * _sample_normal(hands, 3, 1, 1, 1)).unbind(dim=1)
    return torch.stack([(x + (shear - roll) * y) * stretch.exp(), y + roll * x, hands[..., 2]], dim=-1)


def _simulate_tracking(hands: Tensor) -> Tensor:
    """Add jitter, a low frame rate, a close camera's lower edge, a lost hand and swapped sides."""
    frame_count = hands.shape[1]
    hands = hands + 0.015 * _sample_uniform(hands, 1, 1, 1, 1) ** 2 * torch.randn_like(hands)

    frame_indices = torch.arange(frame_count, device=hands.device)
    is_skipped = _sample_uniform(hands, frame_count) < 1.6 * _sample_uniform(hands, 1) - 0.9
    previous = torch.where(is_skipped, 0, frame_indices).cummax(dim=1).values
    following = torch.where(is_skipped, frame_count - 1, frame_indices).flip(1).cummin(dim=1).values.flip(1)
    fractions = (frame_indices - previous) / (following - previous).clamp(min=1)
    batch_indices = torch.arange(len(hands), device=hands.device)[:, None]
    interpolated = torch.lerp(
        hands[batch_indices, previous], hands[batch_indices, following], fractions[..., None, None, None]
    )
    hands = torch.where(interpolated.isnan(), hands, interpolated)

    depths = hands[..., 9, 1]
    lower_edges = (depths.nanmean(dim=1)[:, :1, None] + 0.5).clamp(min=1.3) + 2.5 * _sample_uniform(
        hands, 1, 1
    )
    is_lost = depths > lower_edges
    loss_thresholds = 1.85 - 0.45 * torch.arange(2, device=hands.device) + _sample_normal(hands, 1, 1) * 0.6
    is_lost |= _sample_smooth_noise(hands, 1, 5)[..., 0] > loss_thresholds
    # The tracker often finds only one of two hands that overlap.
    separations = (hands[:, :, :1, 9, :2] - hands[:, :, 1:, 9, :2]).norm(dim=-1)
    is_hidden_side = torch.arange(2, device=hands.device) == (_sample_uniform(hands, 1, 1) < 0.8)
    is_lost |= is_hidden_side & (separations < 4 * _sample_uniform(hands, 1, 1) - 3.1)
    is_lost |= is_hidden_side & (_sample_uniform(hands, 1, 1) < 0.05)
    # Motion blur loses a fast hand, and the next search finds it some frames later.
    speeds = hands[..., 9, :2].diff(dim=1, prepend=hands[:, :1, :, 9, :2]).norm(dim=-1)
    max_speeds = 0.25 + 2 * _sample_uniform(hands, 1, 1) + 0.3 * _sample_uniform(hands, frame_count, 2)
    is_blurred = speeds > max_speeds
    is_lost |= is_blurred | (is_blurred.roll(1, dims=1) & (_sample_uniform(hands, frame_count, 2) < 0.7))
    hands = hands.masked_fill(is_lost[..., None, None], torch.nan)
    return torch.where(_sample_uniform(hands, 1, 1, 1, 1) < 0.02, hands.flip(2), hands)
