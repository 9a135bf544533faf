"""Export of a model as standalone ONNX files, for any inference engine."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from signlens.core.files import write_atomically
from signlens.core.manifest import Label, Manifest
from signlens.core.model_file import Assets
from signlens.outputs.graphs.base import LandmarkGraph, StreamingGraph
from signlens.outputs.graphs.bilstm import BiLstmGraph
from signlens.outputs.graphs.detector import build_detector_graphs, build_detector_metadata
from signlens.outputs.graphs.handshape import create_handshape_graph
from signlens.outputs.graphs.pose_encoder import PoseEncoderGraph
from signlens.outputs.graphs.prototypes import PrototypeGraph
from signlens.outputs.tracing import TracingRuntime, trace_function
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.recognizers.bilstm import BiLstmRecognizer
from signlens.recognizers.detector import DetectorConfig
from signlens.recognizers.handshape import HandshapeRecognizer
from signlens.recognizers.pose_encoder import PoseEncoderRecognizer
from signlens.recognizers.prototypes import PrototypeRecognizer
from signlens.recognizers.registry import create_recognizer

GRAPHS: dict[type[Recognizer], Callable[[Any], StreamingGraph]] = {
    HandshapeRecognizer: create_handshape_graph,
    PoseEncoderRecognizer: PoseEncoderGraph,
    PrototypeRecognizer: PrototypeGraph,
    BiLstmRecognizer: BiLstmGraph,
}
_STATE_DESCRIPTIONS = {
    "state": "Zeros in a stream's first call, and then the previous call's next_state",
    "next_state": "The next call's state",
}


def export_model(manifest: Manifest, assets: Assets, directory: Path) -> list[Path]:
    """Write the graphs and their metadata to `directory`, and return the paths."""
    files = _build_files(manifest, assets)
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    return [directory / name for name in files]


def _build_files(manifest: Manifest, assets: Assets) -> dict[str, bytes]:
    if isinstance(manifest.config, DetectorConfig):
        return build_detector_graphs(assets) | {"model.json": _encode_json(build_detector_metadata(manifest))}
    recognizer = create_recognizer(manifest, assets, TracingRuntime(), ReadOptions())
    graph = GRAPHS[type(recognizer)](recognizer)
    inputs = graph.create_inputs() | {"state": graph.create_state()}
    content, outputs = trace_function(graph, inputs)
    metadata = {
        "name": manifest.name,
        "architecture": manifest.architecture,
        "labels": [label.name for label in manifest.labels],
        "classes": "Each vector of probabilities has one value for each label, and then one for no sign",
        "label_details": {
            label.name: details for label in manifest.labels if (details := _describe_label(label))
        },
        "is_fingerspelling": manifest.is_fingerspelling,
        "frames_per_second": graph.fps,
        "frames_per_call": graph.frames_per_call,
        "uses_face": isinstance(graph, LandmarkGraph) and recognizer.requirements.face,
        "inputs": _describe_tensors(inputs, graph.input_descriptions),
        "outputs": _describe_tensors(outputs, graph.output_descriptions),
        "score_threshold": graph.threshold,
        "min_run_length": graph.min_run_length,
        "decoding": "Write a label when it has been the most probable class, at score_threshold or more, in "
        "min_run_length consecutive calls. Write it again only after that run has ended",
        **graph.build_metadata(),
        "terms": manifest.terms,
        "credits": manifest.credits,
    }
    base_files = {}
    # A model that --init extended keeps its own frame rate and decoding, so it is a graph of its own.
    if isinstance(recognizer, PrototypeRecognizer) and recognizer.base:
        base_files = {
            f"base-{name}": file for name, file in _build_files(recognizer.base.manifest, assets).items()
        }
        metadata["base_model"] = "base-model.json"
    return {"model.onnx": content, "model.json": _encode_json(metadata)} | base_files


def _describe_label(label: Label) -> dict[str, object]:
    return label.model_dump(
        include={"display", "spoken", "synonyms", "action", "is_word"}, exclude_defaults=True
    )


def _describe_tensors(
    examples: Mapping[str, np.ndarray], descriptions: Mapping[str, str]
) -> dict[str, object]:
    descriptions = {**descriptions, **_STATE_DESCRIPTIONS}
    return {
        name: {"shape": example.shape, "type": example.dtype.name, "values": descriptions[name]}
        for name, example in examples.items()
    }


def _encode_json(metadata: Mapping[str, object]) -> bytes:
    return (json.dumps(metadata, ensure_ascii=False, indent=1) + "\n").encode(errors="backslashreplace")
