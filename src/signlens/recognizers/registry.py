"""The table of recognizers, and the loading and validation of models through it."""

import os
from pathlib import Path
from typing import IO

import numpy as np

from signlens.core.errors import SignlensError
from signlens.core.manifest import FamilyConfig, Manifest
from signlens.core.model_file import Assets, read_model_archive
from signlens.core.model_names import INSTALL_COMMANDS, list_model_names, resolve_model_path
from signlens.recognizers.base import ReadOptions, Recognizer
from signlens.recognizers.bilstm import BILSTM_ARCHITECTURES, BiLstmRecognizer
from signlens.recognizers.detector import DETECTOR_ARCHITECTURES, DetectorRecognizer
from signlens.recognizers.handshape import HandshapeRecognizer
from signlens.recognizers.pose_encoder import PoseEncoderRecognizer
from signlens.recognizers.prototypes import (
    PROTOTYPES_ARCHITECTURE,
    BaseModelConfig,
    PrototypeRecognizer,
    PrototypesConfig,
)
from signlens.runtime import Runtime

RECOGNIZERS: dict[str, type[Recognizer]] = {
    "hands": HandshapeRecognizer,
    "pose-encoder": PoseEncoderRecognizer,
    PROTOTYPES_ARCHITECTURE: PrototypeRecognizer,
    **dict.fromkeys(BILSTM_ARCHITECTURES, BiLstmRecognizer),
    **dict.fromkeys(DETECTOR_ARCHITECTURES, DetectorRecognizer),
}


def create_recognizer(
    manifest: Manifest, assets: Assets, runtime: Runtime, options: ReadOptions
) -> Recognizer:
    if isinstance(manifest.config, PrototypesConfig) and (base := manifest.config.base):
        base_recognizer = create_recognizer(_build_base_manifest(manifest, base), assets, runtime, options)
        return PrototypeRecognizer(manifest, assets, runtime, options, base_recognizer)
    return RECOGNIZERS[manifest.architecture](manifest, assets, runtime, options)


def _build_base_manifest(manifest: Manifest, base: BaseModelConfig) -> Manifest:
    if base.architecture == PROTOTYPES_ARCHITECTURE:
        raise ValueError("a prototypes model cannot be the base of another")
    return manifest.model_copy(
        update={
            "architecture": base.architecture,
            "config": RECOGNIZERS[base.architecture].config_type.model_validate(base.config),
            "labels": manifest.labels[: base.label_count],
            "threshold": base.threshold,
        }
    )


def load_named_model(model: str | os.PathLike[str]) -> tuple[Manifest, Assets]:
    """Load and validate the installed model named `model`, or else the file at that path."""
    path = resolve_model_path(model)
    if not path.suffix and not path.exists():
        if command := INSTALL_COMMANDS.get(str(model)):
            raise SignlensError(
                f"{model} is a separate package, for non-commercial use only. "
                f"To install it, run this in the signlens directory: {command}"
            )
        raise SignlensError(
            f"{model}: no such file or installed model; those are {', '.join(list_model_names())}"
        )
    return load_model_file(path, str(path))


def load_model_file(file: Path | IO[bytes], source_name: str) -> tuple[Manifest, Assets]:
    """Read a model, and run its networks once. Raises `SignlensError`, naming `source_name`."""

    def get_config_type(architecture: str) -> type[FamilyConfig]:
        if architecture not in RECOGNIZERS:
            raise SignlensError(
                f"{source_name}: damaged, or made by a newer signlens (unknown architecture {architecture})"
            )
        return RECOGNIZERS[architecture].config_type

    manifest, assets = read_model_archive(file, source_name, get_config_type)
    try:
        with np.errstate(over="raise", invalid="raise"):
            create_recognizer(manifest, assets, Runtime(), ReadOptions()).validate_assets()
    except (LookupError, ValueError, RuntimeError, TypeError, FloatingPointError) as error:
        raise SignlensError(f"{source_name}: damaged; its weights do not fit its manifest") from error
    return manifest, assets
