"""The VGG16-BiLSTM paper's experiment under three splits, and sign spotting on unseen signers."""

import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from recipes.papers.archives import FOLD_COUNT, Clip, load_clips
from signlens.core.arrays import Floats
from signlens.core.manifest import Label
from signlens.core.parallel import ignore_progress
from signlens.evaluation.metrics import compute_error_rate
from signlens.recognizers.bilstm import SEQUENCE_LENGTH, BiLstmClassifier
from signlens.training.bilstm import BiLstmTrainer
from signlens.training.bilstm_spotting import (
    LabeledSequence,
    apply_background_penalty,
    calibrate_spotting,
    spot_signs,
)
from signlens.training.train import build_settings

PAPER_COPY_FRACTION = (600 - 520) / 520
"""The cropped copies that the paper adds to its emergency clips."""
CPU_VARIANT = "cnn-bilstm size=96 crops=false"
_HELD_FRAME_COUNT = 3


class Experiment:
    """`index` is the seed, and the fold that a split by signer holds out."""

    def __init__(self, arch: str, index: int, settings: Mapping[str, object]) -> None:
        self._arch = arch
        self._settings = {"seed": index, **settings}
        self._rng = np.random.default_rng(index)
        self._clips = load_clips()
        self._names = sorted({clip.label for clip in self._clips})
        self._labels = [Label(name=name) for name in self._names]
        encode_clip = self._create_trainer().create_clip_encoder()
        self._features = {clip: encode_clip(clip.frames) for clip in self._clips}
        self._train_clips = [clip for clip in self._clips if clip.fold != index]
        self._test_sequences = self._list_views(
            [clip for clip in self._clips if clip.fold == index], slice(1)
        )

    def measure_splits(self) -> dict[str, float]:
        """Return the top-1 accuracy under each split, with whole clips as in the paper."""
        return {
            "paper": self._measure_accuracy(*self._halve_sequences(self._list_paper_sequences())),
            "views": self._measure_accuracy(*self._halve_sequences(self._list_views(self._clips))),
            "signer": self._measure_accuracy(self._list_views(self._train_clips), self._test_sequences),
        }

    def measure_paper_size(self) -> dict[str, float]:
        return {
            "paper": self._measure_accuracy(*self._halve_sequences(self._list_paper_sequences()), units=2000)
        }

    def measure_spotting(self) -> dict[str, object]:
        """Calibrate as `train` does: on about a fifth of the training signers, before training on all."""
        trainer, label_count = self._create_trainer(), len(self._labels)
        count = 4 * len(self._train_clips) // 5  # the clips are in order of signer
        assets = trainer.fit(self._list_views(self._train_clips[:count]), label_count)
        calibration = calibrate_spotting(
            assets, self._labels, self._list_views(self._train_clips[count:], slice(1))
        )
        assets = trainer.fit(self._list_views(self._train_clips), label_count)
        classifier = BiLstmClassifier(apply_background_penalty(assets, calibration.background_penalty))
        del assets["bilstm.min_motions"]
        return {
            "calibration": calibration,
            "top1": _compute_accuracy(classifier, self._test_sequences),
            "calibrated": self._score_streams(classifier, calibration.threshold),
            "uncalibrated": self._score_streams(BiLstmClassifier(assets), 0.5),
        }

    def _score_streams(self, classifier: BiLstmClassifier, threshold: float) -> dict[str, float | None]:
        def read_words(features: Floats) -> list[str]:
            return [
                self._names[sign.label_index]
                for sign in spot_signs(classifier, self._labels, features, threshold)
            ]

        def measure_error_rate(streams: Sequence[Sequence[LabeledSequence]]) -> float | None:
            return compute_error_rate(
                (
                    [self._names[index] for _, index in stream],
                    read_words(np.concatenate([clip for clip, _ in stream])),
                )
                for stream in streams
            )

        sequences = self._test_sequences
        shuffled = [sequences[index] for index in np.random.default_rng(0).permutation(len(sequences))]
        without_repeats = [
            next(group) for _, group in itertools.groupby(shuffled, lambda sequence: sequence[1])
        ]
        held_indices = np.arange(SEQUENCE_LENGTH) % _HELD_FRAME_COUNT
        return {
            "clips": measure_error_rate([[sequence] for sequence in sequences]),
            "joined": measure_error_rate([without_repeats]),
            "held": statistics.mean(bool(read_words(features[held_indices])) for features, _ in sequences),
        }

    def _create_trainer(self, **overrides: object) -> BiLstmTrainer:
        settings = build_settings(self._arch, self._settings | overrides)
        return BiLstmTrainer(settings, ignore_progress)

    def _list_views(self, clips: Sequence[Clip], views: slice = slice(None)) -> list[LabeledSequence]:
        return [
            (view, self._names.index(clip.label)) for clip in clips for view in self._features[clip][views]
        ]

    def _list_paper_sequences(self) -> list[LabeledSequence]:
        crops = self._list_views(self._clips, slice(1, None))
        indices = self._rng.choice(len(crops), round(PAPER_COPY_FRACTION * len(self._clips)), replace=False)
        return self._list_views(self._clips, slice(1)) + [crops[index] for index in indices]

    def _halve_sequences(self, sequences: Sequence[LabeledSequence]) -> list[list[LabeledSequence]]:
        """Return two random halves, each with half of every class."""
        shuffled = [sequences[index] for index in self._rng.permutation(len(sequences))]
        shuffled.sort(key=lambda sequence: sequence[1])
        return [shuffled[::2], shuffled[1::2]]

    def _measure_accuracy(
        self,
        train_sequences: Sequence[LabeledSequence],
        test_sequences: Sequence[LabeledSequence],
        **overrides: object,
    ) -> float:
        assets = self._create_trainer(spotting=False, **overrides).fit(train_sequences, len(self._labels))
        return _compute_accuracy(BiLstmClassifier(assets), test_sequences)


def _compute_accuracy(classifier: BiLstmClassifier, sequences: Sequence[LabeledSequence]) -> float:
    return statistics.mean(
        int(classifier.classify_clip(classifier.project_features(features)).argmax()) == class_index
        for features, class_index in sequences
    )


def _run_experiment(variant: str, index: int, names: Sequence[str], device: str) -> dict[str, object]:
    """`variant` is an architecture, followed by any `--set` pairs."""
    arch, *pairs = variant.split()
    experiment = Experiment(arch, index, dict(pair.split("=") for pair in pairs) | {"device": device})
    return {name: getattr(experiment, f"measure_{name}")() for name in names}


EXPERIMENTS: dict[str, Callable[[str], dict[str, object]]] = {
    f"{variant}: {' '.join(names)} {index}": partial(_run_experiment, variant, index, names)
    for variant, names, run_count in [
        ("vgg16-bilstm", ["splits", "spotting"], FOLD_COUNT),
        ("vgg16-bilstm", ["paper_size"], 1),
        ("cnn-bilstm", ["spotting"], FOLD_COUNT),
        (CPU_VARIANT, ["spotting"], 1),
    ]
    for index in range(run_count)
}
"""Each takes the device."""
