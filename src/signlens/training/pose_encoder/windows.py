"""Windows of uncut signing, synthesized on the training device by joining one signer's clips."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from signlens.core.pose_windows import WINDOW_FRAMES, State
from signlens.training.pose_encoder.alignment import ALIGNMENT_FRAMES, align_clips
from signlens.training.pose_encoder.clips import TrainingClip

SLOT_COUNT = 5
"""Clips joined in a window. The sampled one is in the middle, and the outer ones are often out of view."""
MAX_CLASSES_PER_CLIP = 4
_PARTNER_COUNT = 3
_MAX_PARTNER_CANDIDATES = 8
_MAX_PARTNER_COST = 1.1


@dataclass(frozen=True)
class WindowConfig:
    isolated_probability: float = 0.3
    """Of a window with one clip and no neighbours."""
    mixing_probability: float = 0.5
    """Of interpolating a clip with a time-aligned clip of the same class."""
    distractor_probability: float = 0.08
    """Of a neighbour that is fingerspelling or background."""
    max_log_speed: float = 0.45


class Windows(NamedTuple):
    hands: Tensor
    """(B, T, 2, 21, 3) in face widths from the face, NaN where absent."""
    has_face: Tensor
    """(B,)."""
    states: Tensor
    """(B, T): a `State`."""
    boundary_distances: Tensor
    """(B, T, 2): frames back to the start and ahead to the end of the frame's clip's span."""
    span_masks: Tensor
    """(B, SLOT_COUNT, T): whether a frame is in the span of a slot's clip."""
    visible_fractions: Tensor
    """(B, SLOT_COUNT): of each span, within the window."""
    class_indices: Tensor
    """(B, SLOT_COUNT, MAX_CLASSES_PER_CLIP), padded with -1."""


class WindowSampler:
    """Holds every frame of `clips` on `device`. Sampling never waits for the device."""

    def __init__(self, clips: Sequence[TrainingClip], config: WindowConfig, device: torch.device) -> None:
        def to_tensor(values: object) -> Tensor:
            return torch.as_tensor(np.asarray(values), device=device)

        self.config, self.device = config, device
        clips = sorted(clips, key=lambda clip: (clip.signer, clip.has_face))
        lengths = np.array([len(clip.hands) for clip in clips])
        offsets = lengths.cumsum() - lengths
        self.frames = to_tensor(np.concatenate([clip.hands for clip in clips], dtype=np.float32))
        self._partner_frames = to_tensor(_find_partner_frames(clips, offsets))
        self._bounds = to_tensor(
            [(0, *clip.span, len(clip.hands) - 1) for clip in clips]
        ).float()  # first frame, span, last frame
        self._offsets = to_tensor(offsets)
        self._states = to_tensor([int(clip.state) for clip in clips])
        self._has_face = to_tensor([clip.has_face for clip in clips])
        padding = (-1,) * MAX_CLASSES_PER_CLIP
        self._class_indices = to_tensor([(clip.class_indices + padding)[: len(padding)] for clip in clips])
        weights = np.array([clip.sampling_weight for clip in clips])
        self._cumulative_weights = to_tensor(weights.cumsum() / weights.sum()).float()
        groups = np.array([f"{clip.signer}/{clip.has_face}" for clip in clips])
        _, starts, inverse, sizes = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        self._group_starts, self._group_sizes = to_tensor(starts[inverse]), to_tensor(sizes[inverse])
        self._distractors = to_tensor(np.flatnonzero([clip.state != State.SIGN for clip in clips]))

    def sample_windows(self, batch_size: int) -> Windows:
        clip_indices = self._sample_clips(batch_size)
        middle = SLOT_COUNT // 2
        first, span_start, span_end, last = self._bounds[clip_indices].unbind(dim=-1)

        # A junction with a rest keeps some of the fall and rise; one without cuts near the spans.
        has_rest = (
            self._sample_uniform(batch_size, SLOT_COUNT + 1) < self._sample_uniform(batch_size, 1) * 2 - 0.5
        )
        max_margins = torch.where(has_rest, 16.0, 2.5)
        margins = max_margins * self._sample_uniform(2, batch_size, SLOT_COUNT + 1) - 1
        cropping = (span_end - span_start) * 0.2 * self._sample_uniform(2, batch_size, SLOT_COUNT) ** 4
        starts = (span_start - margins[0, :, :-1] + cropping[0]).clamp(first, last)
        ends = (span_end + margins[1, :, 1:] - cropping[1]).clamp(starts, last)
        log_speeds = self.config.max_log_speed * (2 * self._sample_uniform(batch_size, 1) - 0.85)
        speeds = (log_speeds + 0.12 * torch.randn_like(starts)).exp()
        durations = (ends - starts) / speeds
        gaps = (
            1 + torch.where(has_rest[:, 1:], 9.0, 4.0) * self._sample_uniform(batch_size, SLOT_COUNT) ** 1.5
        )
        slot_times = (durations + gaps).cumsum(dim=1) - durations - gaps
        start_times = slot_times + (span_start.maximum(starts) - starts) / speeds
        end_times = (slot_times + (span_end.minimum(ends) - starts) / speeds).maximum(start_times)

        times = self._sample_times(batch_size)
        center_times = WINDOW_FRAMES * (0.2 + 0.7 * self._sample_uniform(batch_size))
        times = times + ((start_times + end_times)[:, middle] / 2 - center_times)[:, None]
        slots = ((times[..., None] >= slot_times[:, None]).sum(dim=-1) - 1).clamp(min=0)
        next_slots = (slots + 1).clamp(max=SLOT_COUNT - 1)
        elapsed = times - slot_times.gather(1, slots)
        overrun = elapsed - durations.gather(1, slots)
        positions = (starts.gather(1, slots) + elapsed.clamp(min=0) * speeds.gather(1, slots)).minimum(
            ends.gather(1, slots)
        )
        is_transition = overrun > 0
        offsets = self._offsets[clip_indices]
        earlier_indices = offsets.gather(1, slots) + positions.long()
        later_indices = torch.where(
            is_transition,
            (offsets + starts.long()).gather(1, next_slots),
            offsets.gather(1, slots) + positions.ceil().long(),
        )
        progress = (overrun / gaps.gather(1, slots)).clamp(0, 1)
        fractions = torch.where(is_transition, progress**2 * (3 - 2 * progress), positions.frac())
        mixing = self._sample_mixing(batch_size)
        hands = _interpolate_frames(
            self._get_mixed_frames(earlier_indices, slots, *mixing),
            self._get_mixed_frames(later_indices, torch.where(is_transition, next_slots, slots), *mixing),
            fractions,
            is_transition,
        )

        is_isolated = self._sample_uniform(batch_size, 1) < self.config.isolated_probability
        is_outside = torch.where(is_isolated, (slots != middle) | is_transition, elapsed < 0)
        is_outside |= is_transition & (slots == SLOT_COUNT - 1)
        distances = torch.stack(
            [times - start_times.gather(1, slots), end_times.gather(1, slots) - times], -1
        )
        is_in_span = (distances > -0.5).all(dim=-1) & ~is_outside
        span_masks = is_in_span[:, None] & (
            slots[:, None] == torch.arange(SLOT_COUNT, device=self.device)[:, None]
        )
        visible_times = end_times.minimum(times[:, -1:]) - start_times.maximum(times[:, :1])
        return Windows(
            hands=hands.masked_fill(is_outside[..., None, None, None], torch.nan),
            has_face=self._has_face[clip_indices[:, middle]],
            states=self._states[clip_indices].gather(1, slots) * is_in_span,
            boundary_distances=distances.clamp(min=0),
            span_masks=span_masks,
            visible_fractions=((visible_times + 1) / (end_times - start_times + 1)).clamp(0, 1)
            * span_masks.any(dim=-1),
            class_indices=self._class_indices[clip_indices],
        )

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def _sample_clips(self, batch_size: int) -> Tensor:
        """(B, SLOT_COUNT): a clip by its weight, amid its signer's clips, distractors and repetitions."""
        sampled = torch.searchsorted(self._cumulative_weights, self._sample_uniform(batch_size, 1))
        sampled = sampled.clamp(max=len(self._offsets) - 1)
        group_offsets = self._sample_uniform(batch_size, SLOT_COUNT) * self._group_sizes[sampled]
        clip_indices = self._group_starts[sampled] + group_offsets.long().minimum(
            self._group_sizes[sampled] - 1
        )
        if len(self._distractors):
            choices = torch.randint(len(self._distractors), clip_indices.shape, device=self.device)
            is_distractor = self._sample_uniform(batch_size, SLOT_COUNT) < self.config.distractor_probability
            clip_indices = torch.where(is_distractor, self._distractors[choices], clip_indices)
        clip_indices = torch.where(self._sample_uniform(batch_size, SLOT_COUNT) < 0.03, sampled, clip_indices)
        clip_indices[:, SLOT_COUNT // 2] = sampled[:, 0]
        return clip_indices

    def _sample_times(self, batch_size: int) -> Tensor:
        """(B, T): increasing times in frames, at a rate that drifts smoothly about 1."""
        knots = 0.25 * torch.randn(batch_size, 1, WINDOW_FRAMES // 5, device=self.device)
        rates = torch.nn.functional.interpolate(knots, WINDOW_FRAMES, mode="linear").exp()
        return rates[:, 0].cumsum(dim=1)

    def _sample_mixing(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """For each slot, the partner to mix in, and its weights (B, SLOT_COUNT, 2) for position and shape."""
        partners = torch.randint(_PARTNER_COUNT, (batch_size, SLOT_COUNT), device=self.device)
        is_mixed = self._sample_uniform(batch_size, SLOT_COUNT, 1) < self.config.mixing_probability
        return partners, is_mixed * (1.1 * self._sample_uniform(batch_size, SLOT_COUNT, 2) - 0.2)

    def _get_mixed_frames(
        self, frame_indices: Tensor, slots: Tensor, partners: Tensor, weights: Tensor
    ) -> Tensor:
        frames = self.frames[frame_indices]
        differences = self.frames[self._partner_frames[frame_indices, partners.gather(1, slots)]] - frames
        differences = differences.nan_to_num(0)
        position_differences = differences[..., 9:10, :]
        frame_weights = weights.gather(1, slots[..., None].expand(-1, -1, 2))[..., None, None, None]
        frames = torch.addcmul(frames, frame_weights[:, :, 0], position_differences)
        return torch.addcmul(frames, frame_weights[:, :, 1], differences - position_differences)


def _interpolate_frames(earlier: Tensor, later: Tensor, fractions: Tensor, is_transition: Tensor) -> Tensor:
    """A hand in only one frame is present in the nearer half; in a transition it rises or falls."""
    fractions = fractions[..., None, None, None]
    drop = (torch.arange(3, device=earlier.device) == 1) * 2.0 * is_transition[..., None, None, None]
    is_absent = torch.where(fractions < 0.5, earlier, later).isnan()
    start = torch.where(earlier.isnan(), later + drop, earlier)
    end = torch.where(later.isnan(), earlier + drop, later)
    return torch.lerp(start, end, fractions).masked_fill(is_absent, torch.nan)


def _find_partner_frames(clips: Sequence[TrainingClip], offsets: np.ndarray) -> np.ndarray:
    """(frames, _PARTNER_COUNT): each frame's aligned frame in other clips of its class, or else itself."""
    partner_frames = np.arange(offsets[-1] + len(clips[-1].hands))[:, None].repeat(_PARTNER_COUNT, axis=1)
    class_members = defaultdict(list)
    for index, clip in enumerate(clips):
        for class_index in clip.class_indices:
            class_members[class_index].append(index)
    rng = np.random.default_rng(0)
    pairs = [
        (index, other)
        for index, clip in enumerate(clips)
        if clip.class_indices
        for other in rng.permutation(class_members[clip.class_indices[0]])[:_MAX_PARTNER_CANDIDATES]
        if other != index
    ]
    if not pairs:
        return partner_frames
    paths, costs = align_clips(clips, np.array(pairs))
    partner_counts = np.zeros(len(clips), int)
    for (index, other), path, cost in zip(pairs, paths, costs, strict=True):
        if cost > _MAX_PARTNER_COST or partner_counts[index] == _PARTNER_COUNT:
            continue
        clip, partner = clips[index], clips[other]
        knots = np.linspace(*clip.span, ALIGNMENT_FRAMES)
        frames = np.arange(len(clip.hands))
        aligned = np.interp(frames, knots, np.linspace(*partner.span, ALIGNMENT_FRAMES)[path])
        aligned += frames - frames.clip(*clip.span)  # outside the span, both clips advance together
        aligned = offsets[other] + aligned.round().clip(0, len(partner.hands) - 1)
        partner_frames[offsets[index] + frames, partner_counts[index] :] = aligned[:, None]
        partner_counts[index] += 1
    return partner_frames
