"""The recipe that distills the hand networks, on one synthetic hand."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from recipes.hand_networks import export, networks, teacher_weights  # noqa: E402
from recipes.hand_networks.quantization import quantize_graph  # noqa: E402
from signlens.pose.hand_detector import LANDMARK_INPUT_SIZE, LANDMARK_NETWORK, get_hand_detector  # noqa: E402
from signlens.runtime import Runtime  # noqa: E402
from tests.synthetic_hands import render_hand  # noqa: E402


def test_torch_teacher_survives_export_and_quantization(tmp_path):
    np.savez(tmp_path / "weights.npz", *teacher_weights.read_layer_weights(LANDMARK_NETWORK.path))
    teacher = networks.LandmarkTeacher(tmp_path / "weights.npz")
    (hand,) = get_hand_detector(Runtime()).detect_hands(render_hand("L"))
    crops = hand.roi.crop_image(render_hand("L"), LANDMARK_INPUT_SIZE)[np.newaxis]
    expected = Runtime().create_tflite_session(LANDMARK_NETWORK).run_inference({"image": crops})["points"]
    model = export.export_student(teacher, LANDMARK_INPUT_SIZE, ["outputs", "embedding"])
    for graph, tolerance in [(model, 0.5), (quantize_graph(model, crops), 2)]:
        session = Runtime().create_session(graph.SerializeToString(), use_float32=True)
        points = session.run_inference({"image": crops})["outputs"][:, :63]
        assert abs(points - expected).mean() < tolerance
