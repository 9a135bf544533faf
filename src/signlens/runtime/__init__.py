"""Neural network inference. This is the only package that imports the engine, OpenVINO."""

import functools
import hashlib
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from signlens.core.cache import get_cache_directory
from signlens.core.cpu import is_bf16_disabled
from signlens.core.errors import SignlensError
from signlens.core.files import write_atomically
from signlens.core.parallel import get_cpu_count, get_thread_limit

# Importing OpenVINO reports usage unless its telemetry package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402

from signlens.runtime.tflite import IntermediateOutput, TfliteNetwork  # noqa: E402

__all__ = ["IntermediateOutput", "Runtime", "Session", "TfliteNetwork"]

_CACHE_VERSION = 1  # change it whenever `TfliteNetwork.read_model` does
_EXTERNAL_DATA_KEY = b"\n\x08location"  # the protobuf encoding of ONNX's reference to another file


class Session:
    """A compiled network. It is thread-safe."""

    def __init__(self, compiled_model: ov.CompiledModel, output_names: list[str]) -> None:
        self._compiled_model = compiled_model
        self._output_names = output_names
        self._thread_state = threading.local()

    def run_inference(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each output by name. Inputs and outputs include their batch axis.

        Raises `RuntimeError` if an input's name, shape or dtype does not match the network's.
        """
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        request = self._thread_state.request
        # The tensors share memory with these arrays, which must outlive the call.
        arrays = {name: np.require(array, requirements=["C", "W"]) for name, array in inputs.items()}
        for name, array in arrays.items():
            request.set_tensor(name, ov.Tensor(array, shared_memory=True))
        request.infer(share_outputs=True)
        outputs = (tensor.data.copy() for tensor in request.output_tensors)
        return dict(zip(self._output_names, outputs, strict=True))


@dataclass(frozen=True)
class Runtime:
    """Compiles networks for the CPU, in bf16 where the CPU supports it."""

    optimize_throughput: bool = False
    """Give each calling thread one core. By default each call uses all cores, for the lowest latency."""

    def create_session(self, graph: bytes, *, use_float32: bool = False) -> Session:
        """Compile the ONNX `graph`. Raises `ValueError` if it is invalid or refers to other files."""
        return _create_onnx_session(self, graph, use_float32)

    def create_tflite_session(self, network: TfliteNetwork) -> Session:
        """Compile `network`, or load it from the cache. A cache that is damaged or read-only is ignored."""
        core = _get_core()
        properties = _get_properties(self, use_float32=False)
        cache_name = _compute_cache_name(network)
        with suppress(SignlensError, OSError, RuntimeError):
            content = (get_cache_directory("compiled") / cache_name).read_bytes()
            return Session(core.import_model(content, "CPU", properties), list(network.outputs))
        compiled_model = core.compile_model(network.read_model(core), "CPU", properties)
        with suppress(SignlensError), write_atomically(get_cache_directory("compiled") / cache_name) as path:
            path.write_bytes(compiled_model.export_model().getvalue())
        return Session(compiled_model, list(network.outputs))


@functools.lru_cache(maxsize=4)  # loading a model compiles its graphs to validate them, and reading follows
def _create_onnx_session(runtime: Runtime, graph: bytes, use_float32: bool) -> Session:
    if _EXTERNAL_DATA_KEY in graph:
        raise ValueError("the ONNX graph refers to external data files")
    try:
        model = _get_core().read_model(graph)
        output_names = [output.get_any_name() for output in model.outputs]
        properties = _get_properties(runtime, use_float32)
        return Session(_get_core().compile_model(model, "CPU", properties), output_names)
    except RuntimeError as error:
        raise ValueError("the ONNX graph is invalid") from error


def _get_properties(runtime: Runtime, use_float32: bool) -> dict[str, object]:
    properties: dict[str, object] = {
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_NUM_THREADS": get_thread_limit(),
    }
    # OpenVINO selects bf16 from the CPU's flags, and then fails to compile if oneDNN may not use it.
    if use_float32 or is_bf16_disabled():
        properties["INFERENCE_PRECISION_HINT"] = "f32"
    if runtime.optimize_throughput:
        properties["NUM_STREAMS"] = str(get_cpu_count())
    return properties


def _compute_cache_name(network: TfliteNetwork) -> str:
    """OpenVINO's own cache needs the transformed model, which takes longer to build than to load."""
    cpu = _get_core().get_property("CPU", "FULL_DEVICE_NAME"), os.environ.get("ONEDNN_MAX_CPU_ISA")
    options = network.outputs, network.input_range, network.prune
    digest = hashlib.sha256(repr((_CACHE_VERSION, ov.get_version(), cpu, options)).encode())
    digest.update(network.path.read_bytes())
    return f"{digest.hexdigest()}.blob"


@functools.cache
def _get_core() -> ov.Core:
    return ov.Core()
