"""The table of architectures, and the steps that training shares across them."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from signlens.core.cache import prune_cache
from signlens.core.errors import SettingError, SignlensError
from signlens.core.parallel import Progress, ignore_progress
from signlens.datasets import Data, Dataset, read_dataset
from signlens.datasets.dataset import list_labels, raise_errors
from signlens.model import Model, load
from signlens.training.detection.settings import DETECTORS, DetectorSettings
from signlens.training.extra import require_torch
from signlens.training.hands import train_hands
from signlens.training.pose_encoder.settings import PoseEncoderSettings
from signlens.training.settings import (
    BiLstmSettings,
    CnnBiLstmSettings,
    HandsSettings,
    Settings,
    parse_settings,
)
from signlens.training.validation import MistakeCallback, ignore_mistake

log = logging.getLogger("signlens")


@dataclass(frozen=True)
class TrainingJob:
    dataset: Dataset
    base_model: Model | None
    """The model that `--init` names."""
    progress: Progress
    report_directory: Path | None
    on_mistake: MistakeCallback


@dataclass(frozen=True)
class ArchitectureSpec:
    settings_type: type[Settings]
    trainer: Callable[[Any, TrainingJob], Model]
    """Takes an instance of `settings_type`. It imports torch, if it needs it, only when it is called."""
    init_architectures: tuple[str, ...] = ()
    """Architectures of the models that `--init` accepts."""
    metric: Literal["accuracy", "map50"] = "accuracy"
    """The metric that `compare` ranks by."""
    uses_gpu: bool = True


def _train_hands(settings: HandsSettings, job: TrainingJob) -> Model:
    return train_hands(settings, job.dataset, job.base_model, job.progress, job.on_mistake)


def _train_bilstm(settings: BiLstmSettings, job: TrainingJob) -> Model:
    require_torch(settings.architecture)
    from signlens.training.bilstm import BiLstmTrainer

    return BiLstmTrainer(settings, job.progress).train(job.dataset)


def _train_pose_encoder(settings: PoseEncoderSettings, job: TrainingJob) -> Model:
    require_torch("pose-encoder")
    from signlens.training.pose_encoder.trainer import PoseEncoderTrainer

    return PoseEncoderTrainer(settings, job.progress).train(job.dataset)


def _train_detector(settings: DetectorSettings, job: TrainingJob) -> Model:
    require_torch(settings.architecture)
    from signlens.training.detection.trainer import DetectorTrainer

    return DetectorTrainer(settings, job.base_model, job.progress).train(job.dataset, job.report_directory)


_DETECTOR_NAMES = tuple(settings_type.architecture for settings_type in DETECTORS)
ARCHITECTURES: dict[str, ArchitectureSpec] = {
    "pose-encoder": ArchitectureSpec(PoseEncoderSettings, _train_pose_encoder),
    "hands": ArchitectureSpec(
        HandsSettings, _train_hands, ("hands", "prototypes", "pose-encoder"), uses_gpu=False
    ),
    "vgg16-bilstm": ArchitectureSpec(BiLstmSettings, _train_bilstm),
    "cnn-bilstm": ArchitectureSpec(CnnBiLstmSettings, _train_bilstm),
    **{
        settings_type.architecture: ArchitectureSpec(settings_type, _train_detector, _DETECTOR_NAMES, "map50")
        for settings_type in DETECTORS
    },
}


def train(
    data: Data,
    *,
    arch: str = "hands",
    init: Model | str | os.PathLike[str] | None = None,
    progress: Progress = ignore_progress,
    **settings: object,
) -> Model:
    """Train a model on a directory, several directories or `Clip`s, without their valid and test splits.

    `init` is a model to extend, and `settings` are `--set` keys. Held-out scores are in the result's
    `manifest.scores`. Warnings about the data go to the `signlens` logger.
    """
    return train_model(data, arch, settings, init, progress)


def train_model(
    data: Data,
    arch: str,
    settings: Mapping[str, object],
    init: Model | str | os.PathLike[str] | None = None,
    progress: Progress = ignore_progress,
    report_directory: Path | None = None,
    on_mistake: MistakeCallback = ignore_mistake,
) -> Model:
    spec = get_architecture(arch)
    base_model = init if init is None or isinstance(init, Model) else load(init)
    base_labels: list[str] = []
    if base_model:
        base = base_model.manifest
        if base.architecture not in spec.init_architectures:
            accepted = ", ".join(spec.init_architectures) or "none"
            raise SettingError(
                f"--init got a {base.architecture} model; architectures that {arch} accepts: {accepted}"
            )
        base_labels = [label.name for label in base.labels]
        if base.architecture == arch:
            settings = {**base.config.inherited_settings, **settings}
    parsed_settings = parse_settings(spec.settings_type, settings)
    dataset = read_dataset(data, tier=parsed_settings.tier)
    dataset = select_training_split(dataset).normalize_labels(base_labels)
    model = spec.trainer(
        parsed_settings, TrainingJob(dataset, base_model, progress, report_directory, on_mistake)
    )
    prune_cache()  # after training, so that an old checkpoint can still be resumed
    return model


def get_architecture(arch: str) -> ArchitectureSpec:
    if arch not in ARCHITECTURES:
        raise SettingError(f"{arch} is not an architecture; expected one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[arch]


def build_settings(arch: str, values: Mapping[str, object]) -> Settings:
    return parse_settings(get_architecture(arch).settings_type, values)


def select_training_split(dataset: Dataset) -> Dataset:
    """Drop the valid and test examples and the uncut recordings, and log the data set's warnings."""
    train_examples = [example for example in dataset.examples if example.split in (None, "train")]
    examples = [example for example in train_examples if not example.is_continuous]
    if uncut_count := len(train_examples) - len(examples):
        log.warning(f"{uncut_count} uncut recordings are only scored; give time spans to train on them")
    if not list_labels(examples):
        raise_errors(dataset.errors)
        raise SignlensError(
            "the data has no labelled sign outside the valid and test splits, which are never trained on"
        )
    for warning in dataset.warnings:
        log.warning(warning)
    if excluded_count := len(dataset.examples) - len(train_examples):
        log.info(
            f"{excluded_count} valid and test examples are not trained on; signlens evaluate scores them"
        )
    return replace(dataset, examples=examples, warnings=[])
