"""Photos as upright 8-bit RGB."""

from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from signlens.core.arrays import RgbImage
from signlens.core.errors import SignlensError
from signlens.media.frames import MAX_PHOTO_PIXELS, Photo, validate_size

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "GIF"]
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".hif", ".bmp", ".tif", ".tiff"),
}
WORKING_SIZE = 1600  # pixels; a hand a seventh as wide still fills the landmark network's input

pillow_heif.register_heif_opener()
# Pillow's default limit is below the size of phone photos, and cannot be set per call.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PHOTO_PIXELS)


def decode_photo(
    file: IO[bytes], name: str, *, reduce: bool = True, limit: int = MAX_PHOTO_PIXELS
) -> Photo | None:
    """Decode `file`, or return None if it is not a still image. `limit` is the maximum pixel count.

    `reduce` downscales by an integer factor, keeping the longer side at least WORKING_SIZE.
    """
    try:
        image = Image.open(file, formats=FORMATS)
        validate_size(name, *image.size, limit)
        if image.format == "GIF" and getattr(image, "is_animated", False):
            return None
        longer_side = max(image.size)
        factor = max(1, longer_side // WORKING_SIZE) if reduce else 1
        image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
        pixels = convert_to_upright_rgb(image, max(1, max(image.size) // WORKING_SIZE) if reduce else 1)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError as error:
        raise SignlensError(f"{name}: over the limit of {limit // 10**6} megapixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError) as error:
        cause = " ".join(str(error).split())
        raise SignlensError(f"{name}: the image is damaged or cut off ({cause})") from error
    return Photo(pixels, longer_side / max(pixels.shape[:2]))


def read_stored_layout(path: Path) -> tuple[int, int, int] | None:
    """Return a JPEG's stored width and height, and its EXIF orientation. None for any other file."""
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            return *image.size, int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
        return None  # decoding reports the error later


def convert_to_upright_rgb(image: Image.Image, reduction: int = 1) -> RgbImage:
    """Apply the EXIF orientation, composite on white, and downscale by the factor `reduction`."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # transposing always copies
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.reduce(reduction) if reduction > 1 else image)


def validate_rgb_image(array: object) -> RgbImage:
    """Return `array` as contiguous uint8 RGB (height, width, 3). Greyscale and RGBA are converted."""
    if not isinstance(array, np.ndarray):
        raise SignlensError(f"expected an RGB array, not {type(array).__name__}")
    is_image = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4)))
    if array.dtype != np.uint8 or not is_image:
        raise SignlensError(
            f"array: expected uint8 of shape (height, width, 3), not {array.dtype} {array.shape}"
        )
    validate_size("array", array.shape[1], array.shape[0], MAX_PHOTO_PIXELS)
    return (
        np.ascontiguousarray(array)
        if array.shape[2:] == (3,)
        else convert_to_upright_rgb(Image.fromarray(array))
    )
