"""The inputs, outputs and state that every streaming graph has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from signlens.core.arrays import Bools, Floats
from signlens.core.landmarks import convert_face_boxes, is_hand_present
from signlens.core.poses import POSE_FPS, PoseSequence, resample_poses

Arrays = dict[str, Any]
"""By name. While a graph is traced, the arrays are `TracedArray`s."""
GAP_FRAMES = POSE_FPS
"""A buffer starts this long before its window, so that a gap at the window's start is interpolated."""


class StreamingGraph(ABC):
    fps: float
    frames_per_call: int = 1
    min_run_length: int = 1
    """For a simple decoder: the consecutive calls in which a label must be the most probable class."""
    threshold: float
    state_shapes: dict[str, tuple[int, ...]]
    """The parts of the state, which starts as zeros."""
    input_descriptions: ClassVar[Mapping[str, str]]
    output_descriptions: Mapping[str, str]

    @abstractmethod
    def create_inputs(self) -> dict[str, np.ndarray]:
        """Return example inputs, without the state."""

    @abstractmethod
    def run_call(self, inputs: Arrays, state: Arrays) -> Arrays:
        """Return the outputs, and replace the values of `state`."""

    def build_metadata(self) -> dict[str, object]:
        """Return the keys of model.json that only this family has."""
        return {}

    def create_state(self) -> Floats:
        return np.zeros(sum(map(math.prod, self.state_shapes.values())), np.float32)

    def __call__(self, state: Floats, **inputs: np.ndarray) -> Arrays:
        offsets = np.cumsum([math.prod(shape) for shape in self.state_shapes.values()])
        parts = zip(self.state_shapes.items(), np.split(state, offsets[:-1]), strict=True)
        named_state = {name: part.reshape(shape) for (name, shape), part in parts}
        outputs = self.run_call(inputs, named_state)
        next_state = np.concatenate([part.ravel() for part in named_state.values()], dtype=np.float32)
        return outputs | {"next_state": next_state}


class LandmarkGraph(StreamingGraph):
    input_descriptions: ClassVar[Mapping[str, str]] = {
        "hands": "For each frame, the signer's right hand and then the left: MediaPipe's 21 x, y and z, in "
        "fractions of the unmirrored image (z of its width). An absent hand is all 0 or NaN",
        "face_boxes": "For each frame, the face detector's x1, y1, x2, y2 in fractions of the image, or 0",
        "image_size": "Width and height in pixels",
    }

    @abstractmethod
    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        """As `run_call`, for `frames` in pixels."""

    def create_inputs(self) -> dict[str, np.ndarray]:
        return {
            "hands": np.full((self.frames_per_call, 2, 21, 3), np.nan, np.float32),
            "face_boxes": np.zeros((self.frames_per_call, 4), np.float32),
            "image_size": np.ones(2, np.float32),
        }

    def run_call(self, inputs: Arrays, state: Arrays) -> Arrays:
        scale = inputs["image_size"][[0, 1, 0]]
        frames = _mask_absent(inputs["hands"] * scale, convert_face_boxes(inputs["face_boxes"]) * scale)
        return self.run_frames(frames, inputs["image_size"], state)


def get_buffer_shapes(window_length: int) -> dict[str, tuple[int, ...]]:
    """Return the `state_shapes` for `advance_buffer`."""
    return {"points": (GAP_FRAMES + window_length, 2, 21, 3), "faces": (GAP_FRAMES + window_length, 3)}


def advance_buffer(frames: PoseSequence, state: Arrays, uses_face: bool = True) -> PoseSequence:
    """Append `frames` to the buffer in `state`, and return the buffer."""
    for name, values in {"points": frames.points, "faces": frames.faces * uses_face}.items():
        state[name] = np.concatenate([state[name][len(frames) :], np.nan_to_num(values)])
    return _mask_absent(state["points"], state["faces"])


def extract_window(buffer: PoseSequence) -> PoseSequence:
    """Return the window at the end of `buffer` with its gaps interpolated, and timestamps that end at 0."""
    window = resample_poses(buffer, buffer.timestamps[GAP_FRAMES:])
    return replace(window, timestamps=window.timestamps - window.timestamps[-1])


def select_background(is_background: Bools | np.bool_, probabilities: Floats) -> Floats:
    """Return `probabilities` (..., labels + 1), or else certainty of the background class."""
    background = np.arange(probabilities.shape[-1]) == probabilities.shape[-1] - 1
    return np.where(is_background, background, probabilities)


def _mask_absent(points: Floats, faces: Floats) -> PoseSequence:
    points = np.where(is_hand_present(points)[..., np.newaxis, np.newaxis], points, np.nan)
    return PoseSequence.from_points(points, faces=np.where(faces[:, 2:] > 0, faces, np.nan))
