"""Trains and scores one run of a detector."""

import functools
import gc
import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from recipes.papers.archives import DIGITS, LETTERS, load_photos
from recipes.papers.experiments import COMMON_SETTINGS, Run
from recipes.papers.pasting import paste_hands
from signlens.core.cache import get_cache_directory
from signlens.core.files import write_atomically
from signlens.evaluation.robustness import CORRUPTIONS
from signlens.networks.detector import DecodedDetector, Detector, build_detector
from signlens.training.detection.augmentation import DetectionAugmenter
from signlens.training.detection.dataset import DetectionSample
from signlens.training.detection.settings import DetectorSettings
from signlens.training.detection.task import create_detection_loop
from signlens.training.detection.validation import compute_map_metrics, detect_samples
from signlens.training.train import build_settings

CURVE_POINT_COUNT = 4


def get_weights_path(run: Run) -> Path:
    digest = hashlib.sha256(run.key.encode()).hexdigest()[:16]
    return get_cache_directory("papers") / f"{run.arch}-{digest}.safetensors"


def build_run_settings(run: Run, **overrides: object) -> DetectorSettings:
    return build_settings(run.arch, {**COMMON_SETTINGS, **run.settings, "seed": run.seed, **overrides})


def build_network(run: Run) -> Detector:
    settings = build_run_settings(run)
    labels = DIGITS if run.dataset == "digits" else LETTERS
    return build_detector(settings.family, settings.network_config, settings.input_size, len(labels))


@functools.cache
def load_samples(dataset: str, split: str) -> list[DetectionSample]:
    photos = load_photos(dataset.removeprefix("extended-"))
    photos = [photo for photo in photos if photo.split == split]
    samples = [photo.sample for photo in photos]
    if dataset == "extended-letters" and split == "train":
        taught_photos = [
            replace(
                photo,
                sample=replace(photo.sample, class_indices=np.array([LETTERS.index(photo.teacher_label)])),
            )
            for photo in load_photos("digits")
            if photo.teacher_label in LETTERS
        ]
        samples += [photo.sample for photo in taught_photos]
        samples += paste_hands(photos + taught_photos, photos, np.random.default_rng(0))
    return samples


def run_detector(run: Run, device: str) -> dict[str, object]:
    """Return the scores of the final weights. No held-out image selects an epoch."""
    gc.collect()  # the previous run of this process may still hold device memory
    start_time = time.monotonic()
    samples = load_samples(run.dataset, "train")
    epochs = max(1, round(run.step_count * build_run_settings(run).batch_size / len(samples)))
    settings = build_run_settings(run, epochs=epochs, device=device)
    torch.manual_seed(run.seed)
    network = build_network(run)
    if run.base:
        weights = safetensors.torch.load_file(get_weights_path(run.base))
        weights = {name: weights[name] for name in weights if name.startswith(run.transferred_prefix)}
        network.load_state_dict(weights, strict=False)
    loop = create_detection_loop(network, settings, DetectionAugmenter(samples, settings), [])
    is_long_run = run.base is None and run.dataset != "digits"
    test_samples = load_samples(run.dataset, "test")
    unseen_samples = [] if run.dataset == "digits" else load_samples(run.dataset, "strangers")
    curve: list[float] = []

    def record_curve(stage: str, completed: float, total: float | None) -> None:
        if is_long_run and (len(curve) + 1) / CURVE_POINT_COUNT <= completed < 1:
            curve.append(_score_samples(loop.state.ema_network, test_samples + unseen_samples)["mAP50"])

    loop.run_training(progress=record_curve)
    trained_network = loop.state.ema_network
    if is_long_run:
        with write_atomically(get_weights_path(run)) as path:
            state_dict = trained_network.state_dict()
            safetensors.torch.save_file(
                {name: state_dict[name].cpu().contiguous() for name in state_dict}, path
            )
    held_out_samples = test_samples + unseen_samples
    return _score_samples(trained_network, held_out_samples) | {
        "occluded": _score_samples(trained_network, _occlude_signs(held_out_samples))["accuracy"],
        "curve": curve,
        "steps": loop.state.progress.step_count,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "seconds": round(time.monotonic() - start_time),
    }


def _score_samples(network: Detector, samples: Sequence[DetectionSample]) -> dict[str, float]:
    """The accuracy is of the label with the highest score in each image."""
    detections = list(detect_samples(DecodedDetector(network), samples, network.head.input_size))
    is_correct = [
        bool(image_detections) and image_detections[0].scores.argmax() == sample.class_indices[0]
        for image_detections, sample in zip(detections, samples, strict=True)
    ]
    return compute_map_metrics(detections, samples) | {"accuracy": round(float(np.mean(is_correct)), 4)}


def _occlude_signs(samples: Sequence[DetectionSample]) -> list[DetectionSample]:
    rng = np.random.default_rng(0)
    return [
        replace(sample, image=CORRUPTIONS["occlusion"](sample.image, tuple(sample.boxes[0]), rng))
        for sample in samples
    ]
