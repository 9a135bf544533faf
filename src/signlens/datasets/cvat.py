"""CVAT's XML 1.1, for images and for video frames that were exported as images."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from signlens.core.errors import SignlensError
from signlens.datasets.boxes import AnnotatedImage, Size, create_annotation, parse_image_size, parse_number
from signlens.datasets.dataset import Annotation, Dataset, parse_split
from signlens.datasets.file_index import FileIndex
from signlens.datasets.xml_files import read_xml, sniff_root_tag

_SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")


def read_cvat(index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    images = []
    for path in index.list_annotation_files({".xml"}):
        with dataset.collect_errors():
            if sniff_root_tag(path) == "annotations":
                index.used_files.add(path)
                images += _read_cvat_file(path, index, dataset)
    return images


def _read_cvat_file(path: Path, index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    root = read_xml(path)
    image_elements = [*root.findall("image"), *_convert_tracks_to_images(root)]
    if not any(map(len, image_elements)):
        dataset.warnings.append(f"{path}: has no annotations, so its images are skipped")
        return []
    task_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    images, unused_tags = [], set()
    for element in image_elements:
        with dataset.collect_errors():
            name, subset = element.get("name", ""), element.get("subset", task_subset)
            # A project export stores each subset's images in images/SUBSET/.
            if not (image_path := index.find_image(f"images/{subset}/{name}", path)):
                raise SignlensError(f"{path}: {name} is missing; export the annotations with their images")
            size = parse_image_size(element.get("width"), element.get("height"), image_path)
            # A tag labels the whole image, so it is used only if there is no shape.
            used = [child for child in element if child.tag in _SHAPE_TAGS] or element.findall("tag")
            unused_tags |= {child.tag for child in element if child not in used}
            if used or len(element) == 0:
                annotations = tuple(_parse_shape(shape, size, f"{path}: {name}") for shape in used)
                split = parse_split(subset) or index.get_annotation_file_split(path)
                images.append(AnnotatedImage(image_path, path, annotations, split, size))
    dataset.add_warning(f"{path}: annotation types not used", sorted(unused_tags))
    attribute_names = {element.get("name", "") for element in root.iterfind(".//attribute[@name]")}
    dataset.add_warning(f"{path}: attributes not used", sorted(attribute_names))
    return images


def _convert_tracks_to_images(root: Element) -> Iterator[Element]:
    """Regroup the shapes of `track` elements by frame. CVAT exports a shape for each interpolated frame."""
    shapes_by_frame: dict[tuple[str, str | None], list[Element]] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                shapes_by_frame[shape.get("frame", ""), track.get("subset")].append(shape)
    for (frame, subset), shapes in shapes_by_frame.items():
        element = Element("image", name=f"frame_{frame.zfill(6)}")
        if subset:
            element.set("subset", subset)
        element.extend(shapes)
        yield element


def _parse_shape(shape: Element, size: Size, location: str) -> Annotation:
    def get_numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name)) for name in names]

    label = shape.get("label", "").strip()
    rotation = math.radians(parse_number(shape.get("rotation", "0")) % 360)
    if shape.tag == "tag" and label:
        return Annotation(label)
    if shape.tag == "polygon":
        coordinates = [parse_number(text) for text in re.split("[,;]", shape.get("points", ""))]
    elif shape.tag == "mask":
        left, top, width, height = get_numbers("left", "top", "width", "height")
        coordinates = [left, top, left + width, top + height]
    elif shape.tag == "ellipse":
        x, y, x_radius, y_radius = get_numbers("cx", "cy", "rx", "ry")
        half_width = math.hypot(x_radius * math.cos(rotation), y_radius * math.sin(rotation))
        half_height = math.hypot(x_radius * math.sin(rotation), y_radius * math.cos(rotation))
        coordinates = [x - half_width, y - half_height, x + half_width, y + half_height]
    else:
        coordinates = _bound_rotated_box(get_numbers("xtl", "ytl", "xbr", "ybr"), rotation)
    return create_annotation(label, coordinates, size, location, is_polygon=shape.tag != "box")


def _bound_rotated_box(box: Sequence[float], rotation: float) -> list[float]:
    """Return the axis-aligned bounds of `box` (xyxy) after `rotation` radians about its center."""
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(rotation)), abs(math.sin(rotation))
    x_margin = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2
    y_margin = ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
    return [x1 - x_margin, y1 - y_margin, x2 + x_margin, y2 + y_margin]
