"""COCO: a JSON file of images, categories and boxes for each split."""

import re
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.files import read_text
from signlens.datasets.boxes import AnnotatedImage, create_annotation
from signlens.datasets.dataset import Annotation, Dataset
from signlens.datasets.file_index import FileIndex


class _CocoObject(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class _CocoImage(_CocoObject):
    id: str
    file_name: str
    width: PositiveFloat
    height: PositiveFloat


class _CocoCategory(_CocoObject):
    id: str
    name: str


class _CocoAnnotation(_CocoObject):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    """x, y, width, height in pixels."""
    segmentation: object = None
    iscrowd: bool | None = None


class _CocoFile(_CocoObject):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation] | None = None


def read_coco(index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    images = []
    for path in index.list_annotation_files({".json"}):
        with dataset.collect_errors():
            if _is_coco_file(path):
                index.used_files.add(path)
                images += _read_coco_file(path, index, dataset)
    return images


def _is_coco_file(path: Path) -> bool:
    """Test the bytes, so that a malformed COCO file gets an error. Caption files have no categories."""
    with translate_os_errors(path):
        content = path.read_bytes().replace(b"\0", b"")  # UTF-16 pads ASCII with null bytes
    has_images = re.search(rb'"images"\s*:\s*\[\s*[{\]]', content)
    return bool(has_images and re.search(rb'"categories"|"category_id"', content))


def _parse_coco_file(path: Path) -> _CocoFile:
    try:
        return _CocoFile.model_validate_json(read_text(path))
    except ValidationError as error:
        messages = (
            f"{path}: {'.'.join(map(str, detail['loc'])) or 'COCO'}: {detail['msg']}"
            for detail in error.errors()
        )
        raise SignlensError("\n".join(messages)) from error


def _read_coco_file(path: Path, index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    content = _parse_coco_file(path)
    if not content.annotations:
        dataset.warnings.append(f"{path}: has no annotations, so its images are skipped")
        return []
    labels = {category.id: category.name for category in content.categories}
    images = {image.id: image for image in content.images}
    if len(images) < len(content.images):
        dataset.errors.append(f"{path}: two images have the same id")
    annotations: dict[str, list[Annotation]] = defaultdict(list)
    crowd_images: dict[str, str] = {}
    for annotation_index, annotation in enumerate(content.annotations):
        location = f"{path}: annotations.{annotation_index}"
        with dataset.collect_errors():
            if not (image := images.get(annotation.image_id)):
                raise SignlensError(f"{location}: no image has the id {annotation.image_id}")
            if not (label := labels.get(annotation.category_id)):
                raise SignlensError(f"{location}: category {annotation.category_id} has no name")
            if annotation.iscrowd:
                crowd_images[image.id] = image.file_name
                continue
            x, y, width, height = annotation.bbox
            corners, size = (x, y, x + width, y + height), (image.width, image.height)
            annotations[image.id].append(
                create_annotation(label, corners, size, location, is_polygon=bool(annotation.segmentation))
            )
    dataset.add_warning(
        f"{path}: iscrowd regions are not single signs, and are skipped", crowd_images.values()
    )

    split = index.get_annotation_file_split(path)
    annotated_images = []
    for image_index, image in enumerate(images.values()):
        if not (image_path := index.find_image(image.file_name, path)):
            dataset.errors.append(f"{path}: images.{image_index}: {image.file_name} is missing")
        # An image that has only crowd regions shows signs, so it is not a background example.
        elif annotations[image.id] or image.id not in crowd_images:
            size = image.width, image.height
            annotated_images.append(
                AnnotatedImage(image_path, path, tuple(annotations[image.id]), split, size)
            )
    return annotated_images
