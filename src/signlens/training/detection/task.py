"""The detectors' training task, and its configuration of the training loop."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from signlens.core.parallel import get_cpu_count, map_in_threads
from signlens.networks.detector import DecodedDetector, Detector
from signlens.training.detection.augmentation import DetectionAugmenter, DetectionBatch
from signlens.training.detection.cpu import optimize_for_cpu
from signlens.training.detection.cuda_graph import GraphedNetwork
from signlens.training.detection.dataset import DetectionSample
from signlens.training.detection.losses import DetectionLoss
from signlens.training.detection.optimizers import build_optimizers
from signlens.training.detection.settings import DetectorSettings
from signlens.training.detection.validation import compute_map_metrics, detect_samples
from signlens.training.devices import get_process_count, get_process_index, has_native_bf16, select_device
from signlens.training.loop import EpochContext, LoopConfig, TrainingLoop

MAX_GRADIENT_NORM = 10
BATCH_NORM_MOMENTUM = 0.03
MIN_BATCHES_PER_VALIDATION = 24
_CORES_PER_LOADER_THREAD = 6  # when the network trains on the same cores


class DetectionTask:
    def __init__(
        self,
        network: Detector,
        settings: DetectorSettings,
        augmenter: DetectionAugmenter,
        validation_samples: Sequence[DetectionSample],
    ) -> None:
        self._settings = settings
        self._augmenter = augmenter
        self._validation_samples = validation_samples
        self._graphed_network: GraphedNetwork | None = None
        self._loss = DetectionLoss(
            network.head,
            settings.box_loss,
            settings.focal_gamma,
            settings.class_gain,
            settings.object_gain,
            settings.label_smoothing,
        )
        self.batches_per_epoch = math.ceil(
            len(augmenter.samples) / (settings.batch_size * get_process_count())
        )

    def iterate_batches(self, epoch: EpochContext) -> Iterator[DetectionBatch]:
        """Yield this process's shard of the epoch, which depends only on the seed and `epoch`."""
        settings, augmenter = self._settings, self._augmenter
        allow_mosaic = epoch.completed_fraction < 1 - settings.no_mosaic_fraction
        augmenter.move_to_device(epoch.device)
        sample_count = len(augmenter.samples)
        batch_size = min(settings.batch_size, max(2, sample_count))  # batch norm needs two samples
        permutation = np.random.default_rng([settings.seed, epoch.index]).permutation(sample_count)
        shards = np.resize(permutation, (self.batches_per_epoch, get_process_count(), batch_size))
        process_index = get_process_index()

        def load_batch(batch_index: int) -> DetectionBatch:
            rng = np.random.default_rng([settings.seed, epoch.index, process_index + 1, batch_index])
            return augmenter.augment_batch(shards[batch_index, process_index], rng, allow_mosaic)

        if augmenter.device.type != "cpu":
            return map(load_batch, range(self.batches_per_epoch))
        cores_per_thread = _CORES_PER_LOADER_THREAD if epoch.device.type == "cpu" else get_process_count()
        thread_count = max(1, get_cpu_count() // cores_per_thread)
        return map_in_threads(load_batch, range(self.batches_per_epoch), thread_count)

    def compute_losses(self, network: nn.Module, batch: DetectionBatch) -> dict[str, Tensor]:
        images, targets = batch
        # DistributedDataParallel averages gradients in hooks, which a replayed graph would skip.
        if self._settings.use_cuda_graph and images.is_cuda and get_process_count() == 1:
            self._graphed_network = self._graphed_network or GraphedNetwork(network, images)
            predictions = self._graphed_network(images)
        else:
            predictions = network(images.float())
        with torch.autocast(images.device.type, enabled=False):
            return self._loss(predictions.float(), targets)

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        assert isinstance(network, Detector)
        samples = self._validation_samples
        detections = list(detect_samples(DecodedDetector(network), samples, self._settings.input_size))
        return compute_map_metrics(detections, samples)


def create_detection_loop(
    network: Detector,
    settings: DetectorSettings,
    augmenter: DetectionAugmenter,
    validation_samples: Sequence[DetectionSample],
) -> TrainingLoop:
    device = select_device(settings.device)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    task = DetectionTask(network, settings, augmenter, validation_samples)
    global_batch_size = settings.batch_size * get_process_count()
    epochs = settings.epochs
    if epochs is None and settings.max_minutes is None:
        epochs = int(np.clip(settings.default_image_count / len(augmenter.samples), 10, 300))
    config = LoopConfig(
        batches_per_epoch=task.batches_per_epoch,
        epochs=epochs,
        max_minutes=settings.max_minutes,
        device=settings.device,
        precision=settings.precision,
        seed=settings.seed,
        schedule=settings.schedule,
        warmup_fraction=settings.warmup_fraction,
        ema_fraction=settings.ema_fraction,
        max_gradient_norm=MAX_GRADIENT_NORM,
        batches_per_step=max(1, round(settings.effective_batch_size / global_batch_size)),
        loss_scale=global_batch_size,
        batch_norm_momentum=BATCH_NORM_MOMENTUM,
        validation_interval=math.ceil(MIN_BATCHES_PER_VALIDATION / task.batches_per_epoch),
        early_stopping_epochs=settings.early_stopping_epochs,
    )
    muon_dtype = torch.bfloat16 if has_native_bf16(device) else torch.float32
    loop = TrainingLoop(network, build_optimizers(network, settings, muon_dtype), task, config)
    if device.type == "cpu":
        optimize_for_cpu(
            network
        )  # after the loop has copied the network, so that the export has plain layers
    return loop
