"""Samples augmented views of a labeled instance, each with jittered segment boundaries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats, Ints
from signlens.core.landmarks import Hand
from signlens.core.poses import PoseFrame, PoseSequence
from signlens.recognizers.segment_candidates import MAX_SEGMENT_FRAMES
from signlens.recognizers.segment_descriptors import SegmentRanges, hold_pose
from signlens.training.augmentation.sequence import augment_sequence
from signlens.training.instances import LabeledInstance
from signlens.training.motion.trimming import TrimmedClip

FACE_DROPOUT = 0.1
SPANS_PER_VIEW = 2
UNTRIMMED_PROBABILITY = 0.3
SPAN_JITTER = 0.12  # standard deviation, as a fraction of the sign's duration


def remove_faces(sequence: PoseSequence) -> PoseSequence:
    return replace(sequence, faces=np.full_like(sequence.faces, np.nan))


def sample_views(
    instance: LabeledInstance, view_count: int, uses_face: bool, rng: Generator
) -> Iterator[SegmentRanges]:
    """Yield the instance as it is, and then `view_count` augmented views with jittered spans."""
    for view_index in range(view_count + 1):
        clip = instance.clip or hold_hands(instance.views[view_index % len(instance.views)], uses_face)
        sequence = clip.sequence if uses_face else remove_faces(clip.sequence)
        spans = np.array([[clip.start], [clip.stop]], float)
        if view_index:
            augmented = augment_sequence(sequence, rng)
            # A stream's best segment often includes the rest around a sign.
            is_untrimmed = rng.random(SPANS_PER_VIEW) < UNTRIMMED_PROBABILITY
            spans = np.where(is_untrimmed, np.array(clip.raised_span)[:, np.newaxis], spans)
            spans += rng.normal(0, SPAN_JITTER * (clip.stop - clip.start), spans.shape)
            spans *= len(augmented) / len(sequence)
            sequence = remove_faces(augmented) if uses_face and rng.random() < FACE_DROPOUT else augmented
        yield sequence, *_limit_spans(sequence, spans)


def _limit_spans(sequence: PoseSequence, spans: Floats) -> tuple[Ints, Ints]:
    """Round starts and stops (2, S) to non-empty ranges with hands, no longer than a stream's candidates."""
    present_indices = np.flatnonzero(sequence.has_hand)
    first, last = present_indices[0], present_indices[-1]
    excess = (spans[1] - spans[0] - MAX_SEGMENT_FRAMES).clip(0) / 2
    starts = (spans[0] + excess).round().astype(int).clip(first, last)
    return starts, (spans[1] - excess).round().astype(int).clip(starts + 1, last + 1)


def hold_hands(hands: Sequence[Hand], add_face: bool) -> TrimmedClip:
    sequence = hold_pose(PoseFrame(0, (1, 1), hands), add_face)
    return TrimmedClip(sequence, 0, len(sequence), (0, len(sequence)))
