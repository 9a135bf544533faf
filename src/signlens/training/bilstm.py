"""Training of `vgg16-bilstm` and `cnn-bilstm`: a BiLSTM on a frozen backbone's frame features."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from signlens.core.arrays import Floats, Ints, RgbImage
from signlens.core.errors import SignlensError
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets
from signlens.core.parallel import Progress, map_collecting_errors
from signlens.datasets.dataset import Dataset, Example, raise_errors
from signlens.datasets.duplicates import compute_thumbnail
from signlens.datasets.feature_cache import Arrays, compute_example_digest, load_or_compute
from signlens.datasets.opening import iterate_sign_frames, open_example
from signlens.datasets.splits import build_groupings, select_validation_examples
from signlens.media import Video
from signlens.model import Model
from signlens.networks.backbones import FrameEncoder
from signlens.networks.bilstm import BiLstm
from signlens.reader import Reader
from signlens.recognizers import bilstm
from signlens.recognizers.bilstm import (
    LOOKAHEAD_FRAMES,
    SEQUENCE_LENGTH,
    BiLstmConfig,
    sample_frame_indices,
)
from signlens.runtime import Runtime
from signlens.training.bilstm_spotting import (
    Calibration,
    LabeledSequence,
    apply_background_penalty,
    calibrate_spotting,
    compute_min_motions,
)
from signlens.training.classification import ClassificationBatch, ClassificationTask, train_classifier
from signlens.training.devices import move_batch, select_device
from signlens.training.labels import create_manifest, format_backbone_credit
from signlens.training.loop import LoopConfig
from signlens.training.onnx_export import export_onnx
from signlens.training.settings import BiLstmSettings
from signlens.training.validation import build_validation_scores

SIDE_CROP_FRACTION = 0.15  # of the frame's width is cut from a side; the paper gives no value
_BACKBONE_BATCH_SIZE = 64
_MAX_STATISTICS_SAMPLES = 300
_IndexedClip = tuple[Ints, int]
"""Indices into all the training frames, and a class index."""


class BiLstmTrainer:
    def __init__(self, settings: BiLstmSettings, progress: Progress) -> None:
        self._settings = settings
        self._progress = progress
        self._device = select_device(settings.device)
        self._rng = np.random.default_rng(settings.seed)
        torch.manual_seed(settings.seed)

    def train(self, dataset: Dataset) -> Model:
        """Calibrate and score on a validation split, then train again from scratch on every clip."""
        settings = self._settings
        manifest = self.build_manifest(dataset)
        arrays = self.extract_features(dataset)
        thumbnails = {example: arrays[example]["thumbnail"] for example in arrays}
        validation_examples, split_kind = select_validation_examples(
            build_groupings(list(arrays), thumbnails), settings.seed
        )

        def list_sequences(examples: Iterable[Example], views: slice = slice(None)) -> list[LabeledSequence]:
            return [
                (features, manifest.get_class_index(example.label))
                for example in examples
                for features in arrays[example]["features"][views]
            ]

        def create_model(assets: Assets, calibration: Calibration) -> Model:
            threshold = calibration.threshold if settings.threshold is None else settings.threshold
            return Model(
                manifest.model_copy(update={"threshold": threshold}),
                apply_background_penalty(assets, calibration.background_penalty)
                | {bilstm.BACKBONE_GRAPH: self._backbone_graph},
            )

        calibration = Calibration()
        if validation_examples:
            train_examples = [example for example in arrays if example not in validation_examples]
            assets = self.fit(list_sequences(train_examples), len(manifest.labels))
            calibration = calibrate_spotting(
                assets, manifest.labels, list_sequences(validation_examples, slice(1))
            )
            reader = Reader(create_model(assets, calibration), actions=True)
            is_correct = [_is_read_correctly(reader, manifest, example) for example in validation_examples]
            scores = [
                score.model_copy(update={"data": f"{score.data}. They also calibrated the model"})
                for score in build_validation_scores(is_correct, split_kind, dataset)
            ]
            manifest = manifest.model_copy(update={"scores": scores})
        return create_model(self.fit(list_sequences(arrays), len(manifest.labels)), calibration)

    def _load_backbone(self) -> FrameEncoder:
        return FrameEncoder(self._settings.backbone, self._settings.global_pooling).eval()

    @cached_property
    def _backbone_graph(self) -> np.ndarray:
        size = self._settings.input_size
        inputs = {"image": torch.zeros(1, size, size, 3)}
        return export_onnx(self._load_backbone(), inputs, ["features"], dynamic_batch=False)

    def build_manifest(self, dataset: Dataset) -> Manifest:
        settings = self._settings
        manifest = create_manifest(dataset.labels, settings)
        changes = {
            "architecture": settings.architecture,
            "config": BiLstmConfig(input_size=settings.input_size),
            "credits": [format_backbone_credit(settings.backbone)],
            "labels": [label.model_copy(update={"training_source": "clips"}) for label in manifest.labels],
        }
        return manifest.model_copy(update=changes)

    def create_clip_encoder(self) -> Callable[[Iterable[RgbImage]], Floats]:
        """Return a function from a clip's frames to float16 features (views, frames, feature_count).

        The views are the full frame and, with `side_crops`, its crops on the right, the left and both sides.
        """
        settings = self._settings
        if self._device.type == "cpu":
            session = Runtime(optimize_throughput=True).create_session(self._backbone_graph.tobytes())

            def encode_images(images: np.ndarray) -> Floats:
                return np.array(
                    [bilstm.run_backbone(session, image[None].astype(np.float32)) for image in images]
                )
        else:
            backbone = self._load_backbone().to(self._device)

            def encode_images(images: np.ndarray) -> Floats:
                with torch.no_grad(), torch.autocast(self._device.type, torch.float16):
                    batches = torch.split(torch.from_numpy(images).to(self._device), _BACKBONE_BATCH_SIZE)
                    return torch.cat([backbone(batch.float()) for batch in batches]).cpu().numpy()

        def list_views(image: RgbImage) -> list[RgbImage]:
            width = image.shape[1]
            margin = int(SIDE_CROP_FRACTION * width)
            columns = [(0, width), (0, width - margin), (margin, width), (margin, width - margin)]
            views = [image[:, start:end] for start, end in columns[: None if settings.side_crops else 1]]
            return [bilstm.resize_frame(view, settings.input_size) for view in views]

        def encode_clip(frames: Iterable[RgbImage]) -> Floats:
            views = np.stack([list_views(image) for image in frames], axis=1)
            return encode_images(np.concatenate(views)).reshape(*views.shape[:2], -1).astype(np.float16)

        return encode_clip

    def extract_features(self, dataset: Dataset) -> dict[Example, Arrays]:
        """Return each clip's `thumbnail`, and its `features` from `create_clip_encoder`."""
        settings = self._settings
        encode_clip = self.create_clip_encoder()
        flags = f"{settings.global_pooling:d}{settings.side_crops:d}"
        cache_name = f"frames-2-{settings.backbone}-{settings.input_size}-{flags}"

        def compute_clip_features(example: Example) -> Arrays:
            arrays: Arrays = {}

            def iterate_images(video: Video) -> Iterator[RgbImage]:
                previous_timestamp = -math.inf
                for frame in iterate_sign_frames(video, example):
                    if bilstm.is_frame_due(frame.timestamp, previous_timestamp):
                        previous_timestamp = frame.timestamp
                        yield frame.image
                arrays["thumbnail"] = compute_thumbnail(frame.image)

            with open_example(example) as video:
                if not isinstance(video, Video):
                    raise SignlensError(f"{example}: {settings.architecture} trains on videos only")
                arrays["features"] = encode_clip(iterate_images(video))
            return arrays

        def load_clip_features(example: Example) -> Arrays:
            digest = compute_example_digest(example)
            return load_or_compute(cache_name, digest, lambda: compute_clip_features(example))

        errors = list(dataset.errors)
        arrays = map_collecting_errors(
            load_clip_features, dataset.examples, errors, self._progress, "Extracting frame features"
        )
        raise_errors(errors)
        return arrays

    def fit(self, sequences: Sequence[LabeledSequence], label_count: int) -> Assets:
        """Train a new BiLSTM, and return the assets of a `BiLstmClassifier`."""
        settings = self._settings
        subset = sequences[:: 1 + len(sequences) // _MAX_STATISTICS_SAMPLES]
        middle_frames = np.array([features[len(features) // 2] for features, _ in subset], np.float32)
        mean = middle_frames.mean(axis=0)
        std = float(np.sqrt(middle_frames.var(axis=0).mean())) + 1e-3
        network = BiLstm(len(mean), settings.hidden_size, label_count + 1, settings.dropout)
        batches = self._iterate_batches(sequences, label_count, mean, std)
        config = LoopConfig(
            batches_per_epoch=math.ceil(settings.epochs * len(sequences) / settings.batch_size),
            device=settings.device,
            seed=settings.seed,
            schedule="constant",
            warmup_fraction=0,
            max_gradient_norm=settings.max_gradient_norm,
        )
        train_classifier(
            network,
            torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True),
            ClassificationTask(batches, label_smoothing=0),
            config,
            lambda completed: self._progress("Training", completed, 1),
        )
        assets = network.to_assets(mean, std)
        return assets | {"bilstm.min_motions": compute_min_motions(assets, sequences, label_count)}

    def _iterate_batches(
        self, sequences: Sequence[LabeledSequence], background_index: int, mean: Floats, std: float
    ) -> Iterator[ClassificationBatch]:
        """All frames stay on the device, so that only their indices are copied for each batch."""
        frames = torch.from_numpy(np.concatenate([features for features, _ in sequences])).to(self._device)
        frame_mean = torch.from_numpy(mean).to(self._device)
        ends = np.cumsum([len(features) for features, _ in sequences])
        clips = list(
            zip(np.split(np.arange(len(frames)), ends[:-1]), (index for _, index in sequences), strict=True)
        )
        while True:
            samples = [
                self._sample_sequence(clips, background_index) for _ in range(self._settings.batch_size)
            ]
            frame_indices, class_indices = map(np.array, zip(*samples, strict=True))
            yield (frames[move_batch(frame_indices, self._device)] - frame_mean) / std, class_indices

    def _sample_sequence(self, clips: Sequence[_IndexedClip], background_index: int) -> _IndexedClip:
        """Sample a whole clip, as in the paper, or with `sliding_window_sampling` a window of a stream."""
        rng = self._rng
        clip_index, previous_clip_index = rng.integers(len(clips), size=2)
        frames, class_index = clips[clip_index]
        if not self._settings.sliding_window_sampling or rng.random() < 0.5:
            return frames[sample_frame_indices(len(frames))], class_index
        # Beyond the clip's ends its first or last frame repeats, and such a still window is background.
        end_index = rng.integers(-LOOKAHEAD_FRAMES, len(frames) + 2 * LOOKAHEAD_FRAMES + 1)
        positions = np.arange(end_index - SEQUENCE_LENGTH, end_index) + 1
        window = frames[positions.clip(0, len(frames) - 1)]
        if end_index > LOOKAHEAD_FRAMES and rng.random() < 0.4:
            previous_frames, _ = clips[previous_clip_index]
            is_before_clip = positions < 0
            window[is_before_clip] = previous_frames[positions[is_before_clip].clip(-len(previous_frames))]
        is_in_clip = 0 < end_index - LOOKAHEAD_FRAMES < len(frames)
        return window, class_index if is_in_clip else background_index


def _is_read_correctly(reader: Reader, manifest: Manifest, example: Example) -> bool:
    """Return whether `reader` writes exactly the example's label, or nothing for a background example."""
    with open_example(example) as media:
        reading = reader.read_media(media, str(example))
    is_background = manifest.get_class_index(example.label) == len(manifest.labels)
    return [sign.label for sign in reading.signs] == ([] if is_background else [example.label])
