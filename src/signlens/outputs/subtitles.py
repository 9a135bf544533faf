"""Renders words as SubRip and WebVTT cues."""

import html
import itertools
from dataclasses import dataclass

from signlens.core.results import Reading

MAX_LINE_LENGTH = 42
MAX_WORD_GAP_SECONDS = 1.5
MAX_CUE_SECONDS = 6.0
LEAD_OUT_SECONDS = 1.0  # how long a cue stays after its last word
# SubRip has no escapes, so markup characters are replaced by their full-width forms.
_SUBRIP_TRANSLATION = str.maketrans({character: chr(ord(character) + 0xFEE0) for character in "<>{}\\"})


@dataclass
class _Cue:
    start: float
    end: float
    text: str


def render_srt(reading: Reading) -> str:
    return "".join(
        f"{number}\n{_format_timing(cue, ',')}\n{cue.text.translate(_SUBRIP_TRANSLATION)}\n\n"
        for number, cue in enumerate(_build_cues(reading), 1)
    )


def render_vtt(reading: Reading) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_format_timing(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n"
        for cue in _build_cues(reading)
    )


def _build_cues(reading: Reading) -> list[_Cue]:
    cues: list[_Cue] = []
    for word in reading.words:
        cue = _Cue(word.start or 0.0, word.end or 0.0, " ".join(word.text.split()))
        if cues and _can_merge(cues[-1], cue):
            cues[-1] = _Cue(cues[-1].start, cue.end, f"{cues[-1].text} {cue.text}")
        else:
            cues.append(cue)
    for cue in cues:
        cue.end += LEAD_OUT_SECONDS
    for cue, next_cue in itertools.pairwise(cues):
        cue.end = min(cue.end, next_cue.start)
    return cues


def _can_merge(first: _Cue, second: _Cue) -> bool:
    return (
        second.start - first.end <= MAX_WORD_GAP_SECONDS
        and second.end - first.start <= MAX_CUE_SECONDS
        and len(first.text) + len(second.text) < MAX_LINE_LENGTH
    )


def _format_timing(cue: _Cue, decimal_mark: str) -> str:
    return f"{_format_timestamp(cue.start, decimal_mark)} --> {_format_timestamp(cue.end, decimal_mark)}"


def _format_timestamp(timestamp: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(1000 * timestamp), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"
