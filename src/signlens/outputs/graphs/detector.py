"""A detector is already one graph, without state."""

from signlens.core import boxes
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets
from signlens.outputs.quantization import ACTIVATION_RANGES, quantize_graph
from signlens.recognizers import detector


def build_detector_graphs(assets: Assets) -> dict[str, bytes]:
    """Return the f32 and the int8 graph by file name."""
    graph = assets[detector.DETECTOR_GRAPH].tobytes()
    return {"model.onnx": graph, "model-int8.onnx": quantize_graph(graph, assets[ACTIVATION_RANGES])}


def build_detector_metadata(manifest: Manifest) -> dict[str, object]:
    config = manifest.get_config(detector.DetectorConfig)
    size = config.input_size
    refinement = (
        f"Optional. If a detection scores under {detector.CONFIDENT_SCORE}, or spans under "
        f"{detector.SMALL_BOX_FRACTION} of the image's longer side, signlens runs again on the square crop "
        f"of which it spans {detector.REFINED_BOX_FRACTION}, brightened if dark. It averages the two scores, "
        "and for a small detection keeps the second box"
    )
    return {
        "name": manifest.name,
        "architecture": manifest.architecture,
        "labels": [label.name for label in manifest.labels],
        "input": {
            "name": "picture",
            "shape": [1, size, size, 3],
            "type": "float32",
            "values": "RGB in 0..255, not normalised",
            "resize": f"Letterbox: scale the longer side to {size}, centre the image, and pad with 0",
        },
        "outputs": {
            "boxes": "(1, rows, 4): x1, y1, x2, y2 in pixels of the input",
            "scores": "(1, rows, labels): each in 0..1",
        },
        "score_threshold": manifest.threshold,
        "iou_threshold": boxes.NMS_IOU_THRESHOLD,
        "suppression": "Class-agnostic NMS on each row's best score, after clipping the boxes to the image",
        "merging": "A kept box is averaged with those that it suppressed, weighted by squared score",
        "close_ups": refinement if config.refine_detections else None,
        "credits": manifest.credits,
    }
