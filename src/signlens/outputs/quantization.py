"""int8 quantization of an ONNX graph's convolutions, in QuantizeLinear/DequantizeLinear (QDQ) form."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from signlens.core.arrays import Floats, RgbImage
from signlens.runtime import Runtime

ACTIVATION_RANGES = "activation_ranges"
"""The asset that holds the result of `measure_activation_ranges`, so that export needs no data."""
# Weights are unsigned, because ONNX Runtime's uint8 x int8 kernels saturate on x86 CPUs without VNNI.
_WEIGHT_ZERO_POINT = 128
_RANGE_QUANTILE = 0.9  # over images; with the maximum, one outlier would coarsen the scale for all


def measure_activation_ranges(graph: bytes, images: Sequence[RgbImage]) -> Floats:
    """Return (convolutions, 2): the minimum and maximum of each convolution's input. A range includes 0."""
    model = onnx.load_from_string(graph)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    del model.graph.output[:]
    for index, node in enumerate(convolutions):
        for operator in ("ReduceMin", "ReduceMax"):
            name = f"{operator}{index}"
            model.graph.node.append(helper.make_node(operator, node.input[:1], [name]))
            model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    session = Runtime().create_session(model.SerializeToString())
    input_name = model.graph.input[0].name
    outputs = [session.run_inference({input_name: image[np.newaxis].astype(np.float32)}) for image in images]
    extremes = np.array([list(output.values()) for output in outputs]).reshape(len(images), -1, 2)
    minima = np.quantile(extremes[..., 0], 1 - _RANGE_QUANTILE, axis=0).clip(max=0)
    maxima = np.quantile(extremes[..., 1], _RANGE_QUANTILE, axis=0).clip(min=0)
    return np.stack([minima, maxima], axis=1, dtype=np.float32)


def quantize_graph(graph: bytes, activation_ranges: Floats) -> bytes:
    """Quantize each convolution's input and weights to uint8, the weights with a scale per output channel."""
    model = onnx.load_from_string(graph)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes: list[onnx.NodeProto] = []
    quantized_names: set[str] = set()

    def add_initializers(prefix: str, **arrays: np.ndarray) -> list[str]:
        names = [f"{prefix}.{key}" for key in arrays]
        for name, values in zip(names, arrays.values(), strict=True):
            initializers[name] = numpy_helper.from_array(values, name)
        return names

    def quantize_activation(name: str, minimum: float, maximum: float) -> None:
        scale = max(maximum - minimum, 1e-6) / 255
        parameters = add_initializers(
            name, scale=np.array(scale, np.float32), zero_point=np.array(round(-minimum / scale), np.uint8)
        )
        nodes.append(helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}.quantized"]))
        nodes.append(
            helper.make_node("DequantizeLinear", [f"{name}.quantized", *parameters], [f"{name}.dequantized"])
        )

    def quantize_weights(name: str) -> None:
        weights = numpy_helper.to_array(initializers.pop(name))
        scales = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(1e-8) / 127
        inputs = add_initializers(
            name,
            quantized=((weights / scales).round() + _WEIGHT_ZERO_POINT).astype(np.uint8),
            scale=scales.ravel(),
            zero_point=np.full(len(scales), _WEIGHT_ZERO_POINT, np.uint8),
        )
        nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}.dequantized"], axis=0))

    ranges = iter(activation_ranges.tolist())
    for node in model.graph.node:
        if node.op_type == "Conv":
            input_name, weight_name = node.input[:2]
            minimum, maximum = next(ranges)
            if weight_name in initializers or weight_name in quantized_names:
                if input_name not in quantized_names:
                    quantize_activation(input_name, minimum, maximum)
                if weight_name not in quantized_names:
                    quantize_weights(weight_name)
                quantized_names |= {input_name, weight_name}
                node.input[:2] = f"{input_name}.dequantized", f"{weight_name}.dequantized"
        nodes.append(node)
    quantized_graph = helper.make_graph(
        nodes, model.graph.name, model.graph.input, model.graph.output, list(initializers.values())
    )
    result = helper.make_model(quantized_graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return bytes(result.SerializeToString())
