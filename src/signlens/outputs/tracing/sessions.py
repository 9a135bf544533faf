"""Traces a function, including the networks that it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from signlens.outputs.tracing.array import TracedArray, get_example
from signlens.outputs.tracing.graph import GraphBuilder
from signlens.runtime import Runtime, Session


class _TracingSession(Session):
    def __init__(self, session: Session, graph: bytes) -> None:
        self._session = session
        self._graph = graph

    def run_inference(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        examples = self._session.run_inference({name: get_example(array) for name, array in inputs.items()})
        traced = next((array for array in inputs.values() if isinstance(array, TracedArray)), None)
        if traced is None:
            return examples
        input_names = {name: traced.convert(array).name for name, array in inputs.items()}
        output_names = traced.builder.add_subgraph(self._graph, input_names)
        return {
            key: TracedArray(traced.builder, name, example)
            for (key, example), name in zip(examples.items(), output_names, strict=True)
        }


@dataclass(frozen=True)
class TracingRuntime(Runtime):
    """Its sessions inline their graph when they are run on traced arrays."""

    def create_session(self, graph: bytes, *, use_float32: bool = False) -> Session:
        return _TracingSession(Runtime().create_session(graph, use_float32=True), graph)


def trace_function(
    function: Callable[..., Mapping[str, Any]], inputs: Mapping[str, np.ndarray]
) -> tuple[bytes, dict[str, np.ndarray]]:
    """Return the ONNX graph of `function`, and its outputs for the example `inputs`, which it takes by name.

    The examples must give NaN in every value that can be NaN, so that the graph propagates it there.
    """
    builder = GraphBuilder()
    with np.errstate(all="ignore"):
        outputs = function(**{name: TracedArray(builder, name, example) for name, example in inputs.items()})
    graph = builder.serialize(inputs, {key: (array.name, array.example) for key, array in outputs.items()})
    return graph, {key: array.example for key, array in outputs.items()}
