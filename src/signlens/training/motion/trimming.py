"""Locates the sign within a training clip, by removing the rise, the fall and resting handshapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.poses import POSE_FPS, PoseSequence, resample_poses
from signlens.pose.features import compute_finger_extension

MAX_DROP = 1.0  # palm lengths below the sign's typical height at which a hand still counts as raised
MAX_STILL_DEVIATION = 0.15  # a fingertip's median distance from its median position, in palm lengths
MIN_CLIP_FRAMES = 8
MIN_REST_LABEL_FRACTION = 0.3  # of the other labels, whose clips must start or end with a resting handshape
MAX_REST_EXTENSION_DIFFERENCE = 0.2  # palm lengths, for every finger
MAX_REST_SPEED = 0.09  # palm lengths a frame
MIN_SIGN_FRAMES = 6
_MAX_REFERENCE_POSES = 400


@dataclass(frozen=True, eq=False)
class TrimmedClip:
    sequence: PoseSequence
    """The whole clip at POSE_FPS."""
    start: int
    """The sign's first frame."""
    stop: int
    raised_span: tuple[int, int]
    """The start and stop of the frames with a raised hand, which include any resting handshape."""

    @classmethod
    def from_sequence(cls, tracked: PoseSequence) -> "TrimmedClip":
        """Trim to the frames with a raised hand. At least one frame of `tracked` has a hand."""
        timestamps = np.arange(0, tracked.timestamps[-1] + 0.5 / POSE_FPS, 1 / POSE_FPS)
        if len(timestamps) < MIN_CLIP_FRAMES:  # a frame or two stand for a held sign
            timestamps = np.linspace(tracked.timestamps[0], tracked.timestamps[-1], MIN_CLIP_FRAMES)
        sequence = resample_poses(tracked, timestamps)
        palms = sequence.palm_positions
        top_ys = np.fmin(palms[:, 0, 1], palms[:, 1, 1])
        raised_indices = np.flatnonzero(
            top_ys <= np.nanquantile(top_ys, 0.4) + MAX_DROP * np.nanmedian(palms[..., 2])
        )
        start, stop = int(raised_indices[0]), int(raised_indices[-1]) + 1
        return cls(sequence, start, stop, (start, stop))

    @property
    def duration(self) -> float:
        return (self.stop - self.start) / POSE_FPS

    @property
    def raised_duration(self) -> float:
        return (self.raised_span[1] - self.raised_span[0]) / POSE_FPS

    def compute_motion_score(self) -> float:
        """Return a value that exceeds 1 for a moving sign."""
        span = slice(self.start, self.stop)
        side = self.sequence.is_present[span].sum(axis=0).argmax()
        is_present = self.sequence.is_present[span, side]
        palm_size = np.median(self.sequence.palm_positions[span, side, 2][is_present])
        fingertips = self.sequence.points[span, side, 4::4, :2][is_present] / palm_size
        distances = np.linalg.norm(fingertips - np.median(fingertips, axis=0), axis=-1)
        return float(np.median(distances, axis=0).max()) / MAX_STILL_DEVIATION


def trim_rest_frames(clips: Sequence[TrimmedClip], labels: Sequence[str]) -> list[TrimmedClip]:
    """Remove, from both ends of each clip, a still handshape that also starts or ends many other signs."""
    extensions = [compute_finger_extension(clip.sequence.normalized_points) for clip in clips]
    end_extensions = np.concatenate(
        [
            values[[clip.start, clip.stop - 1]].reshape(4, 5)
            for values, clip in zip(extensions, clips, strict=True)
        ]
    )
    rows = np.flatnonzero(~np.isnan(end_extensions[:, 0]))
    rows = rows[:: 1 + len(rows) // _MAX_REFERENCE_POSES]
    reference_labels, reference_classes = np.unique(np.repeat(labels, 4)[rows], return_inverse=True)
    memberships = np.eye(len(reference_labels), dtype=np.float32)[reference_classes]
    min_label_count = max(2, MIN_REST_LABEL_FRACTION * (len(reference_labels) - 1))
    references = np.ascontiguousarray(end_extensions[rows].T)

    def trim_clip(clip: TrimmedClip, clip_extensions: Floats, label: str) -> TrimmedClip:
        differences = np.abs(clip_extensions[..., np.newaxis] - references).max(axis=-2)
        is_shared = (differences < MAX_REST_EXTENSION_DIFFERENCE).astype(np.float32) @ memberships > 0
        is_rest_shape = (is_shared & (reference_labels != label)).sum(axis=-1) >= min_label_count
        palms = clip.sequence.palm_positions
        velocities = np.diff(palms[..., :2], axis=0, prepend=np.nan) / palms[..., 2:]
        speeds = np.nan_to_num(np.linalg.norm(velocities, axis=-1))
        is_moving = (
            np.column_stack([np.convolve(side, np.ones(3) / 3, "same") for side in speeds.T]) > MAX_REST_SPEED
        )
        is_signing = ((~is_rest_shape | is_moving) & clip.sequence.is_present).any(axis=1)
        indices = clip.start + np.flatnonzero(
            np.convolve(is_signing[clip.start : clip.stop], np.ones(3), "same") == 3
        )
        if len(indices) < MIN_SIGN_FRAMES:
            return clip
        return replace(
            clip, start=max(clip.start, int(indices[0]) - 1), stop=min(clip.stop, int(indices[-1]) + 2)
        )

    return list(map(trim_clip, clips, extensions, labels))
