"""The BiLSTM architectures, on synthetic signs."""

import subprocess
import sys

import numpy as np
import pytest

import signlens
from signlens.core.manifest import Label
from signlens.recognizers.bilstm import BiLstmClassifier
from signlens.training import bilstm_spotting as spotting
from tests import synthetic_hands
from tests.synthetic_signs import render_signs, write_clips

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from signlens.networks.bilstm import BiLstm  # noqa: E402

READ_PROGRAM = """
import sys, signlens
print(signlens.load(sys.argv[1]).read(sys.argv[2]).candidates[0].label, 'torch' in sys.modules)
"""


def test_bilstm_names_an_unseen_clip_without_torch(tmp_path, photo):
    directory = write_clips(tmp_path / "clips", ["wave", "rock"])
    model = signlens.train(directory, arch="cnn-bilstm", size=96, units=32, epochs=100)
    model.save(tmp_path / "m.signlens")
    videos = [
        synthetic_hands.save_video(tmp_path / f"{name}.mp4", render_signs([name], fps=12, size=85))
        for name in ("wave", "rock")
    ]
    command = [sys.executable, "-c", READ_PROGRAM, tmp_path / "m.signlens", videos[0]]
    assert subprocess.check_output(command).split() == [b"wave", b"False"]
    assert model.read(videos[1]).candidates[0].label == "rock"
    with pytest.raises(signlens.SignlensError, match="reads only videos"):
        model.read(photo)


def test_numpy_bilstm_equals_torch():
    torch.manual_seed(0)
    network, features, mean = BiLstm(6, 5, 3, 0.5).eval(), torch.randn(7, 6), np.arange(6, dtype=np.float32)
    classifier = BiLstmClassifier(network.to_assets(mean, 2))
    probabilities = classifier.classify_sequence(classifier.project_features(2 * features.numpy() + mean))
    assert probabilities == pytest.approx(network(features[None])[0].softmax(0).detach().numpy(), abs=1e-3)


def test_calibration_writes_a_sign_that_the_background_outscores_but_not_a_held_pose():
    labels = [Label(name="a"), Label(name="b")]
    assets = BiLstm(6, 5, 3, 0.5).to_assets(np.zeros(6, np.float32), 1)
    assets |= {"bilstm.output": np.zeros((3, 10)), "bilstm.output_bias": np.log([0.3, 0.05, 0.65])}
    clips = np.random.default_rng(0).normal(size=(3, 12, 6)).astype(np.float32)
    sequences = [(clip, 0) for clip in clips]
    assets["bilstm.min_motions"] = spotting.compute_min_motions(assets, sequences, len(labels))
    assert spotting.spot_signs(BiLstmClassifier(assets), labels, clips[0]) == []

    threshold, penalty = spotting.calibrate_spotting(assets, labels, sequences)
    classifier = BiLstmClassifier(spotting.apply_background_penalty(assets, penalty))
    assert [sign.label_index for sign in spotting.spot_signs(classifier, labels, clips[0], threshold)] == [0]
    assert spotting.spot_signs(classifier, labels, clips[0, 0] + 0.1 * clips[1], threshold) == []


def test_paper_configuration_has_the_published_size():
    with torch.device("meta"):
        assert sum(weights.numel() for weights in BiLstm(25_088, 2000, 17, 0.5).parameters()) == 433_508_017
