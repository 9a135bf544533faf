"""Draws a model's signs from the typical poses in its manifest."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from signlens.core.arrays import Floats, RgbImage
from signlens.core.landmarks import FINGERS, INDEX_TIP, PALM, WRIST
from signlens.core.manifest import Label, Skeleton
from signlens.outputs.drawing import BLACK, WHITE, draw_skeleton, paste
from signlens.outputs.text_rendering import Color, render_text

_BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])  # by dot row and column
_BRAILLE_SIZE = 32  # in dots
_TILE_SIZE = 220
_CAPTION_SIZE = 26
_LEGEND_SIZE = 17
_MIN_COLUMNS = 3  # so that the legend fits
_SUPERSAMPLING = 2
_OUTLINE_PIXELS = 3
# Lengths in palm lengths.
_FINGER_WIDTH = 0.24
_MARGIN = 0.3
_MIN_EXTENT = 2.3
# Tints of the Okabe-Ito palette, which color-blind readers can tell apart.
_FINGER_COLORS: dict[str, Color] = {
    "thumb": (240, 180, 70),
    "index": (110, 190, 238),
    "middle": (80, 190, 155),
    "ring": (245, 236, 130),
    "little": (220, 160, 195),
}
_PALM_COLOR, _OUTLINE_COLOR, _ARROW_COLOR = (228, 228, 232), (45, 45, 55), (200, 40, 30)


def render_menu_image(labels: Sequence[Label]) -> RgbImage:
    """A captioned grid of `labels`, as a camera sees a right-handed signer, with a legend of the colors."""
    column_count = max(_MIN_COLUMNS, min(len(labels), 7), math.isqrt(len(labels)))
    row_height = _TILE_SIZE + 2 * _CAPTION_SIZE
    grid_height = math.ceil(len(labels) / column_count) * row_height
    canvas = np.full((grid_height + 3 * _LEGEND_SIZE, column_count * _TILE_SIZE, 3), WHITE, np.uint8)
    for index, label in enumerate(labels):
        x, y = index % column_count * _TILE_SIZE, index // column_count * row_height
        paste(canvas, _render_tile(label), x, y)
        caption = render_text(label.text, _CAPTION_SIZE, BLACK, WHITE)[:, :_TILE_SIZE]
        paste(canvas, caption, x + (_TILE_SIZE - caption.shape[1]) // 2, y + _TILE_SIZE)
    entries = {**_FINGER_COLORS, "  As the camera sees a right hand": WHITE}
    legend = np.hstack([render_text(text, _LEGEND_SIZE, BLACK, color) for text, color in entries.items()])
    paste(canvas, legend, (canvas.shape[1] - legend.shape[1]) // 2, grid_height + _LEGEND_SIZE // 2)
    return canvas


def render_menu_text(label: Label) -> str:
    """The sign's skeleton in Braille characters, for a terminal."""
    canvas = np.full((_BRAILLE_SIZE, _BRAILLE_SIZE, 3), WHITE, np.uint8)
    hands, trajectory, _ = _project_label(label, _BRAILLE_SIZE, margin=0.1)
    if len(trajectory):
        cv2.polylines(canvas, [trajectory.astype(np.int32)], False, BLACK)
    for hand in hands:
        draw_skeleton(canvas, hand, 0, BLACK)
    dots = canvas.min(axis=2) < 128
    cells = (dots.reshape(-1, 4, _BRAILLE_SIZE // 2, 2) * _BRAILLE_BITS[:, np.newaxis]).sum(axis=(1, 3))
    return "\n".join("".join(chr(0x2800 + cell) for cell in row) for row in cells)


def _project_label(label: Label, size: int, margin: float) -> tuple[Floats, Floats, float]:
    """Fit a sign into a square of `size` pixels.

    Returns its hands (H, 21, 2), a fingertip's trajectory (T, 2), and the pixels per palm length.
    """
    hands = _drop_depth(label.pose)
    trajectory = np.empty((0, 2))
    if len(hands) and label.stroke:
        trajectory = (
            np.array([point[:2] for point in label.stroke.path]).reshape(-1, 2)
            + hands[0, FINGERS[label.stroke.finger, -1]]
        )
    if frames := [frame for frame in label.motion if frame]:
        hands = _drop_depth(frames[len(frames) // 2])
        trajectory = np.array([frame[0][INDEX_TIP][:2] for frame in frames if len(frame) == len(hands)])
    if not len(hands):
        return hands, trajectory, 1
    points = np.concatenate([*hands, trajectory])
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    center = (minimum + maximum) / 2
    scale = size / max(_MIN_EXTENT, *(maximum - minimum + 2 * margin))
    return (hands - center) * scale + size / 2, (trajectory - center) * scale + size / 2, scale


def _drop_depth(skeletons: Sequence[Skeleton]) -> Floats:
    return np.array([point[:2] for skeleton in skeletons for point in skeleton]).reshape(-1, 21, 2)


def _render_tile(label: Label) -> RgbImage:
    size = _SUPERSAMPLING * _TILE_SIZE
    canvas = np.full((size, size, 3), WHITE, np.uint8)
    hands, trajectory, scale = _project_label(label, size, _MARGIN)
    for hand in hands[::-1]:
        _draw_hand(canvas, hand, scale, label.fingers_over_thumb)
    if len(trajectory) > 1:
        _draw_arrow(canvas, trajectory)
    return np.asarray(cv2.resize(canvas, (_TILE_SIZE, _TILE_SIZE), interpolation=cv2.INTER_AREA), np.uint8)


def _draw_hand(canvas: RgbImage, points: Floats, scale: float, fingers_over_thumb: int) -> None:
    """Paint the palm, the fingers under the thumb, the thumb, and the fingers over it."""
    width = _FINGER_WIDTH * scale
    # The wrist is one landmark; the base of the palm is widened parallel to the knuckles.
    half_wrist = 0.2 * (points[FINGERS[4, 0]] - points[FINGERS[1, 0]])
    corners = np.vstack([points[PALM], points[WRIST] + half_wrist, points[WRIST] - half_wrist])
    palm = cv2.convexHull(corners.round().astype(np.int32))
    _draw_outlined_line(canvas, np.vstack([palm[:, 0], palm[0]]), width, _PALM_COLOR)
    cv2.fillConvexPoly(canvas, palm, _PALM_COLOR)
    colors = list(_FINGER_COLORS.values())
    for finger in [*range(4, fingers_over_thumb, -1), 0, *range(fingers_over_thumb, 0, -1)]:
        joints = points[FINGERS[finger]]
        for index in range(len(joints) - 1):
            _draw_outlined_line(canvas, joints[index : index + 2], width * (1 - 0.07 * index), colors[finger])
        _draw_fingertip(canvas, joints[-1], width)
    if fingers_over_thumb:
        # The tip emerges after the last covering finger. Its own landmark is occluded, and unreliable.
        neighbors = FINGERS[[fingers_over_thumb, min(fingers_over_thumb + 1, 4)], 1]
        tip = points[neighbors].mean(axis=0)
        _draw_outlined_line(canvas, tip + np.array([(0, 0.6 * width), (0, 0)]), 0.85 * width, colors[0])
        _draw_fingertip(canvas, tip, width)


def _draw_outlined_line(canvas: RgbImage, points: Floats, width: float, color: Color) -> None:
    pixels = [points.round().astype(np.int32)]
    inner_width = max(1, round(width))
    cv2.polylines(canvas, pixels, False, _OUTLINE_COLOR, inner_width + 2 * _OUTLINE_PIXELS, cv2.LINE_AA)
    cv2.polylines(canvas, pixels, False, color, inner_width, cv2.LINE_AA)


def _draw_fingertip(canvas: RgbImage, point: Floats, finger_width: float) -> None:
    center = point.round().astype(np.int32).tolist()
    cv2.circle(canvas, center, max(1, round(0.2 * finger_width)), _OUTLINE_COLOR, -1, cv2.LINE_AA)


def _draw_arrow(canvas: RgbImage, trajectory: Floats) -> None:
    thickness, head_length = len(canvas) // 70, len(canvas) / 14
    pixels = trajectory.round().astype(np.int32)
    cv2.polylines(canvas, [pixels], False, _ARROW_COLOR, thickness, cv2.LINE_AA)
    # The head follows the last stretch that is longer than itself; shorter steps are jitter.
    offsets = trajectory[-1] - trajectory
    if len(distant := np.flatnonzero(np.linalg.norm(offsets, axis=1) > head_length)):
        direction = offsets[distant[-1]] * head_length / np.linalg.norm(offsets[distant[-1]])
        normal = direction[::-1] * (0.45, -0.45)
        head = trajectory[-1] + np.array(
            [0.6 * direction, normal - 0.4 * direction, -normal - 0.4 * direction]
        )
        cv2.fillConvexPoly(canvas, head.round().astype(np.int32), _ARROW_COLOR, cv2.LINE_AA)
