"""Benchmark inputs. The tracker was tuned on ASL fingerspelling, so most of these are other recordings."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import FPS
from recipes.data import DATA
from signlens.core.arrays import Box
from signlens.media import open_media, open_photo
from signlens.outputs.media_files import open_video_writer

HD = (1280, 720)
VGA = (640, 480)
FULL_FRAME = (0, 0, 1, 1)


class Scene(NamedTuple):
    title: str
    pattern: str
    """A glob of clips under the data directory."""
    hand_count: int
    crop: Box = FULL_FRAME
    """x1, y1, x2, y2 as fractions of the frame."""


SCENES = {
    "one-hand": Scene("One hand, gestures", "home-gestures/[fl]*/[ac]_2.mp4", 1),
    "spelling": Scene("One hand, fingerspelling", "asl-spelling/words/[cd]_[kv]*.mp4", 1),
    "two-hands": Scene("Two hands", "home-gestures/num[79]/[ac]_1.mp4", 2),
    "empty": Scene("No hand, an empty room", "asl-words/b*.mkv", 0, (0.72, 0, 1, 0.6)),
    "talking": Scene("No hand, a talking head", "not-signing/talking.mp4", 0, (0.2, 0, 0.85, 0.37)),
}


def letterbox_image(pixels: np.ndarray, size: tuple[int, int], crop: Box = FULL_FRAME) -> np.ndarray:
    image = Image.fromarray(pixels)
    return np.asarray(ImageOps.pad(image.crop(tuple(np.multiply(crop, image.size * 2))), size))


def iterate_scene_frames(name: str, count: int = 8 * FPS, size: tuple[int, int] = HD) -> Iterator[np.ndarray]:
    """Yield `count` RGB frames of the scene `name`, repeating its clips as needed."""
    scene = SCENES[name]

    def iterate_forever() -> Iterator[np.ndarray]:
        for path in itertools.cycle(sorted(DATA.glob(scene.pattern))):
            with open_media(path) as video:
                yield from (letterbox_image(frame.image, size, scene.crop) for frame in video.frames)

    return itertools.islice(iterate_forever(), count)


def write_video(directory: Path, seconds: int, scene_name: str = "one-hand") -> list[Path]:
    path = directory / f"{seconds}.mp4"
    with open_video_writer(path) as write_frame:
        for index, image in enumerate(iterate_scene_frames(scene_name, seconds * FPS)):
            write_frame(image, index / FPS)
    return [path]


def write_photos(directory: Path, count: int, size: tuple[int, int] = VGA) -> list[Path]:
    """Write enlarged Bengali letters. Above VGA they get sensor noise, or they would decode too fast."""
    sources = sorted((DATA / "bengali-letters/test").glob("*/*.webp"))
    noise = np.random.default_rng(0).integers(-4, 5, (size[1], size[0], 1), np.int16)
    paths = [directory / f"{index:04}.jpg" for index in range(count)]
    for path, source_index in zip(paths, np.linspace(0, len(sources) - 1, count, dtype=int), strict=True):
        image = letterbox_image(open_photo(sources[source_index]).image, size)
        if size != VGA:
            image = (image + noise).clip(0, 255).astype(np.uint8)
        Image.fromarray(image).save(path, quality=90)
    return paths
