"""Parsing of untrusted XML: no entity is expanded, and no other file is opened."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from signlens.core.errors import SignlensError, translate_os_errors

_SNIFF_BYTES = 4096


def read_xml(path: Path) -> Element:
    try:
        with translate_os_errors(path):
            root: Element = ElementTree.fromstring(path.read_bytes().lstrip())
    except ParseError as error:
        cause = str(error).partition(":")[0]
        raise SignlensError(f"{path}:{error.position[0]}: invalid XML ({cause})") from error
    except (ValueError, LookupError) as error:
        raise SignlensError(
            f"{path}: XML entities and encodings other than UTF-8 or UTF-16 are not supported"
        ) from error
    return root


def sniff_root_tag(path: Path) -> str | None:
    """Return the name of the root element, even if the document is malformed. None if there is none."""
    with translate_os_errors(path), path.open("rb") as file:
        head = file.read(_SNIFF_BYTES).replace(b"\0", b"")  # UTF-16 pads ASCII with null bytes
    match = re.search(rb"<([A-Za-z_][\w:.-]*)", re.sub(rb"(?s)<!--.*?-->", b"", head))
    return match[1].decode() if match else None
