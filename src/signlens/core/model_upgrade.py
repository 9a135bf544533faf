"""Converts the content of a format 1 model file to format 2, in memory."""

from typing import Any

import numpy as np

Fields = dict[str, Any]
Assets = dict[str, np.ndarray]

_MANIFEST_KEYS = {"spelled": "is_fingerspelling"}
_LABEL_KEYS = {"sided": "is_handedness_sensitive", "taught": "training_source", "seconds": "median_duration"}
_CONFUSION_KEYS = {"truth": "reference", "answer": "prediction"}

# Format 1 stored the settings of every family at the top level of every manifest.
_HANDS_KEYS = {
    "features": "features",
    "look_share": "embedding_weight",
    "temperature": "temperature",
    "clip_threshold": "clip_threshold",
    "uses_face": "uses_face",
    "usual_size": "reference_palm_size",
    "box_margins": "box_margins",
}
_BILSTM_KEYS = {"frame_side": "input_size"}
_DETECTOR_KEYS = {"frame_side": "input_size", "close_ups": "refine_detections", "design": "network_config"}
_YOLOV4_CSP_CONFIG = {"csp_first_stage": False, "neck_width": 1.0, "neck_depth": 1.0}

_ASSET_PREFIXES = {
    "shape.": "landmark_mlp.",
    "look.": "embedding_mlp.",
    "strokes.": "stroke_mlp.",
    "motion.": "motion_mlp.",
    "memory.": "replay.",
    "trained.": "state_dict.",
    "ranges": "activation_ranges",
}
# Substrings of a detector's state dict keys. The keys of a timm backbone are unchanged.
_TIMM_PREFIX = "trained.body.backbone.network."
_MODULE_NAMES = {
    ".place_gate.": ".spatial_attention.",
    ".channel_gate.": ".channel_attention.",
    ".change.": ".branch.",
    ".feed.": ".feed_forward.",
    ".whole.": ".image_pooling.",
    ".parts.": ".branches.",
    "head.sides.": "head.box_branches.",
    "body.backbone.spread": "body.backbone.std",
    "body.ends.": "body.output_convs.",
    "body.gates.": "body.head_attention.",
    "body.joins.": "body.fusions.",
    "body.join.": "body.fusion.",
    "body.side16.": "body.lateral16.",
    "body.side8.": "body.lateral8.",
}
# The input and output names of the graphs that format 1 left unnamed.
_GRAPH_NAMES = {
    "crop.onnx": ("image", "logits"),
    "temporal.onnx": ("features", "logits"),
    "frames.onnx": ("image", "features"),
}


def upgrade_format_1(fields: Fields, assets: Assets) -> tuple[Fields, Assets]:
    """Return the format 2 manifest fields and assets. Unknown keys are kept, for the schema to reject."""
    architecture = fields.get("architecture", "hands")
    family_keys = _HANDS_KEYS | _BILSTM_KEYS | _DETECTOR_KEYS
    upgraded = _rename_keys({key: fields[key] for key in fields if key not in family_keys}, _MANIFEST_KEYS)
    if architecture == "hands":
        config_keys = _HANDS_KEYS
    elif architecture in ("vgg16-bilstm", "cnn-bilstm"):
        config_keys = _BILSTM_KEYS
        upgraded["threshold"] = fields.get("clip_threshold", 0.5)
    else:
        config_keys = _DETECTOR_KEYS
    upgraded |= {
        "hand_networks": "mediapipe-1",
        "format": 2,
        "architecture": architecture,
        "config": {new_key: fields[key] for key, new_key in config_keys.items() if key in fields},
        "labels": [_rename_keys(label, _LABEL_KEYS) for label in fields["labels"]],
        "confusions": [_rename_keys(entry, _CONFUSION_KEYS) for entry in fields.get("confusions", [])],
    }
    if architecture == "yolov4-csp-transformer":  # the defaults that `--init` would otherwise apply differ
        upgraded["config"]["network_config"] = _YOLOV4_CSP_CONFIG | fields.get("design", {})
    upgraded_assets = {_rename_asset(name): array for name, array in assets.items()}
    for name in _GRAPH_NAMES.keys() & assets.keys():
        upgraded_assets[name] = _name_graph_tensors(assets[name], *_GRAPH_NAMES[name])
    return upgraded, upgraded_assets


def _rename_keys(fields: Fields, new_keys: dict[str, str]) -> Fields:
    return {new_keys.get(key, key): value for key, value in fields.items()}


def _rename_asset(name: str) -> str:
    if name.startswith("trained.") and not name.startswith(_TIMM_PREFIX):
        for module_name, new_module_name in _MODULE_NAMES.items():
            name = name.replace(module_name, new_module_name)
    for prefix, new_prefix in _ASSET_PREFIXES.items():
        if name.startswith(prefix):
            return new_prefix + name.removeprefix(prefix)
    return name


def _name_graph_tensors(graph: np.ndarray, input_name: str, output_name: str) -> np.ndarray:
    """Rename the only input and the only output of a serialized ONNX `graph`."""
    # Imported here because it is slow to import, and most models have no such graph.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(graph.tobytes())
    except DecodeError as error:
        raise ValueError("the graph is not valid ONNX") from error
    new_names = {model.graph.input[0].name: input_name, model.graph.output[0].name: output_name}
    model.graph.input[0].name = input_name
    model.graph.output[0].name = output_name
    for node in model.graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
    return np.frombuffer(model.SerializeToString(), np.uint8)
