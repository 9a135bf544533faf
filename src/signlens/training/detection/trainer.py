"""The steps from a data set to a detector's model file."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from signlens.core.boxes import MIN_SCORE
from signlens.core.cache import get_cache_directory
from signlens.core.errors import SignlensError
from signlens.core.manifest import Epoch, Manifest, Score
from signlens.core.model_file import Assets
from signlens.core.parallel import Progress
from signlens.datasets.dataset import Dataset, Example, format_truncated_list
from signlens.datasets.duplicates import compute_thumbnail
from signlens.datasets.feature_cache import compute_example_digest
from signlens.datasets.roboflow import correct_roboflow_boxes
from signlens.datasets.splits import BY_SIGNER, build_groupings, select_validation_examples
from signlens.model import Model
from signlens.networks.detector import DecodedDetector, Detector, build_detector
from signlens.outputs.contact_sheets import TILE_SIZE, build_contact_sheet, render_tile
from signlens.outputs.drawing import draw_box
from signlens.outputs.media_files import write_photo
from signlens.outputs.quantization import ACTIVATION_RANGES, measure_activation_ranges
from signlens.recognizers.base import ReadOptions
from signlens.recognizers.detector import (
    DETECTOR_GRAPH,
    DetectorConfig,
    DetectorRecognizer,
    get_full_roi,
    letterbox_image,
)
from signlens.runtime import Runtime
from signlens.training.auto_label import add_missing_boxes
from signlens.training.detection.augmentation import DetectionAugmenter
from signlens.training.detection.cpu import disable_malloc_trim
from signlens.training.detection.dataset import (
    DetectionSample,
    find_flip_sensitive_classes,
    list_sign_annotations,
    open_sample_store,
)
from signlens.training.detection.settings import DetectorSettings, PretrainedDetectorSettings
from signlens.training.detection.task import create_detection_loop
from signlens.training.detection.transfer import export_state_dict, transfer_weights
from signlens.training.detection.validation import (
    CANDIDATE_THRESHOLDS,
    compute_map_metrics,
    select_score_threshold,
)
from signlens.training.devices import get_process_count, select_device
from signlens.training.labels import create_manifest, format_backbone_credit
from signlens.training.loop import DivergenceError, TrainingLoop
from signlens.training.onnx_export import export_onnx
from signlens.training.validation import describe_validation_split

log = logging.getLogger("signlens")
CONTACT_SHEET_NAME = "augmented.png"
MIN_VALIDATION_SAMPLES = 10
_CONTACT_SHEET_TILE_COUNT = 32
_QUANTIZATION_IMAGE_COUNT = 48
SamplesByExample = Mapping[Example, DetectionSample]


class DetectorTrainer:
    def __init__(self, settings: DetectorSettings, base_model: Model | None, progress: Progress) -> None:
        select_device(settings.device)  # an unavailable device fails before the data is read
        self._settings = settings
        self._base_model = base_model
        self._progress = progress

    def train(self, dataset: Dataset, report_directory: Path | None = None) -> Model:
        """Also writes a contact sheet of augmented samples, to `report_directory` or to the cache."""
        settings = self._settings
        manifest = self.build_manifest(dataset.labels)
        torch.manual_seed(settings.seed)
        network = build_detector(
            settings.family, settings.network_config, settings.input_size, len(manifest.labels)
        )
        if self._base_model:
            transfer_weights(self._base_model, network, manifest)
        if settings.correct_roboflow_boxes:
            dataset = correct_roboflow_boxes(dataset)
        dataset = add_missing_boxes(dataset, manifest, self._progress)
        with open_sample_store(dataset, manifest, settings.input_size, self._progress) as stored_samples:
            samples = _drop_degenerate_samples(stored_samples, manifest)
            validation_examples, split_kind = self._select_validation_split(samples)
            validation_samples = [samples[example] for example in validation_examples]
            excluded = set(validation_examples)
            train_samples = [samples[example] for example in samples if example not in excluded]
            augmenter = _create_augmenter(train_samples, settings, manifest)
            loop = create_detection_loop(network, settings, augmenter, validation_samples)
            if loop.is_main_process:
                sheet_directory = report_directory or get_cache_directory("sheets")
                _write_contact_sheet(augmenter, manifest, sheet_directory / CONTACT_SHEET_NAME)
            checkpoint_path = self._get_checkpoint_path(samples)
            self._run_loop(loop, checkpoint_path, manifest, train_samples)
            model = self._calibrate_model(
                self._export_model(loop, manifest, train_samples),
                validation_samples,
                describe_validation_split(len(validation_samples), split_kind, dataset),
            )
        if loop.is_main_process:
            checkpoint_path.unlink(missing_ok=True)
        return model

    def build_manifest(self, labels: Sequence[str]) -> Manifest:
        settings = self._settings
        credits = []
        if self._base_model:
            credits = self._base_model.manifest.credits
        elif isinstance(settings, PretrainedDetectorSettings):
            credits = [format_backbone_credit(settings.backbone)]
        changes = {
            "architecture": settings.architecture,
            "config": DetectorConfig(
                input_size=settings.input_size,
                refine_detections=settings.refine_detections,
                network_config=settings.network_config,
            ),
            "threshold": float(CANDIDATE_THRESHOLDS[0]),
            "credits": credits,
        }
        return create_manifest(labels, settings).model_copy(update=changes)

    def _select_validation_split(self, samples: SamplesByExample) -> tuple[list[Example], str]:
        """A detector never trains on this split, so it holds whole signers only if there are many."""
        fraction = self._settings.validation_fraction
        if fraction * len(samples) < MIN_VALIDATION_SAMPLES:
            return [], ""
        fold_count = round(1 / fraction)
        thumbnails = {example: compute_thumbnail(sample.image) for example, sample in samples.items()}
        groupings = [
            grouping
            for grouping in build_groupings(list(samples), thumbnails)
            if grouping.kind != BY_SIGNER or len(grouping.groups) >= fold_count
        ]
        examples, split_kind = select_validation_examples(groupings, self._settings.seed, fold_count)
        return list(examples), split_kind

    def _get_checkpoint_path(self, samples: SamplesByExample) -> Path:
        """The name is a digest of the run's inputs. It omits `device`, so a run can resume on another."""
        data = [(compute_example_digest(example), example.annotations, example.signer) for example in samples]
        settings = self._settings.model_dump(exclude={"device", "use_cuda_graph"})
        digest = hashlib.sha256(
            repr((data, self._settings.architecture, settings, get_process_count())).encode()
        )
        if self._base_model:
            digest.update(self._base_model.assets[DETECTOR_GRAPH].tobytes())
        return get_cache_directory("training") / f"{digest.hexdigest()[:32]}.safetensors"

    def _run_loop(
        self,
        loop: TrainingLoop,
        checkpoint_path: Path,
        manifest: Manifest,
        train_samples: Sequence[DetectionSample],
    ) -> None:
        """If training diverges, save the best weights so far as a model, and name it in the error."""
        if loop.is_main_process:
            processes = f", in {get_process_count()} processes" if get_process_count() > 1 else ""
            log.info(f"training on {loop.device} in {'bf16' if loop.is_bf16 else 'f32'}{processes}")
        try:
            with disable_malloc_trim():
                loop.run_training(checkpoint_path, self._progress)
        except DivergenceError as error:
            message = (
                f"{error}. The usual cause is a high learning rate; rate={self._settings.learning_rate:g}."
            )
            if loop.is_main_process and loop.state.progress.epoch_count:
                recovery_path = checkpoint_path.with_suffix(".signlens")
                self._export_model(loop, manifest, train_samples).save(recovery_path)
                message += f" To continue from the best weights so far, use --init {recovery_path}"
            raise SignlensError(message) from error

    def _export_model(
        self, loop: TrainingLoop, manifest: Manifest, train_samples: Sequence[DetectionSample]
    ) -> Model:
        network = loop.state.best_network.cpu()
        assert isinstance(network, Detector)
        assets = export_assets(network, train_samples)
        history = [
            Epoch(loss=round(epoch["loss"], 5), map50=epoch.get("mAP50"), map50_95=epoch.get("mAP50-95"))
            for epoch in loop.state.progress.history
        ]
        return Model(manifest.model_copy(update={"history": history}), assets)

    def _calibrate_model(self, model: Model, samples: Sequence[DetectionSample], description: str) -> Model:
        """Set the scores and the threshold, from detections on `samples` as `signlens read` makes them."""
        unthresholded = model.manifest.model_copy(update={"threshold": MIN_SCORE})
        recognizer = DetectorRecognizer(unthresholded, model.assets, Runtime(), ReadOptions(actions=True))
        detections = [recognizer.detect_signs(sample.image) for sample in samples]
        scores = [
            Score(measure=metric, value=value, data=f"{description}. They also selected the epoch")
            for metric, value in compute_map_metrics(detections, samples).items()
        ]
        threshold = self._settings.threshold
        if threshold is None:
            threshold = select_score_threshold(detections, samples)
        manifest = model.manifest.model_copy(update={"scores": scores, "threshold": threshold})
        return Model(manifest, model.assets)


def export_assets(network: Detector, train_samples: Sequence[DetectionSample]) -> Assets:
    """`network` is on the CPU. `train_samples` give the activation ranges for quantization."""
    size = network.head.input_size
    example_inputs = {"picture": torch.zeros(1, size, size, 3)}
    graph = export_onnx(DecodedDetector(network), example_inputs, ["boxes", "scores"], dynamic_batch=False)
    subset = train_samples[:: math.ceil(len(train_samples) / _QUANTIZATION_IMAGE_COUNT)]
    images = [letterbox_image(get_full_roi(sample.image), sample.image, size) for sample in subset]
    return {
        DETECTOR_GRAPH: graph,
        ACTIVATION_RANGES: measure_activation_ranges(graph.tobytes(), images),
        **export_state_dict(network),
    }


def _drop_degenerate_samples(samples: SamplesByExample, manifest: Manifest) -> SamplesByExample:
    """Drop images whose boxes are all empty. They still show a sign, so they must not train as background."""
    sign_counts = {example: len(list_sign_annotations(example, manifest)) for example in samples}
    if names := [str(example) for example in samples if len(samples[example].boxes) < sign_counts[example]]:
        log.warning(f"boxes with no area inside the image are ignored: {format_truncated_list(names)}")
    if not any(len(sample.boxes) for sample in samples.values()):
        raise SignlensError("the data has no box with a width and a height")
    return {
        example: sample
        for example, sample in samples.items()
        if len(sample.boxes) or not sign_counts[example]
    }


def _create_augmenter(
    samples: Sequence[DetectionSample], settings: DetectorSettings, manifest: Manifest
) -> DetectionAugmenter:
    flip_sensitive_classes = find_flip_sensitive_classes(samples)
    if flip_sensitive_classes:
        names = ", ".join(manifest.labels[index].name for index in sorted(flip_sensitive_classes))
        log.warning(f"{names} are mirror images of each other, so the model's input must not be mirrored")
    return DetectionAugmenter(samples, settings, flip_sensitive_classes)


def _write_contact_sheet(augmenter: DetectionAugmenter, manifest: Manifest, path: Path) -> None:
    rng = np.random.default_rng(0)
    indices = rng.integers(len(augmenter.samples), size=_CONTACT_SHEET_TILE_COUNT)
    images, targets = augmenter.augment_batch(indices, rng)
    tiles = []
    for index, image in enumerate(images.cpu().numpy()):
        tile = render_tile(image).copy()
        is_in_image = targets.image_indices == index
        names = [manifest.labels[class_index].name for class_index in targets.class_indices[is_in_image]]
        boxes = targets.boxes[is_in_image] * TILE_SIZE / len(image)
        for box, name in zip(boxes.tolist(), names, strict=True):
            draw_box(tile, box, name)
        tiles.append((tile, " ".join(names) or "-"))
    write_photo(path, build_contact_sheet(tiles))
    log.info(f"augmented samples: {path}")
