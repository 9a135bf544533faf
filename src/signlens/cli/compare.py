from typing import Annotated

from typer import BadParameter, Option

from signlens.cli.options import (
    ClusterOption,
    DatasetArgument,
    OverwriteOption,
    ReportOption,
    SettingsOption,
    parse_key_values,
)
from signlens.cli.reports import stage_report
from signlens.cli.terminal import show_progress, show_tables


def compare(
    data: DatasetArgument,
    arch: Annotated[
        list[str] | None, Option(metavar="NAME", help="An architecture. May be repeated. [default: hands]")
    ] = None,
    settings: SettingsOption = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,C", help="A setting's values to try. May be repeated.")
    ] = None,
    folds: Annotated[
        str | None,
        Option(metavar="N|signer", help="The number of folds, or one per signer. [default: up to 10]"),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", min=1, help="Training runs per fold.")] = 1,
    report: ReportOption = None,
    cluster: ClusterOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Cross-validate architectures or settings. Run it again to resume."""
    from signlens.evaluation import comparison
    from signlens.evaluation.report import write_report

    fold_count = int(folds) if folds and folds.isdecimal() and int(folds) > 1 else None
    if folds not in (None, "signer") and not fold_count:
        raise BadParameter(f"expected signer or an integer of at least 2, got {folds}", param_hint="--folds")
    varied_values = {
        key: list(dict.fromkeys(map(str.strip, values.split(","))))
        for key, values in parse_key_values(vary).items()
    }
    variants = comparison.build_variants(arch or ["hands"], parse_key_values(settings), varied_values)
    with stage_report(report, overwrite) as report_directory:
        with show_progress() as progress:
            result = comparison.compare(data, variants, fold_count or folds, seeds, progress, cluster=cluster)
        show_tables(result.build_tables())
        if report_directory:
            title = f"Comparison on {data.resolve().name}"
            write_report(report_directory, title, result.build_tables(), result.as_dict())
