"""Writes measured figures into docs/, between the lines `<!-- MARKER -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
Row = Sequence[object]


def format_table(header: Row, rows: Iterable[Row]) -> str:
    return "\n".join(map(_format_row, [header, ["---"] * len(header), *rows]))


def write_block(document: str, marker: str, markdown: str) -> None:
    """Replace the whole block `marker` of docs/`document`."""
    before, _, after = _split_document(document, marker)
    (DOCS_DIRECTORY / document).write_text(f"{before}{markdown}\n{after}", "utf-8")


def update_table(document: str, marker: str, header: Row, rows: Sequence[Row], key_columns: int = 1) -> None:
    """Print `rows`, and merge them into the table in the block `marker` of docs/`document`.

    A row replaces the one with the same first `key_columns` cells, or is appended. Other rows stay, so
    that each can be measured in a run of its own. A different `header` starts an empty table.
    """
    print(format_table(header, rows), flush=True)
    header_lines = format_table(header, []).splitlines()
    existing_lines = _split_document(document, marker)[1].strip().splitlines()
    kept_lines = existing_lines[2:] if existing_lines[:2] == header_lines else []
    lines_by_key = {
        tuple(line.split(" | ")[:key_columns]): line for line in [*kept_lines, *map(_format_row, rows)]
    }
    write_block(document, marker, "\n".join([*header_lines, *lines_by_key.values()]))


def _format_row(row: Row) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |"


def _split_document(document: str, marker: str) -> tuple[str, str, str]:
    """The text before the block's content, the content, and the text after it."""
    text = (DOCS_DIRECTORY / document).read_text("utf-8")
    match = re.search(rf"<!-- {re.escape(marker)} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if not match:
        raise LookupError(f"docs/{document} has no block <!-- {marker} --> ... <!-- end -->")
    return text[: match.start(1)], match[1], text[match.end(1) :]
