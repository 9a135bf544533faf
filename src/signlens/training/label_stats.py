"""Statistics that a model stores besides its weights: typical poses, handedness and box margins."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.manifest import Label, Skeleton
from signlens.core.poses import POSE_FPS
from signlens.pose.features import normalize_hand
from signlens.training.instances import MIN_TWO_HANDED_FRACTION, LabeledInstance
from signlens.training.motion.trimming import TrimmedClip

log = logging.getLogger("signlens")
MIN_HANDEDNESS_BIAS = 0.6  # the magnitude of a label's mean of +1 for right hands and -1 for left hands
_MOTION_FRAME_STEP = 2
_MAX_MOTION_SECONDS = 3


def add_label_statistics(labels: Sequence[Label], instances: Sequence[LabeledInstance]) -> list[Label]:
    """Describe each label that has instances. A label that already has a pose keeps its pose and motion."""
    by_label = _group_by_label(instances)
    return [
        _describe_label(label, by_label[label.name]) if label.name in by_label else label for label in labels
    ]


def add_handedness(
    labels: Sequence[Label], photos: Sequence[LabeledInstance], setting: bool | None
) -> list[Label]:
    """Set `is_handedness_sensitive` to `setting` or, if that is None, for labels that mirror each other."""
    if setting is not None:
        return [label.model_copy(update={"is_handedness_sensitive": setting}) for label in labels]
    pairs = find_mirror_pairs(photos)
    for left, right in pairs:
        log.warning(f"{left} and {right} are mirror images, so handedness matters. Do not mirror the input.")
    names = {name for pair in pairs for name in pair}
    return [
        label.model_copy(update={"is_handedness_sensitive": True}) if label.name in names else label
        for label in labels
    ]


def find_mirror_pairs(instances: Sequence[LabeledInstance]) -> list[tuple[str, str]]:
    """Return the pairs of a left-handed and a right-handed label that have the same handshape."""
    by_label = _group_by_label([instance for instance in instances if instance.label])
    biases = {
        label: np.mean([-1 if instance.hands[0].roi.is_mirrored else 1 for instance in group])
        for label, group in by_label.items()
    }
    left_labels = [label for label, bias in biases.items() if bias < -MIN_HANDEDNESS_BIAS]
    right_labels = [label for label, bias in biases.items() if bias > MIN_HANDEDNESS_BIAS]
    poses = {
        label: np.array([normalize_hand(instance.hands[0]).ravel() for instance in by_label[label][:200]])
        for label in left_labels + right_labels
    }

    def is_same_shape(first: Floats, second: Floats) -> bool:
        pooled_std = np.sqrt((first.var(axis=0).sum() + second.var(axis=0).sum()) / 2)
        return bool(np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) < max(0.5, 0.9 * pooled_std))

    pairs = itertools.product(left_labels, right_labels)
    return [(left, right) for left, right in pairs if is_same_shape(poses[left], poses[right])]


def compute_box_margins(instances: Sequence[LabeledInstance]) -> tuple[float, float, float, float] | None:
    """Return the median `HandsConfig.box_margins` of the instances that have a box, if any does."""
    rows = []
    for instance in instances:
        if instance.box:
            hand_boxes = np.array([hand.box for hand in instance.hands])
            margins = np.concatenate(
                [
                    hand_boxes[:, :2].min(axis=0) - instance.box[:2],
                    instance.box[2:] - hand_boxes[:, 2:].max(axis=0),
                ]
            )
            hand = instance.hands[0]
            rows.append((margins[[2, 1, 0, 3]] if hand.roi.is_mirrored else margins) / hand.size)
    if not rows:
        return None
    little_finger_side, top, thumb_side, bottom = np.median(rows, axis=0).clip(0, 3).round(3).tolist()
    return little_finger_side, top, thumb_side, bottom


def find_medoid_index(poses: Floats) -> int:
    """Return the index of the pose, of (N, 21, 3), that is nearest to their median."""
    return int(np.abs(poses - np.median(poses, axis=0)).sum(axis=(1, 2)).argmin())


def create_skeleton(points: Floats) -> Skeleton:
    """Round `points` (21, 3), in palm lengths."""
    return [tuple(point) for point in points.astype(float).round(2).tolist()]


def _group_by_label(instances: Sequence[LabeledInstance]) -> Mapping[str, list[LabeledInstance]]:
    groups: dict[str, list[LabeledInstance]] = defaultdict(list)
    for instance in instances:
        groups[instance.label].append(instance)
    return groups


def _describe_label(label: Label, instances: Sequence[LabeledInstance]) -> Label:
    clips = [instance.clip for instance in instances if instance.clip]
    sources = {"clips" if instance.clip else "photos" for instance in instances}
    if label.pose:
        sources.add(label.training_source)
    changes: dict[str, object] = {"training_source": sources.pop() if len(sources) == 1 else "both"}
    if not label.pose:
        changes["pose"] = _select_typical_pose(instances)
    if clips and not label.pose:
        motion_scores = [clip.compute_motion_score() for clip in clips]
        median_index = np.argsort(motion_scores)[len(clips) // 2]
        if motion_scores[median_index] > 1:
            changes |= _describe_motion(clips[median_index])
    return label.model_copy(update=changes)


def _select_typical_pose(instances: Sequence[LabeledInstance]) -> list[Skeleton]:
    """Return the medoid's hands, mirrored so that the first is a right hand."""
    pairs = [instance for instance in instances if len(instance.hands) == 2]
    candidates = pairs if len(pairs) >= MIN_TWO_HANDED_FRACTION * len(instances) else instances
    poses = np.array([normalize_hand(instance.hands[0]) for instance in candidates])
    hands = candidates[find_medoid_index(poses)].hands
    first = hands[0]
    scale = np.array([-1 if first.roi.is_mirrored else 1, 1, 1]) / first.size
    return [create_skeleton((hand.points - (*first.center, 0)) * scale) for hand in hands]


def _describe_motion(clip: TrimmedClip) -> dict[str, object]:
    """Return `Label.motion` and `Label.face`, relative to the median palm."""
    sign = clip.sequence[clip.start : clip.stop]
    x, y, size = np.median(sign.palm_positions[sign.is_present], axis=0)
    sampled = sign[: _MAX_MOTION_SECONDS * POSE_FPS : _MOTION_FRAME_STEP]
    motion = [
        [create_skeleton((points - (x, y, 0)) / size) for points in hands[is_present]]
        for hands, is_present in zip(sampled.points, sampled.is_present, strict=True)
        if is_present.any()
    ]
    faces = sign.faces[~np.isnan(sign.faces[:, 0])]
    face = (
        tuple(((np.median(faces, axis=0) - (x, y, 0)) / size).astype(float).round(2).tolist())
        if len(faces)
        else None
    )
    return {"motion": motion, "face": face}
