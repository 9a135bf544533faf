"""An ONNX graph under construction."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

OPSET_VERSION = 17
IR_VERSION = 8  # the version that goes with OPSET_VERSION, so that older runtimes load the graph


def get_graph_dtype(dtype: np.dtype) -> np.dtype:
    """The graph computes in float32, int64 and bool, which every runtime supports."""
    return np.dtype({"f": np.float32, "b": np.bool_}.get(dtype.kind, np.int64))


class GraphBuilder:
    """Values are referred to by name. Equal constants and equal nodes are added once."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._names_by_key: dict[object, str] = {}

    def add_constant(self, array: np.ndarray) -> str:
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._names_by_key:
            self._names_by_key[key] = name = f"c{len(self._initializers)}"
            self._initializers.append(numpy_helper.from_array(array, name))
        return self._names_by_key[key]

    def add_node(self, operator: str, inputs: Sequence[str], **attributes: object) -> str:
        """Return the name of the node's first output."""
        key = operator, tuple(inputs), repr(attributes)
        if key not in self._names_by_key:
            self._names_by_key[key] = name = f"v{len(self._nodes)}"
            outputs = [name, f"{name}_indices"] if operator == "TopK" else [name]
            self._nodes.append(
                helper.make_node(operator, inputs, outputs, None, None, None, None, **attributes)
            )
        return self._names_by_key[key]

    def add_subgraph(self, content: bytes, inputs: Mapping[str, str]) -> list[str]:
        """Inline the serialized model `content` with its `inputs` connected, and return its outputs."""
        model = onnx.load_model_from_string(content)
        if model.opset_import[0].version != OPSET_VERSION:
            model = version_converter.convert_version(model, OPSET_VERSION)
        prefix = f"g{len(self._nodes)}/"
        graph = compose.add_prefix_graph(model.graph, prefix, inplace=True)
        self._nodes += [
            helper.make_node("Identity", [value], [prefix + name]) for name, value in inputs.items()
        ]
        self._nodes += graph.node
        self._initializers += graph.initializer
        return [output.name for output in graph.output]

    def serialize(
        self, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, tuple[str, np.ndarray]]
    ) -> bytes:
        """`inputs` has an example by name, and `outputs` a value and an example. Unused nodes are dropped."""
        nodes = [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        used_names = {value for value, _ in outputs.values()}
        for node in reversed(self._nodes):
            if used_names.intersection(node.output):
                nodes.append(node)
                used_names.update(_list_node_inputs(node))
        graph = helper.make_graph(
            nodes[::-1],
            "signlens",
            [_describe_value(name, example) for name, example in inputs.items()],
            [_describe_value(name, example) for name, (_, example) in outputs.items()],
            [tensor for tensor in self._initializers if tensor.name in used_names],
        )
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="signlens"
        )
        content: bytes = model.SerializeToString()
        return content


def _list_node_inputs(node: onnx.NodeProto) -> list[str]:
    """The branches of an `If` read values of the outer graph."""
    inner_nodes = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(name for inner in inner_nodes for name in _list_node_inputs(inner))]


def _describe_value(name: str, example: np.ndarray) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(get_graph_dtype(example.dtype))
    return helper.make_tensor_value_info(name, element_type, example.shape)
