"""Turns a plot into files for a paper, or into a data URL for a page."""

import base64
import hashlib
import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.report.plots.fonts import fallback_fonts

_STYLE: Any = {
    "text.parse_math": False,  # a "$" in a name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "cvb",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 7.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
}
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def short_stem(text: str, length: int) -> str:
    """Return the text for a file's name, in characters that any system and LaTeX take.

    A text that is longer than `length`, or that has letters of other scripts, ends in a digest of the whole text.
    """
    stem = re.sub(r"[^a-z0-9+]+", "-", text.lower()).strip("-")
    if len(stem) <= length and not any(character.isalpha() and not character.isascii() for character in text):
        return stem
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return f"{stem[: length - len(digest) - 1].rstrip('-')}-{digest}".lstrip("-")


@dataclass(frozen=True)
class Plot:
    """A plot is drawn only when it is saved or put into a page."""

    name: str
    caption: str
    draw: Callable[[], Figure]

    def on_split(self, split: str) -> "Plot":
        """Return the plot. On any split but test, its name and a corner of its figure say which split it is on."""
        if split == "test":
            return self

        def draw() -> Figure:
            figure = self.draw()
            figure.text(0.995, 0.005, f"{split} split", ha="right", va="bottom", size=6, color="0.35")
            return figure

        return replace(self, name=f"{split}-{self.name}", draw=draw)

    def data_url(self) -> str:
        """Return the plot as a data URL of an SVG, whose text the browser sets in its own fonts."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            buffer = io.BytesIO()
            self.draw().savefig(buffer, format="svg", metadata=_METADATA["svg"])
        return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

    def save(self, stem: Path) -> None:
        """Write `stem` with the suffixes .pdf and .png. Text that no installed font has is an error."""
        with matplotlib.rc_context(_STYLE):
            figure = self.draw()
            families, lacking = fallback_fonts("".join(text.get_text() for text in figure.findobj(Text)))
            if lacking:
                raise CvbError(
                    f"--figures: no installed font has {a_few(lacking)}, which {stem.name} needs. Install one, such as "
                    "Noto Sans CJK for Chinese, or write the plots into a page with --out FILE.html."
                )
            if families:
                matplotlib.rcParams["font.family"] = ["sans-serif", *families]
                figure = self.draw()
            for kind in ("pdf", "png"):
                with new_file(stem.with_name(f"{stem.name}.{kind}")) as draft:
                    figure.savefig(draft, format=kind, dpi=300, metadata=_METADATA[kind])
