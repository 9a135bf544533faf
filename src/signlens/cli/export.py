from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from signlens.cli.options import OverwriteOption
from signlens.cli.terminal import print_output

_FILE_NAMES = ("model.onnx", "model.json")


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's name, or a .signlens file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The directory to write into.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Write a model as ONNX, with its labels, inputs and outputs in model.json."""
    from signlens.core.overwrite import OutputDirectory
    from signlens.model import load
    from signlens.outputs.exporting import export_model

    loaded = load(model)
    with OutputDirectory(output, overwrite=overwrite).write_files(_FILE_NAMES) as directory:
        paths = export_model(loaded.manifest, loaded.assets, directory)
    for path in paths:
        print_output(f"Wrote {output / path.name}")
