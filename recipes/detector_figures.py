"""Measure the detectors' figures in docs/accuracy.md: python -m recipes.detector_figures [SECTION]...

Trained models are cached, so a repeated section only evaluates. Delete the cached model to train again.
"""

from functools import partial
from pathlib import Path

import safetensors.torch

import signlens
from recipes.data import DATA
from recipes.doc_tables import update_table
from recipes.figures import run_sections
from recipes.papers import detectors
from recipes.papers.archives import LETTERS
from recipes.papers.experiments import DETECTOR_RUNS
from signlens.core.cache import get_cache_directory
from signlens.core.parallel import ignore_progress
from signlens.datasets import Data, Dataset, read_dataset
from signlens.datasets.duplicates import compute_thumbnail
from signlens.datasets.splits import build_groupings, select_validation_examples
from signlens.media import open_photo
from signlens.training.detection.trainer import DetectorTrainer, export_assets

LETTERS_DIRECTORY = DATA / "asl-letters-yolo"


def get_model_path(name: str) -> Path:
    return get_cache_directory("figures") / f"{name}.signlens"


def load_or_train_model(name: str, data: Data, settings: dict[str, object]) -> signlens.Model:
    path = get_model_path(name)
    if not path.exists():
        signlens.train(data, name=name, **settings).save(path)
    return signlens.load(path)


def format_settings(settings: dict[str, object]) -> str:
    """Format `settings` as `--set` pairs, with a model's path shortened to its name."""
    pairs = [f"{key}={value.stem if isinstance(value, Path) else value}" for key, value in settings.items()]
    return f"`{' '.join(pairs).lower()}`"


def load_letters(extra_stride: int | None) -> Dataset:
    """Return `asl-letters-yolo`, with every `extra_stride`th image of A to Z from `asl-letters-more`."""
    examples = read_dataset(LETTERS_DIRECTORY).examples
    if extra_stride is None:
        return Dataset(examples)
    extra_examples = read_dataset(DATA / "asl-letters-more").examples
    return Dataset(
        examples + [example for example in extra_examples if len(example.label) == 1][::extra_stride]
    )


def measure_letters(name: str, extra_stride: int | None, **settings: object) -> None:
    model = load_or_train_model(name, load_letters(extra_stride), settings)
    record_letter_scores(name, model, settings)


def measure_gpu_run(name: str) -> None:
    """Score a run of recipes.papers as a model, on the original photos."""
    run = DETECTOR_RUNS[name]
    if not detectors.get_weights_path(run).exists():
        detectors.run_detector(run, "auto")
    network = detectors.build_network(run)
    network.load_state_dict(safetensors.torch.load_file(detectors.get_weights_path(run)))
    manifest = DetectorTrainer(detectors.build_run_settings(run), None, ignore_progress).build_manifest(
        LETTERS
    )
    model = signlens.Model(manifest, export_assets(network, detectors.load_samples("letters", "train")))
    record_letter_scores(name, model, {"arch": run.arch, **run.settings})


def record_letter_scores(name: str, model: signlens.Model, settings: dict[str, object]) -> None:
    same_signer = signlens.evaluate(model, LETTERS_DIRECTORY, split="valid+test")
    unseen_signers = signlens.evaluate(model, DATA / "asl-letters-strangers")
    header = ["Section", "Settings", "mAP50", "mAP50-95", "Accuracy on unseen signers"]
    scores = [f"{same_signer.map50:.3f}", f"{same_signer.map50_95:.3f}", f"{unseen_signers.accuracy:.1%}"]
    update_table("accuracy.md", "detectors", header, [[f"`{name}`", format_settings(settings), *scores]])


def measure_two_hands(name: str, **overrides: object) -> None:
    examples = read_dataset(DATA / "bengali-two-hands-voc").examples
    thumbnails = {example: compute_thumbnail(open_photo(example.path).image) for example in examples}
    validation_examples, _ = select_validation_examples(build_groupings(examples, thumbnails), seed=0)
    train_examples = [example for example in examples if example not in validation_examples]
    settings = {"arch": "detector", "cutout": 0, "epochs": 100} | overrides
    model = load_or_train_model(name, Dataset(train_examples), settings)
    scores = signlens.evaluate(model, Dataset(validation_examples))
    row = [f"`{name}`", format_settings(settings), f"{scores.map50:.3f}"]
    update_table("accuracy.md", "two-hand-detectors", ["Section", "Settings", "mAP50"], [row])


SECTIONS = {
    "detector": partial(
        measure_letters, "detector", None, arch="detector", cutout=0, minutes=19.5, invert=0, tighten=False
    ),
    "more-signers": partial(measure_letters, "more-signers", 1, arch="detector", cutout=0, minutes=19.3),
    **{name: partial(measure_gpu_run, name) for name in DETECTOR_RUNS},
    "two-hands": partial(measure_two_hands, "two-hands"),
    "two-hands-transfer": partial(
        measure_two_hands,
        "two-hands-transfer",
        init=get_model_path("more-signers"),
        rotation=90,
        validation=0,
    ),
    "yolov5s-cbam": partial(measure_letters, "yolov5s-cbam", 2, arch="yolov5s-cbam", epochs=30),
    "slr-yolo": partial(measure_letters, "slr-yolo", 1, arch="slr-yolo", epochs=22),
    "yolov4-csp-transformer": partial(
        measure_letters,
        "yolov4-csp-transformer",
        2,
        arch="yolov4-csp-transformer",
        epochs=25,
        size=96,
        mosaic=0.25,
        invert=0,
        csp_first_stage=False,
        neck_width=1,
        neck_depth=1,
    ),
}

if __name__ == "__main__":
    run_sections(SECTIONS)
