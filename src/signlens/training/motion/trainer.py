"""Trains a `prototypes` model: one open-set head, for still and moving signs, on a frozen pose encoder."""

import hashlib
import logging
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets, load_shared_asset
from signlens.core.parallel import Progress, map_in_threads
from signlens.core.poses import PoseSequence
from signlens.datasets.dataset import Dataset, Example, format_truncated_list
from signlens.datasets.feature_cache import load_or_compute
from signlens.datasets.pose_extraction import ExtractedPoses
from signlens.datasets.splits import build_groupings
from signlens.model import Model
from signlens.recognizers.appearance_head import AppearanceHead
from signlens.recognizers.exemplar_head import BACKGROUND_CLASS, DEFAULT_THRESHOLD, ExemplarHead, ExemplarSet
from signlens.recognizers.handshape_head import DEFAULT_BOX_MARGINS
from signlens.recognizers.pose_embedding import PoseEncoderSession
from signlens.recognizers.pose_encoder import ENCODER_GRAPH
from signlens.recognizers.prototypes import (
    PROTOTYPES_ARCHITECTURE,
    BaseModelConfig,
    PrototypesConfig,
)
from signlens.recognizers.segment_descriptors import describe_segments
from signlens.runtime import Runtime
from signlens.training.augmentation.sequence import (
    augment_sequence,
    hold_normalized_pose,
)
from signlens.training.clustering import cluster_rows
from signlens.training.instances import LabeledInstance, filter_instances, match_annotations
from signlens.training.label_stats import add_label_statistics, compute_box_margins
from signlens.training.labels import create_manifest
from signlens.training.motion.appearance import select_appearance_samples
from signlens.training.motion.hard_negatives import synthesize_hard_negatives
from signlens.training.motion.scoring import find_false_captions, predict_held_out, remove_embeddings
from signlens.training.motion.trimming import TrimmedClip
from signlens.training.motion.views import remove_faces, sample_views
from signlens.training.negative_bank import BANK_NAME, load_negative_bank
from signlens.training.settings import HandsSettings
from signlens.training.validation import (
    HeldOutPrediction,
    MistakeCallback,
    report_validation,
    select_validation_folds,
)

log = logging.getLogger("signlens")
SHARED_ENCODER = "pose-encoder-1.onnx"
MIN_FACE_FRACTION = 0.3  # of the clips, for the model to use the face's position
MAX_EXEMPLARS_PER_CLASS = 32
MAX_BACKGROUND_EXEMPLARS = 512
MAX_DURATION_MARGIN = 1.15
MIN_SIMILARITY_BY_SIGNER_COUNT = {1: 0.3, 3: 0.34, 12: 0.4}
EXTRA_SIMILARITY_BY_LABEL_COUNT = {3: 0.06, 8: 0.0}
MAX_BANK_ADJUSTMENT = 0.03
BANK_FALSE_ACCEPT_RATE = 0.05
MAX_CENTROID_SIMILARITY = 0.93
"""Two labels whose centroids have a higher cosine are reported as too alike."""
_MAX_REPLAYED_POSES_PER_LABEL = 6
_TARGET_VIEW_COUNT = 1200  # over all examples; with many, they vary enough by themselves
_CHUNK_SIZE = 8  # examples whose encoder windows are batched


@dataclass(frozen=True, eq=False)
class _DescribedInstance:
    example: Example | None
    """None for a handshape that is replayed from the base model."""
    class_index: int
    clip: TrimmedClip | None
    descriptors: Floats
    """(views, D)."""
    negative_descriptors: Sequence[Floats] = ()
    """Of the hard negatives that were made from it."""


class PrototypeTrainer:
    def __init__(
        self,
        settings: HandsSettings,
        base_model: Model | None,
        progress: Progress,
        on_mistake: MistakeCallback,
    ) -> None:
        """A `prototypes` base model gets more exemplars. Any other runs unchanged beside the new head."""
        self._settings = settings
        self._base_model = base_model
        self._progress = progress
        self._on_mistake = on_mistake
        self._base_exemplars: ExemplarSet | None = None
        if base_model and base_model.manifest.architecture == PROTOTYPES_ARCHITECTURE:
            self._base_exemplars = ExemplarSet.from_assets(base_model.assets)

    def train(self, dataset: Dataset, poses: Mapping[Example, ExtractedPoses]) -> Model:
        """Fit the head on all examples, and score it by cross-validation."""
        manifest = create_manifest(
            dataset.labels, self._settings, self._base_model.manifest if self._base_model else None
        )
        instances = filter_instances(match_annotations(poses), manifest)
        manifest, assets = self._create_model(manifest, instances)
        config = manifest.get_config(PrototypesConfig)
        encoder = PoseEncoderSession(assets[config.encoder], Runtime(optimize_throughput=True))
        described = self._describe_instances(encoder, manifest, instances)
        cohort = (
            self._base_exemplars.cohort
            if self._base_exemplars
            else _load_cohort(encoder, assets[config.encoder], config)
        )
        label_names = [label.name for label in manifest.labels]
        # A base model keeps its own appearance head, whose training clips are gone.
        appearance = None if self._base_model else select_appearance_samples(instances, poses, label_names)

        def fit_model(excluded_examples: Sequence[Example] = ()) -> Model:
            excluded = set(excluded_examples)
            included = [item for item in described if item.example not in excluded]
            exemplar_set = self._fit_exemplars(included, cohort)
            exemplar_set = _add_hard_negatives(exemplar_set, included, len(manifest.labels))
            min_similarity = config.min_similarity  # a base model's, so that it reads what it did
            if not self._base_exemplars:
                signers = {item.example.signer for item in included if item.example}
                min_similarity = calibrate_min_similarity(exemplar_set, len(manifest.labels), len(signers))
            appearance_assets = appearance.fit_head(excluded_examples).to_assets() if appearance else {}
            return Model(
                _set_durations(manifest, included).update_config(min_similarity=min_similarity),
                assets | exemplar_set.to_assets() | appearance_assets,
            )

        model = fit_model()
        _warn_of_similar_labels(model)
        if not self._settings.max_scored_count:
            return model
        groupings = build_groupings(list(poses), {example: poses[example].thumbnail for example in poses})
        folds, split_description = select_validation_folds(
            groupings, self._settings.seed, self._settings.max_scored_count
        )
        predictions: list[HeldOutPrediction] = []
        landmark_predictions: list[HeldOutPrediction] = []
        for fold_index, fold in enumerate(folds):
            self._progress("Scoring held-out examples", fold_index, len(folds))
            fold_model = fit_model(fold.held_out)
            fold_poses = {example: poses[example] for example in fold.scored}
            fold_predictions = predict_held_out(fold_model, fold_poses)
            for example, prediction in zip(fold.scored, fold_predictions, strict=True):
                if not prediction.is_correct:
                    self._on_mistake(fold_model, example)
            predictions += fold_predictions
            if AppearanceHead.from_assets(fold_model.assets):  # no other part of the head reads pixels
                fold_predictions = predict_held_out(fold_model, remove_embeddings(fold_poses))
            landmark_predictions += fold_predictions
        false_captions = find_false_captions(model)
        manifest = report_validation(
            model.manifest, predictions, false_captions, split_description, dataset, landmark_predictions
        )
        return Model(manifest, model.assets)

    def _create_model(
        self, manifest: Manifest, instances: Sequence[LabeledInstance]
    ) -> tuple[Manifest, Assets]:
        """Return all of the model but its prototypes and calibration."""
        base = self._base_model.manifest if self._base_model else None
        assets = dict(self._base_model.assets) if self._base_model else {}
        if base and self._base_exemplars:
            config = base.get_config(PrototypesConfig)
        else:
            clips = [instance.clip for instance in instances if instance.clip]
            face_count = sum(not np.isnan(clip.sequence.faces).all() for clip in clips)
            config = PrototypesConfig(
                encoder=ENCODER_GRAPH if ENCODER_GRAPH in assets else SHARED_ENCODER,
                min_similarity=0,
                uses_face=face_count > MIN_FACE_FRACTION * len(instances),
                box_margins=compute_box_margins(instances) or DEFAULT_BOX_MARGINS,
                base=_describe_base_model(base) if base else None,
            )
            manifest = manifest.model_copy(update={"threshold": DEFAULT_THRESHOLD})
        if config.encoder not in assets:
            encoder_assets, digest = load_shared_asset(config.encoder)
            assets |= encoder_assets
            manifest = manifest.model_copy(
                update={"shared_assets": manifest.shared_assets | {config.encoder: digest}}
            )
        # The base recognizer reads its labels' statistics, so those must not change.
        frozen_count = config.base.label_count if config.base else 0
        labels = manifest.labels[:frozen_count] + add_label_statistics(
            manifest.labels[frozen_count:], instances
        )
        changes = {"architecture": PROTOTYPES_ARCHITECTURE, "config": config, "labels": labels}
        if self._settings.threshold is not None:
            changes["threshold"] = self._settings.threshold
        return manifest.model_copy(update=changes), assets

    def _describe_instances(
        self, encoder: PoseEncoderSession, manifest: Manifest, instances: Sequence[LabeledInstance]
    ) -> list[_DescribedInstance]:
        uses_face = manifest.get_config(PrototypesConfig).uses_face
        view_count = self._settings.augmented_view_count
        if view_count is None:
            view_count = int(np.clip(_TARGET_VIEW_COUNT // len(instances), 1, 6))
        class_indices = {
            label.name: index for index, label in enumerate(manifest.labels) if not label.is_background
        }

        def describe_chunk(start: int) -> list[_DescribedInstance]:
            rng = np.random.default_rng([self._settings.seed, start])
            chunk = instances[start : start + _CHUNK_SIZE]
            views = [list(sample_views(instance, view_count, uses_face, rng)) for instance in chunk]
            descriptors = describe_segments(encoder, [view for group in views for view in group])
            return [
                _DescribedInstance(
                    instance.example,
                    class_indices.get(instance.label, BACKGROUND_CLASS),
                    instance.clip,
                    rows,
                )
                for instance, rows in zip(chunk, np.split(descriptors, len(chunk)), strict=True)
            ]

        described: list[_DescribedInstance] = []
        for items in map_in_threads(describe_chunk, range(0, len(instances), _CHUNK_SIZE)):
            described += items
            self._progress("Learning the signs", len(described), len(instances))
        described = _add_negative_descriptors(encoder, manifest, instances, described)
        return described + self._describe_base_handshapes(encoder, {instance.label for instance in instances})

    def _describe_base_handshapes(
        self, encoder: PoseEncoderSession, taught_labels: set[str]
    ) -> list[_DescribedInstance]:
        """The base model's handshapes are background to the new head, so that it leaves them to the base."""
        base_model = self._base_model
        if not base_model or self._base_exemplars or "replay.poses" not in base_model.assets:
            return []
        rng = np.random.default_rng(self._settings.seed)
        sequences = []
        for class_index, label in enumerate(base_model.manifest.labels):
            if label.name not in taught_labels:
                poses = base_model.assets["replay.poses"][base_model.assets["replay.classes"] == class_index]
                sequences += [
                    augment_sequence(hold_normalized_pose(pose), rng) if index else hold_normalized_pose(pose)
                    for index, pose in enumerate(poses[:_MAX_REPLAYED_POSES_PER_LABEL])
                ]
        descriptors = _describe_whole(encoder, sequences)
        return [_DescribedInstance(None, BACKGROUND_CLASS, None, row[np.newaxis]) for row in descriptors]

    def _fit_exemplars(self, described: Sequence[_DescribedInstance], cohort: Floats) -> ExemplarSet:
        by_class: dict[int, list[Floats]] = defaultdict(list)
        for item in described:
            by_class[item.class_index].append(item.descriptors)
        scatter = np.zeros((cohort.shape[1], cohort.shape[1]), np.float32)
        example_count = 0
        for class_index, groups in by_class.items():
            if class_index != BACKGROUND_CLASS:  # its examples are unrelated to each other
                rows = np.concatenate(groups)
                residuals = rows - rows.mean(axis=0)
                scatter += residuals.T @ residuals * (len(groups) / len(rows))
                example_count += len(groups)
        exemplars = {index: [rows.mean(axis=0) for rows in groups] for index, groups in by_class.items()}
        if base := self._base_exemplars:
            scatter += base.covariance * len(base.descriptors)
            example_count += len(base.descriptors)
            for exemplar, class_index in zip(base.descriptors, base.class_indices.tolist(), strict=True):
                exemplars.setdefault(class_index, []).append(exemplar)
        reduced = {
            index: _reduce_exemplars(
                np.array(rows, np.float32),
                MAX_BACKGROUND_EXEMPLARS if index == BACKGROUND_CLASS else MAX_EXEMPLARS_PER_CLASS,
            )
            for index, rows in exemplars.items()
        }
        return ExemplarSet(
            descriptors=np.concatenate(list(reduced.values())).astype(np.float16),
            class_indices=np.repeat(list(reduced), [len(rows) for rows in reduced.values()]).astype(np.int32),
            covariance=scatter / max(1, example_count)
            + np.float32(1e-6) * np.eye(len(scatter), dtype=np.float32),
            cohort=cohort,
        )


def calibrate_min_similarity(exemplar_set: ExemplarSet, label_count: int, signer_count: int) -> float:
    """Return the similarity that BANK_FALSE_ACCEPT_RATE of the negative bank exceeds, within limits.

    The lower limit guards against untaught signs that are nearer than the bank's. It rises with
    `signer_count`, as an unseen signer's similarity does. It is also higher for few labels, when most
    signing is untaught. The upper limit applies when the bank holds some of the taught signs.
    """
    similarities = ExemplarHead(exemplar_set, label_count, 0).compute_similarities(exemplar_set.cohort)
    quantile = np.quantile(similarities[:, :-1].max(axis=1), 1 - BANK_FALSE_ACCEPT_RATE)
    lower_limit = sum(
        np.interp(count, list(table), list(table.values()))
        for count, table in [
            (signer_count, MIN_SIMILARITY_BY_SIGNER_COUNT),
            (label_count, EXTRA_SIMILARITY_BY_LABEL_COUNT),
        ]
    )
    return round(float(np.clip(quantile, lower_limit, lower_limit + MAX_BANK_ADJUSTMENT)), 3)


def _add_negative_descriptors(
    encoder: PoseEncoderSession,
    manifest: Manifest,
    instances: Sequence[LabeledInstance],
    described: Sequence[_DescribedInstance],
) -> list[_DescribedInstance]:
    uses_face = manifest.get_config(PrototypesConfig).uses_face
    negatives = list(synthesize_hard_negatives(instances, manifest.labels, uses_face))
    descriptors = _describe_whole(encoder, [sequence for _, sequence in negatives])
    rows_by_index = defaultdict(list)
    for (index, _), row in zip(negatives, descriptors, strict=True):
        rows_by_index[index].append(row)
    return [replace(item, negative_descriptors=rows_by_index[index]) for index, item in enumerate(described)]


def _add_hard_negatives(
    exemplar_set: ExemplarSet, described: Sequence[_DescribedInstance], label_count: int
) -> ExemplarSet:
    """Add the negative descriptors as background, except those that another sign already claims."""
    items = [(item.class_index, row) for item in described for row in item.negative_descriptors]
    if not items:
        return exemplar_set
    descriptors = np.array([row for _, row in items], np.float16)
    predictions = ExemplarHead(exemplar_set, label_count, 0).compute_similarities(descriptors).argmax(axis=1)
    negatives = descriptors[predictions == [class_index for class_index, _ in items]]
    return replace(
        exemplar_set,
        descriptors=np.concatenate([exemplar_set.descriptors, negatives]),
        class_indices=np.pad(
            exemplar_set.class_indices, (0, len(negatives)), constant_values=BACKGROUND_CLASS
        ),
    )


def _set_durations(manifest: Manifest, described: Sequence[_DescribedInstance]) -> Manifest:
    clips_by_class = defaultdict(list)
    for item in described:
        if item.clip and item.class_index != BACKGROUND_CLASS:
            clips_by_class[item.class_index].append(item.clip)
    labels = list(manifest.labels)
    max_durations = dict(manifest.get_config(PrototypesConfig).max_durations)
    for index, clips in clips_by_class.items():
        median_duration = round(statistics.median(clip.duration for clip in clips), 2)
        labels[index] = labels[index].model_copy(update={"median_duration": median_duration})
        longest = round(MAX_DURATION_MARGIN * max(clip.raised_duration for clip in clips), 2)
        max_durations[labels[index].name] = max(longest, max_durations.get(labels[index].name, 0))
    return manifest.model_copy(update={"labels": labels}).update_config(max_durations=max_durations)


def _describe_base_model(base: Manifest) -> BaseModelConfig:
    return BaseModelConfig(
        architecture=base.architecture,
        config=base.config.model_dump(mode="json"),
        label_count=len(base.labels),
        threshold=base.threshold,
    )


def _describe_whole(encoder: PoseEncoderSession, sequences: Sequence[PoseSequence]) -> Floats:
    if not sequences:
        return np.zeros((0, 0), np.float32)

    def describe_chunk(start: int) -> Floats:
        chunk = sequences[start : start + 4 * _CHUNK_SIZE]
        return describe_segments(
            encoder, [(sequence, np.array([0]), np.array([len(sequence)])) for sequence in chunk]
        )

    return np.concatenate(list(map_in_threads(describe_chunk, range(0, len(sequences), 4 * _CHUNK_SIZE))))


def _load_cohort(encoder: PoseEncoderSession, graph: np.ndarray, config: PrototypesConfig) -> Floats:
    """Return the descriptors of the negative bank's clips. They are cached for each encoder `graph`."""

    def describe_bank() -> dict[str, np.ndarray]:
        clips = [clip if config.uses_face else remove_faces(clip) for clip in load_negative_bank().clips]
        return {"cohort": _describe_whole(encoder, clips).astype(np.float16)}

    cache_name = f"hands-{BANK_NAME}-{config.descriptors}-{'face' if config.uses_face else 'no-face'}"
    return load_or_compute(cache_name, hashlib.sha256(graph.data).hexdigest(), describe_bank)["cohort"]


def _reduce_exemplars(rows: Floats, max_count: int) -> Floats:
    if len(rows) <= max_count:
        return rows
    return np.array([rows[members].mean(axis=0) for members in cluster_rows(rows, max_count)])


def _warn_of_similar_labels(model: Model) -> None:
    labels = model.manifest.labels
    head = ExemplarHead(ExemplarSet.from_assets(model.assets), len(labels), 0)
    pairs = [
        f"{labels[first].name} and {labels[second].name}"
        for first, second in head.find_similar_labels(MAX_CENTROID_SIMILARITY)
    ]
    if pairs:
        log.warning(f"these signs look almost the same to the model: {format_truncated_list(pairs)}")
