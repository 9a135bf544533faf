"""Hand and face landmarks over time, and their resampling."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from signlens.core.arrays import Bools, Floats, ImageSize, Ints
from signlens.core.landmarks import (
    EMBEDDING_SIZE,
    NO_EMBEDDING,
    Hand,
    compute_hand_roi,
    compute_palm_positions,
    normalize_points,
)

POSE_FPS = 15
"""The frame rate at which motion features are computed."""
MAX_INTERPOLATION_GAP_SECONDS = 0.65
MAX_EXTRAPOLATION_SECONDS = 0.11
RIGHT, LEFT = 0, 1
"""Indices on the hand axis of a `PoseSequence`."""
HAND_AXES = np.array([[1, 1, 1], [-1, 1, 1]], np.float32)
"""By hand, the factors that map image axes to those of a right hand, and back."""
NO_FACE = np.full(3, np.nan, np.float32)
NO_TRACK = -1
MAX_FRAME_COUNT = 1_000_000
"""Of a recording or a `.pose` file: 9 hours at 30 frames a second, in 550 MB."""
MIN_FPS, MAX_FPS = 1, 1000
"""Of a `.pose` file."""
CANVAS_SIZE = 4000
"""The side of the virtual image for landmarks whose own image is unknown."""


@dataclass(frozen=True, slots=True, eq=False)
class PoseFrame:
    """The tracker's output for one image."""

    timestamp: float
    """In seconds."""
    image_size: ImageSize
    hands: Sequence[Hand] = ()
    """At most two. A hand that was not measured again is the same object as in the previous frame."""
    face: Floats = field(default_factory=NO_FACE.copy)
    """(3,): center x, center y and width of the face's box in pixels, or NaN."""


@dataclass(frozen=True, eq=False)
class PoseSequence:
    """T frames as arrays. The hand axis holds the right hand, then the left; a mirror only swaps them.

    Iterating gives `PoseFrame`s, which a stream reads exactly as it reads the tracker's.
    """

    timestamps: Floats
    """(T,): non-decreasing seconds."""
    image_size: ImageSize
    points: Floats
    """(T, 2, 21, 3): as `Hand.points`; NaN for an absent hand."""
    faces: Floats
    """(T, 3): as `PoseFrame.face`."""
    presence: Floats
    """(T, 2): as `Hand.presence`; 0 for an absent hand."""
    rightness: Floats
    """(T, 2): as `Hand.rightness`."""
    is_mirrored: Bools
    """(T, 2): whether the hand was measured as a left one."""
    track_ids: Ints
    """(T, 2): NO_TRACK for an absent hand."""
    embeddings: Floats | None = None
    """(T, 2, EMBEDDING_SIZE) in float16, or None if only landmarks are known."""

    @classmethod
    def from_frames(cls, frames: Sequence[PoseFrame], keep_embeddings: bool = True) -> "PoseSequence":
        """`frames` must not be empty."""
        sequence = cls.from_points(
            np.full((len(frames), 2, 21, 3), np.nan, np.float32),
            np.array([frame.timestamp for frame in frames], float),
            np.array([frame.face for frame in frames], np.float32),
            frames[0].image_size,
        )
        track_sides = _assign_sides(frames)
        hands_by_index: dict[tuple[int, int], Hand] = {}
        for frame_index, frame in enumerate(frames):
            for hand in frame.hands:
                side = track_sides[hand.track]
                hands_by_index[frame_index, 1 - side if (frame_index, side) in hands_by_index else side] = (
                    hand
                )
        if not hands_by_index:
            return sequence
        hands = hands_by_index.values()
        index = tuple(np.array([*hands_by_index]).T)
        sequence.points[index] = [hand.points for hand in hands]
        sequence.presence[index] = [hand.presence for hand in hands]
        sequence.rightness[index] = [hand.rightness for hand in hands]
        sequence.is_mirrored[index] = [hand.roi.is_mirrored for hand in hands]
        sequence.track_ids[index] = [hand.track for hand in hands]
        if not keep_embeddings:
            return sequence
        embeddings = np.zeros((len(frames), 2, EMBEDDING_SIZE), np.float16)
        embeddings[index] = [hand.embedding for hand in hands]
        return replace(sequence, embeddings=embeddings) if np.any(embeddings) else sequence

    @classmethod
    def from_points(
        cls,
        points: Floats,
        timestamps: Floats | None = None,
        faces: Floats | None = None,
        image_size: ImageSize = (1, 1),
    ) -> "PoseSequence":
        """Wrap `points` (T, 2, 21, 3) whose sides are known. `timestamps` default to POSE_FPS."""
        is_present = ~np.isnan(points[..., 0, 0])
        sides = np.tile([RIGHT, LEFT], (len(points), 1))
        return cls(
            timestamps=np.arange(len(points)) / POSE_FPS if timestamps is None else timestamps,
            image_size=image_size,
            points=points,
            faces=np.tile(NO_FACE, (len(points), 1)) if faces is None else faces,
            presence=is_present.astype(np.float32),
            rightness=(sides == RIGHT).astype(np.float32),
            is_mirrored=sides == LEFT,
            track_ids=np.where(is_present, sides, NO_TRACK),
        )

    @classmethod
    def from_normalized(
        cls, normalized_points: Floats, palm_positions: Floats, faces: Floats | None = None
    ) -> "PoseSequence":
        """Invert the properties `normalized_points` and `palm_positions`."""
        palms = palm_positions[..., np.newaxis, :]
        points = normalized_points * HAND_AXES[:, np.newaxis] * palms[..., 2:]
        points[..., :2] += palms[..., :2]
        return cls.from_points(points.astype(np.float32), faces=faces)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "PoseSequence":
        """Invert `to_arrays`. Other keys in `arrays` are ignored."""
        width, height = arrays["image_size"].tolist()
        names = {item.name for item in fields(cls)} - {"image_size"}
        return cls(image_size=(width, height), **{name: arrays[name] for name in names & arrays.keys()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    def __len__(self) -> int:
        return len(self.timestamps)

    def __getitem__(self, frame_indices: slice | Ints | Bools) -> "PoseSequence":
        arrays = self.to_arrays()
        image_size = {"image_size": arrays.pop("image_size")}
        return self.from_arrays({name: array[frame_indices] for name, array in arrays.items()} | image_size)

    def __iter__(self) -> Iterator[PoseFrame]:
        hands: dict[int, Hand] = {}
        for index, track_ids in enumerate(self.track_ids.tolist()):
            previous_hands, hands = hands, {}
            for track_id, side in sorted(zip(track_ids, (RIGHT, LEFT), strict=True)):
                if track_id == NO_TRACK:
                    continue
                previous = previous_hands.get(track_id)
                if previous and np.array_equal(previous.points, self.points[index, side]):
                    hands[track_id] = previous
                else:
                    hands[track_id] = self._create_hand(index, side)
            yield PoseFrame(
                float(self.timestamps[index]), self.image_size, [*hands.values()], self.faces[index]
            )

    @property
    def fps(self) -> float:
        """The mean frame rate; POSE_FPS for a single frame."""
        elapsed = float(self.timestamps[-1] - self.timestamps[0]) if len(self) else 0
        return (len(self) - 1) / elapsed if elapsed else POSE_FPS

    @property
    def duration(self) -> float:
        """In seconds, to the end of the last frame."""
        return len(self) / self.fps

    @property
    def is_present(self) -> Bools:
        """(T, 2): whether each hand is in the frame."""
        is_present: Bools = self.track_ids != NO_TRACK
        return is_present

    @property
    def has_hand(self) -> Bools:
        """(T,): whether either hand is in the frame."""
        return self.is_present[:, RIGHT] | self.is_present[:, LEFT]

    @cached_property
    def normalized_points(self) -> Floats:
        """(T, 2, 21, 3): each hand as a right hand, centered on its palm, in palm lengths."""
        return normalize_points(self.points * HAND_AXES[:, np.newaxis])

    @cached_property
    def palm_positions(self) -> Floats:
        """(T, 2, 3): each palm's center x, center y and length in pixels."""
        return compute_palm_positions(self.points)

    def _create_hand(self, frame_index: int, side: int) -> Hand:
        index = frame_index, side
        points = self.points[index]
        return Hand(
            points=points,
            presence=float(self.presence[index]),
            rightness=float(self.rightness[index]),
            embedding=NO_EMBEDDING if self.embeddings is None else self.embeddings[index],
            roi=compute_hand_roi(points, float(self.palm_positions[index][2]), bool(self.is_mirrored[index])),
            track=int(self.track_ids[index]),
        )


def fit_to_image(poses: PoseSequence) -> PoseSequence:
    """Return `poses`, or move them to a canvas if their unit is not the pixels of `poses.image_size`.

    Recognizers discount landmarks outside the image, where most normalized landmarks would lie.
    """
    xy = poses.points[poses.is_present][..., :2]
    if not len(xy):
        return poses
    is_inside = ((xy >= 0) & (xy <= poses.image_size)).all(axis=-1).mean() > 0.5
    if is_inside and np.ptp(xy, axis=1).max() > 4:
        return poses
    scale, offset = compute_canvas_transform(xy)
    return replace(
        poses,
        points=poses.points * scale + offset,
        faces=poses.faces * scale + offset,
        image_size=(CANVAS_SIZE, CANVAS_SIZE),
    )


def compute_canvas_transform(xy: Floats) -> tuple[float, Floats]:
    """Return the scale, and then the offset (3,), that center the points `xy` (..., 2) on the canvas."""
    xy = xy.reshape(-1, 2)
    scale = CANVAS_SIZE / 3 / max(1e-9, float(np.ptp(xy, axis=0).max()))
    return scale, np.append(CANVAS_SIZE / 2 - scale * xy.mean(axis=0, dtype=float), 0).astype(np.float32)


def is_pose_frame_due(timestamp: float, previous_timestamp: float) -> bool:
    """Decimate a stream to about POSE_FPS. The tolerance allows for jitter in the timestamps."""
    return timestamp - previous_timestamp >= 0.8 / POSE_FPS


def find_due_frames(timestamps: Floats, previous_timestamp: float) -> Ints:
    """Return the indices of the `timestamps` that `is_pose_frame_due` keeps after `previous_timestamp`."""
    indices = []
    for index, timestamp in enumerate(timestamps.tolist()):
        if is_pose_frame_due(timestamp, previous_timestamp):
            previous_timestamp = timestamp
            indices.append(index)
    return np.array(indices, int)


def resample_poses(sequence: PoseSequence, timestamps: Floats) -> PoseSequence:
    """Interpolate each hand's landmarks at `timestamps`; each face is the latest one detected."""
    sides = [
        interpolate_points(sequence.points[:, side], sequence.timestamps, timestamps)
        for side in (RIGHT, LEFT)
    ]
    points = np.stack(sides, axis=1).astype(np.float32)
    latest_indices = (np.searchsorted(sequence.timestamps, timestamps + 1e-6) - 1).clip(0)
    return PoseSequence.from_points(points, timestamps, sequence.faces[latest_indices], sequence.image_size)


def interpolate_points(
    points: Floats,
    source_timestamps: Floats,
    timestamps: Floats,
    max_gap_seconds: float = MAX_INTERPOLATION_GAP_SECONDS,
) -> Floats:
    """Linearly interpolate `points` (T, K, D) at `timestamps` (...), giving (..., K, D).

    Frames of NaN are gaps. Inside a gap over `max_gap_seconds`, and outside the source's range, the nearest
    frame is held for MAX_EXTRAPOLATION_SECONDS. Beyond that the result is NaN.
    """
    # Index tables keep every shape independent of the gaps, as export requires.
    is_valid = ~np.isnan(points[:, 0, 0])
    last_index = len(points) - 1
    previous_valid = find_latest_valid(is_valid)
    next_valid = last_index - find_latest_valid(is_valid[::-1])[::-1]
    valid_timestamps = np.where(is_valid, source_timestamps, np.nan)
    after = next_valid[np.searchsorted(source_timestamps, timestamps).clip(0, last_index)]
    before = np.where(valid_timestamps[after] > timestamps, previous_valid[np.maximum(after - 1, 0)], after)
    starts, ends = valid_timestamps[before], valid_timestamps[after]
    weights = ((timestamps - starts) / (ends - starts + 1e-9)).clip(0, 1)
    is_interpolated = (ends > starts) & (ends - starts <= max_gap_seconds)
    is_held = np.minimum(abs(timestamps - starts), abs(timestamps - ends)) <= MAX_EXTRAPOLATION_SECONDS
    weights = np.where(is_interpolated, weights, np.where(is_held, weights.round(), np.nan))
    differences = points[after] - points[before]
    interpolated: Floats = points[before] + weights[..., np.newaxis, np.newaxis] * differences
    return interpolated


def find_latest_valid(is_valid: Bools) -> Ints:
    """For each index, return the latest one up to it at which `is_valid` is true, or else the first."""
    return np.maximum.accumulate(np.where(is_valid, np.arange(len(is_valid)), is_valid.argmax()))


def _assign_sides(frames: Sequence[PoseFrame]) -> dict[int, int]:
    """Map each track ID to RIGHT or LEFT. Handedness is noisy per frame, so the whole track votes."""
    frame_indices: dict[int, set[int]] = defaultdict(set)
    right_votes: dict[int, float] = defaultdict(float)
    for index, frame in enumerate(frames):
        # Of two hands, the right one is usually further left in the image.
        position_vote = 0.0
        if len(frame.hands) == 2:
            offset = frame.hands[1].points.item(0) - frame.hands[0].points.item(0)
            position_vote = 0.2 * ((offset > 0) - (offset < 0))
        for hand in frame.hands:
            frame_indices[hand.track].add(index)
            right_votes[hand.track] += hand.rightness - 0.5 + position_vote
            position_vote = -position_vote
    sides = {}
    occupied_indices: tuple[set[int], set[int]] = set(), set()
    for track_id in sorted(right_votes, key=lambda track_id: -abs(right_votes[track_id])):
        side = LEFT if right_votes[track_id] < 0 else RIGHT
        if occupied_indices[side] & frame_indices[track_id]:
            side = 1 - side
        sides[track_id] = side
        occupied_indices[side].update(frame_indices[track_id])
    return sides
