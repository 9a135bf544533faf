"""Escaping of user-supplied text."""

import re


def escape_control_characters(text: str) -> str:
    """Escape all control characters except tab and newline, so that `text` cannot control a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
