"""Reads and writes `.pose` files, the format of sign-language-processing's pose-format library."""

import io
import logging
import math
import mmap
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np
from pose_format import Pose, PoseBody, PoseHeader
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import VERSION, PoseHeaderComponent, PoseHeaderDimensions
from pose_format.utils.reader import BufferReader

from signlens.core.arrays import Floats, ImageSize, Ints
from signlens.core.errors import SignlensError
from signlens.core.landmarks import BONES, LANDMARK_NAMES, MAX_COORDINATE, is_hand_present
from signlens.core.poses import LEFT, MAX_FPS, MAX_FRAME_COUNT, MIN_FPS, RIGHT, PoseSequence, fit_to_image

log = logging.getLogger("signlens")

MAX_FILE_BYTES = 4 * 2**30
MAX_HEADER_BYTES = 2**20  # Holistic's header has 15 kB
MAX_PEOPLE = 64
HAND_COMPONENTS = {LEFT: "LEFT_HAND_LANDMARKS", RIGHT: "RIGHT_HAND_LANDMARKS"}
"""The signer's own left and right, in Holistic's order."""
FACE_BOX_COMPONENT = "FACE_BOX"
_FACE_BOX_CORNERS = {
    "TOP_LEFT": (-1, -1),
    "TOP_RIGHT": (1, -1),
    "BOTTOM_RIGHT": (1, 1),
    "BOTTOM_LEFT": (-1, 1),
}
# In order of preference: a component, two opposite points of the face, the width of the face detector's box
# over their distance, and the offset of the box's center below their midpoint in box widths. The factors are
# the medians over 7 videos that both Holistic and the face detector read.
_FACE_SOURCES = [
    (FACE_BOX_COMPONENT, ("TOP_LEFT", "BOTTOM_RIGHT"), math.sqrt(0.5), 0.0),
    ("FACE_LANDMARKS", ("234", "454"), 1.3, 0.13),
    ("POSE_LANDMARKS", ("LEFT_EAR", "RIGHT_EAR"), 1.5, 0.15),
]
_TYPICAL_DEPTH_RATIO = 0.3  # a hand's extent in z over its larger extent in x and y
_HAND_COLORS = {LEFT: (0, 114, 178), RIGHT: (213, 94, 0)}
_FACE_COLOR = (128, 128, 128)


class _ViewReader(BufferReader):  # type: ignore[misc]
    """Reads tensors without copying them. An hour of Holistic has 1 GB, of which the hands are 7%."""

    def unpack_view(self, element: struct.Struct, shape: tuple[int, ...]) -> np.ndarray:
        view: np.ndarray = np.ndarray(shape, element.format, self.buffer, self.read_offset)
        self.advance(element, view.size)
        return view


class _ViewBody(PoseBody):  # type: ignore[misc]
    tensor_reader = "unpack_view"


def decode_pose_file(file: IO[bytes], name: str) -> PoseSequence:
    """Return the hands and face of the person whose hands are in most frames, in pixels."""
    header, body = _parse_file(file, name)
    _validate_body(body, name)
    hand_indices = _find_hand_indices(header, name)
    person_index = max(
        range(body.data.shape[1]),
        key=lambda index: np.count_nonzero(body.confidence[:, index, [*hand_indices.values()]] > 0),
    )
    data, confidence = body.data[:, person_index], body.confidence[:, person_index]
    if data.shape[-1] == 2:
        log.warning(f"{name}: the landmarks have no depth, so signs are read less accurately")

    points = np.full((len(data), 2, 21, 3), np.nan, np.float32)
    presence = np.zeros((len(data), 2), np.float32)
    for side, indices in hand_indices.items():
        points[:, side] = _select_points(data, confidence, indices, name)
        presence[:, side] = confidence[:, indices].clip(0, 1).mean(axis=1)
    points[~is_hand_present(points)] = np.nan
    image_size = max(1, header.dimensions.width), max(1, header.dimensions.height)
    xy_scale, depth_scale = _infer_scales(points, image_size)
    poses = PoseSequence.from_points(
        points * np.array([*xy_scale, depth_scale], np.float32),
        np.arange(len(points)) / body.fps,
        _estimate_faces(header, data, confidence, xy_scale, name),
        image_size,
    )
    return fit_to_image(replace(poses, presence=np.where(poses.is_present, presence, 0)))


def write_pose_file(file: IO[bytes], poses: PoseSequence) -> None:
    """Write `poses`, which have a constant frame rate. As in Holistic's files, z is in image widths."""
    sides = list(HAND_COMPONENTS)
    components = [
        PoseHeaderComponent(HAND_COMPONENTS[side], LANDMARK_NAMES, BONES, [_HAND_COLORS[side]], "XYZC")
        for side in sides
    ]
    edges = [(0, 1), (1, 2), (2, 3), (3, 0)]
    components.append(
        PoseHeaderComponent(FACE_BOX_COMPONENT, [*_FACE_BOX_CORNERS], edges, [_FACE_COLOR], "XYZC")
    )
    hands = poses.points[:, sides].reshape(len(poses), -1, 3) / np.array(
        [1, 1, poses.image_size[0]], np.float32
    )
    faces = poses.faces[:, np.newaxis]
    corners = faces[..., :2] + faces[..., 2:] / 2 * np.array([*_FACE_BOX_CORNERS.values()], np.float32)
    data = np.concatenate([hands, np.pad(corners, [(0, 0), (0, 0), (0, 1)])], axis=1)
    confidence = np.hstack([poses.presence[:, sides].repeat(21, axis=1), ~np.isnan(corners[..., 0])])
    body = NumPyPoseBody(poses.fps, np.nan_to_num(data, copy=False)[:, np.newaxis], confidence[:, np.newaxis])
    Pose(PoseHeader(VERSION, PoseHeaderDimensions(*poses.image_size), components), body).write(file)


def _parse_file(file: IO[bytes], name: str) -> tuple[PoseHeader, PoseBody]:
    if (size := file.seek(0, io.SEEK_END)) > MAX_FILE_BYTES:
        raise SignlensError(f"{name}: {size / 2**30:.1f} GiB is over the limit of 4 GiB for a .pose file")
    content = (
        file.getvalue()
        if isinstance(file, io.BytesIO)
        else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    )
    reader = _ViewReader(content[:MAX_HEADER_BYTES])
    try:
        header = PoseHeader.read(reader)
        if round(header.version, 3) not in (0.1, 0.2):
            raise SignlensError(f"{name}: not a .pose file of version 0.1 or 0.2")
        reader.buffer = content
        body = _ViewBody.read(header, reader)
    except (struct.error, ValueError, TypeError, ZeroDivisionError) as error:
        raise SignlensError(f"{name}: the .pose file is damaged or cut off") from error
    if reader.bytes_left():
        raise SignlensError(f"{name}: the .pose file is damaged; its size does not match its frame count")
    return header, body


def _validate_body(body: PoseBody, name: str) -> None:
    frame_count, people_count, _, dimension_count = body.data.shape
    if not frame_count or not people_count:
        raise SignlensError(
            f"{name}: the .pose file is empty; it has no {'people' if frame_count else 'frames'}"
        )
    if frame_count > MAX_FRAME_COUNT:
        raise SignlensError(f"{name}: {frame_count:,} frames is over the limit of {MAX_FRAME_COUNT:,}")
    if people_count > MAX_PEOPLE:
        raise SignlensError(f"{name}: {people_count:,} people is over the limit of {MAX_PEOPLE}")
    if not MIN_FPS <= body.fps <= MAX_FPS:
        raise SignlensError(f"{name}: the frame rate must be from {MIN_FPS} to {MAX_FPS}, got {body.fps:g}")
    if dimension_count < 2:
        raise SignlensError(f"{name}: the .pose file is damaged; its points lack x and y")


def _find_hand_indices(header: PoseHeader, name: str) -> dict[int, Ints]:
    """By side, the indices of the hand's points. Points with other names are taken in MediaPipe's order."""
    hand_indices = {}
    for side, component_name in HAND_COMPONENTS.items():
        if component := _find_component(header, component_name):
            start, point_names = component
            if len(point_names) != len(LANDMARK_NAMES):
                raise SignlensError(f"{name}: {component_name} must have 21 points, got {len(point_names)}")
            has_known_names = set(point_names) == set(LANDMARK_NAMES)
            order = [*map(point_names.index, LANDMARK_NAMES)] if has_known_names else range(len(point_names))
            hand_indices[side] = start + np.array(order)
    if not hand_indices:
        names = ", ".join(ascii(component.name[:30]) for component in header.components[:5])
        expected = " or ".join(HAND_COMPONENTS.values())
        raise SignlensError(f"{name}: expected MediaPipe's component {expected}, got {names or 'none'}")
    return hand_indices


def _find_component(header: PoseHeader, name: str) -> tuple[int, list[str]] | None:
    """Return the index of the component's first point, and the names of its points."""
    start = 0
    for component in header.components:
        if component.name == name:
            return start, component.points
        start += len(component.points)
    return None


def _select_points(data: Floats, confidence: Floats, indices: Ints | Sequence[int], name: str) -> Floats:
    """Return (T, len(indices), 3), with NaN for a masked point."""
    points = np.zeros((len(data), len(indices), 3), np.float32)
    points[..., : data.shape[-1]] = data[:, indices, :3]
    points[~(confidence[:, indices] > 0) | np.isnan(points).any(axis=-1)] = np.nan
    if (abs(points) > MAX_COORDINATE).any():
        raise SignlensError(f"{name}: the .pose file is damaged; it has a coordinate over {MAX_COORDINATE:,}")
    return points


def _infer_scales(points: Floats, image_size: ImageSize) -> tuple[ImageSize, int]:
    """Return the factors that convert x and y, and z, to pixels.

    The format states no units. x and y are pixels or fractions of the image, and z pixels or image widths.
    """
    hands = points[~np.isnan(points[..., 0, 0])]
    if not len(hands):
        return (1, 1), 1
    is_normalized = (abs(hands[..., :2] - 0.5) < 0.6).mean() > 0.9
    xy_scale = image_size if is_normalized else (1, 1)
    extents = np.ptp(hands, axis=1).astype(float)
    depth_ratio = np.median(extents[:, 2] / (extents[:, :2] * xy_scale).max(axis=1))
    # The two units differ by the image's width, so the geometric mean separates them.
    is_depth_in_widths = depth_ratio < _TYPICAL_DEPTH_RATIO / math.sqrt(image_size[0])
    return xy_scale, image_size[0] if is_depth_in_widths else 1


def _estimate_faces(
    header: PoseHeader, data: Floats, confidence: Floats, xy_scale: ImageSize, name: str
) -> Floats:
    """Return `PoseSequence.faces`, each from the first of _FACE_SOURCES that its frame has."""
    faces = np.full((len(data), 3), np.nan, np.float32)
    for component_name, pair, width_factor, center_offset in reversed(_FACE_SOURCES):
        start, point_names = _find_component(header, component_name) or (0, [])
        if set(pair) <= set(point_names):
            indices = [start + point_names.index(point_name) for point_name in pair]
            points = _select_points(data, confidence, indices, name)[..., :2] * xy_scale
            widths = width_factor * np.linalg.norm(points[:, 0] - points[:, 1], axis=1)
            x, y = points.mean(axis=1).T
            has_face = widths > 1e-6
            faces[has_face] = np.column_stack([x, y + center_offset * widths, widths])[has_face]
    return faces
