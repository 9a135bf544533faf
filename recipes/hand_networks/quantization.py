"""int8 quantization in the form for which OpenVINO selects integer kernels throughout a network.

It needs signed weights and quantized shortcuts. `signlens.outputs.quantization` suits ONNX Runtime instead.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from signlens.runtime import Runtime

_RANGE_QUANTILE = 0.9  # over images; with the maximum, one outlier would coarsen the scale for all


def quantize_graph(model: onnx.ModelProto, calibration_images: np.ndarray | None) -> onnx.ModelProto:
    """Store the convolutions' weights as int8. With `calibration_images`, also quantize the activations."""
    ranges = {} if calibration_images is None else measure_ranges(model, calibration_images)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = []

    def add_initializers(prefix: str, *arrays: np.ndarray) -> list[str]:
        tensors = [numpy_helper.from_array(array, f"{prefix}.{index}") for index, array in enumerate(arrays)]
        initializers.update((tensor.name, tensor) for tensor in tensors)
        return [tensor.name for tensor in tensors]

    for source_node in model.graph.node:
        node = onnx.NodeProto.FromString(source_node.SerializeToString())
        node.input[:] = [f"{name}.dequantized" if name in ranges else name for name in node.input]
        if node.op_type == "Conv":
            weights = numpy_helper.to_array(initializers.pop(node.input[1]))
            scales = abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / 127
            arrays = (
                (weights / scales).round().astype(np.int8),
                scales.ravel(),
                np.zeros(len(scales), np.int8),
            )
            inputs = add_initializers(node.input[1], *arrays)
            nodes.append(helper.make_node("DequantizeLinear", inputs, node.input[1:2], axis=0))
        nodes.append(node)
        if (name := node.output[0]) in ranges:
            minimum, maximum = ranges[name]
            dtype = np.int8 if minimum < 0 else np.uint8
            scale = np.array(max(-minimum, maximum) / np.iinfo(dtype).max, np.float32)
            parameters = add_initializers(name, scale, np.array(0, dtype))
            nodes += [
                helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}.quantized"]),
                helper.make_node(
                    "DequantizeLinear", [f"{name}.quantized", *parameters], [f"{name}.dequantized"]
                ),
            ]
    graph = helper.make_graph(nodes, "student", model.graph.input, model.graph.output, initializers.values())
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def measure_ranges(model: onnx.ModelProto, images: np.ndarray) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum of the input of each convolution and pooling layer."""
    consumers = [node for node in model.graph.node if node.op_type in ("Conv", "ReduceMean")]
    names = list(dict.fromkeys(node.input[0] for node in consumers))
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )
    session = Runtime().create_session(probe.SerializeToString(), use_float32=True)
    extremes = [
        [
            (-array.min(), array.max())
            for array in session.run_inference({"image": image[np.newaxis]}).values()
        ]
        for image in images
    ]
    ranges = np.quantile(extremes, _RANGE_QUANTILE, axis=0) * (-1, 1)
    ranges[0] = 0, 255  # the image
    return dict(zip(names, map(tuple, ranges.tolist()), strict=True))
