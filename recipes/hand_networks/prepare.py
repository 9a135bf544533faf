"""Writes the distillation's inputs: images with model-labelled hands, 3D poses and the teachers' weights.

python -m recipes.hand_networks.prepare DIRECTORY
"""

import string
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from recipes.data import DATA
from recipes.hand_networks.image_pool import CANVAS_SIZE
from recipes.hand_networks.teacher_weights import save_teacher_weights
from signlens.core.arrays import RgbImage
from signlens.core.landmarks import Hand, is_hand_present, normalize_points
from signlens.media import Video, open_media, open_photo
from signlens.pose.hand_detector import get_hand_detector
from signlens.runtime import Runtime

MAX_ROI_PIXELS = 210
POSE_COUNT = 12_000
# The stride thins out near copies.
PHOTO_STRIDES = {
    "asl-letters-yolo/train/images/*": 3,
    "asl-letters-more/*/keptsecret*": 3,
    "asl-letters-more/*/rahman*": 1,
    "asl-letters-more/*/meyyappan*": 2,
    "asl-letters-five/*/*": 1,
    "asl-digits/*/*": 1,
}
FRAME_STRIDES = {"isl-emergency/*/*.mp4": 5, "asl-words/*.mkv": 3}


def iterate_images() -> Iterator[tuple[RgbImage, str, int]]:
    """Yield each image, its letter or an empty string, and the index of its source."""
    for source_index, (pattern, stride) in enumerate((PHOTO_STRIDES | FRAME_STRIDES).items()):
        paths = sorted(DATA.glob(pattern))
        if pattern in PHOTO_STRIDES:
            for path in paths[::stride]:
                letter = path.name[0] if "yolo" in pattern else path.parent.name
                yield open_photo(path).image, letter, source_index
            continue
        for path_index, path in enumerate(paths):
            with open_media(path) as video:
                assert isinstance(video, Video)
                for frame in islice(video.frames, path_index % stride, None, stride):
                    yield frame.image, "", source_index


def crop_to_canvas(image: RgbImage, hands: list[Hand]) -> tuple[RgbImage, np.ndarray]:
    """Return at most CANVAS_SIZE pixels a side about `hands`, and their points (2, 21, 3) in it, or NaN."""
    points = np.full((2, 21, 3), np.nan, np.float32)
    scale = min(1, MAX_ROI_PIXELS / hands[0].roi.size if hands else CANVAS_SIZE / max(image.shape))
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if not hands:
        return image, points
    points[: len(hands)] = [hand.points * scale for hand in hands]
    center = np.nanmean(points[..., :2], axis=(0, 1))
    max_origin = np.maximum(0, np.array(image.shape[1::-1]) - CANVAS_SIZE)
    x, y = (center - CANVAS_SIZE / 2).clip(0, max_origin).astype(int)
    return image[y : y + CANVAS_SIZE, x : x + CANVAS_SIZE], points - np.float32([x, y, 0])


def save_images(path: Path) -> None:
    detector = get_hand_detector(Runtime(optimize_throughput=True))
    rows = []
    for image, letter, source_index in iterate_images():
        hands = detector.detect_hands(image, search_second_hand=source_index >= len(PHOTO_STRIDES))
        canvas, points = crop_to_canvas(image, hands)
        quality = 90 if max(canvas.shape) < 128 else 78
        encoded = cv2.imencode(".webp", canvas[..., ::-1], [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
        is_left = [hand.rightness < 0.5 for hand in hands] + [False] * (2 - len(hands))
        letter_index = string.ascii_uppercase.find(letter) if len(letter) == 1 else -1
        rows.append((encoded, points, is_left, letter_index, source_index))
    images, *columns = zip(*rows, strict=True)
    np.savez(
        path,
        webp=np.concatenate(images),
        lengths=[len(image) for image in images],
        **dict(zip(["points", "is_left", "letters", "sources"], map(np.array, columns), strict=True)),
    )


def save_poses(path: Path) -> None:
    """Sample normalized poses of moving signs, which have handshapes and viewpoints that the photos lack."""
    hands = np.load(DATA / "word-landmarks/webcam-words.npz")["hands"].astype(np.float32)
    hands[:, 0, :, 0] *= -1  # left hands become right hands
    hands = hands[is_hand_present(hands)]
    hands = hands[hands[..., 2].std(axis=1) > 0]
    poses = normalize_points(np.random.default_rng(0).permutation(hands)[:POSE_COUNT])
    np.save(path, poses.astype(np.float16))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    save_teacher_weights(output_directory)
    save_poses(output_directory / "poses.npy")
    save_images(output_directory / "images.npz")
