"""Reads the examples of a page of the docs, and makes their training short."""

import re
import shlex
from pathlib import Path

from reference_models import presets
from reference_models.features import grid

ROOT = Path(__file__).parents[1]
OWN_DATA_TUTORIAL = ROOT / "docs/tutorial-own-data.md"
METHOD_TUTORIAL = ROOT / "docs/tutorial-method.md"

_FEW_STEPS = {
    "training": {"steps": 4, "epochs": 0.0, "warm_up": 1, "decay_at": [3]},
    "meta": {"steps": 4},
    "pretraining": {"epochs": 1},
    "adaptation": {"steps": 2, "episodes": 3},
}


def blocks(page):
    """Return the language, the mark and the text of each fenced block."""
    return re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    """Return the words of each command in a shell block."""
    lines = [shlex.split(line, comments=True) for line in text.splitlines()]
    return [words for words in lines if words]


def shorten_training(patch):
    """Make every preset and the tagger train for a few steps. A command's own `--set` still overrules the preset."""
    patch.setattr(grid, "_UPDATES", 40)
    preset_tables = presets._preset_tables
    patch.setattr(presets, "_preset_tables", lambda *arguments: [*preset_tables(*arguments), _FEW_STEPS])
