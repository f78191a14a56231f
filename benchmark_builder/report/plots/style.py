"""Each plot is as wide as a paper's column, and tells its lines apart by marker, dash and colour."""

import textwrap
from collections.abc import Callable, Sequence
from math import ceil
from typing import Any
from unicodedata import east_asian_width

from matplotlib.figure import Figure

WIDTH = 3.3  # inches
_COLOURS = ["#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito's
MARKERS = "os^Dv<>PX*"
_DASHES = ["-", "--", "-.", ":"]
_LONGEST_NAME = 40


def line_style(number: int) -> dict[str, Any]:
    """Return Matplotlib's options for the line with this number, counted from 0."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "markerfacecolor": "white" if number % 2 else None,
    }


def short_names(texts: Sequence[str], length: int) -> list[str]:
    """Return each text with its middle cut out if it is too long.

    Where cutting would make two texts alike, the text is broken into lines instead.
    """
    half = length // 2
    cut_texts = [text if len(text) <= length else f"{text[:half]}…{text[1 - half :]}" for text in texts]
    names: list[str] = []
    for text, cut_text in zip(texts, cut_texts, strict=True):
        if cut_texts.count(cut_text) == 1:
            names.append(cut_text)
        else:
            names.append(textwrap.fill(text, length))
    return names


def wrapped(text: str, length: int) -> str:
    """Return the text in lines that are as wide as `length` average letters. Broad letters make the lines shorter."""

    def width(line: str) -> float:
        broadest = sum(character in "MWmw@%" or east_asian_width(character) in "WF" for character in line)
        return len(line) + 0.25 * sum(map(str.isupper, line)) + 0.7 * broadest

    letters = length
    while any(width(line) > 1.1 * length for line in textwrap.wrap(text, letters)):
        letters -= 1
    return textwrap.fill(text, letters)


def with_legend(height: float, names: Sequence[str]) -> tuple[Figure, float, Callable[[Sequence[Any]], Any]]:
    """Return a figure that has `height` inches for the plot, and room above them for a legend of the `names`.

    The second result is the plot's share of the figure's height. The third is a function that takes a handle for each
    name, and adds the legend.
    """
    # Without the indent, Matplotlib would hide a name that starts with an underscore.
    names = [textwrap.indent(wrapped(name, _LONGEST_NAME), " ") for name in names]
    lines = [line for name in names for line in name.splitlines()]
    column_width = 0.45 + 0.055 * max(len(line) for line in lines)
    column_count = max(1, min(len(names), int(WIDTH / column_width)))
    extra_line_count = len(lines) - len(names)
    line_count = ceil(len(names) / column_count) + extra_line_count
    total_height = height + 0.1 + 0.15 * line_count
    figure = Figure((WIDTH, total_height))
    options: dict[str, Any] = {"handlelength": 2.6, "handletextpad": 0.2, "columnspacing": 1, "borderaxespad": 0.1}

    def add_legend(handles: Sequence[Any]) -> Any:
        return figure.legend(handles, names, loc="upper center", ncols=column_count, **options)

    return figure, height / total_height, add_legend
