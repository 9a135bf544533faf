from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from signlens.cli.options import DatasetArgument, OverwriteOption, TierOption, parse_tier
from signlens.cli.terminal import print_output, show_progress


def label(
    data: DatasetArgument,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The directory for the labelled copy.")
    ],
    output_format: Annotated[
        Literal["yolo", "voc", "coco"], Option("--format", "-f", help="The annotation format.")
    ] = "yolo",
    settings: TierOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Copy a data set of photos, with boxes around the hands."""
    from signlens.core.overwrite import OutputDirectory
    from signlens.datasets import read_dataset
    from signlens.training.auto_label import write_labeled_dataset

    dataset = read_dataset(data, tier=parse_tier(settings))
    real_output = output.resolve()
    if any(example.path.parent.resolve().is_relative_to(real_output) for example in dataset.examples):
        raise BadParameter(
            f"{output} contains examples of DATA; name another directory", param_hint="--output"
        )
    with (
        OutputDirectory(output, overwrite=overwrite).replace_contents(data) as directory,
        show_progress() as progress,
    ):
        labeled_count, unlabeled_paths = write_labeled_dataset(dataset, directory, output_format, progress)
    print_output(
        f"Wrote {labeled_count} images to {output}. "
        "Their boxes are model-labelled: no person has checked them."
    )
    if unlabeled_paths:
        print_output(f"No hand was found in {len(unlabeled_paths)}; draw their boxes in LabelImg:")
        for path in unlabeled_paths:
            print_output(str(output / path.relative_to(directory)))
