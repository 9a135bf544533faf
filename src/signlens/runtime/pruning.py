"""Removes the channels of a convolutional network that do not affect its outputs."""

import numpy as np
import openvino as ov
from openvino import opset13 as ops
from openvino import passes

_MAX_DEAD_WEIGHT = 1e-5  # weight decay left these as subnormal float16 values
_MIN_DEAD_FRACTION = 0.25
_MIN_EXPANSION_RATIO = 4
_CHANNEL_BLOCK_SIZE = 16  # kernels process channels in blocks, so a smaller remainder saves nothing
_CHANNELWISE_TYPES = ("Add", "Clamp", "GroupConvolution", "ReduceMean", "Transpose", "Reshape")


def prune_dead_channels(model: ov.Model) -> None:
    """Remove the hidden channels of inverted residual blocks that only zero weights read."""
    _fold_weights(model)
    for expansion in [node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution"]:
        output_count, input_count, _, _ = expansion.input_value(1).shape
        if output_count < _MIN_EXPANSION_RATIO * input_count:
            continue
        nodes = [expansion, *_list_channel_readers(expansion)]
        readers = [node for node in nodes[1:] if node.get_type_name() not in _CHANNELWISE_TYPES]
        if any(node.get_type_name() not in ("Convolution", "MatMul") for node in readers):
            continue
        weights = np.concatenate([_get_source(node, 1).data.reshape(-1, output_count) for node in readers])
        magnitudes = abs(weights).max(axis=0)
        live_count = np.count_nonzero(magnitudes > _MAX_DEAD_WEIGHT)
        if live_count > (1 - _MIN_DEAD_FRACTION) * output_count:
            continue
        kept = np.sort(np.argsort(-magnitudes)[: live_count + -live_count % _CHANNEL_BLOCK_SIZE])
        for node in nodes:
            array = _get_source(node, 1).data if node.get_input_size() == 2 else np.zeros(0)
            if node.get_type_name() == "Reshape":
                _replace_input(node, 1, ops.constant(np.array([1, -1])))
            elif output_count in array.shape:
                _replace_input(node, 1, ops.constant(array.take(kept, array.shape.index(output_count))))
    model.validate_nodes_and_infer_types()


def _fold_weights(model: ov.Model) -> None:
    """Replace each float16 weight, and the transpositions after it, with one float32 constant."""
    for node in model.get_ops():
        if node.get_type_name() == "Convert" and _get_source(node).get_type_name() == "Constant":
            node.output(0).replace(ops.constant(_get_source(node).data.astype(np.float32)).output(0))
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)


def _list_channel_readers(node: ov.Node) -> list[ov.Node]:
    """Return the nodes after `node`, up to and including those that mix its channels."""
    readers = []
    for target in node.output(0).get_target_inputs():
        readers.append(reader := target.get_node())
        if reader.get_type_name() in _CHANNELWISE_TYPES:
            readers += _list_channel_readers(reader)
    return readers


def _get_source(node: ov.Node, input_index: int = 0) -> ov.Node:
    return node.input_value(input_index).get_node()


def _replace_input(node: ov.Node, input_index: int, source: ov.Node) -> None:
    node.input(input_index).replace_source_output(source.output(0))
