import json
from typing import Annotated, Literal

from typer import Option

from signlens.cli.options import (
    DatasetArgument,
    ModelOption,
    OverwriteOption,
    ReportOption,
    TierOption,
    parse_tier,
)
from signlens.cli.reports import stage_report
from signlens.cli.terminal import print_output, show_progress, show_tables
from signlens.core.model_names import DEFAULT_MODEL


def evaluate(
    data: DatasetArgument,
    model_name: ModelOption = DEFAULT_MODEL,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="train, valid, test, all, or several as valid+test. [default: test, else valid, else all]",
        ),
    ] = None,
    output_format: Annotated[
        Literal["text", "json"], Option("--format", "-f", help="The output format.")
    ] = "text",
    settings: TierOption = None,
    report: ReportOption = None,
    robustness: Annotated[
        bool,
        Option(
            "--robustness", help="Also score occluded, cluttered, dim and blurred copies, as --report does."
        ),
    ] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a model on labelled data."""
    from signlens.datasets import read_dataset
    from signlens.evaluation import scoring
    from signlens.evaluation.robustness import measure_robustness
    from signlens.evaluation.tables import build_score_tables
    from signlens.model import load

    tier = parse_tier(settings)
    model = load(model_name)
    with stage_report(report, overwrite) as report_directory:
        with show_progress() as progress:
            scores = scoring.evaluate(model, read_dataset(data, tier=tier), split=split, progress=progress)
            conditions = (
                measure_robustness(model, scores.predictions, progress) if robustness or report else {}
            )
        tables = build_score_tables(scores, conditions)
        metrics = scores.as_dict() | {"robustness": conditions or None}
        if output_format == "json":
            print_output(json.dumps(metrics, ensure_ascii=False))
        else:
            show_tables(tables)
        if report_directory:
            from signlens.evaluation.report import write_evaluation_report

            title = f"{model.manifest.name} on {data.resolve().name}"
            write_evaluation_report(report_directory, title, tables, metrics, model, scores)
