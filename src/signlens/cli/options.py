"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from signlens.core.model_names import DEFAULT_MODEL

_MODEL_HELP = "A bundled model's name, or a .signlens file."

ModelOption = Annotated[str, Option("--model", "-m", metavar="M", help=_MODEL_HELP)]
ModelsOption = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="M", help=f"{_MODEL_HELP} May be repeated. [default: {DEFAULT_MODEL}]"),
]
DatasetArgument = Annotated[
    Path,
    Argument(metavar="DATA", help="A data set: a directory, or its metadata, YAML, COCO, CVAT or ELAN file."),
]
SettingsOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A training setting. May be repeated.")
]
TierOption = Annotated[
    list[str] | None, Option("--set", metavar="tier=NAME", help="The ELAN tier that holds the labels.")
]
ReportOption = Annotated[Path | None, Option(metavar="DIR", help="A directory to write an HTML report into.")]
OverwriteOption = Annotated[
    bool,
    Option(
        "--overwrite", help="Replace existing files, even if signlens did not write them or they were edited."
    ),
]
ClusterOption = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="A Ray cluster to run on, as HOST:PORT or auto. Its nodes must share the files.",
    ),
]


def parse_key_values(pairs: list[str] | None) -> dict[str, str]:
    if invalid_pairs := [pair for pair in pairs or [] if "=" not in pair]:
        raise BadParameter(f"{invalid_pairs[0]} must have the form KEY=VALUE")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs or [])}


def parse_tier(pairs: list[str] | None) -> str | None:
    """Parse `--set` for a command whose only key is `tier`."""
    values = parse_key_values(pairs)
    if unknown_keys := sorted(values.keys() - {"tier"}):
        raise BadParameter(f"unknown key {unknown_keys[0]}; this command takes only tier", param_hint="--set")
    return values.get("tier")
