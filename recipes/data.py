"""The public data sets. docs/models.md says where each comes from."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from signlens.datasets import Example, read_dataset
from signlens.datasets.splits import assign_folds, build_groupings

DATA = Path(os.environ.get("SIGNLENS_DATA", Path(__file__).parents[2] / "shared" / "data"))

CREDITS = {
    "asl-letters-yolo": ["David Lee, American Sign Language Letters (Roboflow), public domain"],
    "asl-letters-more": [
        "Sorakrit Chonwattanagul, keptsecret/ASLAlphabets, Apache-2.0",
        "Tamim Rahman, t32rahman/ASL-ML, MIT",
        "Meyyappan-Dm/sign-language-detector, MIT",
    ],
    "asl-letters-landmarks": ["Boris Graudt, borisgraudt/asl-ai, CC0"],
    "asl-digits": ["Arda Mavi and Zeynep Dikle, Sign Language Digits Dataset, Apache-2.0"],
    "asl-words": ["Intel, intel-iot-devkit/sample-videos, CC BY 4.0"],
    "isl-emergency": ["Adithya V. and Rajesh R., doi 10.17632/2vfdm42337.1, CC BY 4.0"],
}


def signer_folds(name: str, count: int = 4) -> Iterator[tuple[list[Example], list[Example]]]:
    """Yield the training and test examples of each fold by signer."""
    examples = read_dataset(DATA / name).examples
    thumbnails = dict.fromkeys(examples, np.zeros(1))
    for test_examples in assign_folds(build_groupings(examples, thumbnails)[0], count, seed=0):
        yield [example for example in examples if example not in test_examples], test_examples


def credits_for(*names: str) -> list[str]:
    return [credit for name in names for credit in CREDITS[name]]
