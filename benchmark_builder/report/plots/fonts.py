"""Finds installed fonts for the characters that Matplotlib's own font lacks, such as Chinese ones."""

from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_OWN_FONT = "DejaVu Sans"


def fallback_fonts(text: str) -> tuple[list[str], list[str]]:
    """Return the further font families that `text` needs, and the characters of `text` that no installed font has."""
    printable = sorted(character for character in set(text) if character.isprintable())
    lacking = _lacking(font_manager.findfont(_OWN_FONT), printable)
    if not lacking:
        return [], []
    families = []
    for path in _installed():
        remaining = _lacking(path, lacking)
        if remaining != lacking:
            font_manager.fontManager.addfont(path)  # Matplotlib's stored list may be older than the font
            families.append(FT2Font(path).family_name)
            lacking = remaining
        if not lacking:
            break
    return families, lacking


def _lacking(path: str, characters: Iterable[str]) -> list[str]:
    font = FT2Font(path)
    return [character for character in characters if not font.get_char_index(ord(character))]


@cache
def _installed() -> list[str]:
    """Return the files of the system's fonts that Matplotlib can draw with, the upright and regular ones first."""
    styles = {}
    for path in sorted(font_manager.findSystemFonts()):
        try:
            font = font_manager.ttfFontProperty(FT2Font(path))
        except (OSError, RuntimeError):  # a damaged file, or a font of bitmaps
            continue
        if "lastresort" not in font.name.lower().replace(" ", ""):  # that font has a box for every character
            styles[path] = (font.style != "normal", font.weight != 400)
    return sorted(styles, key=lambda path: styles[path])
