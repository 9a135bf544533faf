import sys
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from signlens.cli.options import ModelOption, OverwriteOption
from signlens.cli.terminal import print_output
from signlens.core.model_names import DEFAULT_MODEL
from signlens.outputs.escaping import escape_control_characters

MAX_DRAWN_SIGNS = 400


def signs(
    model_name: ModelOption = DEFAULT_MODEL,
    image_path: Annotated[
        Path | None, Option("--picture", metavar="FILE", help="Also draw the signs into this .png file.")
    ] = None,
    names: Annotated[
        list[str] | None, Option("--sign", metavar="LABEL", help="Show only this sign. May be repeated.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Show a model's signs and its model card."""
    from rich.columns import Columns
    from rich.console import Console
    from rich.text import Text

    from signlens.core.overwrite import reserve_output
    from signlens.core.packed_motions import unpack_motion
    from signlens.model import load
    from signlens.outputs.media_files import write_photo
    from signlens.outputs.menu import render_menu_image, render_menu_text

    model = load(model_name)
    manifest = model.manifest
    if unknown_names := set(names or []) - {label.name for label in manifest.labels}:
        raise BadParameter(f"{manifest.name} has no sign {min(unknown_names)!r}", param_hint="--sign")
    shown_names = set(names or model.labels)
    indices = [index for index, label in enumerate(manifest.labels) if label.name in shown_names]
    is_drawable = len(indices) <= MAX_DRAWN_SIGNS
    if image_path and not is_drawable:
        raise BadParameter(
            f"draws at most {MAX_DRAWN_SIGNS} signs, got {len(indices)}; select some with --sign",
            param_hint="--picture",
        )
    labels = [manifest.labels[index] for index in indices]
    if is_drawable:
        labels = [unpack_motion(manifest.labels[index], index, model.assets) for index in indices]
    if image_path:
        with reserve_output(image_path, overwrite=overwrite).write() as path:
            write_photo(path, render_menu_image(labels))
    print_output(f"{manifest.name}: {len(labels)} signs")
    print_output(" ".join(label.name for label in labels))
    if optional_names := [label.name for label in manifest.labels if label.optional]:
        print_output(f"With --actions: {' '.join(optional_names)}")
    if sys.stdout.isatty() and is_drawable:
        cells = [
            Text(f"\n{escape_control_characters(label.text)}\n{render_menu_text(label)}")
            for label in labels
            if label.pose or label.motion
        ]
        Console().print(Columns(cells))
    card_lines = [
        manifest.description,
        manifest.terms and f"Terms: {manifest.terms}",
        *(f"{score.measure} {score.value:.1%}: {score.data}" for score in manifest.scores),
        *(f"Data: {credit}" for credit in manifest.credits),
    ]
    print_output("\n".join(["", *filter(None, card_lines)]))
