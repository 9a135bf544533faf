"""Writes boxes as YOLO, Pascal VOC or COCO files beside their images, where LabelImg looks for them."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from signlens.core.files import write_text
from signlens.datasets.dataset import Example
from signlens.datasets.voc import CORNER_TAGS

ImageSizes = Mapping[Example, tuple[int, int]]
"""The examples of one directory, each with its image's width and height."""


def write_yolo(directory: Path, image_sizes: ImageSizes, labels: Sequence[str]) -> None:
    write_text(directory / "classes.txt", "".join(f"{label}\n" for label in labels))
    for example in image_sizes:
        lines = []
        for annotation in example.annotations:
            x1, y1, x2, y2 = annotation.box or (0, 0, 1, 1)
            values = " ".join(f"{value:.6f}" for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1))
            lines.append(f"{labels.index(annotation.label)} {values}\n")
        write_text(example.path.with_suffix(".txt"), "".join(lines))


def write_voc(directory: Path, image_sizes: ImageSizes, labels: Sequence[str]) -> None:
    def add_children(parent: Element, **children: object) -> None:
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    for example, (width, height) in image_sizes.items():
        root = Element("annotation")
        add_children(root, directory=directory.name, filename=example.path.name)
        add_children(SubElement(root, "source"), database="model-labelled by signlens")
        add_children(SubElement(root, "size"), width=width, height=height, depth=3)
        for annotation in example.annotations:
            box = annotation.get_pixel_box((width, height)) or (0, 0, width, height)
            element = SubElement(root, "object")
            add_children(element, name=annotation.label, pose="Unspecified", truncated=0, difficult=0)
            add_children(
                SubElement(element, "bndbox"), **dict(zip(CORNER_TAGS, map(round, box), strict=True))
            )
        indent(root)
        write_text(example.path.with_suffix(".xml"), tostring(root, "unicode") + "\n")


def write_coco(directory: Path, image_sizes: ImageSizes, labels: Sequence[str]) -> None:
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, (example, (width, height)) in enumerate(image_sizes.items(), 1):
        images.append({"id": image_id, "file_name": example.path.name, "width": width, "height": height})
        for annotation in example.annotations:
            x1, y1, x2, y2 = map(round, annotation.get_pixel_box((width, height)) or (0, 0, width, height))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": labels.index(annotation.label) + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                }
            )
    content = {
        "info": {"description": "Boxes model-labelled by signlens"},
        "licenses": [],
        "images": images,
        "categories": [{"id": category_id, "name": label} for category_id, label in enumerate(labels, 1)],
        "annotations": annotations,
    }
    write_text(directory / "annotations.json", json.dumps(content) + "\n")


BOX_WRITERS: dict[str, Callable[[Path, ImageSizes, Sequence[str]], None]] = {
    "yolo": write_yolo,
    "voc": write_voc,
    "coco": write_coco,
}
