"""Builds small data sets on disk."""

import functools
import io

from PIL import Image

from signlens.datasets import read_dataset

IMAGE = object()
"""Stands for an 8x8 image in `write_files`."""
VIDEO = "not decoded by the readers"


@functools.cache
def encode_image():
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode_image() if content is IMAGE else content.encode())
    return root


def create_dataset(root, files, name="", **options):
    return read_dataset(write_files(root, files) / name, **options)


def get_fields(dataset, *names):
    """Assert that there is no error, and return each example's attributes. `path` is the file name."""
    assert dataset.errors == []
    return [
        tuple(example.path.name if name == "path" else getattr(example, name) for name in names)
        for example in dataset.examples
    ]


def has_warning(dataset, *parts):
    return any(all(part in warning for part in parts) for warning in dataset.warnings)
