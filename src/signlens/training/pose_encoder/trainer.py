"""Training of `pose-encoder` on a user's corpus of clips."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from signlens.core.cache import get_cache_directory
from signlens.core.errors import SignlensError
from signlens.core.manifest import Manifest, Score
from signlens.core.parallel import Progress
from signlens.core.pose_windows import State
from signlens.core.poses import NO_FACE, POSE_FPS, PoseSequence, resample_poses
from signlens.datasets.dataset import Dataset, Example, raise_errors
from signlens.datasets.pose_extraction import extract_dataset_poses
from signlens.datasets.splits import build_groupings, select_validation_examples
from signlens.model import Model
from signlens.networks.pose_encoder import EncoderConfig, PoseClassifier
from signlens.training.labels import create_manifest
from signlens.training.pose_encoder.clips import TrainingClip, create_clip, synthesize_idle_clips
from signlens.training.pose_encoder.fitting import FitConfig, fit_classifier
from signlens.training.pose_encoder.packaging import build_assets, calibrate_on_clips, describe_labels
from signlens.training.pose_encoder.settings import PoseEncoderSettings
from signlens.training.pose_encoder.task import TaskConfig
from signlens.training.validation import describe_validation_split

log = logging.getLogger("signlens")

DEFAULT_THRESHOLD = 0.5
_DEFAULT_EPOCHS = 60
_MIN_DEFAULT_STEP_COUNT = 400
_FINE_TUNING_FRACTION = 0.3


class PoseEncoderTrainer:
    def __init__(self, settings: PoseEncoderSettings, progress: Progress) -> None:
        self._settings = settings
        self._progress = progress
        self._checkpoint_paths: list[Path] = []

    def train(self, dataset: Dataset) -> Model:
        """Hold out a validation split, calibrate and score on it, then fine-tune on every clip."""
        settings = self._settings
        manifest = create_manifest(dataset.labels, settings)
        errors = list(dataset.errors)
        extracted = extract_dataset_poses(dataset.examples, 0, errors, self._progress)
        raise_errors(errors)
        for example, poses in extracted.items():
            if not poses.is_clip:
                raise SignlensError(
                    f"{example}: pose-encoder trains on videos only; use --arch hands for photos"
                )
        sequences = {example: poses.sequence for example, poses in extracted.items()}
        clips = _create_clips(sequences, manifest)
        thumbnails = {example: extracted[example].thumbnail for example in clips}
        held_out, split_kind = select_validation_examples(
            build_groupings(list(clips), thumbnails), settings.seed
        )
        validation = {example: clips[example] for example in held_out}

        label_indices = range(len(manifest.labels))
        torch.manual_seed(settings.seed)
        network_config = EncoderConfig(settings.width, settings.stage_count, embedding_size=settings.width)
        network = PoseClassifier(network_config, len(label_indices))
        train_clips = [clip for example, clip in clips.items() if example not in validation]
        network = self._fit_network(network, train_clips, 1 - _FINE_TUNING_FRACTION if validation else 1)
        assets = build_assets(network, label_indices, train_clips)
        labels, motions = describe_labels(manifest.labels, label_indices, list(clips.values()))
        changes = {
            "architecture": "pose-encoder",
            "config": calibrate_on_clips(network, assets, list(validation.values())),
            "labels": labels,
            "threshold": DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold,
        }
        manifest = manifest.model_copy(update=changes)
        if validation:
            model = Model(manifest, assets)
            description = describe_validation_split(len(validation), split_kind, dataset)
            scores = _score_model(model, {example: sequences[example] for example in validation}, description)
            manifest = manifest.model_copy(update={"scores": scores})
            network = self._fit_network(network, list(clips.values()), _FINE_TUNING_FRACTION)
            assets = build_assets(network, label_indices, list(clips.values()))
        for path in self._checkpoint_paths:
            path.unlink(missing_ok=True)
        return Model(manifest, assets | motions)

    def _fit_network(
        self, network: PoseClassifier, clips: list[TrainingClip], fraction: float
    ) -> PoseClassifier:
        """Train for `fraction` of the steps and of the time limit, at that fraction of the learning rate."""
        settings = self._settings
        step_count = (settings.epochs or _DEFAULT_EPOCHS) * len(clips) / settings.batch_size
        if settings.epochs is None:
            step_count = max(step_count, _MIN_DEFAULT_STEP_COUNT)
        config = FitConfig(
            step_count=math.ceil(fraction * step_count),
            task=TaskConfig(settings.batch_size),
            learning_rate=fraction * settings.learning_rate,
            max_minutes=settings.max_minutes and fraction * settings.max_minutes,
            device=settings.device,
            seed=settings.seed,
        )
        idle_clips = synthesize_idle_clips(clips, len(clips) // 20 + 1, np.random.default_rng(settings.seed))
        self._checkpoint_paths.append(self._get_checkpoint_path(clips, len(network.prototypes)))
        return fit_classifier(
            network.train(), clips + idle_clips, config, self._checkpoint_paths[-1], self._progress
        )

    def _get_checkpoint_path(self, clips: Sequence[TrainingClip], class_count: int) -> Path:
        """The name is a digest of the run's inputs, so that the same command resumes the run."""
        digest = hashlib.sha256(
            f"{class_count} {self._settings.model_dump_json(exclude={'device'})}".encode()
        )
        for clip in clips:
            digest.update(clip.hands.tobytes() + repr((clip.class_indices, clip.signer)).encode())
        return get_cache_directory("training") / f"{digest.hexdigest()[:32]}.safetensors"


def _create_clips(
    sequences: Mapping[Example, PoseSequence], manifest: Manifest
) -> dict[Example, TrainingClip]:
    """Leave out the examples without a hand. Raises `SignlensError` if that leaves a label without clips."""
    clips = {}
    for example, sequence in sequences.items():
        timestamps = np.arange(sequence.timestamps[0], sequence.timestamps[-1] + 1e-6, 1 / POSE_FPS)
        faces = sequence.faces[np.isfinite(sequence.faces[:, 0])]
        clip = create_clip(
            resample_poses(sequence, timestamps).points, faces.mean(axis=0) if len(faces) else NO_FACE
        )
        if clip is None:
            continue
        class_index = manifest.get_class_index(example.label)
        if class_index == len(manifest.labels):
            clip = replace(clip, state=State.BACKGROUND, span=(0, len(clip.hands) - 1))
        else:
            clip = replace(clip, class_indices=(class_index,))
        clips[example] = replace(clip, signer=example.signer or "")
    trained_indices = {index for clip in clips.values() for index in clip.class_indices}
    for index, label in enumerate(manifest.labels):
        if index not in trained_indices and not label.is_background:
            raise SignlensError(f"no hand was found in any clip of {label.name}")
    if len(clips) < len(sequences):
        log.warning(f"{len(sequences) - len(clips)} clips show no hand, and are not trained on")
    return clips


def _score_model(model: Model, sequences: Mapping[Example, PoseSequence], description: str) -> list[Score]:
    """`accuracy` is of the written signs, and `top-1` of the first candidate."""
    is_written, is_first = [], []
    for example, sequence in sequences.items():
        reading = model.stream().read_poses(sequence)
        expected = [example.label] if example.label in model.labels else []
        is_written.append([sign.label for sign in reading.signs] == expected)
        if expected:
            is_first.append([candidate.label for candidate in reading.candidates[:1]] == expected)
    return [
        Score(measure=measure, value=round(float(np.mean(results)), 4), data=description)
        for measure, results in (("accuracy", is_written), ("top-1", is_first))
        if results
    ]
