"""The experiments' data as compressed archives, so that training needs neither the data sets nor a tracker.

An archive is built on first use. `python -m recipes.papers prepare` builds all, to copy to a GPU machine.
"""

import functools
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import signlens
from recipes.data import DATA, signer_folds
from signlens.core.arrays import Floats, RgbImage, get_image_size
from signlens.core.cache import get_cache_directory
from signlens.core.files import write_atomically
from signlens.core.parallel import ignore_progress
from signlens.datasets import Dataset, Example, read_dataset
from signlens.datasets.feature_cache import Arrays
from signlens.datasets.opening import iterate_sign_frames, open_example
from signlens.datasets.pose_extraction import extract_example_poses
from signlens.datasets.roboflow import correct_roboflow_boxes
from signlens.media import open_photo
from signlens.training.auto_label import add_missing_boxes
from signlens.training.detection.dataset import DetectionSample
from signlens.training.labels import create_manifest
from signlens.training.settings import Settings

LETTERS = list(string.ascii_uppercase)
DIGITS = list(string.digits)
CLIP_DATASET = "isl-emergency"
FOLD_COUNT = 3
MAX_IMAGE_SIDE = 288
WEBP_QUALITY = 70


@dataclass(frozen=True, eq=False)
class Photo:
    sample: DetectionSample
    split: str
    landmarks: Floats
    """(21, 2) in pixels; NaN if the box is not model-labelled."""
    teacher_label: str
    """The letter that `asl-alphabet` reads in a photo of a digit, or ""."""


@dataclass(frozen=True, eq=False)
class Clip:
    frames: list[RgbImage]
    label: str
    fold: int
    """By signer."""


def get_archive_path(name: str) -> Path:
    return get_cache_directory("papers") / f"{name}.npz"


def load_archive(name: str) -> Arrays:
    path = get_archive_path(name)
    if not path.exists():
        arrays = ARCHIVE_BUILDERS[name]()
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **arrays)
    return dict(np.load(path))


@functools.cache
def load_photos(name: str) -> list[Photo]:
    """`name` is `letters` or `digits`."""
    arrays = load_archive(name)
    photos = []
    for index, image in enumerate(_decode_images(arrays)):
        size = get_image_size(image)
        class_indices = arrays["class_indices"][index : index + 1]
        boxes = arrays["boxes"][index : index + 1] * np.tile(size, 2)
        sample = DetectionSample(image, boxes[class_indices >= 0], class_indices[class_indices >= 0])
        split, teacher_label = (str(arrays[key][index]) for key in ("splits", "teacher_labels"))
        photos.append(Photo(sample, split, arrays["landmarks"][index] * size, teacher_label))
    return photos


def load_clips() -> list[Clip]:
    arrays = load_archive("clips")
    frames = iter(_decode_images(arrays))
    rows = zip(*(arrays[key].tolist() for key in ("frame_counts", "labels", "folds")), strict=True)
    return [Clip([next(frames) for _ in range(count)], label, fold) for count, label, fold in rows]


def _build_letters() -> Arrays:
    """The splits are `train`, `test` (`asl-letters-yolo` valid and test) and `strangers`."""
    splits = {
        example: "train" if example.split == "train" else "test"
        for example in correct_roboflow_boxes(read_dataset(DATA / "asl-letters-yolo")).examples
    }
    for name in "more", "five", "strangers":
        for example in read_dataset(DATA / f"asl-letters-{name}").examples:
            if example.label in [*LETTERS, "nothing"]:
                splits[example] = "strangers" if name == "strangers" else "train"
    # The margins of model-labelled boxes are fitted to the annotated ones, so test boxes must stay out.
    test_examples = [example for example in splits if splits[example] == "test"]
    examples = _add_boxes([example for example in splits if splits[example] != "test"]) + test_examples
    splits_by_path = {example.path: split for example, split in splits.items()}
    return _pack_photos(examples, LETTERS, [splits_by_path[example.path] for example in examples])


def _build_digits() -> Arrays:
    """The `test` split is one fold by signer."""
    test_paths = {example.path for example in next(signer_folds("asl-digits", FOLD_COUNT))[1]}
    examples = _add_boxes(read_dataset(DATA / "asl-digits").examples)
    splits = ["test" if example.path in test_paths else "train" for example in examples]
    teacher = signlens.load("asl-alphabet")
    teacher_labels = [
        teacher.read(example.path).text if index % 4 == 0 else "" for index, example in enumerate(examples)
    ]
    return _pack_photos(examples, DIGITS, splits) | {"teacher_labels": np.array(teacher_labels)}


def _build_clips() -> Arrays:
    folds = [test_examples for _, test_examples in signer_folds(CLIP_DATASET, FOLD_COUNT)]
    encoded_frames, frame_counts = [], []
    for example in (example for fold in folds for example in fold):
        with open_example(example) as video:
            clip_frames = [_encode_image(frame.image) for frame in iterate_sign_frames(video, example)]
        encoded_frames += clip_frames
        frame_counts.append(len(clip_frames))
    return _pack_images(encoded_frames) | {
        "frame_counts": np.array(frame_counts),
        "labels": np.array([example.label for fold in folds for example in fold]),
        "folds": np.arange(FOLD_COUNT).repeat([len(fold) for fold in folds]),
    }


def _add_boxes(examples: list[Example]) -> list[Example]:
    dataset = Dataset(examples)
    return add_missing_boxes(dataset, create_manifest(dataset.labels, Settings()), ignore_progress).examples


def _pack_photos(examples: Sequence[Example], labels: Sequence[str], splits: Sequence[str]) -> Arrays:
    """Each photo has one sign at most. Coordinates are in 0..1, and the class index of no sign is -1."""
    boxes = np.zeros((len(examples), 4), np.float32)
    class_indices = np.full(len(examples), -1)
    landmarks = np.full((len(examples), 21, 2), np.nan, np.float16)
    for index, example in enumerate(examples):
        if example.annotations:
            boxes[index] = example.annotations[0].box
            class_indices[index] = labels.index(example.annotations[0].label)
        if example.annotations and example.split is None:
            poses = extract_example_poses(example, 0)
            landmarks[index] = poses.hands[0].points[:, :2] / poses.image_size
    return _pack_images([_encode_image(open_photo(example.path).image) for example in examples]) | {
        "boxes": boxes.clip(0, 1),
        "class_indices": class_indices,
        "landmarks": landmarks,
        "splits": np.array(splits),
        "teacher_labels": np.full(len(examples), ""),
    }


def _encode_image(image: RgbImage) -> np.ndarray:
    scale = min(1, MAX_IMAGE_SIDE / max(image.shape))
    resized = cv2.resize(image[..., ::-1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".webp", resized, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])[1].ravel()


def _pack_images(encoded_images: Sequence[np.ndarray]) -> Arrays:
    return {"webp": np.concatenate(encoded_images), "lengths": np.array(list(map(len, encoded_images)))}


def _decode_images(arrays: Arrays) -> list[RgbImage]:
    encoded_images = np.split(arrays["webp"], arrays["lengths"].cumsum()[:-1])
    return [cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB) for encoded in encoded_images]


ARCHIVE_BUILDERS = {"clips": _build_clips, "letters": _build_letters, "digits": _build_digits}
