"""A self-contained HTML report, with its figures as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from rapidfuzz.distance import Levenshtein

from signlens.core.files import write_text
from signlens.core.manifest import Epoch, Manifest
from signlens.core.parallel import ignore_progress
from signlens.datasets import Example
from signlens.evaluation.mistakes import MAX_MISTAKE_COUNT, describe_mistakes, format_example_name
from signlens.evaluation.predictions import ExamplePrediction, predict_examples
from signlens.evaluation.scoring import Scores
from signlens.evaluation.statistics import compute_precision_recall_curve
from signlens.evaluation.tables import BACKGROUND_TEXT, Table
from signlens.model import Model

PAGE_FILE_NAME = "report.html"
SCORES_FILE_NAME = "scores.json"
MAX_PLOTTED_LABELS = 200  # the confusion matrix grows with the square of the label count
_EPOCH_CAPTIONS = {"loss": "Training loss", "map50": "Validation mAP50", "map50_95": "Validation mAP50-95"}


def write_report(
    directory: Path, title: str, tables: Sequence[Table], figures: object, **sections: object
) -> Path:
    """Write `tables` and the template's `sections` to PAGE, and `figures` to FIGURES. Return the page."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("signlens.evaluation", "."), autoescape=True)
    page = environment.get_template("report.html").render(title=title, tables=tables, **sections)
    write_text(directory / SCORES_FILE_NAME, json.dumps(figures, ensure_ascii=False, indent=1) + "\n")
    write_text(directory / PAGE_FILE_NAME, page)
    return directory / PAGE_FILE_NAME


def write_evaluation_report(
    directory: Path, title: str, tables: Sequence[Table], figures: object, model: Model, scores: Scores
) -> Path:
    """Like `write_report`, with the confusion matrix, curves, transcripts and mistakes of `scores`."""
    streams = [prediction for prediction in scores.predictions if len(prediction.reference_words) > 1]
    isolated = [prediction for prediction in scores.predictions if len(prediction.reference_words) <= 1]
    plotted = isolated if len({prediction.reference for prediction in isolated}) <= MAX_PLOTTED_LABELS else []
    confusions = Counter(
        (prediction.reference or BACKGROUND_TEXT, prediction.hypothesis or BACKGROUND_TEXT)
        for prediction in plotted
    )
    reference_counts = Counter(reference for reference, _ in confusions.elements())
    other_hypotheses = {hypothesis for _, hypothesis in confusions} - set(reference_counts)
    return write_report(
        directory,
        title,
        tables,
        figures,
        confusions=confusions,
        reference_counts=dict(sorted(reference_counts.items())),
        hypotheses=[*sorted(reference_counts), *sorted(other_hypotheses)],
        precision_recall_curves=_plot_precision_recall(plotted),
        epoch_count=len(model.manifest.history),
        learning_curves=_plot_learning_curves(model.manifest.history),
        transcripts={
            format_example_name(stream): _align_words(stream)
            for stream in streams + scores.stream_predictions
        },
        mistakes=describe_mistakes(model, isolated),
    )


def write_training_report(
    directory: Path, manifest: Manifest, mistakes: Sequence[tuple[Model, Example]] = ()
) -> Path:
    """`mistakes` are misread held-out examples, each with the model that was trained without it."""
    described_mistakes = [
        mistake
        for model, example in mistakes[:MAX_MISTAKE_COUNT]
        for mistake in describe_mistakes(model, predict_examples(model, [example], ignore_progress))
    ]
    rows = [[score.measure, f"{score.value:.3f}", score.data] for score in manifest.scores]
    confusion_rows = [
        [item.reference or BACKGROUND_TEXT, item.prediction or BACKGROUND_TEXT, str(item.count)]
        for item in manifest.confusions
    ]
    tables = [
        Table("Validation", ["metric", "value", "data"], rows),
        Table("Commonest confusions", ["reference", "read as", "examples"], confusion_rows),
    ]
    return write_report(
        directory,
        f"Training {manifest.name}",
        [table for table in tables if table.rows],
        manifest.model_dump(include={"architecture", "scores", "history"})
        | {"design": manifest.config.inherited_settings},
        epoch_count=len(manifest.history),
        learning_curves=_plot_learning_curves(manifest.history),
        mistakes=described_mistakes,
    )


def _align_words(prediction: ExamplePrediction) -> list[tuple[str, str]]:
    """Return the word alignment as pairs of an HTML tag (span, del or ins) and its text."""
    reference, hypothesis = prediction.reference_words, prediction.hypothesis_words
    chunks = []
    for opcode in Levenshtein.opcodes(reference, hypothesis):
        expected = " ".join(reference[opcode.src_start : opcode.src_end])
        written = " ".join(hypothesis[opcode.dest_start : opcode.dest_end])
        chunks += [("span", expected)] if opcode.tag == "equal" else [("del", expected), ("ins", written)]
    return [(tag, text) for tag, text in chunks if text]


def _plot_learning_curves(history: Sequence[Epoch]) -> dict[str, str]:
    """Return SVG points in a 100x100 view box, by caption."""
    curves = {}
    for name, caption in _EPOCH_CAPTIONS.items():
        values = {
            index: value
            for index, epoch in enumerate(history, 1)
            if (value := getattr(epoch, name)) is not None
        }
        if values:
            y_max = max(*values.values(), 1e-9) if name == "loss" else 1
            points = (
                f"{100 * index / len(history):.1f},{100 - 100 * value / y_max:.1f}"
                for index, value in values.items()
            )
            curves[f"{caption}, from 0 to {y_max:.3g}; last {values[max(values)]:.3g}"] = " ".join(points)
    return curves


def _plot_precision_recall(predictions: Sequence[ExamplePrediction]) -> dict[str, str]:
    """Return SVG points in a 100x100 view box, by label."""
    scores = [_collect_label_scores(prediction) for prediction in predictions]
    scored_labels = {label for label_scores in scores for label in label_scores}
    curves = {}
    for label in sorted({prediction.reference for prediction in predictions} & scored_labels):
        precisions, recalls = compute_precision_recall_curve(
            np.array([prediction.reference == label for prediction in predictions]),
            np.array([label_scores.get(label, 0) for label_scores in scores]),
        )
        points = zip(recalls, precisions, strict=True)
        curves[label] = " ".join(dict.fromkeys(f"{100 * x:.0f},{100 - 100 * y:.0f}" for x, y in points))
    return curves


def _collect_label_scores(prediction: ExamplePrediction) -> dict[str, float]:
    """Return each label's best score among the candidates, or else the signs and their alternatives."""
    reading = prediction.reading
    hypotheses = reading.candidates or [
        hypothesis for sign in reading.signs for hypothesis in sign.hypotheses
    ]
    return {entry.label: entry.score for entry in sorted(hypotheses, key=lambda entry: entry.score)}
