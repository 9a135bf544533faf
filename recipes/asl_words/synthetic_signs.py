"""Invented signs, composed of real handshapes and of procedural orientations, locations and movements.

They are sampled on the training device, so that every episode has classes that the encoder has never seen.
Lengths are in face widths, and rotation matrices multiply row vectors from the right.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from recipes.asl_words.handshapes import HandshapePool
from signlens.core.pose_windows import WINDOW_FRAMES

FAMILY_SIZE = 4
"""Consecutive signs that differ from the first in one parameter, so that each parameter matters."""
# From the face: forehead, temple, cheek, chin, shoulder, chest, far shoulder, neutral space.
_LOCATION_XS = (0, -0.7, -0.6, 0, -1.2, -0.2, 0.6, -0.7)
_LOCATION_YS = (-0.4, -0.3, 0.3, 0.7, 0.7, 1.4, 1.1, 1.7)
_POOL_SIZE = 256
_MAX_POOL_DEVIATION = 1.0  # radians from a pool's mean orientation
_ONE_HANDED, _MIRRORED, _ALTERNATING, _WITH_BASE_HAND = range(4)
_POINT_FINGERS = [2, *np.repeat(range(5), 4)]


class Signs(NamedTuple):
    """The parameters of N signs."""

    handshapes: Tensor
    """(N, 3, 5): a pool for each finger of the first handshape, the last one, and the base hand's."""
    orientations: Tensor
    """(N, 2, 3, 3): of the dominant hand and the base hand."""
    movements: Tensor
    """(N, 3, 6): x, y, log size and a rotation vector, times the stroke, its quadrature and the time."""
    is_cyclic: Tensor
    locations: Tensor
    """(N, 2)."""
    second_hands: Tensor
    """(N,): _ONE_HANDED, _MIRRORED, _ALTERNATING or _WITH_BASE_HAND."""
    offsets: Tensor
    """(N, 2): of the second hand."""
    has_face: Tensor
    aspect_ratios: Tensor
    """(N,): of the camera's pixels."""


class Performances(NamedTuple):
    hands: Tensor
    """(B, WINDOW_FRAMES, 2, 21, 3), NaN where absent."""
    span_masks: Tensor
    """(B, WINDOW_FRAMES): whether a frame is part of the sign."""


def compute_rotations(vectors: Tensor) -> Tensor:
    """Matrices (..., 3, 3) for rotation `vectors` (..., 3), by Rodrigues' formula."""
    angles = vectors.norm(dim=-1)[..., None, None] + 1e-6
    x, y, z = vectors.unbind(dim=-1)
    zeros = torch.zeros_like(x)
    cross = torch.stack([zeros, z, -y, -z, zeros, x, y, -x, zeros], dim=-1).unflatten(-1, (3, 3)) / angles
    return torch.eye(3, device=vectors.device) + angles.sin() * cross + (1 - angles.cos()) * cross @ cross


def _select_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`torch.where`, with `condition` broadcast over the trailing axes."""
    return torch.where(condition[(..., *(None,) * (chosen.ndim - condition.ndim))], chosen, other)


def _smooth_step(values: Tensor) -> Tensor:
    values = values.clamp(0, 1)
    return values**2 * (3 - 2 * values)


class SignSynthesizer:
    def __init__(self, pools: Sequence[HandshapePool], variation: float, device: torch.device) -> None:
        """`variation` scales the differences between two performances of one sign."""
        self._variation, self._device = variation, device
        rng = np.random.default_rng(0)
        shapes, deviations, orientations = [], [], []
        for pool in pools:
            rotations = Rotation.from_matrix(pool.rotations)
            relative = rotations * rotations.mean().inv()
            angles = relative.magnitude()
            typical = np.flatnonzero(angles <= max(_MAX_POOL_DEVIATION, np.median(angles)))
            indices = rng.choice(typical, _POOL_SIZE)
            shapes.append(pool.shapes[indices])
            deviations.append(relative.as_matrix()[indices])
            orientations.append(rotations.mean().as_matrix())
        self._shapes, self._deviations, self._orientations = map(
            self._to_tensor, (shapes, deviations, orientations)
        )
        self._mean_fingertips = self._shapes[:, :, 4::4].mean(dim=1)
        self._locations = self._to_tensor([_LOCATION_XS, _LOCATION_YS]).T
        self._point_fingers = self._to_tensor(_POINT_FINGERS).long()
        self._mirror = self._to_tensor([-1, 1, 1])

    def sample_families(self, family_count: int) -> Signs:
        """Return `family_count * FAMILY_SIZE` signs."""
        count = family_count * FAMILY_SIZE
        first = Signs(
            *(values.repeat_interleave(FAMILY_SIZE, 0) for values in self._sample_signs(family_count))
        )
        other = self._sample_signs(count)
        changes = self._sample_choices((3, 3, 1, 2, 3, 2, 1.5, 1, 2), count)
        changes[::FAMILY_SIZE] = -1
        shape, finger, last_shape, orientation, movement, reversal, hold, location, second_hand = (
            changes == index for index in range(9)
        )

        handshapes = first.handshapes.clone()
        is_changed = finger[:, None] & (self._sample_integers(5, count, 1) == self._get_range(5))
        is_changed |= shape[:, None]
        handshapes[:, :2] = torch.where(is_changed[:, None], other.handshapes[:, :1], handshapes[:, :2])
        handshapes[:, 1] = _select_rows(last_shape, other.handshapes[:, 0], handshapes[:, 1])
        handshapes[:, 1] = _select_rows(hold, handshapes[:, 0], handshapes[:, 1])
        handshapes[:, 2] = _select_rows(second_hand, other.handshapes[:, 2], handshapes[:, 2])
        # A reversed stroke goes the other way, and a reversed circle turns the other way.
        is_negated = reversal[:, None] & (self._get_range(3) == first.is_cyclic[:, None].long())
        movements = _select_rows(is_negated, -first.movements, first.movements) * ~hold[:, None, None]
        return first._replace(
            handshapes=handshapes,
            orientations=_select_rows(orientation, other.orientations, first.orientations),
            movements=_select_rows(movement, other.movements, movements),
            is_cyclic=torch.where(movement, other.is_cyclic, first.is_cyclic),
            locations=_select_rows(location, other.locations, first.locations),
            second_hands=torch.where(second_hand, other.second_hands, first.second_hands),
            offsets=_select_rows(second_hand, other.offsets, first.offsets),
        )

    def find_similar_signs(self, signs: Signs) -> Tensor:
        """(N, N): whether two signs differ by less than two performances of one sign may."""
        fingertips = self._mean_fingertips[signs.handshapes, self._get_range(5)]
        has_base = (signs.second_hands == _WITH_BASE_HAND).float()[:, None]
        stroke, quadrature, drift = (signs.movements * self._to_tensor([2, 2, 3, 1, 1, 1])).unbind(dim=1)
        is_cyclic = signs.is_cyclic[:, None].float()
        # These products do not depend on the phase at which a cycle starts.
        ellipses = stroke[:, None] * stroke[..., None] + quadrature[:, None] * quadrature[..., None]
        turns = stroke[:, None] * quadrature[..., None] - quadrature[:, None] * stroke[..., None]
        parameters = [
            *(fingertips[:, :2].flatten(1, 2) / 0.22).unbind(dim=1),
            has_base * fingertips[:, 2].flatten(1) / 0.5,
            signs.orientations[:, 0].flatten(1) / (1.1 * self._variation**0.5),
            is_cyclic * functional.normalize((ellipses + turns).flatten(1)) / 0.7,
            (1 - is_cyclic) * functional.normalize(stroke) / 0.7,
            drift * 2,
            is_cyclic * 2 * (fingertips[:, 0] - fingertips[:, 1]).flatten(1),
            signs.has_face[:, None] * signs.locations / 0.8,
            2.0 * signs.second_hands[:, None],
            (signs.second_hands != _ONE_HANDED)[:, None] * signs.offsets / 0.6,
        ]
        return torch.stack([torch.cdist(values, values) for values in parameters]).amax(dim=0) < 1

    def perform_signs(self, signs: Signs) -> Performances:
        """One signer's version of each sign, between other signs, rests or absent hands."""
        count = len(signs.is_cyclic)
        is_held = ~signs.movements.flatten(1).any(dim=1)
        max_durations = torch.where(signs.is_cyclic | is_held, 42, 26)
        min_durations = torch.where(signs.is_cyclic, 11, 7)
        durations = min_durations * (max_durations / min_durations) ** self._sample_uniform(count)
        # A stream scores a sign when it is near the end of the window.
        ends = WINDOW_FRAMES - 1 - (WINDOW_FRAMES - durations) * self._sample_uniform(count) ** 2
        starts = ends - durations
        frames = self._get_range(WINDOW_FRAMES)
        times = ((frames - starts[:, None]) / durations[:, None]).clamp(0, 1)
        hands = self._move_hands(signs, times, durations)
        for direction, edges, other_edges in [(-1, starts, ends), (1, ends, starts)]:
            hands = self._add_context(hands, direction, edges, other_edges)
        hands[..., 0] *= signs.aspect_ratios[:, None, None, None]
        return Performances(hands, (frames >= starts[:, None]) & (frames <= ends[:, None]))

    def _sample_signs(self, count: int) -> Signs:
        handshapes = self._sample_handshapes(count, 3)
        is_held = self._sample_uniform(count) < 0.25
        is_changing = ~is_held & (self._sample_uniform(count) < 0.3)
        handshapes[:, 1] = _select_rows(is_changing, handshapes[:, 1], handshapes[:, 0])

        low, high = self._to_tensor([(-0.6, -1.2, -0.7), (1.6, 3.6, 2.2)])  # flexion, forearm, image roll
        angles = low + (high - low) * self._sample_uniform(count, 2, 3)
        flexion, forearm, roll = compute_rotations(angles.diag_embed()).unbind(dim=2)
        recorded = self._orientations[handshapes[:, ::2, 1]]
        recorded = _select_rows(self._sample_uniform(count, 2) < 0.3, recorded @ roll, recorded)
        orientations = _select_rows(self._sample_uniform(count, 2) < 0.55, recorded, flexion @ forearm @ roll)

        # Most real movements follow the body's axes.
        axes = compute_rotations(self._sample_normal(count, 3) * self._sample_uniform(count, 1) ** 3 * 2)
        order = self._sample_uniform(count, 3).mul(self._to_tensor([1, 1, 0.6])).argsort(descending=True)
        axes = axes.gather(1, order[..., None].expand(-1, -1, 3)) * self._sample_normal(count, 3, 1).sign()
        is_cyclic = ~is_held & (self._sample_uniform(count) < 0.55)
        has_twist = self._sample_uniform(count) < 0.3
        has_path = self._sample_uniform(count) < torch.where(has_twist | is_changing, 0.5, 1)
        amplitudes = 0.3 * 4 ** self._sample_uniform(count) * torch.where(is_cyclic, 0.7, 1.2) * has_path
        components = self._sample_uniform(count, 3) < self._to_tensor([1, 0.35, 0.1])
        components[:, 2] &= is_cyclic
        paths = axes * self._to_tensor([1, 1, 0.35]) * (amplitudes[:, None] * components)[..., None]
        twists = functional.one_hot(self._sample_integers(3, count), 3) * self._sample_normal(count, 1).sign()
        twists = twists * (has_twist * (0.7 + self._sample_uniform(count)))[:, None]
        movements = torch.cat([paths, functional.pad(twists[:, None], (0, 0, 0, 2))], dim=-1)
        return Signs(
            handshapes=handshapes,
            orientations=orientations,
            movements=movements * ~is_held[:, None, None],
            is_cyclic=is_cyclic,
            locations=self._locations[self._sample_integers(len(self._locations), count)],
            second_hands=self._sample_choices((0.55, 0.2, 0.05, 0.2), count),
            offsets=self._to_tensor([0.3, 0.2]) + 0.25 * self._sample_normal(count, 2),
            has_face=self._sample_uniform(count) < 0.45,
            aspect_ratios=(0.35 * self._sample_normal(count) * (self._sample_uniform(count) < 0.2)).exp(),
        )

    def _sample_handshapes(self, *shape: int) -> Tensor:
        """(..., 5): mostly one pool, and otherwise some fingers from a second one."""
        first, second = self._sample_integers(len(self._shapes), 2, *shape, 1)
        is_mixed = (self._sample_uniform(*shape, 1) < 0.4) & (self._sample_uniform(*shape, 5) < 0.35)
        return torch.where(is_mixed, second, first)

    def _assemble_hands(self, handshapes: Tensor, samples: Tensor) -> Tensor:
        """(..., 21, 3): each finger of `handshapes` (..., 5) from the hand `samples` (...) of its pool."""
        pools, samples = handshapes[..., self._point_fingers], samples[..., None]
        points, bases = self._get_range(21), 1 + 4 * self._point_fingers
        fingers = self._shapes[pools, samples, points] - self._shapes[pools, samples, bases]
        return fingers + self._shapes[handshapes[..., 2:3], samples, bases]

    def _move_hands(self, signs: Signs, times: Tensor, durations: Tensor) -> Tensor:
        """(B, T, 2, 21, 3) at `times` (B, T), which run from 0 to 1 over the sign."""
        count, variation = len(times), self._variation
        # The second hand is computed as a right hand, and mirrored at the end.
        has_base = signs.second_hands == _WITH_BASE_HAND
        is_base = has_base[:, None] & (self._get_range(2) == 1)
        is_alternating = (signs.second_hands == _ALTERNATING)[:, None] & (self._get_range(2) == 1)
        handshapes = _select_rows(is_base, signs.handshapes[:, None, 2:], signs.handshapes[:, None, :2])
        samples = self._sample_integers(_POOL_SIZE, 2, count, 2, 1)
        shapes, alternatives = (self._assemble_hands(handshapes, indices) for indices in samples)
        sloppy = self._assemble_hands(self._sample_handshapes(count, 2, 1), samples[0])
        sloppiness = variation * 0.3 * self._sample_uniform(count, 2, 1, 5) ** 3
        shapes = torch.lerp(shapes, sloppy, sloppiness[..., self._point_fingers, None])

        cycle_counts = (durations / (5 * 3.5 ** self._sample_uniform(count))).clamp(1.4, 4.5)
        phases = 2 * math.pi * (cycle_counts[:, None] * times + self._sample_uniform(count, 1))
        holds = 0.3 * self._sample_uniform(2, count, 1)
        progress = _smooth_step((times - holds[0] / 2) / (1 - holds[0] / 2 - holds[1]))
        cycle = torch.stack([-phases.cos() / 2, phases.sin() / 2, times - 0.5], dim=-1)
        stroke = torch.stack([progress - 0.5, (math.pi * progress).sin() / 2, times - 0.5], dim=-1)
        signals = _select_rows(signs.is_cyclic, cycle, stroke)[:, :, None]
        signals = signals * torch.where(is_alternating, -1, 1)[:, None, :, None] * ~is_base[:, None, :, None]

        movements = signs.movements * (variation * 0.35 * self._sample_normal(count, 1, 1)).exp()
        movements = movements * (variation * 0.2 * self._sample_normal(count, 3, 1)).exp()
        paths = movements[..., :3] @ self._sample_rotations(0.17 * variation, count)
        displacements = signals @ paths[:, None]
        twists = signals @ movements[:, None, :, 3:]
        orientations = _select_rows(is_base, signs.orientations[:, 1:], signs.orientations[:, :1])
        orientations = self._deviations[handshapes[:, :, 0, 1], samples[0, :, :, 0]] @ orientations
        orientations = orientations @ self._sample_rotations(0.14 * variation, count, 1)
        # Some signers make a path from the wrist or the elbow, which also turns the hand.
        pointing = -orientations[:, None, :, 1].expand_as(displacements)
        wrist_fractions = self._sample_uniform(count, 1, 1, 1) ** 2
        swings = torch.linalg.cross(pointing, displacements).tanh() * wrist_fractions * 1.3
        displacements = displacements * (1 - 0.6 * wrist_fractions)

        changes = (signals[..., 0] + 0.5)[..., None, None]
        hands = torch.lerp(shapes[:, None, :, 0], shapes[:, None, :, 1], changes)
        wobbles = 0.25 * self._sample_uniform(count, 1, 2) * self._sample_smooth_noise(count, 2, 4)
        hands = hands + wobbles[..., None, None] * (alternatives - shapes)[:, None, :, 0]
        hands = hands @ (orientations[:, None] @ compute_rotations(twists + swings))

        drift = 0.1 * self._sample_uniform(count, 1, 1) ** 2 * self._sample_smooth_noise(count, 2, 14)
        locations = signs.locations + 0.25 * variation * self._sample_normal(count, 2)
        positions = locations[:, None, None] + drift[:, :, None] + displacements[..., :2]
        offsets = signs.offsets + 0.12 * variation * self._sample_normal(count, 2)
        is_symmetric = ~has_base & (signs.second_hands != _ONE_HANDED)
        overlaps = positions[:, :, 0, 0].amax(dim=1) + 0.15 + offsets[:, 0].abs()
        positions[..., 0] -= (is_symmetric * overlaps)[:, None, None]
        base_positions = (locations + offsets)[:, None] * self._mirror[:2] + drift * self._mirror[:2]
        positions[:, :, 1] = _select_rows(has_base, base_positions, positions[:, :, 1])
        hands = hands * displacements[..., None, 2:].exp() + functional.pad(positions, (0, 1))[..., None, :]
        is_one_handed = (signs.second_hands == _ONE_HANDED)[:, None, None, None]
        hands[:, :, 1] = (hands[:, :, 1] * self._mirror).masked_fill(is_one_handed, torch.nan)
        return hands

    def _add_context(self, hands: Tensor, direction: int, edges: Tensor, other_edges: Tensor) -> Tensor:
        """Blend the frames before (`direction` -1) or after (1) `edges` into another sign or a rest."""
        count = len(hands)
        distances = direction * (self._get_range(WINDOW_FRAMES) - edges[:, None])
        gaps = 2 + 6 * self._sample_uniform(count, 1)
        others = self._sample_integers(count, count, 1)
        kinds = self._sample_choices((0.35, 0.25, 0.15, 0.25), count)[:, None]
        is_sign, is_dropped, is_cut = (kinds == index for index in range(3))  # otherwise a raised rest
        indices = other_edges[others] + direction * (distances - gaps).clamp(min=0) * is_sign
        context = hands[others, indices.round().long().clamp(0, WINDOW_FRAMES - 1)]
        # A resting hand takes another handshape, near where the sign was made.
        drop = self._to_tensor([0, 1, 0])
        heights = torch.where(is_dropped, 2.0, 0.5 * self._sample_uniform(count, 1))
        rest = (context - context[..., 9:10, :]).nan_to_num(0) + hands[..., 9:10, :]
        rest = _select_rows(context[..., 0, 0].isnan(), hands, rest) + heights[..., None, None, None] * drop
        context = _select_rows(is_sign, context, rest)
        weights = _smooth_step(distances / gaps)
        is_absent = _select_rows(weights < 0.5, hands, context).isnan()
        start = torch.where(hands.isnan(), context + 2 * drop, hands)
        end = torch.where(context.isnan(), hands + 2 * drop, context)
        is_absent |= ((is_dropped & (weights > 0.8)) | (is_cut & (distances > 0)))[..., None, None, None]
        return torch.lerp(start, end, weights[..., None, None, None]).masked_fill(is_absent, torch.nan)

    def _to_tensor(self, values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values, np.float32), device=self._device)

    def _get_range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device)

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self._device)

    def _sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self._device)

    def _sample_integers(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self._device)

    def _sample_choices(self, weights: Sequence[float], count: int) -> Tensor:
        return torch.multinomial(self._to_tensor(weights), count, replacement=True)

    def _sample_rotations(self, standard_deviation: float, *shape: int) -> Tensor:
        return compute_rotations(standard_deviation * self._sample_normal(*shape, 3))

    def _sample_smooth_noise(self, count: int, channel_count: int, period: int) -> Tensor:
        """(count, WINDOW_FRAMES, channel_count), which changes over `period` frames."""
        knots = self._sample_normal(count, channel_count, WINDOW_FRAMES // period + 1)
        return functional.interpolate(knots, WINDOW_FRAMES, mode="linear").transpose(1, 2)
