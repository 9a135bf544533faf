"""Draws skeletons, boxes and captions on RGB images."""

from collections.abc import Sequence

import cv2
import numpy as np

from signlens.core.arrays import Box, Floats, RgbImage
from signlens.core.landmarks import BONES, Hand
from signlens.core.results import Sign
from signlens.outputs.text_rendering import Color, render_text

ACCENT, WHITE, BLACK = (0, 200, 150), (255, 255, 255), (0, 0, 0)
_MAX_CAPTION_LENGTH = 80


def draw_annotations(image: RgbImage, hands: Sequence[Hand], signs: Sequence[Sign], caption: str) -> RgbImage:
    """Return an annotated copy of `image`. Points and boxes are in its pixels."""
    canvas = image.copy()
    height, width = canvas.shape[:2]
    for hand in hands:
        draw_skeleton(canvas, hand.points[:, :2], max(1, round(hand.size / 40)), WHITE)
    for sign in signs:
        draw_box(canvas, sign.box, f"{sign.label} {sign.score:.0%}")
    if caption:
        font_size = max(12, min(height, width) // 14)
        line = render_text(caption[-_MAX_CAPTION_LENGTH:], font_size, WHITE, BLACK)[:, -width:]
        paste(canvas, line, (width - line.shape[1]) // 2, height - len(line) - height // 30)
    return canvas


def draw_box(canvas: RgbImage, box: Box, text: str) -> None:
    size = max(11, min(canvas.shape[:2]) // 24)
    x1, y1, x2, y2 = (round(value) for value in box)
    cv2.rectangle(canvas, (x1, y1), (x2, y2), ACCENT, max(1, size // 10))
    tag = render_text(text, size, BLACK, ACCENT)
    paste(canvas, tag, x1, y1 - len(tag))


def draw_skeleton(canvas: RgbImage, points: Floats, thickness: int, color: Color) -> None:
    """Draw the bones and joints of `points` (21, 2). A `thickness` of 0 draws 1-pixel bones only."""
    pixels = points.round().astype(np.int32)
    cv2.polylines(
        canvas, list(pixels[BONES]), False, color, thickness or 1, cv2.LINE_AA if thickness else cv2.LINE_8
    )
    for point in pixels.tolist() if thickness else []:
        cv2.circle(canvas, point, thickness + 1, ACCENT, -1, cv2.LINE_AA)


def paste(canvas: RgbImage, patch: RgbImage, x: int, y: int) -> None:
    """Copy `patch` to (`x`, `y`), shifted and cropped to fit inside `canvas`."""
    patch = patch[: canvas.shape[0], : canvas.shape[1]]
    height, width = patch.shape[:2]
    x, y = min(max(0, x), canvas.shape[1] - width), min(max(0, y), canvas.shape[0] - height)
    canvas[y : y + height, x : x + width] = patch
