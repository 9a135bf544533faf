"""Cross-validates several architectures or settings on the same folds."""

import hashlib
import itertools
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from signlens.core.arrays import Floats
from signlens.core.cache import get_cache_directory
from signlens.core.errors import SettingError, SignlensError
from signlens.core.files import read_text, write_text
from signlens.core.parallel import Progress, ignore_progress, map_collecting_errors, map_parallel
from signlens.datasets import Data, Dataset, Example, read_dataset
from signlens.datasets.dataset import raise_errors
from signlens.datasets.duplicates import compute_thumbnail
from signlens.datasets.feature_cache import compute_example_digest
from signlens.datasets.opening import open_example
from signlens.datasets.pose_extraction import extract_example_poses
from signlens.datasets.splits import BY_SIGNER, assign_folds, build_groupings
from signlens.evaluation.robustness import measure_robustness
from signlens.evaluation.runs import Comparison, Run
from signlens.evaluation.scoring import score_examples
from signlens.media import Photo
from signlens.training.train import ARCHITECTURES, build_settings, select_training_split, train_model

DEFAULT_FOLD_COUNT = 10


@dataclass(frozen=True)
class Variant:
    name: str
    arch: str
    settings: Mapping[str, str] = field(default_factory=dict)
    """By `--set` key."""
    init: Path | None = None

    def get_run_key(self, fold: int, seed: int) -> str:
        """Return the key of a run in the JSON file of cached runs."""
        parts = [self.arch, *(f"{name}={value}" for name, value in sorted(self.settings.items()))]
        if self.init:
            parts.append(f"from {self.init.stem}")
        return " ".join([*parts, f"fold {fold} seed {seed}"])


class _Trial(NamedTuple):
    variant: Variant
    fold: int
    seed: int

    def __str__(self) -> str:
        return f"fold {self.fold + 1} of {self.variant.name}"

    @property
    def run_key(self) -> str:
        return self.variant.get_run_key(self.fold, self.seed)


def build_variants(
    archs: Sequence[str], fixed: Mapping[str, str], varied: Mapping[str, Sequence[str]]
) -> list[Variant]:
    """Return the product of `archs` and the `varied` settings. Invalid settings raise `SettingError`."""
    variants = []
    for arch, values in itertools.product(dict.fromkeys(archs), itertools.product(*varied.values())):
        combination = dict(zip(varied, values, strict=True))
        name = " ".join([arch, *(f"{key}={value}" for key, value in combination.items())])
        variants.append(Variant(name, arch, {**fixed, **combination}))
        build_settings(arch, variants[-1].settings)
    return variants


def compare(
    data: Data,
    variants: Sequence[Variant] = (Variant("hands", "hands"),),
    folds: int | str | None = None,
    seeds: int = 1,
    progress: Progress = ignore_progress,
    *,
    cache_path: Path | None = None,
    conditions: Sequence[str] = (),
    cluster: str | None = None,
) -> Comparison:
    """Train and score each of `variants` `seeds` times on each fold of the training split of `data`.

    `folds` is a count, or "signer" to leave one signer out. Photos are also scored under the corruptions
    `conditions`. A rerun skips the runs in the JSON file `cache_path`, which is in the cache by default.
    `cluster` is a Ray address.
    """
    tiers = {variant.settings.get("tier") for variant in variants}
    if len(tiers) > 1:
        raise SettingError("tier cannot be varied, since all variants are scored on the same examples")
    dataset = select_training_split(read_dataset(data, tier=tiers.pop()))
    fold_examples, split_kind = _split_into_folds(dataset, folds, progress)
    cache_path = (
        cache_path or get_cache_directory("runs") / f"{_compute_cache_key(fold_examples, conditions)}.json"
    )
    runs = load_cached_runs(cache_path)
    trials = {
        trial.run_key: trial
        for fold, seed, variant in itertools.product(range(len(fold_examples)), range(seeds), variants)
        if (trial := _Trial(variant, fold, seed)).run_key not in runs
    }
    results = map_parallel(
        partial(_run_trial, dataset.examples, fold_examples, conditions),
        list(trials.values()),
        backend="cluster" if cluster else "threads",
        jobs=None if cluster else 1,  # one training already uses every core
        cluster_address=cluster,
        use_gpu=any(ARCHITECTURES[variant.arch].uses_gpu for variant in variants),
    )
    errors: list[str] = []
    progress("Comparing", 0, len(trials))
    with closing(results):
        for completed_count, (trial, run) in enumerate(results, 1):
            if not isinstance(run, SignlensError):
                runs[trial.run_key] = run
                write_text(cache_path, json.dumps(runs, default=asdict, indent=1, sort_keys=True) + "\n")
            elif cluster:
                errors.append(str(run))
            else:
                raise run
            progress(f"Finished {trial}", completed_count, len(trials))
    raise_errors(errors)
    return build_comparison(runs, variants, len(fold_examples), seeds, split_kind)


def load_cached_runs(path: Path) -> dict[str, Run]:
    if not path.exists():
        return {}
    return {key: Run(**fields) for key, fields in json.loads(read_text(path)).items()}


def build_comparison(
    runs: Mapping[str, Run], variants: Sequence[Variant], fold_count: int, seed_count: int, split_kind: str
) -> Comparison:
    """Group `runs` by variant. Detectors are compared by mAP50 if the data has boxes."""
    indices = list(itertools.product(range(fold_count), range(seed_count)))
    variant_runs = {
        variant.name: [runs[variant.get_run_key(*index)] for index in indices] for variant in variants
    }
    are_detectors = all(ARCHITECTURES[variant.arch].metric == "map50" for variant in variants)
    has_boxes = all(run.map50 is not None for run in itertools.chain(*variant_runs.values()))
    description = f"{fold_count} folds, {split_kind}"
    return Comparison(description, variant_runs, "map50" if are_detectors and has_boxes else "accuracy")


def _split_into_folds(
    dataset: Dataset, folds: int | str | None, progress: Progress
) -> tuple[Sequence[Sequence[Example]], str]:
    """Return each fold's held-out examples, and a description of how they were grouped."""
    thumbnails = map_collecting_errors(
        _compute_thumbnail, dataset.examples, dataset.errors, progress, "Reading"
    )
    raise_errors(dataset.errors)
    grouping = build_groupings(dataset.examples, thumbnails)[0]
    if folds == "signer" and grouping.kind != BY_SIGNER:
        raise SignlensError("--folds signer needs two signers or more, in the signer column of metadata.csv")
    if not isinstance(folds, int):
        group_count = len(grouping.groups)
        folds = max(2, group_count if folds else min(DEFAULT_FOLD_COUNT, group_count))
    return assign_folds(grouping, folds, seed=0), grouping.kind


def _compute_thumbnail(example: Example) -> Floats:
    """A photo skips pose extraction, which is far slower and which a detector never needs."""
    with open_example(example) as media:
        if isinstance(media, Photo):
            return compute_thumbnail(media.image)
    return extract_example_poses(example, 0).thumbnail


def _compute_cache_key(fold_examples: Sequence[Sequence[Example]], conditions: Sequence[str]) -> str:
    """Hash the data and the source code, so that runs of another signlens version are not reused."""
    content = [
        [(compute_example_digest(example), example.annotations, example.signer) for example in examples]
        for examples in fold_examples
    ]
    digest = hashlib.sha256(repr((content, conditions)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _run_trial(
    examples: Sequence[Example],
    fold_examples: Sequence[Sequence[Example]],
    conditions: Sequence[str],
    trial: _Trial,
) -> Run:
    variant = trial.variant
    held_out = set(fold_examples[trial.fold])
    dataset = Dataset([example for example in examples if example not in held_out])
    settings: dict[str, object] = {
        **variant.settings,
        "seed": int(variant.settings.get("seed", 0)) + trial.seed,
    }
    start_time = time.perf_counter()
    model = train_model(dataset, variant.arch, settings, variant.init)
    training_seconds = time.perf_counter() - start_time
    validation = Dataset(list(fold_examples[trial.fold])).normalize_labels(model.labels)
    scores = score_examples(model, validation.examples, str(trial))
    return Run(
        fold=trial.fold,
        seed=trial.seed,
        count=scores.count,
        accuracy=scores.accuracy,
        macro_f1=scores.macro_f1,
        map50=scores.map50,
        training_seconds=training_seconds,
        map50_95=scores.map50_95,
        milliseconds=scores.milliseconds,
        megabytes=sum(asset.nbytes for asset in model.assets.values()) / 1e6,
        robustness=measure_robustness(model, scores.predictions, ignore_progress, conditions)
        if conditions
        else {},
    )
