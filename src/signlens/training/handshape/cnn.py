"""Fine-tuning of a small pretrained CNN on hand crops."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator

from signlens.core.arrays import Ints, RgbImage
from signlens.core.parallel import map_in_threads
from signlens.core.roi import RotatedRoi
from signlens.datasets.crop_augmentation import apply_photometric_noise
from signlens.media import open_photo
from signlens.networks.backbones import ImageClassifier
from signlens.recognizers.crops import CROP_SIZE, compute_crop_roi
from signlens.training.classification import ClassificationBatch, ClassificationTask, train_classifier
from signlens.training.instances import LabeledInstance
from signlens.training.loop import LoopConfig
from signlens.training.onnx_export import export_onnx

LEARNING_RATE = 7e-4
WEIGHT_DECAY = 0.05
_CONTEXT_SCALE = 1.3  # crops are cached with a margin, which rotation and translation move into view
_PADDED_CROP_SIZE = round(_CONTEXT_SCALE * CROP_SIZE)


class CropTrainer:
    """Each call of `fit` continues from the weights of the previous call."""

    def __init__(
        self, backbone: str, label_names: Sequence[str], batch_size: int, rng: Generator, device: str = "auto"
    ) -> None:
        self._seed = int(rng.integers(2**31))
        torch.manual_seed(self._seed)
        self._network = ImageClassifier(backbone, len(label_names)).to(memory_format=torch.channels_last)
        self._label_names = list(label_names)
        self._batch_size = batch_size
        self._rng = rng
        self._device = device

    def fit(
        self, instances: Sequence[LabeledInstance], epochs: float, on_progress: Callable[[float], None]
    ) -> np.ndarray:
        """Train, and return the ONNX graph from `image` (1, CROP_SIZE, CROP_SIZE, 3) to `logits`."""
        signs = [instance for instance in instances if instance.label in self._label_names]
        crops = list(map_in_threads(_load_padded_crop, signs))
        class_indices = np.array([self._label_names.index(sign.label) for sign in signs])
        step_count = math.ceil(epochs * len(signs) / self._batch_size)
        train_classifier(
            self._network,
            torch.optim.AdamW(
                self._network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
            ),
            ClassificationTask(self._iterate_batches(crops, class_indices, step_count)),
            LoopConfig(batches_per_epoch=step_count, device=self._device, seed=self._seed),
            on_progress,
        )
        example_inputs = {"image": torch.zeros(1, CROP_SIZE, CROP_SIZE, 3)}
        return export_onnx(self._network, example_inputs, ["logits"], dynamic_batch=False)

    def _iterate_batches(
        self, crops: Sequence[RgbImage], class_indices: Ints, step_count: int
    ) -> Iterator[ClassificationBatch]:
        sample_count = step_count * self._batch_size
        permutations = [
            self._rng.permutation(len(crops)) for _ in range(math.ceil(sample_count / len(crops)))
        ]
        for indices in np.concatenate(permutations)[:sample_count].reshape(step_count, -1):
            yield np.array([self._augment_crop(crops[index]) for index in indices]), class_indices[indices]

    def _augment_crop(self, padded_crop: RgbImage) -> RgbImage:
        rng = self._rng
        x, y = rng.normal(_PADDED_CROP_SIZE / 2, 0.04 * CROP_SIZE, 2)
        roi = RotatedRoi(x, y, CROP_SIZE * rng.lognormal(0, 0.1), rng.normal(0, 0.15), rng.random() < 0.15)
        crop = roi.crop_image(padded_crop, CROP_SIZE)
        return apply_photometric_noise(crop, rng) if rng.random() < 0.6 else crop


def _load_padded_crop(instance: LabeledInstance) -> RgbImage:
    roi = compute_crop_roi(instance.hands)
    padded_roi = replace(roi, size=_CONTEXT_SCALE * roi.size)
    return padded_roi.crop_image(open_photo(instance.example.path).image, _PADDED_CROP_SIZE)
