"""Records a tracker's output as a `PoseSequence` that a `.pose` file can hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signlens.core.arrays import Floats, Ints, RgbImage
from signlens.core.manifest import HandNetworks
from signlens.core.poses import MAX_FPS, MAX_FRAME_COUNT, MIN_FPS, POSE_FPS, PoseFrame, PoseSequence
from signlens.pose.tracker import MOTION_REQUIREMENTS, InputRequirements, PoseTracker
from signlens.runtime import Runtime

MAX_RESAMPLED_FPS = 120
_CHUNK_FRAMES = 1024  # a `PoseFrame` takes 20 times the memory of its row in a `PoseSequence`


class RecordingTracker(PoseTracker):
    """Tracks as a model of moving signs does, so that every model can read the recording."""

    def __init__(self, runtime: Runtime, requirements: InputRequirements, networks: HandNetworks) -> None:
        super().__init__(runtime, requirements | MOTION_REQUIREMENTS, networks)
        self._frames: list[PoseFrame] = []
        self._chunks: list[PoseSequence] = []

    @property
    def frame_count(self) -> int:
        return len(self._chunks) * _CHUNK_FRAMES + len(self._frames)

    def track_frame(self, image: RgbImage, timestamp: float) -> PoseFrame:
        if len(self._frames) == _CHUNK_FRAMES:
            self._chunks.append(convert_frames(self._frames))
            self._frames = []
        self._frames.append(super().track_frame(image, timestamp))
        return self._frames[-1]

    def build_sequence(self, first_timestamp: float) -> PoseSequence:
        return join_chunks([*self._chunks, convert_frames(self._frames)], first_timestamp)


def convert_frames(frames: Sequence[PoseFrame]) -> PoseSequence:
    return PoseSequence.from_frames(frames, keep_embeddings=False)


def join_chunks(chunks: Sequence[PoseSequence], first_timestamp: float = 0) -> PoseSequence:
    """Return `chunks` at a constant frame rate, without what a `.pose` file cannot hold.

    `first_timestamp` is the first frame's time in its video, where an audio track may start earlier.
    """
    timestamps = first_timestamp + np.concatenate([chunk.timestamps for chunk in chunks])
    fps = _select_fps(timestamps)
    indices = _find_nearest_frames(timestamps, fps)
    poses = PoseSequence.from_points(
        np.concatenate([chunk.points for chunk in chunks])[indices],
        np.arange(len(indices)) / fps,
        np.concatenate([chunk.faces for chunk in chunks])[indices],
        chunks[0].image_size,
    )
    return replace(poses, presence=np.concatenate([chunk.presence for chunk in chunks])[indices])


def _select_fps(timestamps: Floats) -> float:
    """Return the mean frame rate if it is about constant, or else a rate at which few frames are dropped."""
    duration = timestamps[-1] - timestamps[0]
    if duration <= 0:
        return POSE_FPS
    fps = (len(timestamps) - 1) / duration
    is_constant = abs((timestamps - timestamps[0]) * fps - np.arange(len(timestamps))).max() < 0.45
    if not is_constant:
        fps = round(1 / max(1 / MAX_RESAMPLED_FPS, float(np.percentile(np.diff(timestamps), 10))), 2)
    fps = min(fps, MAX_FPS, (MAX_FRAME_COUNT - 1) / timestamps[-1])
    return float(np.float32(max(MIN_FPS, fps)))  # the precision of a .pose file


def _find_nearest_frames(timestamps: Floats, fps: float) -> Ints:
    """For each multiple of 1 / `fps`, return the index of the last frame up to half a period later."""
    positions = (timestamps - timestamps[0]) * fps + round(timestamps[0] * fps)
    frame_count = min(MAX_FRAME_COUNT, round(positions[-1]) + 1)
    return (np.searchsorted(positions, np.arange(frame_count) + 0.5) - 1).clip(0)
