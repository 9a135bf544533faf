"""Extracts the hands of each example. This dominates the time of training, so the results are cached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from signlens.core.arrays import Floats, ImageSize, get_image_size
from signlens.core.landmarks import Hand
from signlens.core.parallel import Progress, map_collecting_errors
from signlens.core.poses import PoseFrame, PoseSequence
from signlens.datasets.crop_augmentation import augment_hand_crop
from signlens.datasets.dataset import Example
from signlens.datasets.duplicates import THUMBNAIL_SIZE, compute_thumbnail
from signlens.datasets.feature_cache import Arrays, compute_example_digest, load_or_compute
from signlens.datasets.opening import iterate_sign_frames, open_example, validate_duration
from signlens.media import Photo, Video
from signlens.pose.hand_detector import get_hand_detector
from signlens.pose.tracker import MOTION_REQUIREMENTS, PoseTracker
from signlens.runtime import Runtime

CACHE_NAME = "hands-4"  # change it whenever detection, tracking or crop augmentation changes
MAX_DEFAULT_VIEW_COUNT = 6
_RUNTIME = Runtime(optimize_throughput=True)


@dataclass(frozen=True, eq=False)
class ExtractedPoses:
    digest: str
    """Of the example's content."""
    thumbnail: Floats
    sequence: PoseSequence
    """A clip's frames; or a photo, followed by its augmented views."""
    is_clip: bool

    @property
    def image_size(self) -> ImageSize:
        return self.sequence.image_size

    @cached_property
    def frames(self) -> list[Sequence[Hand]]:
        """The hands of each frame of `sequence`. In a photo's views, they are in the same order."""
        return [frame.hands for frame in self.sequence]

    @property
    def hands(self) -> Sequence[Hand]:
        """A photo's hands, the largest first."""
        return self.frames[0]


def extract_dataset_poses(
    examples: Sequence[Example], view_count: int, errors: list[str], progress: Progress
) -> dict[Example, ExtractedPoses]:
    """An example that cannot be read is omitted, and its message is appended to `errors`."""
    return map_collecting_errors(
        lambda example: extract_example_poses(example, view_count),
        examples,
        errors,
        progress,
        "Finding hands",
    )


def extract_example_poses(example: Example, view_count: int) -> ExtractedPoses:
    """A photo gets `view_count` augmented views. View i does not depend on `view_count` or on the cache."""
    digest = compute_example_digest(example)
    if example.is_landmarks:
        with open_example(example) as sequence:
            assert isinstance(sequence, PoseSequence)
        validate_duration(sequence.duration, example)
        return ExtractedPoses(
            digest, np.zeros(THUMBNAIL_SIZE**2, np.float16), sequence, is_clip=len(sequence) > 1
        )

    def compute_arrays() -> Arrays:
        with open_example(example) as media:
            assert not isinstance(media, PoseSequence)
            if isinstance(media, Photo):
                return _detect_in_photo(media, view_count, np.random.default_rng(int(digest, 16)))
            return _track_video(media, example)

    def has_enough_views(arrays: Arrays) -> bool:
        return bool(arrays["is_clip"].item()) or len(arrays["timestamps"]) > view_count

    arrays = load_or_compute(CACHE_NAME, digest, compute_arrays, has_enough_views)
    sequence, is_clip = PoseSequence.from_arrays(arrays), bool(arrays["is_clip"].item())
    return ExtractedPoses(
        digest, arrays["thumbnail"], sequence if is_clip else sequence[: view_count + 1], is_clip
    )


def _detect_in_photo(photo: Photo, view_count: int, rng: np.random.Generator) -> Arrays:
    image, detector = photo.image, get_hand_detector(_RUNTIME)
    hands = detector.detect_hands(image, search_second_hand=True)
    views = [hands] + [
        [augment_hand_crop(detector, image, hand, rng) for hand in hands] for _ in range(view_count)
    ]
    frames = [
        PoseFrame(0, get_image_size(image), [replace(hand, track=index) for index, hand in enumerate(view)])
        for view in views
    ]
    arrays = PoseSequence.from_frames(frames).to_arrays()
    return arrays | {"thumbnail": compute_thumbnail(image), "is_clip": np.array([False])}


def _track_video(video: Video, example: Example) -> Arrays:
    tracker = PoseTracker(_RUNTIME, MOTION_REQUIREMENTS)
    frames: list[PoseFrame] = []
    for frame in iterate_sign_frames(video, example):
        if not frames or frame.timestamp <= (video.duration or 0) / 2:
            middle_image = frame.image
        frames.append(tracker.track_frame(frame.image, frame.timestamp))
    arrays = PoseSequence.from_frames(frames).to_arrays()
    return arrays | {"thumbnail": compute_thumbnail(middle_image), "is_clip": np.array([True])}
