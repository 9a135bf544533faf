"""The encoder as an ONNX graph with float16 weights."""

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from signlens.core.pose_windows import WINDOW_FRAMES
from signlens.networks.pose_encoder import PoseEncoder, PoseEncoding
from signlens.training.onnx_export import export_onnx

_MIN_COMPRESSED_SIZE = 1024  # smaller tensors include the features' constants, which must stay exact


def export_encoder(encoder: PoseEncoder) -> np.ndarray:
    """Return the graph's bytes as a uint8 array. It computes one window in float32.

    With a dynamic batch axis, a window takes 2.5 times as long.
    """
    inputs = {"hands": torch.rand(1, WINDOW_FRAMES, 2, 21, 3), "face": torch.rand(1, WINDOW_FRAMES, 3)}
    graph = export_onnx(encoder, inputs, list(PoseEncoding._fields), dynamic_batch=False)
    model = onnx.load_from_string(graph.tobytes())
    for initializer in model.graph.initializer:
        weights, name = numpy_helper.to_array(initializer), initializer.name
        if weights.dtype == np.float32 and weights.size >= _MIN_COMPRESSED_SIZE:
            initializer.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), f"{name}.float16"))
            cast = onnx.helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return np.frombuffer(model.SerializeToString(), np.uint8)
