"""Matches each annotation to the hands that make its sign."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Box
from signlens.core.errors import SignlensError
from signlens.core.landmarks import Hand
from signlens.core.manifest import Manifest
from signlens.core.poses import POSE_FPS
from signlens.datasets.dataset import BACKGROUND_LABEL, Annotation, Example, format_truncated_list
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.training.motion.trimming import TrimmedClip, trim_rest_frames

log = logging.getLogger("signlens")
MIN_TWO_HANDED_FRACTION = 0.35  # of a label's examples; low, since one of two touching hands is often missed
MIN_POINT_FRACTION_IN_BOX = 0.3
RECOMMENDED_PHOTO_COUNT = 5
RECOMMENDED_CLIP_COUNT = 3
NO_HANDS_ADVICE = (
    "Hand tracking fails on gloves and interlocked hands. For those, draw boxes in LabelImg "
    "and train with --arch detector; for clips, --arch cnn-bilstm."
)
_MAX_CLIP_VIEW_COUNT = 5


@dataclass(frozen=True, eq=False)
class LabeledInstance:
    example: Example
    label: str
    box: Box | None
    """In pixels."""
    views: list[Sequence[Hand]]
    """The sign's hands in a photo and then in each augmented view, or in a few of a clip's middle frames."""
    longer_image_side: int
    clip: TrimmedClip | None = None

    @property
    def hands(self) -> Sequence[Hand]:
        """Empty if no hand was found."""
        return self.views[0]


def match_annotations(poses: Mapping[Example, ExtractedPoses]) -> list[LabeledInstance]:
    """Return an instance for each annotation of a photo, each hand of a background photo, and each clip."""
    photos = {example: extracted for example, extracted in poses.items() if not extracted.is_clip}
    clips = {example: extracted for example, extracted in poses.items() if extracted.is_clip}
    return _match_photos(photos) + _match_clips(clips)


def filter_instances(instances: Sequence[LabeledInstance], manifest: Manifest) -> list[LabeledInstance]:
    """Keep the instances with hands. Raises if half of the signs, or a whole label, has none."""
    sign_labels = {label.name for label in manifest.labels if not label.is_background}
    signs = [instance for instance in instances if instance.label in sign_labels]
    missed_examples = [str(sign.example) for sign in signs if not sign.hands]
    found_counts = Counter(sign.label for sign in signs if sign.hands)
    missed_labels = sorted({sign.label for sign in signs} - set(found_counts))
    message = f"no hand was found in {len(missed_examples)} of {len(signs)} examples"
    if missed_labels or len(missed_examples) >= found_counts.total():
        detail = f", and in none of {format_truncated_list(missed_labels)}" if missed_labels else ""
        raise SignlensError(f"{message}{detail}. {NO_HANDS_ADVICE}")
    if missed_examples:
        advice = f". {NO_HANDS_ADVICE}" if len(missed_examples) > 0.15 * len(signs) else ""
        log.warning(f"{message}, which are not trained on: {format_truncated_list(missed_examples)}{advice}")
    clip_labels = {sign.label for sign in signs if sign.clip}
    if scarce_labels := sorted(
        name
        for name, count in found_counts.items()
        if count < (RECOMMENDED_CLIP_COUNT if name in clip_labels else RECOMMENDED_PHOTO_COUNT)
    ):
        log.warning(
            f"record more of {format_truncated_list(scarce_labels)}: a sign needs at least "
            f"{RECOMMENDED_PHOTO_COUNT} photos or {RECOMMENDED_CLIP_COUNT} clips"
        )
    return [instance for instance in instances if instance.hands]


def _match_photos(poses: Mapping[Example, ExtractedPoses]) -> list[LabeledInstance]:
    matches = [
        (example, annotation, _find_hand_indices(annotation, extracted))
        for example, extracted in poses.items()
        for annotation in example.annotations
    ]
    pair_flags: dict[str, list[bool]] = defaultdict(list)
    for _, annotation, hand_indices in matches:
        if hand_indices:
            pair_flags[annotation.label].append(len(hand_indices) == 2)
    two_handed_labels = {
        label for label, flags in pair_flags.items() if np.mean(flags) >= MIN_TWO_HANDED_FRACTION
    }
    matches += [
        (example, Annotation(BACKGROUND_LABEL), [hand_index])
        for example, extracted in poses.items()
        if not example.annotations
        for hand_index in range(len(extracted.hands))
    ]
    instances = []
    for example, annotation, hand_indices in matches:
        extracted = poses[example]
        used_indices = hand_indices if annotation.label in two_handed_labels else hand_indices[:1]
        views: list[Sequence[Hand]] = [[hands[index] for index in used_indices] for hands in extracted.frames]
        box = annotation.get_pixel_box(extracted.image_size)
        instances.append(LabeledInstance(example, annotation.label, box, views, max(extracted.image_size)))
    return instances


def _find_hand_indices(annotation: Annotation, extracted: ExtractedPoses) -> list[int]:
    box = annotation.get_pixel_box(extracted.image_size)

    def is_inside(hand: Hand) -> bool:
        points = hand.points[:, :2]
        return not box or bool(
            ((points >= box[:2]) & (points <= box[2:])).all(axis=1).mean() > MIN_POINT_FRACTION_IN_BOX
        )

    return [index for index, hand in enumerate(extracted.hands) if is_inside(hand)]


def _match_clips(poses: Mapping[Example, ExtractedPoses]) -> list[LabeledInstance]:
    examples = [example for example, extracted in poses.items() if extracted.sequence.is_present.any()]
    clips = [TrimmedClip.from_sequence(poses[example].sequence) for example in examples]
    if clips:
        clips = trim_rest_frames(clips, [example.label for example in examples])
    clips_by_example = dict(zip(examples, clips, strict=True))
    instances = []
    for example, extracted in poses.items():
        views: list[Sequence[Hand]] = [[]]
        if clip := clips_by_example.get(example):
            tracked = extracted.sequence
            indices = np.flatnonzero(tracked.has_hand)
            offsets = np.abs(tracked.timestamps[indices] - (clip.start + clip.stop - 1) / 2 / POSE_FPS)
            views = [frame.hands for frame in tracked[indices[offsets.argsort()[:_MAX_CLIP_VIEW_COUNT]]]]
        instances.append(
            LabeledInstance(example, example.label, None, views, max(extracted.image_size), clip)
        )
    return instances
