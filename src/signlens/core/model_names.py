"""Resolves the names of installed models. `--help` lists them, so this module imports nothing slow."""

import os
from importlib.metadata import entry_points
from pathlib import Path

BUNDLED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
DEFAULT_MODEL = "asl-alphabet"
ENTRY_POINT_GROUP = "signlens.models"
"""An entry point's name is a model's name, and its object is the path of the model file."""
INSTALL_COMMANDS = {"asl-words": "pip install ./models/asl-words"}
"""For the models that are distributed apart from signlens."""


def list_model_names() -> list[str]:
    return sorted(_list_bundled_names() | entry_points(group=ENTRY_POINT_GROUP).names)


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of the installed model named `model`, or else `model` as a path."""
    if model in _list_bundled_names():
        return BUNDLED_MODEL_DIRECTORY / f"{model}.signlens"
    if isinstance(model, str):
        for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=model):
            return Path(entry_point.load())
    return Path(model)


def _list_bundled_names() -> set[str]:
    return {path.stem for path in BUNDLED_MODEL_DIRECTORY.glob("*.signlens")}
