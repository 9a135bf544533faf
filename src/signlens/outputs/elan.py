"""An ELAN annotation file (EAF 3.0) with a tier of words and a tier of signs."""

import itertools
import mimetypes
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from signlens.core.results import Reading
from signlens.media import POSE_SUFFIX

_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
_PHOTO_DURATION_SECONDS = 1.0
_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render_eaf(reading: Reading, output_directory: Path | None = None) -> str:
    """Serialize `reading` as EAF.

    `output_directory` is where the file will be saved. If it is None, the relative link to the media
    assumes that the file is saved beside them.
    """
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="signlens", DATE=date, FORMAT="3.0", VERSION="3.0")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    media_path = Path(reading.source)
    if media_path.is_file() and media_path.suffix.lower() != POSE_SUFFIX:  # ELAN cannot play landmarks
        header.append(_build_media_descriptor(media_path, output_directory or media_path.parent))
    time_order = SubElement(root, "TIME_ORDER")
    signs = [sign for sign in reading.signs if sign.start is not None] or reading.signs[:1]
    tiers = {
        "words": [(word.text, word.start, word.end) for word in reading.words],
        "signs": [(sign.label, sign.start, sign.end) for sign in signs],
    }
    annotation_ids = (f"a{number}" for number in itertools.count(1))
    for name, spans in tiers.items():
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="default-lt", TIER_ID=name, ANNOTATOR="signlens")
        end_ms = 0
        for text, start, end in spans:
            # A tier's annotations must not overlap or have zero duration.
            start_ms = max(end_ms, round(1000 * (start or 0)))
            end_ms = max(start_ms + 1, round(1000 * (_PHOTO_DURATION_SECONDS if end is None else end)))
            annotation = SubElement(
                SubElement(tier, "ANNOTATION"),
                "ALIGNABLE_ANNOTATION",
                TIME_SLOT_REF1=_add_time_slot(time_order, start_ms),
                TIME_SLOT_REF2=_add_time_slot(time_order, end_ms),
                ANNOTATION_ID=next(annotation_ids),
            )
            SubElement(annotation, "ANNOTATION_VALUE").text = text
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="default-lt", TIME_ALIGNABLE="true")
    indent(root)
    document = _INVALID_XML_CHARACTER.sub("\ufffd", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def format_media_url(path: PurePath) -> str:
    """Return an absolute `path` as ELAN writes it. ELAN does not decode percent escapes."""
    text = path.as_posix()
    is_network_share = text.startswith("//")
    return f"file:{text}" if is_network_share else f"file:///{text.removeprefix('/')}"


def _build_media_descriptor(media_path: Path, output_directory: Path) -> Element:
    # The name is not resolved, so that a link to a symlink survives a move of the corpus.
    absolute_path = media_path.parent.resolve() / media_path.name
    descriptor = Element(
        "MEDIA_DESCRIPTOR",
        MEDIA_URL=format_media_url(absolute_path),
        MIME_TYPE=mimetypes.guess_type(media_path)[0] or "video/*",
    )
    with suppress(ValueError):  # Windows has no relative path to another drive
        relative_path = Path(os.path.relpath(absolute_path, output_directory.resolve())).as_posix()
        # ELAN treats a path as relative only if it starts with ./ or ../
        prefix = "" if relative_path.startswith("../") else "./"
        descriptor.set("RELATIVE_MEDIA_URL", prefix + relative_path)
    return descriptor


def _add_time_slot(time_order: Element, time_ms: int) -> str:
    """Append a slot to `time_order` and return its ID."""
    slot_id = f"ts{len(time_order) + 1}"
    SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time_ms))
    return slot_id
