"""The scores of a comparison's runs, and the statistics over them."""

import itertools
import math
import statistics
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np

from signlens.evaluation.statistics import compute_f_p_value, compute_one_way_anova
from signlens.evaluation.tables import Table

Metric = Literal["accuracy", "map50"]


@dataclass(frozen=True)
class Run:
    """One training, scored on its held-out fold."""

    fold: int
    seed: int
    count: int
    accuracy: float
    macro_f1: float
    map50: float | None
    training_seconds: float
    map50_95: float | None = None
    milliseconds: float = 0
    """The median latency of one example on one core, decoding included."""
    megabytes: float = 0
    """The size of the model's assets."""
    robustness: dict[str, float] = field(default_factory=dict)
    """Accuracy by corruption."""


@dataclass(frozen=True)
class Comparison:
    split: str
    """A description of the folds."""
    runs: dict[str, list[Run]]
    """By variant name, in fold order."""
    measure: Metric = "accuracy"
    """The metric that the significance tests use."""

    def compute_fold_scores(self, variant: str, metric: Metric | None = None) -> list[float]:
        """Return one score per fold. Seeds are averaged, since they are not independent samples."""
        folds = itertools.groupby(self.runs[variant], lambda run: run.fold)
        return [statistics.mean(getattr(run, metric or self.measure) for run in runs) for _, runs in folds]

    def compute_anova(self) -> tuple[float, float] | None:
        """Return F and p of a one-way ANOVA. It assumes independent folds, so it is only indicative."""
        samples = [self.compute_fold_scores(variant) for variant in self.runs]
        if len(samples) < 2 or not any(map(statistics.variance, samples)):
            return None
        return compute_one_way_anova(samples)

    def compute_paired_p_value(self, variant: str) -> float | None:
        """Return p of a paired t-test against the first variant, with Nadeau and Bengio's correction."""
        baseline = next(iter(self.runs))
        differences = np.subtract(self.compute_fold_scores(variant), self.compute_fold_scores(baseline))
        fold_count = len(differences)
        variance = statistics.variance(differences.tolist())
        standard_error = math.sqrt(variance * (1 / fold_count + 1 / (fold_count - 1)))
        if not standard_error:
            return None
        return compute_f_p_value((differences.mean() / standard_error) ** 2, 1, fold_count - 1)

    def as_dict(self) -> dict[str, object]:
        variants = {
            name: {
                "mean": statistics.mean(self.compute_fold_scores(name)),
                "standard_deviation": statistics.stdev(self.compute_fold_scores(name)),
                "paired_p": self.compute_paired_p_value(name),
                "runs": [asdict(run) for run in runs],
            }
            for name, runs in self.runs.items()
        }
        anova = self.compute_anova()
        return {
            "split": self.split,
            "measure": self.measure,
            "variants": variants,
            "anova": anova and {"f": anova[0], "p": anova[1]},
        }

    def build_tables(self) -> list[Table]:
        metric = "mAP50" if self.measure == "map50" else self.measure
        header = ["variant", "accuracy", "worst fold", "mAP50", "training", "latency", "size"]
        header.append(f"paired p of {metric} against the first")
        tables = [Table(self.split, header, [self._format_row(variant) for variant in self.runs])]
        if anova := self.compute_anova():
            tables.append(
                Table(f"One-way ANOVA of {metric}", ["F", "p"], [[f"{anova[0]:.2f}", f"{anova[1]:.3f}"]])
            )
        return tables

    def _format_row(self, variant: str) -> list[str]:
        runs = self.runs[variant]
        accuracies = self.compute_fold_scores(variant, "accuracy")
        has_boxes = all(run.map50 is not None for run in runs)
        map50s = self.compute_fold_scores(variant, "map50") if has_boxes else []
        p_value = self.compute_paired_p_value(variant)
        return [
            variant,
            f"{statistics.mean(accuracies):.1%} ± {statistics.stdev(accuracies):.1%}",
            f"{min(accuracies):.1%}",
            f"{statistics.mean(map50s):.3f} ± {statistics.stdev(map50s):.3f}" if map50s else "",
            f"{statistics.mean(run.training_seconds for run in runs):.0f} s",
            f"{statistics.median(run.milliseconds for run in runs):.1f} ms",
            f"{statistics.mean(run.megabytes for run in runs):.1f} MB",
            "" if p_value is None else f"{p_value:.3f}",
        ]
