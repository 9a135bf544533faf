"""Reads the weights of Google's networks from their TFLite files, in the order of their layers."""

from pathlib import Path

import numpy as np

from signlens.pose.palm_detector import NETWORK_DIRECTORY
from signlens.runtime import ov

_LAYER_TYPES = ("Convolution", "GroupConvolution", "MatMul", "PRelu")


def read_layer_weights(path: Path) -> list[np.ndarray]:
    """Return the weight and then the bias of each convolution and linear layer, and each PReLU's slopes."""
    model = ov.Core().read_model(path)
    ports = []
    for node in model.get_ordered_ops():
        if node.get_type_name() in _LAYER_TYPES:
            ports.append(node.input_value(1))
            if node.get_type_name() != "PRelu":
                (consumer,) = node.output(0).get_target_inputs()
                ports.append(consumer.get_node().input_value(1))
    # The weights are stored as float16 behind conversions and transpositions, which this evaluates.
    constants = ov.Core().compile_model(ov.Model(ports, []), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [array.astype(np.float16) for array in constants({}).to_tuple()]


def save_teacher_weights(output_directory: Path) -> None:
    for name in ("hand_landmark_full", "palm_detection_full"):
        weights = read_layer_weights(NETWORK_DIRECTORY / f"{name}.tflite")
        np.savez_compressed(output_directory / f"{name}.npz", *weights)
