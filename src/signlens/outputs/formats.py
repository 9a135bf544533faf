"""Serializes a reading as text, JSON, CSV, subtitles or an ELAN file."""

import csv
import io
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from signlens.core.results import Alternative, Reading, Sign
from signlens.outputs.elan import render_eaf
from signlens.outputs.subtitles import render_srt, render_vtt

Format = Literal["text", "json", "csv", "srt", "vtt", "eaf", "pose"]
SINGLE_INPUT_FORMATS = ("srt", "vtt", "eaf", "pose")
_SIGN_COLUMNS = ["label", "score", "start", "end"]
_CSV_COLUMNS = ["source", *_SIGN_COLUMNS, "x1", "y1", "x2", "y2"]
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def get_suffix(output_format: Format) -> str:
    return ".txt" if output_format == "text" else f".{output_format}"


def get_header(output_format: Format) -> str:
    """The text that precedes the first reading."""
    return format_csv_rows([_CSV_COLUMNS]) if output_format == "csv" else ""


def render_reading(reading: Reading, output_format: Format, output_directory: Path | None = None) -> str:
    """`output_directory` is where the text will be saved; an ELAN file links to its media from there."""
    if output_format == "eaf":
        return render_eaf(reading, output_directory)
    renderers = {
        "text": _render_text,
        "json": _render_json,
        "csv": _render_csv,
        "srt": render_srt,
        "vtt": render_vtt,
    }
    return renderers[output_format](reading)


def render_document(
    readings: Iterable[Reading], output_format: Format, output_directory: Path | None = None
) -> str:
    """The whole content of a file or download that holds `readings`."""
    render = partial(render_reading, output_format=output_format, output_directory=output_directory)
    text = get_header(output_format) + "".join(map(render, readings))
    return add_byte_order_mark(text) if output_format == "csv" else text


def add_byte_order_mark(csv_text: str) -> str:
    """Excel reads a CSV file as UTF-8 only if it starts with a BOM. ASCII text needs none."""
    return csv_text if csv_text.isascii() else f"\ufeff{csv_text}"


def serialize_reading(reading: Reading) -> dict[str, Any]:
    return {
        "source": reading.source,
        "text": reading.text,
        "signs": [serialize_sign(sign) for sign in reading.signs],
        "words": [
            {"text": word.text, "start": _round_timestamp(word.start), "end": _round_timestamp(word.end)}
            for word in reading.words
        ],
        "candidates": _serialize_alternatives(reading.candidates),
        "uncertain_signs": [serialize_sign(sign) for sign in reading.uncertain_signs],
    }


def serialize_sign(sign: Sign) -> dict[str, Any]:
    return {
        "label": sign.label,
        "score": round(sign.score, 4),
        "box": [round(value) for value in sign.box],
        "start": _round_timestamp(sign.start),
        "end": _round_timestamp(sign.end),
        "alternatives": _serialize_alternatives(sign.alternatives),
        "synonyms": list(sign.synonyms),
    }


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(cell: object) -> object:
    # Existing apostrophes are skipped, so that removing one always restores the text.
    is_formula = isinstance(cell, str) and cell.lstrip("'").lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def _serialize_alternatives(alternatives: Iterable[Alternative]) -> list[dict[str, Any]]:
    return [
        {
            "label": alternative.label,
            "score": round(alternative.score, 4),
            "synonyms": list(alternative.synonyms),
        }
        for alternative in alternatives
    ]


def _round_timestamp(timestamp: float | None) -> float | None:
    return None if timestamp is None else round(timestamp, 3)


def _render_text(reading: Reading) -> str:
    return f"{reading.text}\n"


def _render_json(reading: Reading) -> str:
    return json.dumps(serialize_reading(reading), ensure_ascii=False) + "\n"


def _render_csv(reading: Reading) -> str:
    """An input without signs gets an empty row, which distinguishes it from an input that failed."""
    signs = map(serialize_sign, reading.signs)
    rows = [[reading.source, *(sign[column] for column in _SIGN_COLUMNS), *sign["box"]] for sign in signs]
    return format_csv_rows(rows or [[reading.source, *[None] * (len(_CSV_COLUMNS) - 1)]])
