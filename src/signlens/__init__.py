"""Reads signs from a camera, video or photo as text.

>>> import signlens
>>> signlens.load().read("hi.mp4").text
'HI'
"""

import importlib
import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signlens.core.errors import SignlensError as SignlensError
    from signlens.core.landmarks import Hand as Hand
    from signlens.core.poses import PoseSequence as PoseSequence
    from signlens.core.results import Alternative as Alternative
    from signlens.core.results import CutOffError as CutOffError
    from signlens.core.results import Reading as Reading
    from signlens.core.results import Sign as Sign
    from signlens.core.results import Update as Update
    from signlens.core.results import Word as Word
    from signlens.evaluation.scoring import evaluate as evaluate
    from signlens.media.clips import Clip as Clip
    from signlens.model import Model as Model
    from signlens.model import load as load
    from signlens.reader import Reader as Reader
    from signlens.reader import extract_poses as extract_poses
    from signlens.stream import Stream as Stream
    from signlens.training.train import train as train

# Imported lazily, so that `import signlens` and `signlens --help` do not load the inference engine.
_EXPORT_MODULES = {
    "Alternative": "core.results",
    "Clip": "media.clips",
    "CutOffError": "core.results",
    "Hand": "core.landmarks",
    "Model": "model",
    "PoseSequence": "core.poses",
    "Reader": "reader",
    "Reading": "core.results",
    "Sign": "core.results",
    "SignlensError": "core.errors",
    "Stream": "stream",
    "Update": "core.results",
    "Word": "core.results",
    "evaluate": "evaluation.scoring",
    "extract_poses": "reader",
    "load": "model",
    "train": "training.train",
}
__all__ = list(_EXPORT_MODULES)

# With hardware transforms, OpenCV's Windows camera backend takes up to 20 s to open. It reads this when cv2
# is first imported.
os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")

logging.getLogger("signlens").addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'signlens' has no attribute {name!r}")
    return getattr(importlib.import_module(f"signlens.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
