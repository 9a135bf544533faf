"""The pose encoder's input features. They are in its ONNX graph, so training and reading share them."""

import math

import torch
from torch import Tensor, nn

PALM_POINTS = [0, 1, 5, 9, 13, 17]
PALM_SIZE = 0.5
"""The typical palm length in face widths."""
_PARENT_POINTS = [0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0, 13, 14, 15, 0, 17, 18, 19]
_CONTACT_POINTS = [0, 4, 8, 12, 20, 9]
_SHAPE_POINTS = [0, 4, 8, 12, 16, 20, 3, 6, 10, 14, 18]
_POSITION_FREQUENCIES = (1.5, 3.0)  # radians per face width
HAND_FEATURE_COUNT = 289
PAIR_FEATURE_COUNT = 51


def mirror_hands(hands: Tensor) -> Tensor:
    """Reflect `hands` (..., 2, 21, 3) about x = 0, which also swaps right and left."""
    swapped = torch.stack([hands[..., 1, :, :], hands[..., 0, :, :]], dim=-3)
    return torch.cat([-swapped[..., :1], swapped[..., 1:]], dim=-1)


def _compute_norms(vectors: Tensor) -> Tensor:
    return ((vectors * vectors).sum(dim=-1, keepdim=True) + 1e-6).sqrt()


def _compress_range(values: Tensor) -> Tensor:
    """Linear near 0 and logarithmic beyond 1."""
    return values.sign() * (1 + values.abs()).log()


def _compute_masked_mean(values: Tensor, mask: Tensor, axes: tuple[int, ...]) -> Tensor:
    return (values * mask).sum(dim=axes, keepdim=True) / mask.sum(dim=axes, keepdim=True).clamp(min=1e-3)


def _compute_velocities(values: Tensor, mask: Tensor) -> Tensor:
    """Backward differences along axis 1; 0 where `mask` is 0 in either frame."""
    differences = (values[:, 1:] - values[:, :-1]) * mask[:, 1:] * mask[:, :-1]
    return torch.cat([torch.zeros_like(differences[:, :1]), differences], dim=1)


class PoseFeatures(nn.Module):
    """Features that do not depend on the image's origin and scale, or on which hand is dominant."""

    side_signs: Tensor

    def __init__(self) -> None:
        super().__init__()
        side_signs = torch.tensor([[[1.0, 1.0, 1.0]], [[-1.0, 1.0, 1.0]]])
        self.register_buffer("side_signs", side_signs, persistent=False)
        for name, indices in {
            "palm_points": torch.tensor(PALM_POINTS),
            "parent_points": torch.tensor(_PARENT_POINTS),
            "contact_points": torch.tensor(_CONTACT_POINTS),
            "first_points": torch.combinations(torch.tensor(_SHAPE_POINTS))[:, 0].clone(),
            "second_points": torch.combinations(torch.tensor(_SHAPE_POINTS))[:, 1].clone(),
        }.items():
            self.register_buffer(name, indices, persistent=False)

    def forward(self, hands: Tensor, face: Tensor) -> tuple[Tensor, Tensor]:
        """Return features of each hand (B, T, 2, HAND_FEATURE_COUNT) and of both (B, T, PAIR_FEATURE_COUNT).

        `hands` is (B, T, 2, 21, 3), right then left, and `face` (B, T, 3) is center x, center y and width,
        in one unit of length and NaN where absent. The dominant hand comes first in the result.
        """
        face_mask = (~face[..., :1].isnan()).float()
        face = _compute_masked_mean(torch.where(face.isnan(), 0.0, face), face_mask, (1,))[:, :, None, None]
        has_face = face_mask.amax(dim=1)[:, None, None, None]
        hands = hands - torch.cat([face[..., :2], torch.zeros_like(face[..., :1])], dim=-1)
        hands = torch.where(self._is_left_dominant(hands), mirror_hands(hands), hands)
        mask = (~hands[..., :1, :1].isnan()).float()
        hands = torch.where(hands.isnan(), 0.0, hands)

        centers, sizes = self._measure_palms(hands)
        mean_size = _compute_masked_mean(sizes, mask, (1, 2)).clamp(min=1e-3)
        shapes = (hands - centers) / sizes * self.side_signs
        points = hands[..., :2] / mean_size
        contacts = self._select_points(points, "contact_points")
        side_signs = self.side_signs[..., :2]
        # The face box and the palm are both noisy measures of the body, so the unit is their geometric mean.
        from_face = contacts * side_signs * (PALM_SIZE * mean_size / face[..., 2:].clamp(min=1e-3)).sqrt()
        mean_position = _compute_masked_mean(contacts[..., -1:, :], mask, (1,))
        log_sizes = (sizes / mean_size).log()
        hand_features = [
            mask,
            *self._describe_shapes(shapes),
            3 * _compress_range(_compute_velocities(shapes, mask)),
            2 * _compress_range(2 * _compute_velocities(contacts * side_signs, mask)),
            _compress_range((contacts[..., -1:, :] - mean_position) * side_signs),
            4 * log_sizes,
            8 * _compute_velocities(log_sizes, mask),
            has_face * 1.5 * _compress_range(from_face),
            *(
                has_face * (frequency * from_face[..., 1:3, :] + phase).sin()
                for frequency in _POSITION_FREQUENCIES
                for phase in (0, math.pi / 2)
            ),
        ]
        offsets = contacts[:, :, 0, :, None] - contacts[:, :, 1, None]
        has_both = mask[:, :, 0] * mask[:, :, 1]
        pair_features = [
            has_both,
            has_both * (_compute_norms(offsets)[..., 0] + 0.2).log(),
            has_both * _compress_range(2 * (contacts[:, :, 0] - contacts[:, :, 1])),
            has_both * 4 * (log_sizes[:, :, 0] - log_sizes[:, :, 1]),
            has_face[:, :, 0] * torch.ones_like(has_both),
        ]
        return (
            torch.cat([feature.flatten(3) for feature in hand_features], dim=-1) * mask[..., 0],
            torch.cat([feature.flatten(2) for feature in pair_features], dim=-1),
        )

    def _select_points(self, hands: Tensor, name: str) -> Tensor:
        return hands.index_select(3, self.get_buffer(name))

    def _measure_palms(self, hands: Tensor) -> tuple[Tensor, Tensor]:
        """The centre (B, T, 2, 1, 3) and length (B, T, 2, 1, 1) of each palm."""
        palms = self._select_points(hands, "palm_points")
        centers = palms.mean(dim=3, keepdim=True)
        variances = ((palms - centers) ** 2).sum(dim=4, keepdim=True).mean(dim=3, keepdim=True)
        return centers, 2.2 * (variances + 1e-8).sqrt()

    def _is_left_dominant(self, hands: Tensor) -> Tensor:
        """(B, 1, 1, 1, 1). The dominant hand moves more, is visible for longer and is held higher."""
        mask = (~hands[..., :1, :1].isnan()).float()
        hands = torch.where(hands.isnan(), 0.0, hands)
        centers, sizes = self._measure_palms(hands)
        mean_size = _compute_masked_mean(sizes, mask, (1, 2)).clamp(min=1e-3)
        tips = self._select_points(hands, "contact_points")[..., :2] / mean_size
        speeds = _compute_norms(_compute_velocities(tips, mask)).mean(dim=3, keepdim=True).clamp(max=0.6)
        heights = (_compute_masked_mean(centers[..., 1:2], mask, (1, 2)) - centers[..., 1:2]) / mean_size
        scores = (mask * (speeds + 0.1 + 0.15 * heights.clamp(-1, 1))).sum(dim=1, keepdim=True)
        if self.training:  # near a tie either hand may be chosen, so the network must learn both
            scores = scores * (0.15 * torch.randn_like(scores)).exp()
        return scores[:, :, 1:] > scores[:, :, :1]

    def _describe_shapes(self, shapes: Tensor) -> list[Tensor]:
        """Points, bone directions, log distances between points, and the palm's normal."""
        bones = shapes[:, :, :, 1:] - self._select_points(shapes, "parent_points")
        pairs = self._select_points(shapes, "first_points") - self._select_points(shapes, "second_points")
        index_bone, little_bone = bones[:, :, :, 4:5], bones[:, :, :, 16:17]
        normals = index_bone.roll(-1, -1) * little_bone.roll(1, -1)
        normals = normals - index_bone.roll(1, -1) * little_bone.roll(-1, -1)
        return [
            1.5 * shapes,
            bones / (_compute_norms(bones) + 0.02),
            1.5 * (_compute_norms(pairs) + 0.1).log() + 0.5,
            2 * normals / (_compute_norms(normals) + 0.02),
        ]
