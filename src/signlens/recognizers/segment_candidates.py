"""Turns a stream of tracked frames into the descriptors of candidate segments.

Time advances in steps, and segments of several lengths end with each step. A block of steps shares one run of
the encoder and of the features, which dominate the cost.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from signlens.core.arrays import Bools, Floats, Ints
from signlens.core.pose_windows import STEP_FRAMES, WINDOW_FRAMES
from signlens.core.poses import (
    MAX_INTERPOLATION_GAP_SECONDS,
    POSE_FPS,
    PoseFrame,
    PoseSequence,
    find_due_frames,
    is_pose_frame_due,
    resample_poses,
)
from signlens.recognizers.pose_embedding import PoseEncoderSession
from signlens.recognizers.segment_descriptors import (
    CONTEXT_FRAMES,
    LOOKAHEAD_FRAMES,
    compute_descriptors,
    compute_frame_features,
)

STEP_SECONDS = STEP_FRAMES / POSE_FPS
BLOCK_STEPS = 3
BLOCK_FRAMES = BLOCK_STEPS * STEP_FRAMES
SEGMENT_STEP_COUNTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 19, 22, 26, 30, 35])
"""The lengths of the segments that end with each step."""
MAX_SEGMENT_STEPS = int(SEGMENT_STEP_COUNTS[-1])
MAX_SEGMENT_FRAMES = STEP_FRAMES * MAX_SEGMENT_STEPS
BUFFER_FRAMES = MAX_SEGMENT_FRAMES + BLOCK_FRAMES - STEP_FRAMES + LOOKAHEAD_FRAMES
# A block's candidates: the step of the block that each ends with, its length, and its steps in the buffer.
CANDIDATE_OFFSETS = np.arange(BLOCK_STEPS).repeat(len(SEGMENT_STEP_COUNTS))
CANDIDATE_STEP_COUNTS = np.tile(SEGMENT_STEP_COUNTS, BLOCK_STEPS)
_STOPS = MAX_SEGMENT_STEPS + CANDIDATE_OFFSETS
_STARTS = _STOPS - CANDIDATE_STEP_COUNTS
_MAX_ABSENT_STEPS = 2  # within a segment, after gaps are interpolated
_BLOCK_SECONDS = BLOCK_FRAMES / POSE_FPS


def find_valid_candidates(buffer: PoseSequence) -> Bools:
    """Test whether each of a block's candidates starts and ends with a hand, and has few gaps."""
    is_absent: Bools = np.logical_not(buffer.is_present.reshape(-1, 2 * STEP_FRAMES).any(axis=1))
    absent_counts = is_absent.cumsum()
    has_few_gaps = absent_counts[_STOPS - 1] - absent_counts[_STARTS] <= _MAX_ABSENT_STEPS
    is_valid: Bools = ~is_absent[_STARTS] & ~is_absent[_STOPS - 1] & has_few_gaps
    return is_valid


def describe_candidates(
    encoder: PoseEncoderSession, buffer: PoseSequence, embeddings: Floats | None, indices: Ints
) -> tuple[Floats, Floats]:
    """Return the descriptors of the candidates `indices`, and the embeddings of the frames of `buffer`.

    `buffer` has BUFFER_FRAMES frames. `embeddings` is the second result for the previous block, if any.
    """
    encoded = encoder.encode_windows(
        buffer.points[np.newaxis, -WINDOW_FRAMES:], buffer.faces[np.newaxis, -WINDOW_FRAMES:]
    )
    window = encoded.embeddings[0].repeat(STEP_FRAMES, axis=0)[CONTEXT_FRAMES:]
    if embeddings is None:
        embeddings = np.zeros((BUFFER_FRAMES, window.shape[1]), np.float32)
    embeddings = np.concatenate([embeddings[BLOCK_FRAMES:][: BUFFER_FRAMES - len(window)], window])
    starts, stops = STEP_FRAMES * _STARTS[indices], STEP_FRAMES * _STOPS[indices]
    return compute_descriptors(compute_frame_features(buffer), embeddings, starts, stops), embeddings


@dataclass(frozen=True, slots=True, eq=False)
class DescribedBlock:
    """The N valid candidates of BLOCK_STEPS steps."""

    first_step_index: int
    stop_indices: Ints = field(default_factory=lambda: np.zeros(0, int))
    """(N,), ascending: the index of the step after each candidate."""
    step_counts: Ints = field(default_factory=lambda: np.zeros(0, int))
    descriptors: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    frames: Sequence[PoseFrame] = ()
    """The buffered frames that have a hand."""

    def get_middle_frame(self, candidate_index: int) -> PoseFrame:
        middle = STEP_SECONDS * (self.stop_indices[candidate_index] - self.step_counts[candidate_index] / 2)
        return min(self.frames, key=lambda frame: abs(frame.timestamp - middle))


class SegmentDescriber:
    def __init__(self, encoder: PoseEncoderSession) -> None:
        self._encoder = encoder
        self._frames: deque[PoseFrame] = deque()
        self._block_index = 0
        self._embeddings: Floats | None = None
        """For each frame of the buffer. An older frame keeps the embedding from when it had context."""

    @property
    def _first_step_index(self) -> int:
        """Of the current block, whose last frames are only lookahead."""
        return self._block_index * BLOCK_STEPS - LOOKAHEAD_FRAMES // STEP_FRAMES

    def find_due_frames(self, timestamps: Floats) -> Ints:
        """Return the indices of the `timestamps` whose frames `push_frame` would not drop."""
        return find_due_frames(timestamps, self._frames[-1].timestamp if self._frames else -math.inf)

    def push_frame(self, pose: PoseFrame) -> Iterator[DescribedBlock]:
        if self._frames and not is_pose_frame_due(pose.timestamp, self._frames[-1].timestamp):
            return
        self._frames.append(pose)
        yield from self._describe_blocks(pose.timestamp)

    def finish_stream(self) -> Iterator[DescribedBlock]:
        if self._frames:
            yield from self._describe_blocks(
                self._frames[-1].timestamp + (LOOKAHEAD_FRAMES + BLOCK_FRAMES) / POSE_FPS
            )

    def _describe_blocks(self, timestamp: float) -> Iterator[DescribedBlock]:
        """Describe the blocks whose last frame is due by `timestamp`."""
        block_limit = math.floor((timestamp * POSE_FPS + 1.01) / BLOCK_FRAMES)
        while self._block_index < block_limit:
            stop_frame = (self._block_index + 1) * BLOCK_FRAMES
            timestamps = np.arange(stop_frame - BUFFER_FRAMES, stop_frame) / POSE_FPS
            while (
                len(self._frames) > 1
                and self._frames[0].timestamp < timestamps[0] - MAX_INTERPOLATION_GAP_SECONDS
            ):
                self._frames.popleft()
            recent_start = self._first_step_index * STEP_SECONDS - MAX_INTERPOLATION_GAP_SECONDS
            recent_times = [
                frame.timestamp for frame in self._frames if frame.hands and frame.timestamp >= recent_start
            ]
            # Blocks far from any hand are skipped, so that a jump in the timestamps takes no time.
            next_index = math.floor(recent_times[0] / _BLOCK_SECONDS) - 1 if recent_times else block_limit
            if (next_index := min(next_index, block_limit - 1)) > self._block_index:
                self._block_index, self._embeddings = next_index, None
                continue
            yield self._describe_block(timestamps) if recent_times else self._create_empty_block()
            self._block_index += 1

    def _describe_block(self, timestamps: Floats) -> DescribedBlock:
        sequence = resample_poses(PoseSequence.from_frames(self._frames, keep_embeddings=False), timestamps)
        first_step_index = self._first_step_index
        stop_indices = first_step_index + 1 + CANDIDATE_OFFSETS
        indices = np.flatnonzero(find_valid_candidates(sequence) & (stop_indices >= CANDIDATE_STEP_COUNTS))
        if not len(indices):
            return self._create_empty_block()
        descriptors, self._embeddings = describe_candidates(
            self._encoder, sequence, self._embeddings, indices
        )
        frames = [frame for frame in self._frames if frame.hands]
        return DescribedBlock(
            first_step_index, stop_indices[indices], CANDIDATE_STEP_COUNTS[indices], descriptors, frames
        )

    def _create_empty_block(self) -> DescribedBlock:
        if self._embeddings is not None:
            self._embeddings = np.roll(self._embeddings, -BLOCK_FRAMES, axis=0)
        return DescribedBlock(self._first_step_index)
