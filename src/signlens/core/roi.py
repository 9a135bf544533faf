"""A rotated square region of interest (ROI): the input of the hand, face and detector networks."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from signlens.core.arrays import Floats, RgbImage


@dataclass(frozen=True, slots=True)
class RotatedRoi:
    x: float
    """The center, in pixels, as are `y` and the side length `size`."""
    y: float
    size: float
    angle: float = 0.0
    """Radians clockwise from the image's up direction to the ROI's."""
    is_mirrored: bool = False

    @property
    def axes(self) -> Floats:
        """(2, 2): the ROI's x and y axes as unit row vectors in image coordinates."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        x_sign = -1.0 if self.is_mirrored else 1.0
        return np.array([[x_sign * cos, x_sign * sin], [-sin, cos]])

    def map_to_image(self, points: Floats) -> Floats:
        """Convert `points` (..., 2) from 0..1 of the ROI to pixels of the image."""
        image_points: Floats = (points - 0.5) @ (self.axes * self.size) + (self.x, self.y)
        return image_points

    def flip_horizontally(self) -> "RotatedRoi":
        return replace(self, is_mirrored=not self.is_mirrored)

    def contains_point(self, point: tuple[float, float], radius_fraction: float) -> bool:
        """Test whether `point` is within `radius_fraction` of the inscribed circle's radius."""
        return math.dist(point, (self.x, self.y)) < radius_fraction * self.size / 2

    def crop_image(self, image: RgbImage, output_size: int, border: int = cv2.BORDER_REPLICATE) -> RgbImage:
        """Warp the ROI of `image` to (output_size, output_size, 3)."""
        # Bilinear sampling aliases when it shrinks by much more than half, so a large ROI is supersampled.
        warp_size = 2 * output_size if self.size > 2.5 * output_size else output_size
        first_pixel_center = self.map_to_image(np.full(2, 0.5 / warp_size)) - 0.5
        matrix = np.column_stack([self.axes.T * self.size / warp_size, first_pixel_center])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(image, matrix, (warp_size, warp_size), flags=flags, borderMode=border)
        if warp_size != output_size:
            crop = cv2.resize(crop, (output_size, output_size), interpolation=cv2.INTER_AREA)
        return np.asarray(crop, np.uint8)

    def crop_symmetrically(
        self, image: RgbImage, output_size: int, border: int = cv2.BORDER_REPLICATE
    ) -> RgbImage:
        """As `crop_image`, but the mirrored ROI of a mirrored image gives equal pixels.

        OpenCV's rounding is not symmetric, and tracking amplifies any difference, so the enclosing patch is
        flipped before the warp.
        """
        height, width = image.shape[:2]
        radius = 0.71 * self.size + 2
        left = min(max(math.floor(self.x - radius), 0), width - 1)
        right = max(min(math.ceil(self.x + radius), width), 1)
        top = min(max(math.floor(self.y - radius), 0), height - 1)
        patch = image[top : max(math.ceil(self.y + radius), 1), left:right]
        if self.is_mirrored:
            patch = np.asarray(cv2.flip(patch, 1), np.uint8)
            roi = RotatedRoi(right - self.x, self.y - top, self.size, -self.angle)
        else:
            roi = RotatedRoi(self.x - left, self.y - top, self.size, self.angle)
        return roi.crop_image(patch, output_size, border)


def compute_roi_angle(up_direction: Floats) -> float:
    """Return the `RotatedRoi.angle` whose up direction is the vector `up_direction` (x, y)."""
    return math.atan2(up_direction[0], -up_direction[1])


def compute_roi_distance(roi: RotatedRoi, reference: RotatedRoi) -> float:
    """Return the largest of the weighted translation, rotation and scale differences.

    0.1 corresponds to a tenth of the size, or to 17 degrees.
    """
    translation = math.hypot(roi.x - reference.x, roi.y - reference.y) / reference.size
    rotation = abs(math.remainder(roi.angle - reference.angle, math.tau))
    return max(1.5 * translation, rotation / 3, abs(math.log(roi.size / reference.size)))
