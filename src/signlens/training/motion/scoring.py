"""Reads held-out examples and the negative bank with a `prototypes` model, for its scores."""

from collections.abc import Mapping
from dataclasses import replace

from signlens.core.parallel import map_in_threads
from signlens.datasets.dataset import BACKGROUND_LABEL, Example
from signlens.datasets.opening import open_example
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.model import Model
from signlens.reader import Reader
from signlens.recognizers.crops import CROP_GRAPH
from signlens.training.negative_bank import load_negative_bank
from signlens.training.validation import (
    HeldOutPrediction,
)


def predict_held_out(model: Model, poses: Mapping[Example, ExtractedPoses]) -> list[HeldOutPrediction]:
    """Read each example as `signlens read` does. A clip's hands come from the cache where that suffices."""
    reader = Reader(model, actions=True, parallel=True)

    def predict_example(example: Example) -> HeldOutPrediction:
        if poses[example].is_clip and CROP_GRAPH not in model.assets:
            reading = reader.stream().read_poses(poses[example].sequence)
        else:
            with open_example(example) as media:
                reading = reader.read_media(media, str(example))
        signs = reading.signs if poses[example].is_clip else reading.signs[:1]
        reference = BACKGROUND_LABEL if example.label in model.manifest.background_labels else example.label
        return HeldOutPrediction(reference, tuple(sign.label for sign in signs))

    return list(map_in_threads(predict_example, poses))


def remove_embeddings(poses: Mapping[Example, ExtractedPoses]) -> dict[Example, ExtractedPoses]:
    return {
        example: replace(extracted, sequence=replace(extracted.sequence, embeddings=None))
        for example, extracted in poses.items()
    }


def find_false_captions(model: Model) -> list[bool]:
    """For each validation clip of the bank, return whether the new head writes a sign."""
    reader = Reader(Model(model.manifest.update_config(base=None), model.assets), parallel=True)
    clips = load_negative_bank().validation_clips
    return list(map_in_threads(lambda clip: bool(reader.stream().read_poses(clip).signs), clips))
