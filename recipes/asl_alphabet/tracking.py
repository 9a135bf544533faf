"""Hand landmarks of the training photos and videos. Tracking takes minutes, so it is cached by set name."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from recipes.data import DATA
from signlens.core.cache import get_cache_directory
from signlens.core.poses import PoseSequence
from signlens.datasets import read_dataset
from signlens.datasets.crop_augmentation import augment_hand_crop
from signlens.media import open_media
from signlens.pose.features import normalize_hand
from signlens.pose.hand_detector import get_hand_detector
from signlens.pose.tracker import InputRequirements, PoseTracker
from signlens.runtime import Runtime

Arrays = dict[str, np.ndarray]
CACHE_NAME = "asl-alphabet-recipe"
# Every nth file is used. These sets hold near copies, or many signers who add little.
FILE_STEPS = {"asl-letters-more": 3, "asl-letters-yolo": 3, "asl-digits": 2, "isl-emergency": 3}
_RUNTIME = Runtime(optimize_throughput=True)


def load_or_build(name: str, build: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached as `name`, building them if absent. Delete the directory to rebuild all."""
    path = get_cache_directory(CACHE_NAME) / f"{name}.npz"
    if not path.exists():
        np.savez(path, **build())
    return dict(np.load(path))


def track_photos(name: str, view_count: int) -> Arrays:
    """Return `poses`, `embeddings`, `labels` and `signers`: each photo's hand, then augmented views of it."""

    def build() -> Arrays:
        detector = get_hand_detector(_RUNTIME)
        rng = np.random.default_rng(0)
        examples = [
            example
            for example in read_dataset(DATA / name).examples
            if example.split not in ("valid", "test")
        ]
        rows = []
        for example in examples[:: FILE_STEPS.get(name, 1)]:
            if example.label in ("Z", "nothing"):
                continue
            with open_media(example.path) as photo:
                image = photo.image
            for hand in detector.detect_hands(image)[:1]:
                views = [augment_hand_crop(detector, image, hand, rng) for _ in range(view_count)]
                rows += [(view, example) for view in [hand, *views]]
        return {
            "poses": np.array([normalize_hand(hand) for hand, _ in rows]),
            "embeddings": np.array([hand.embedding for hand, _ in rows], np.float16),
            "labels": np.array([example.label for _, example in rows]),
            "signers": np.array([example.signer or name for _, example in rows]),
        }

    return load_or_build(name, build)


def track_videos(name: str) -> Arrays:
    """Return `hands` (frames, 2, 21, 3) in pixels, NaN where absent, and each clip's `lengths` and `fps`."""

    def build() -> Arrays:
        paths = sorted(path for path in (DATA / name).rglob("*") if path.suffix in (".mkv", ".mp4"))
        clips = [track_video(path) for path in paths[:: FILE_STEPS.get(name, 1)]]
        return {
            "hands": np.concatenate([clip.points for clip in clips]),
            "lengths": np.array([len(clip) for clip in clips]),
            "fps": np.array([(len(clip) - 1) / np.ptp(clip.timestamps) for clip in clips]),
        }

    return load_or_build(name, build)


def track_video(path: Path, mirror: bool = False) -> PoseSequence:
    """Track the hands as reading with asl-alphabet does."""
    tracker = PoseTracker(_RUNTIME, InputRequirements(hands=True))
    with open_media(path) as video:
        frames = [
            tracker.track_frame(frame.image[:, ::-1].copy() if mirror else frame.image, frame.timestamp)
            for frame in video.frames
        ]
    return PoseSequence.from_frames(frames)
