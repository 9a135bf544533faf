"""Trained networks between the recipe's steps."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from signlens.networks.pose_encoder import EncoderConfig, PoseClassifier

CHECKPOINT_DIRECTORY = Path(__file__).parents[2] / ".cache" / "asl-words"
FINAL_CHECKPOINT = CHECKPOINT_DIRECTORY / "final.safetensors"

Classes = list[tuple[str, int]]
"""The label and variant of each class. A label that contains a slash is not a word of the vocabulary."""


def get_fold_checkpoint(fold_index: int) -> Path:
    return CHECKPOINT_DIRECTORY / f"fold-{fold_index}.safetensors"


def save_checkpoint(path: Path, network: PoseClassifier, classes: Classes) -> None:
    metadata = {"config": json.dumps(asdict(network.encoder.config)), "classes": json.dumps(classes)}
    save_file({name: weights.half() for name, weights in network.state_dict().items()}, path, metadata)


def load_checkpoint(path: Path) -> tuple[PoseClassifier, Classes]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    classes = [(label, variant) for label, variant in json.loads(metadata["classes"])]
    network = PoseClassifier(EncoderConfig(**json.loads(metadata["config"])), len(classes))
    network.load_state_dict(load_file(path))
    return network.eval(), classes
