"""Trains a `hands` model from photos."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from signlens.core.arrays import Floats
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets
from signlens.core.parallel import Progress, ignore_progress
from signlens.datasets.dataset import BACKGROUND_LABEL, Dataset, Example, raise_errors
from signlens.datasets.pose_extraction import MAX_DEFAULT_VIEW_COUNT, ExtractedPoses, extract_dataset_poses
from signlens.datasets.splits import build_groupings, select_validation_examples
from signlens.model import Model
from signlens.recognizers.crops import CROP_GRAPH
from signlens.recognizers.handshape_head import HandsConfig
from signlens.recognizers.spelling import add_spelling_network
from signlens.training.augmentation.pose import compute_nearest_distances
from signlens.training.extra import require_torch
from signlens.training.handshape.calibration import (
    FixedCalibration,
    calibrate_on_images,
    predict_photos,
    score_poses,
)
from signlens.training.handshape.head import MIN_BANK_DISTANCE, train_handshape_head
from signlens.training.handshape.replay import compute_replay_statistics, expand_output_layers, sample_replay
from signlens.training.handshape.samples import Samples
from signlens.training.instances import LabeledInstance, filter_instances, match_annotations
from signlens.training.label_stats import add_handedness, add_label_statistics, compute_box_margins
from signlens.training.labels import create_manifest
from signlens.training.negative_bank import load_negative_bank
from signlens.training.settings import HandsSettings
from signlens.training.validation import HeldOutPrediction, MistakeCallback, ignore_mistake, report_validation

if TYPE_CHECKING:
    from signlens.training.handshape.cnn import CropTrainer

SampleTransform = Callable[[Samples, Generator], Samples]
MIN_VIEW_PRESENCE = 0.5
_TARGET_VIEW_COUNT = 7000  # over all photos


def extract_training_poses(
    dataset: Dataset, settings: HandsSettings, progress: Progress
) -> dict[Example, ExtractedPoses]:
    """Raises `SignlensError` with every error of the data set and of its files."""
    view_count = settings.augmented_view_count
    if view_count is None:
        view_count = int(np.clip(_TARGET_VIEW_COUNT // len(dataset.examples), 2, MAX_DEFAULT_VIEW_COUNT))
    errors = list(dataset.errors)
    poses = extract_dataset_poses(dataset.examples, view_count, errors, progress)
    raise_errors(errors)
    return poses


class HandsTrainer:
    def __init__(
        self,
        settings: HandsSettings,
        base_model: Model | None = None,
        progress: Progress = ignore_progress,
        transform_samples: SampleTransform = lambda samples, rng: samples,
        extra_labels: Sequence[str] = (),
        on_mistake: MistakeCallback = ignore_mistake,
    ) -> None:
        """Recipes use `transform_samples` to change the rows after the split, and `extra_labels` for labels
        that have no photo."""
        self._settings = settings
        self._base_model = base_model
        self._progress = progress
        self._transform_samples = transform_samples
        self._extra_labels = extra_labels
        self._on_mistake = on_mistake
        self._rng = np.random.default_rng(settings.seed)

    def train(self, dataset: Dataset, poses: Mapping[Example, ExtractedPoses] | None = None) -> Model:
        """Train on most photos, calibrate and score on the rest, and then continue on all of them."""
        settings = self._settings
        base = self._base_model.manifest if self._base_model else None
        manifest = create_manifest(sorted([*dataset.labels, *self._extra_labels]), settings, base)
        cnn_trainer = self._create_cnn_trainer(manifest) if settings.use_cnn else None
        poses = poses or extract_training_poses(dataset, settings, self._progress)
        instances = filter_instances(match_annotations(poses), manifest)
        manifest = self._add_statistics(manifest, instances)

        groupings = build_groupings(list(poses), {example: poses[example].thumbnail for example in poses})
        held_out_examples, split_description = select_validation_examples(groupings, settings.seed)
        held_out_poses = {example: poses[example] for example in held_out_examples}
        train_instances = [instance for instance in instances if instance.example not in held_out_poses]
        assets: Assets = {}
        if self._base_model and base:
            assets = expand_output_layers(
                self._base_model.assets, len(base.labels), len(manifest.labels) - len(base.labels)
            )
        if not any(instance.label for instance in train_instances):
            train_instances, held_out_poses = instances, {}
        assets = self._fit(train_instances, manifest, assets, cnn_trainer, is_final=False)
        negative_poses = _select_negative_poses(instances)
        manifest = calibrate_on_images(
            manifest, assets, held_out_poses, negative_poses, self._get_fixed_calibration()
        )
        predictions = _predict_examples(manifest, assets, held_out_poses)
        for example, prediction in zip(held_out_poses, predictions, strict=True):
            if not prediction.is_correct:
                self._on_mistake(Model(manifest, assets), example)
        landmark_assets = {name: array for name, array in assets.items() if name != CROP_GRAPH}
        landmark_predictions = _predict_examples(
            manifest.update_config(embedding_weight=0), landmark_assets, held_out_poses
        )

        assets = self._fit(instances, manifest, assets, cnn_trainer, is_final=True)
        # The bank has letters and digits, which a base model may rightly read.
        scores = score_poses(manifest, assets, negative_poses[:0] if base else negative_poses)
        false_captions = (scores >= manifest.threshold).tolist()
        manifest = report_validation(
            manifest, predictions, false_captions, split_description, dataset, landmark_predictions
        )
        # A base model keeps its own decoder.
        return Model(manifest, assets) if base else Model(*add_spelling_network(manifest, assets))

    def _create_cnn_trainer(self, manifest: Manifest) -> "CropTrainer":
        require_torch("cnn=true")
        from signlens.training.handshape.cnn import CropTrainer

        settings, names = self._settings, [label.name for label in manifest.labels]
        return CropTrainer(settings.backbone, names, settings.batch_size, self._rng, settings.device)

    def _add_statistics(self, manifest: Manifest, instances: Sequence[LabeledInstance]) -> Manifest:
        labels = add_label_statistics(manifest.labels, instances)
        labels = add_handedness(labels, instances, self._settings.is_handedness_sensitive)
        if self._base_model:
            config = manifest.get_config(HandsConfig)
        else:
            is_two_handed = any(label.is_two_handed for label in labels)
            has_images = not any(instance.example.is_landmarks for instance in instances)
            config = HandsConfig(
                features=self._settings.features if has_images else "landmarks-1",
                uses_contact_features=is_two_handed,
            )
        relative_sizes = [instance.hands[0].size / instance.longer_image_side for instance in instances]
        return manifest.model_copy(update={"labels": labels, "config": config}).update_config(
            box_margins=compute_box_margins(instances) or config.box_margins,
            reference_palm_size=min(
                config.reference_palm_size, round(float(np.quantile(relative_sizes, 0.1)), 4)
            ),
        )

    def _get_fixed_calibration(self) -> FixedCalibration:
        """A base model keeps its calibration, since the held-out photos say nothing about its signs."""
        settings = self._settings
        if not self._base_model:
            return FixedCalibration(embedding_weight=settings.embedding_weight, threshold=settings.threshold)
        base = self._base_model.manifest
        config = base.get_config(HandsConfig)
        return FixedCalibration(
            config.embedding_weight if settings.embedding_weight is None else settings.embedding_weight,
            config.temperature,
            base.threshold if settings.threshold is None else settings.threshold,
        )

    def _fit(
        self,
        instances: Sequence[LabeledInstance],
        manifest: Manifest,
        initial_assets: Assets,
        cnn_trainer: "CropTrainer | None",
        is_final: bool,
    ) -> Assets:
        """Continue from `initial_assets`. MLPs train mostly in the final fit, the CNN in the first."""
        settings, rng, count = self._settings, self._rng, len(instances)
        samples = Samples.concatenate([_create_samples(instance) for instance in instances])
        if base_model := self._base_model:
            samples = Samples.concatenate(
                [samples, sample_replay(base_model.manifest, base_model.assets, samples, rng)]
            )
        samples = self._transform_samples(samples, rng)
        step_count = settings.step_count or int(np.clip(min(4 * count, 50 * count**0.5), 200, 5000))
        stage = "Learning from all examples" if is_final else "Learning the signs"
        assets = initial_assets | train_handshape_head(
            samples,
            manifest,
            step_count if is_final else step_count // 2,
            rng,
            initial_assets,
            lambda fraction: self._progress(stage, fraction, 1),
        )
        if is_final:
            assets |= compute_replay_statistics(samples, manifest, rng)
        if cnn_trainer:
            epochs = settings.epochs or int(np.clip(20_000 / count, 5, 40))
            assets[CROP_GRAPH] = cnn_trainer.fit(
                instances,
                0.4 * epochs if is_final else epochs,
                lambda fraction: self._progress(f"{stage} (CNN)", fraction, 1),
            )
        return assets


def _create_samples(instance: LabeledInstance) -> Samples:
    views = [view for view in instance.views if all(hand.presence > MIN_VIEW_PRESENCE for hand in view)]
    return Samples.from_hands(views, instance.label, instance.example.signer or "")


def _select_negative_poses(instances: Sequence[LabeledInstance]) -> Floats:
    """Return the bank's validation poses, except those that may be a taught sign."""
    signs = [instance for instance in instances[:: 1 + len(instances) // 4000] if instance.label]
    sign_poses = Samples.from_hands([sign.hands for sign in signs], "", "").poses
    poses = load_negative_bank().validation_poses
    negative_poses: Floats = poses[compute_nearest_distances(poses, sign_poses) > MIN_BANK_DISTANCE]
    return negative_poses


def _predict_examples(
    manifest: Manifest, assets: Assets, poses: Mapping[Example, ExtractedPoses]
) -> list[HeldOutPrediction]:
    predictions = []
    for example, probabilities in zip(poses, predict_photos(manifest, assets, poses)[:, :-1], strict=True):
        is_written = probabilities.max() >= max(manifest.threshold, 1e-6)
        reference = BACKGROUND_LABEL if example.label in manifest.background_labels else example.label
        predictions.append(
            HeldOutPrediction(
                reference, (manifest.labels[probabilities.argmax()].name,) if is_written else ()
            )
        )
    return predictions
