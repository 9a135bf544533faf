"""The optional CNN. Its pretrained weights come from the model hub."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import signlens
from signlens.core.model_file import write_model_archive
from tests import synthetic_hands


def test_cnn_trains_and_reads_without_torch(tmp_path, photo):
    pytest.importorskip("timm")
    data = synthetic_hands.create_label_directories(tmp_path / "data", {"L": "L", "V": "V"})
    model = signlens.train(data, cnn=True, epochs=30, batch=8, steps=20)
    # With both MLPs zeroed, only the CNN can separate the labels.
    for name, values in model.assets.items():
        if name.startswith(("landmark_mlp.", "embedding_mlp.")):
            model.assets[name] = np.zeros_like(values)
    model.assets["landmark_mlp.2.bias"][-1] = -10
    assert [model.read(synthetic_hands.render_hand(shape)).text for shape in "LV"] == ["L", "V"]

    model.save(tmp_path / "m.signlens")
    program = (
        "import sys, signlens as s; print(s.load(sys.argv[1]).read(sys.argv[2]).text, 'torch' in sys.modules)"
    )
    assert subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "m.signlens", photo]
    ).split() == [b"L", b"False"]


def test_missing_extra_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(signlens.SignlensError, match=r'pip install "\.\[train\]"'):
        signlens.train(synthetic_hands.create_label_directories(tmp_path, {"L": "L"}, count=1), cnn=True)


def test_graph_with_external_data_is_rejected(model, tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    weight = onnx.numpy_helper.from_array(np.zeros((1, len(model.manifest.labels)), np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, "secret")
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weight])).SerializeToString()
    with (tmp_path / "m.signlens").open("wb") as file:
        write_model_archive(
            file, model.manifest, model.assets | {"crop.onnx": np.frombuffer(graph, np.uint8)}
        )
    with pytest.raises(signlens.SignlensError, match="damaged") as error:
        signlens.load(tmp_path / "m.signlens")
    assert "external data" in str(error.value.__cause__)
