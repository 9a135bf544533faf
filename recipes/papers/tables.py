"""Builds the tables of docs/papers.md from the stored scores."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from scipy import stats

from recipes.doc_tables import format_table, write_block
from recipes.papers.bilstm import CPU_VARIANT
from recipes.papers.experiments import BASELINES, PLATEAU_RUNS, STUDIES, Study
from recipes.papers.scheduler import Scores

_METRICS = {
    "mAP50": ("mAP50", ".3f"),
    "mAP50-95": ("mAP50-95", ".3f"),
    "Accuracy": ("accuracy", ".1%"),
    "Occluded": ("occluded", ".1%"),
}
_SPLIT_TITLES = {
    "paper": "Random halves, after adding 15% cropped copies: the paper's emergency experiment",
    "views": "Random halves of four views of every clip: the paper's main experiment",
    "signer": "By signer; two thirds train",
}


def _format_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return format_table(header, rows) if rows else ""


def format_mean_and_std(values: Sequence[float], format_spec: str) -> str:
    mean = f"{statistics.mean(values):{format_spec}}"
    return f"{mean} ± {statistics.stdev(values):{format_spec}}" if len(values) > 1 else mean


def format_study(study: Study, scores: Scores) -> str:
    """Use only the seeds that every row has. Returns "" if there is none."""
    keys = [[replace(row.run, seed=seed).key for row in study.rows] for seed in range(study.seed_count)]
    seeds = [[scores[key] for key in seed_keys] for seed_keys in keys if set(seed_keys) <= scores.keys()]
    if not seeds:
        return ""
    results = list(zip(*seeds, strict=True))
    columns = {"": [row.name for row in study.rows], "Paper": [row.paper_map50 for row in study.rows]}
    for title, (metric, format_spec) in _METRICS.items():
        samples = [[run[metric] for run in runs] for runs in results]
        columns[title] = [format_mean_and_std(sample, format_spec) for sample in samples]
        if len(seeds) > 1:
            p_values = stats.dunnett(*samples[1:], control=samples[0], rng=0).pvalue
            for index, p_value in enumerate(p_values, 1):
                columns[title][index] += " *" if p_value < 0.05 else ""
    columns["Parameters"] = [f"{runs[0]['parameters'] / 1e6:.2f} M" for runs in results]
    title = f"{study.title}; {len(seeds)} seeds" if len(seeds) > 1 else f"{study.title}; one run each"
    return f"{title}:\n\n{format_table(list(columns), zip(*columns.values(), strict=True))}"


def format_plateau(scores: Scores) -> str:
    rows = []
    for name, (pretraining, fine_tuning) in BASELINES.items():
        runs = [scores.get(run.key) for run in (pretraining, fine_tuning, PLATEAU_RUNS[name])]
        if all(runs):
            curve = ", ".join(f"{value:.3f}" for value in [*runs[0]["curve"], runs[0]["mAP50"]])
            rows.append([f"`{name}`", curve, *(f"{run['mAP50']:.3f}" for run in runs[1:])])
    return _format_rows(
        ["mAP50", "After each quarter of pretraining", "Fine-tuned", "Three times as long"], rows
    )


def _list_results(scores: Scores, arch: str, name: str) -> list[dict]:
    return [result[name] for key, result in scores.items() if key.startswith(f"{arch}:") and name in result]


def format_bilstm_splits(scores: Scores) -> str:
    cases = [("paper_size", "paper", 2000), *(("splits", split, 128) for split in _SPLIT_TITLES)]
    rows = [
        [_SPLIT_TITLES[split], units, format_mean_and_std([result[split] for result in results], ".1%")]
        for name, split, units in cases
        if (results := _list_results(scores, "vgg16-bilstm", name))
    ]
    return _format_rows(["Split", "Units", "Top-1"], rows)


def format_bilstm_spotting(scores: Scores) -> str:
    rows = [
        [
            f"`{arch}`, {mode}",
            format_mean_and_std([result["top1"] for result in results], ".0%"),
            *(
                format_mean_and_std([result[mode][metric] for result in results], ".0%")
                for metric in ("clips", "joined", "held")
            ),
        ]
        for arch in ("vgg16-bilstm", "cnn-bilstm", CPU_VARIANT)
        for mode in ("calibrated", "uncalibrated")
        if (results := _list_results(scores, arch, "spotting"))
    ]
    return _format_rows(["", "Top-1", "WER of clips", "WER of a stream", "Held poses with a word"], rows)


def write_tables(scores: Scores) -> None:
    blocks = {
        marker: "\n\n".join(filter(None, (format_study(study, scores) for study in studies)))
        for marker, studies in STUDIES.items()
    }
    blocks["plateau"] = format_plateau(scores)
    blocks["bilstm-splits"] = format_bilstm_splits(scores)
    blocks["bilstm-spotting"] = format_bilstm_spotting(scores)
    for marker, markdown in blocks.items():
        write_block("papers.md", marker, f"\n{markdown}\n" if markdown else "")
