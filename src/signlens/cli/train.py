import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from signlens.cli.options import OverwriteOption, ReportOption, SettingsOption, parse_key_values
from signlens.cli.reports import REPORT_FILE_NAMES, SAMPLE_SHEET_FILE_NAME, stage_report
from signlens.cli.terminal import print_output, show_progress


def train(
    data: Annotated[list[Path], Argument(metavar="DATA", help="One or more data sets.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .signlens file to write.")],
    arch: Annotated[str, Option(metavar="NAME", help="The architecture.")] = "hands",
    settings: SettingsOption = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="A model to add these signs to.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Resume after an interruption. The same command does so by default.")
    ] = False,
    report: ReportOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a model on labelled examples."""
    from signlens.core.overwrite import reserve_output
    from signlens.datasets import Example
    from signlens.model import Model
    from signlens.training.train import train_model

    if os.path.isdir(output):  # noqa: PTH112 - Path raises for a name that is too long
        raise BadParameter(f"{output} is a directory; expected a .signlens file", param_hint="--output")
    values = {"name": output.stem, **parse_key_values(settings)}
    if os.environ.get("RANK", "0") != "0":  # in distributed training, only the main process writes
        train_model(data, arch, values, init)
        return
    model_file = reserve_output(output, overwrite=overwrite)
    with stage_report(report, overwrite, [*REPORT_FILE_NAMES, SAMPLE_SHEET_FILE_NAME]) as report_directory:
        mistakes: list[tuple[Model, Example]] = []
        with show_progress() as progress:
            model = train_model(
                data,
                arch,
                values,
                init,
                progress,
                report_directory,
                lambda *mistake: mistakes.append(mistake),
            )
        with model_file.write() as path:
            model.save(path)
        if report_directory:
            from signlens.evaluation.report import write_training_report

            write_training_report(report_directory, model.manifest, mistakes)
    print_output(f"Saved {len(model.labels)} signs to {output}")
    for score in model.manifest.scores:
        print_output(f"Held-out {score.measure} {score.value:.1%}: {score.data}.")
    if not model.manifest.scores:
        print_output("There were too few examples to hold any out, so there is no score.")
