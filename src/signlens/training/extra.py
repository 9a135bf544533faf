"""The check that the `train` extra is installed."""

import importlib.util
import os

from signlens.core.errors import SignlensError

_TRAIN_MODULES = ("accelerate", "scipy", "timm", "torch", "torchvision")


def require_torch(feature: str, *other_modules: str) -> None:
    """Raise SignlensError, naming `feature`, unless the `train` extra is installed."""
    if not all(map(importlib.util.find_spec, (*_TRAIN_MODULES, *other_modules))):
        raise SignlensError(
            f'{feature} needs the train extra; in the signlens directory, run: pip install ".[train]"'
        )
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
