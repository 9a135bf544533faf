"""Pascal VOC: an XML file of boxes for each image."""

from pathlib import Path

from signlens.core.errors import SignlensError
from signlens.datasets.boxes import AnnotatedImage, create_annotation, parse_image_size, parse_number
from signlens.datasets.dataset import Dataset
from signlens.datasets.file_index import IMAGE_SUFFIXES, FileIndex
from signlens.datasets.xml_files import read_xml, sniff_root_tag

CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(index: FileIndex, dataset: Dataset) -> list[AnnotatedImage]:
    images = []
    for path in index.list_annotation_files({".xml"}):
        with dataset.collect_errors():
            if sniff_root_tag(path) == "annotation":
                index.used_files.add(path)
                images.append(_read_voc_file(path, index))
    return images


def _read_voc_file(path: Path, index: FileIndex) -> AnnotatedImage:
    root = read_xml(path)
    # Images are often renamed after labelling, together with their XML file but not its content.
    image_path = index.find_media_file(path.stem, path, IMAGE_SUFFIXES) or index.find_media_file(
        root.findtext("filename", "").strip(), path, IMAGE_SUFFIXES
    )
    if image_path is None:
        raise SignlensError(f"{path}: its image is missing")
    size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"), image_path)
    annotations = tuple(
        create_annotation(
            element.findtext("name", "").strip(),
            [parse_number(element.findtext(f"bndbox/{tag}")) for tag in CORNER_TAGS],
            size,
            f"{path}: object {number}",
        )
        for number, element in enumerate(root.findall("object"), 1)
    )
    return AnnotatedImage(image_path, path, annotations, stated_size=size)
