"""Measures of a word model on tracked clips, through the same path as `signlens read`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.poses import NO_FACE, NO_TRACK, POSE_FPS, PoseSequence, resample_poses
from signlens.core.results import Alternative, Sign
from signlens.reader import Reader
from signlens.training.pose_encoder.clips import create_clip

LabeledPoses = tuple[str, PoseSequence]
CLIPS_PER_STREAM = 10
_TRANSITION_SECONDS = 0.2


@dataclass(frozen=True)
class LookupScores:
    top1: float
    top5: float
    exact_top1: float
    """A synonym does not count here, nor in `exact_top5`."""
    exact_top5: float
    mean_score: float
    """Of the first candidate. It equals `top1` if the scores are calibrated."""


@dataclass(frozen=True)
class CaptionScores:
    precision: float
    """The fraction of the written words that are right."""
    recall: float
    """The fraction of the signs that are written correctly."""
    median_latency: float
    """In stream seconds, from a sign's end to its word."""


def is_match(hypothesis: Alternative | Sign, label: str) -> bool:
    return label == hypothesis.label or label in hypothesis.synonyms


def measure_lookup(reader: Reader, clips: Sequence[LabeledPoses]) -> LookupScores:
    rows = []
    for label, poses in clips:
        candidates = reader.stream().read_poses(poses).candidates
        matches = [is_match(candidate, label) for candidate in candidates]
        exact_matches = [candidate.label == label for candidate in candidates]
        score = candidates[0].score if candidates else 0
        rows.append([any(matches[:1]), any(matches), any(exact_matches[:1]), any(exact_matches), score])
    return LookupScores(*np.mean(rows, axis=0).tolist())


def measure_captions(reader: Reader, clips: Sequence[LabeledPoses], has_rests: bool) -> CaptionScores:
    """Join `clips` into streams. A word is right if it is the first match within its clip's time."""
    written_count = 0
    latencies = []
    order = np.random.default_rng(0).permutation(len(clips))
    for indices in np.array_split(order, math.ceil(len(clips) / CLIPS_PER_STREAM)):
        poses, clip_starts, sign_ends = join_clips([clips[index][1] for index in indices], has_rests)
        stream = reader.stream()
        timed_signs = [
            (frame.timestamp, sign) for frame in poses for sign in stream.push_pose(frame).finished
        ]
        timed_signs += [(poses.timestamps[-1], sign) for sign in stream.finish().signs[len(timed_signs) :]]
        written_count += len(timed_signs)
        matched_positions = set()
        for timestamp, sign in timed_signs:
            position = max(np.searchsorted(clip_starts, (sign.start + sign.end) / 2) - 1, 0)
            if position not in matched_positions and is_match(sign, clips[indices[position]][0]):
                matched_positions.add(position)
                latencies.append(timestamp - sign_ends[position])
    return CaptionScores(
        precision=len(latencies) / max(written_count, 1),
        recall=len(latencies) / len(clips),
        median_latency=float(np.median(latencies or [math.nan])),
    )


def join_clips(
    clips: Sequence[PoseSequence], has_rests: bool
) -> tuple[PoseSequence, list[float], list[float]]:
    """Return the stream, each clip's start in it, and each sign's end.

    Without rests, a clip is cut to its sign, and the hands move straight on to the next one.
    """
    parts, clip_starts, sign_ends = [], [], []
    timestamp = 0.0
    for index, clip in enumerate(clips):
        start, end = _find_sign_times(clip)
        if not has_rests:
            clip = clip[(clip.timestamps > start - 0.5 / POSE_FPS) & (clip.timestamps < end + 0.5 / POSE_FPS)]
        offset = timestamp - clip.timestamps[0]
        track_ids = np.where(clip.is_present, clip.track_ids + 1000 * index, NO_TRACK)
        parts.append(replace(clip, timestamps=clip.timestamps + offset, track_ids=track_ids).to_arrays())
        clip_starts.append(timestamp)
        sign_ends.append(end + offset)
        timestamp = clip.timestamps[-1] + offset + (1 / POSE_FPS if has_rests else _TRANSITION_SECONDS)
    names = set.intersection(*map(set, parts)) - {"image_size"}
    joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
    return PoseSequence.from_arrays(joined | {"image_size": parts[0]["image_size"]}), clip_starts, sign_ends


def _find_sign_times(poses: PoseSequence) -> tuple[float, float]:
    """From the end of the hands' rise to the start of their fall, as for a training clip."""
    timestamps = np.arange(poses.timestamps[0], poses.timestamps[-1] + 1e-6, 1 / POSE_FPS)
    faces = poses.faces[np.isfinite(poses.faces[:, 0])]
    clip = create_clip(
        resample_poses(poses, timestamps).points, faces.mean(axis=0) if len(faces) else NO_FACE
    )
    start, end = timestamps[list(clip.span if clip else (0, -1))]
    return start, end
