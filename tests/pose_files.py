"""Writes .pose files with the pose-format library, as other tools do."""

import io

import numpy as np
from pose_format import Pose, PoseHeader
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import PoseHeaderComponent, PoseHeaderDimensions

from signlens.core.landmarks import LANDMARK_NAMES


def encode_pose_file(components, fps=15, image_size=(480, 400)):
    """`components` maps a name to its points' names and their data (frames, [people,] points, 2 or 3).

    NaN is a masked point.
    """
    data = np.concatenate([values for _, values in components.values()], axis=-2)
    data = data if data.ndim == 4 else data[:, np.newaxis]
    point_format = "XYZ"[: data.shape[-1]] + "C"
    header = PoseHeader(
        0.2,
        PoseHeaderDimensions(*image_size),
        [
            PoseHeaderComponent(name, point_names, [], [(0, 0, 0)], point_format)
            for name, (point_names, _) in components.items()
        ],
    )
    body = NumPyPoseBody(fps, np.nan_to_num(data), 1.0 - np.isnan(data[..., 0]))
    Pose(header, body).write(buffer := io.BytesIO())
    return buffer.getvalue()


def build_hand_components(points, point_names=LANDMARK_NAMES):
    """`points` is (..., 2, 21, dimensions), the right hand first."""
    return {
        "LEFT_HAND_LANDMARKS": (point_names, points[..., 1, :, :]),
        "RIGHT_HAND_LANDMARKS": (point_names, points[..., 0, :, :]),
    }


def build_holistic_components(points, face_component="FACE_LANDMARKS"):
    """Holistic's layout for a 480-pixel image, with a face whose edges are at (200, 90) and (280, 90)."""
    body = np.full((len(points), 3, 3), np.nan)
    face = np.full((len(points), 468, 3), np.nan)
    values, indices = (face, [234, 454]) if face_component == "FACE_LANDMARKS" else (body, [2, 1])
    values[:, indices] = [(200, 90, 0.1), (280, 90, 0.1)]
    return {
        "POSE_LANDMARKS": (["NOSE", "LEFT_EAR", "RIGHT_EAR"], body),
        "FACE_LANDMARKS": ([str(index) for index in range(468)], face),
        **build_hand_components(points / (1, 1, 480)),
    }
