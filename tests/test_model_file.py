"""Saving, loading and validation of model files. test_stored_models.py covers released formats."""

import errno
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import signlens
from signlens.core import model_file
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY
from tests import synthetic_hands

FORMAT_1_PATH = Path(__file__).with_name("stored") / "format-1.signlens"


@pytest.fixture(scope="module")
def digits_model():
    return signlens.load("asl-digits")


def edit_manifest(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    fields = json.loads(members["manifest.json"])
    edit(fields)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(fields)}).items():
            archive.writestr(name, content)


def rename_key(fields, key):
    fields[f"{key}_renamed"] = fields.pop(key)


def test_saved_model_reads_the_same(model, tmp_path):
    model.save(tmp_path / "copy.signlens")
    copy = signlens.load(tmp_path / "copy.signlens")
    assert copy.manifest == model.manifest
    assert copy.read(synthetic_hands.render_hand("V")) == model.read(synthetic_hands.render_hand("V"))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda fields: fields.update(format=99), "newer signlens"),
        (lambda fields: fields.update(architecture="future"), "unknown architecture future"),
        (lambda fields: fields["config"].update(features="future-9"), "newer signlens"),
        (lambda fields: rename_key(fields, "threshold"), "threshold_renamed"),
        (lambda fields: rename_key(fields["config"], "temperature"), "temperature_renamed"),
        (lambda fields: rename_key(fields["labels"][0], "optional"), "optional_renamed"),
        (lambda fields: fields["config"].update(refine_detections=True), "refine_detections"),
        (lambda fields: fields["labels"].pop(), "do not fit"),
        (lambda fields: fields.update(shared_assets={"../a.onnx": ""}), "shared_assets"),
        (lambda fields: fields.update(shared_assets={"absent.onnx": ""}), "shared asset absent.onnx"),
        (lambda fields: fields.clear(), "damaged"),
    ],
)
def test_invalid_manifest_is_rejected_with_its_cause(digits_model, tmp_path, edit, cause):
    path = tmp_path / "m.signlens"
    digits_model.save(path)
    edit_manifest(path, edit)
    with pytest.raises(signlens.SignlensError, match=rf"m\.signlens: .*{cause}"):
        signlens.load(path)


def test_renamed_key_in_format_1_is_rejected(tmp_path):
    path = shutil.copyfile(FORMAT_1_PATH, tmp_path / "m.signlens")
    edit_manifest(path, lambda fields: rename_key(fields, "look_share"))
    with pytest.raises(signlens.SignlensError, match="look_share_renamed"):
        signlens.load(path)


def test_truncated_file_is_rejected(tmp_path):
    (tmp_path / "m.signlens").write_bytes(FORMAT_1_PATH.read_bytes()[:5000])
    with pytest.raises(signlens.SignlensError, match=r"m\.signlens: damaged"):
        signlens.load(tmp_path / "m.signlens")


def test_unknown_name_lists_installed_models():
    with pytest.raises(signlens.SignlensError, match="asl-alphabet, asl-digits"):
        signlens.load("asl")


def test_full_disk_keeps_the_existing_file(digits_model, tmp_path, monkeypatch):
    path = tmp_path / "m.signlens"
    path.write_bytes(b"existing")

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(signlens.SignlensError, match="no space"):
        digits_model.save(path)
    assert path.read_bytes() == b"existing"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("corrupt", [lambda bias: np.full_like(bias, np.nan), lambda bias: bias[:-1]])
def test_model_that_does_not_load_replaces_nothing(digits_model, tmp_path, corrupt):
    path = tmp_path / "m.signlens"
    path.write_bytes(b"existing")
    assets = digits_model.assets | {
        "landmark_mlp.0.bias": corrupt(digits_model.assets["landmark_mlp.0.bias"])
    }
    with pytest.raises(signlens.SignlensError, match=r"m\.signlens was not written"):
        signlens.Model(digits_model.manifest, assets).save(path)
    assert path.read_bytes() == b"existing"


def test_shared_asset_is_loaded_from_the_package_and_verified(digits_model, tmp_path, monkeypatch):
    content = safetensors.numpy.save({"table": np.arange(3, dtype=np.float32)})
    (tmp_path / "example-1.safetensors").write_bytes(content)
    monkeypatch.setattr(model_file, "SHARED_ASSET_DIRECTORY", tmp_path)
    shared_assets = {"example-1.safetensors": hashlib.sha256(content).hexdigest()}
    manifest = digits_model.manifest.model_copy(update={"shared_assets": shared_assets})
    path = tmp_path / "m.signlens"
    signlens.Model(manifest, digits_model.assets | {"example-1.table": np.zeros(3)}).save(path)

    with zipfile.ZipFile(path) as archive:
        assert "example-1.table" not in safetensors.numpy.load(archive.read("weights.safetensors"))
    assert signlens.load(path).assets["example-1.table"].tolist() == [0, 1, 2]
    edit_manifest(path, lambda fields: fields["shared_assets"].update({"example-1.safetensors": "0" * 64}))
    with pytest.raises(signlens.SignlensError, match="needs the shared asset"):
        signlens.load(path)


def test_model_file_module_does_not_import_the_engine():
    program = "import sys, signlens.core.model_file, signlens.core.results; print('openvino' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_bundled_models_are_small_credited_and_drawable():
    assert sum(path.stat().st_size for path in BUNDLED_MODEL_DIRECTORY.rglob("*")) < 30e6
    for path in BUNDLED_MODEL_DIRECTORY.glob("*.signlens"):
        manifest = signlens.load(path.stem).manifest
        assert manifest.name == path.stem
        assert manifest.credits
        assert all(label.pose for label in manifest.labels)
