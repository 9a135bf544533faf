"""Export of a torch network as an ONNX graph."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

OPSET_VERSION = 17


def export_onnx(
    network: nn.Module,
    example_inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    *,
    dynamic_batch: bool = True,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> np.ndarray:
    """Trace `network` in evaluation mode, and return the graph's bytes as a uint8 array.

    `example_inputs` names the arguments of `forward`, in order. Axis 0 of each input and output is the
    batch, which keeps the example's size if `dynamic_batch` is False. `dynamic_axes` names other axes of
    variable size, as in `{"features": {1: "time"}}`.
    """
    batch_axis = {0: "batch"} if dynamic_batch else {}
    axes = {
        name: batch_axis | dict((dynamic_axes or {}).get(name, {}))
        for name in [*example_inputs, *output_names]
    }
    graph = io.BytesIO()
    # Tracing warns about every Python scalar, and about its own deprecation.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(example_inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_axes=axes,
            opset_version=OPSET_VERSION,
            dynamo=False,  # the dynamo exporter is many times slower
        )
    return np.frombuffer(graph.getvalue(), np.uint8)
