"""Rasterizes text in any script with the system's fonts."""

import functools
import itertools
import logging
import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from signlens.core.arrays import RgbImage

log = logging.getLogger("signlens")
Color = tuple[int, int, int]
Font = ImageFont.FreeTypeFont

# Pillow searches the system's font directories for these: Linux, Windows, then macOS.
_FALLBACK_FONTS = [
    *["NotoSans-Regular.ttf", "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "FreeSerif.ttf"],
    *["segoeui.ttf", "Nirmala.ttf", "Nirmala.ttc", "msyh.ttc", "malgun.ttf", "ebrima.ttf", "LeelawUI.ttf"],
    *["Arial.ttf", "KohinoorBangla.ttc", "GeezaPro.ttc", "Arial Unicode.ttf"],
]
_SCRIPTS_WITHOUT_SHAPING = {"LATIN", "GREEK", "CYRILLIC", "CJK", "HIRAGANA", "KATAKANA", "HANGUL"}


@functools.lru_cache(maxsize=64)
def render_text(text: str, size: int, color: Color, background: Color) -> RgbImage:
    """Render one line with a margin; `size` is the em height in pixels.

    Characters that this system cannot draw correctly appear as code points (U+0995), with a warning.
    """
    normalized_text = unicodedata.normalize("NFC", " ".join(text.split()))
    runs = [_select_font(script, run, size) for script, run in _split_script_runs(normalized_text)]
    width = sum(font.getlength(run) for font, run in runs)
    image = Image.new("RGB", (round(width + 0.6 * size), round(1.5 * size)), background)
    x = 0.3 * size
    for font, run in runs:
        ImageDraw.Draw(image).text((x, 1.1 * size), run, color, font, anchor="ls")
        x += font.getlength(run)
    return np.asarray(image)


def _split_script_runs(text: str) -> list[tuple[str, str]]:
    """Return (script, text) runs in visual order. Spaces, joiners and marks extend the preceding run."""
    scripts: list[str] = []
    for character in text:
        is_neutral = character.isspace() or unicodedata.category(character) in ("Cf", "Mn")
        scripts.append(scripts[-1] if is_neutral and scripts else _get_script(character))
    groups = itertools.groupby(zip(scripts, text, strict=True), lambda pair: pair[0])
    runs = [(script, "".join(character for _, character in pairs)) for script, pairs in groups]
    bidi_classes = map(unicodedata.bidirectional, text)
    base_direction = next((bidi_class for bidi_class in bidi_classes if bidi_class in ("L", "R", "AL")), "L")
    return runs if base_direction == "L" else runs[::-1]


def _get_script(character: str) -> str:
    """The first word of a letter's Unicode name; LATIN for ASCII and for symbols."""
    is_letter = character.isalnum() or unicodedata.category(character) == "Mc"
    if character.isascii() or not is_letter:
        return "LATIN"
    return unicodedata.name(character, "LATIN").split()[0].split("-")[0]


def _select_font(script: str, run: str, size: int) -> tuple[Font, str]:
    """Return a font and the text to draw with it: `run`, or its code points."""
    if script in _SCRIPTS_WITHOUT_SHAPING or features.check("raqm"):
        required_characters = [character for character in run if character.isalnum() or script == "LATIN"]
        for name in [None, f"NotoSans{script.title()}-Regular.ttf", *_FALLBACK_FONTS]:
            font = _load_font(name, size)
            if font and all(_has_glyph(font, character) for character in required_characters):
                return font, run
        _warn_once(
            "no installed font has some characters; install the Noto fonts (fonts-noto-core on Debian)"
        )
    else:
        _warn_once("shaping some scripts needs the FriBiDi library; install it (libfribidi0 on Debian)")
    default_font = _load_font(None, size)
    assert default_font
    return default_font, "".join(
        character if character.isascii() else f"U+{ord(character):04X} " for character in run
    )


@functools.cache
def _warn_once(cause: str) -> None:
    log.warning(f"text in images is drawn as code points: {cause}")


@functools.cache
def _load_font(name: str | None, size: int) -> Font | None:
    """`name=None` loads Pillow's bundled font, which covers little more than ASCII."""
    try:
        font = ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    except OSError:
        return None
    return font if isinstance(font, Font) else None


@functools.cache
def _has_glyph(font: Font, character: str) -> bool:
    return character.isspace() or bytes(font.getmask(character)) != bytes(font.getmask("\U0010ffff"))
