"""Results as rows of text, for the terminal and the report."""

from collections.abc import Mapping
from dataclasses import dataclass

from signlens.evaluation.scoring import Scores

BACKGROUND_TEXT = "(nothing)"
MAX_SIGNER_ROWS = 20


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def build_score_tables(scores: Scores, robustness: Mapping[str, float]) -> list[Table]:
    """Return the tables that have rows. `robustness` is the accuracy by corruption."""
    label_rows = [
        [
            name or BACKGROUND_TEXT,
            f"{row.precision:.3f}",
            f"{row.recall:.3f}",
            f"{row.f1:.3f}",
            str(row.count),
        ]
        for name, row in scores.labels.items()
    ]
    worst_signers = sorted(scores.signers.items(), key=lambda item: item[1].accuracy)[:MAX_SIGNER_ROWS]
    signer_rows = [[name, f"{row.accuracy:.1%}", str(row.count)] for name, row in worst_signers]
    signer_title = f"By signer, the worst {len(signer_rows)} of {len(scores.signers)}"
    robustness_rows = [[name, f"{accuracy:.1%}"] for name, accuracy in robustness.items()]
    tables = [
        Table("Summary", ["metric", "value"], _build_summary_rows(scores)),
        Table("By label", ["label", "precision", "recall", "F1", "examples"], label_rows),
        Table(signer_title, ["signer", "accuracy", "examples"], signer_rows),
        Table("Robustness, on the photos", ["condition", "accuracy"], robustness_rows),
    ]
    return [table for table in tables if table.rows]


def _build_summary_rows(scores: Scores) -> list[list[str]]:
    low, high = scores.accuracy_interval
    rows = [
        ["examples", f"{scores.count} (split: {scores.split})"],
        ["accuracy", f"{scores.accuracy:.1%} (95% interval {low:.1%} to {high:.1%})"],
    ]
    if scores.worst_signer:
        accuracy = scores.signers[scores.worst_signer].accuracy
        rows.append(["worst signer", f"{scores.worst_signer}: {accuracy:.1%}"])
    values = [
        ("top-1 of candidates", scores.top1_accuracy, ".1%"),
        ("top-5 of candidates", scores.top5_accuracy, ".1%"),
        ("false positive rate", scores.false_positive_rate, ".1%"),
        ("macro F1", scores.macro_f1, ".3f"),
        ("mAP50", scores.map50, ".3f"),
        ("mAP50-95", scores.map50_95, ".3f"),
        ("character error rate", scores.character_error_rate, ".1%"),
        ("word error rate", scores.word_error_rate, ".1%"),
    ]
    if scores.streams:
        values += [
            ("uncut videos", scores.streams.count, "d"),
            ("character error rate, uncut", scores.streams.character_error_rate, ".1%"),
            ("word error rate, uncut", scores.streams.word_error_rate, ".1%"),
        ]
    rows += [[name, format(value, spec)] for name, value, spec in values if value is not None]
    return [*rows, ["median latency", f"{scores.milliseconds:.0f} ms on one core"]]
