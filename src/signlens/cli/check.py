import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option

from signlens.cli.options import DatasetArgument, OverwriteOption, TierOption, parse_tier
from signlens.cli.terminal import print_output, show_progress, show_tables

if TYPE_CHECKING:
    from signlens.evaluation.audit import Audit


def check(
    data: DatasetArgument,
    output_format: Annotated[
        Literal["text", "json"], Option("--format", "-f", help="json lists every example as it was read.")
    ] = "text",
    sheet: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The contact sheet's .png. [default: in the cache directory; none with json]"
        ),
    ] = None,
    settings: TierOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count a data set's examples and find its faults. The exit status is 1 if it cannot be trained on."""
    from signlens.core.cache import get_cache_directory
    from signlens.core.files import get_file_id, write_atomically
    from signlens.core.overwrite import reserve_output
    from signlens.datasets import read_dataset
    from signlens.datasets.dataset import raise_errors
    from signlens.evaluation.audit import audit
    from signlens.outputs.media_files import write_photo

    dataset = read_dataset(data, tier=parse_tier(settings))
    if sheet and get_file_id(sheet) in {get_file_id(example.path) for example in dataset.examples}:
        raise BadParameter(f"{sheet} is an example of DATA", param_hint="--sheet")
    sheet_output = reserve_output(sheet, overwrite=overwrite, source=data) if sheet else None
    with show_progress() as progress:
        result = audit(dataset, progress)

    sheet_path = None
    if result.readable_examples and (sheet or output_format == "text"):
        with result.dataset.collect_errors():
            image = result.render_contact_sheet()
            # Deleting an example on the page empties this directory, so no copy of a photo outlives it.
            path = sheet or get_cache_directory("sheets") / "contact-sheet.png"
            with sheet_output.write() if sheet_output else write_atomically(path) as temporary_path:
                write_photo(temporary_path, image)
            sheet_path = path

    if output_format == "json":
        print_output(json.dumps(result.serialize(data.parent if data.is_file() else data)))
    else:
        _print_report(result)
        if sheet_path:
            print_output(f"Contact sheet: {sheet_path}")
    raise_errors(result.dataset.errors)


def _print_report(result: "Audit") -> None:
    show_tables(result.build_tables())
    lines_by_kind = defaultdict(list)
    for finding in result.findings:
        lines_by_kind[finding.kind].append(f"  {finding.example} {finding.detail}".rstrip())
    for kind, lines in lines_by_kind.items():
        print_output("\n".join([f"{kind.capitalize()}: {len(lines)}", *lines]))
    for warning in result.dataset.warnings:
        print_output(f"Warning: {warning}")
    if not result.findings and not result.dataset.errors and not result.dataset.warnings:
        print_output("Nothing wrong was found.")
