"""The model file: a zip of a JSON manifest, safetensors weights and ONNX graphs. It holds no code."""

import functools
import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError

from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.manifest import FORMAT_VERSION, FamilyConfig, Manifest
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY
from signlens.core.model_upgrade import upgrade_format_1

MANIFEST_NAME = "manifest.json"
WEIGHTS_NAME = "weights.safetensors"
GRAPH_SUFFIX = ".onnx"
SHARED_ASSET_DIRECTORY = BUNDLED_MODEL_DIRECTORY / "assets"
MAX_UNCOMPRESSED_BYTES = 2**31
_MAX_WEIGHT_MAGNITUDE = np.float32(1e30)
_PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

Assets = dict[str, np.ndarray]
"""Weights by name. An entry whose name ends in GRAPH_SUFFIX holds the bytes of an ONNX graph."""


def write_model_archive(file: IO[bytes], manifest: Manifest, assets: Assets) -> None:
    """Write the model to `file`, without the shared assets that `manifest` names."""
    shared_names = {key for name in manifest.shared_assets for key in load_shared_asset(name)[0]}
    stored = {name: array for name, array in assets.items() if name not in shared_names}
    graphs = {name: array.tobytes() for name, array in stored.items() if name.endswith(GRAPH_SUFFIX)}
    weights = {name: np.ascontiguousarray(array) for name, array in stored.items() if name not in graphs}
    members = {
        MANIFEST_NAME: manifest.model_dump_json().encode(),
        WEIGHTS_NAME: safetensors.numpy.save(weights),
        **dict(sorted(graphs.items())),
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, which makes the file reproducible.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_model_archive(
    file: Path | IO[bytes], source_name: str, get_config_type: Callable[[str], type[FamilyConfig]]
) -> tuple[Manifest, Assets]:
    """Read a model of any released format as the current one. Errors name `source_name`.

    `get_config_type` maps an architecture to the schema of its `config`.
    """
    try:
        with translate_os_errors(source_name), zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise SignlensError(f"{source_name}: the uncompressed size exceeds the limit of 2 GB")
            fields = json.loads(archive.read(MANIFEST_NAME))
            if fields["format"] > FORMAT_VERSION:
                raise SignlensError(
                    f"{source_name}: made by a newer signlens (format {fields['format']}); upgrade signlens"
                )
            assets = safetensors.numpy.load(archive.read(WEIGHTS_NAME))
            if not all(map(_is_finite, assets.values())):
                raise SignlensError(f"{source_name}: damaged; its weights contain NaN or infinity")
            for name in archive.namelist():
                if name.endswith(GRAPH_SUFFIX):
                    assets[name] = np.frombuffer(archive.read(name), np.uint8)
        if fields["format"] == 1:
            fields, assets = upgrade_format_1(fields, assets)
        config = get_config_type(fields["architecture"]).model_validate(fields["config"])
        manifest = Manifest.model_validate(fields | {"config": config})
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"]))
        raise SignlensError(
            f"{source_name}: damaged, or made by a newer signlens ({location}: {detail['msg']})"
        ) from error
    except _PARSE_ERRORS as error:
        raise SignlensError(f"{source_name}: damaged, or not a signlens model file") from error
    return manifest, assets | _resolve_shared_assets(manifest, source_name)


@functools.cache
def load_shared_asset(name: str) -> tuple[Assets, str]:
    """Return the assets in the packaged file `name`, and the SHA-256 for `Manifest.shared_assets`.

    A graph keeps the file's name. A tensor is named `STEM.TENSOR`. Stored models depend on a released
    file's content, so new content needs a new name.
    """
    path = SHARED_ASSET_DIRECTORY / name
    content = path.read_bytes()
    if path.suffix == GRAPH_SUFFIX:
        assets = {name: np.frombuffer(content, np.uint8)}
    else:
        assets = {f"{path.stem}.{key}": array for key, array in safetensors.numpy.load(content).items()}
    return assets, hashlib.sha256(content).hexdigest()


def _resolve_shared_assets(manifest: Manifest, source_name: str) -> Assets:
    resolved: Assets = {}
    for name, expected_digest in manifest.shared_assets.items():
        try:
            assets, digest = load_shared_asset(name)
        except OSError:
            assets, digest = {}, None
        if digest != expected_digest:
            raise SignlensError(
                f"{source_name}: needs the shared asset {name} with SHA-256 {expected_digest}, which this "
                "installation lacks; upgrade signlens"
            )
        resolved |= assets
    return resolved


def _is_finite(weights: np.ndarray) -> bool:
    return weights.dtype.kind in "fiu" and bool((abs(weights) < _MAX_WEIGHT_MAGNITUDE).all())
