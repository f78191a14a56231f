"""Names the systems of a report. Runs with one label count as seeds, so different systems must not share one."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmark_builder.report.runs import Run
from benchmark_builder.scoring.result import protocol_of

_SEED = r"seed[-_=]?\d+"


def with_distinct_labels(runs: Sequence[Run]) -> list[Run]:
    """Where a label stands for several systems, their presets or else what differs in their paths is added to it.

    Runs of cvb are one system if their settings are equal. Other files are if their paths differ only in a seed, as
    `seed1` does, or in the name of their own task order or fold.
    """
    by_label: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_label[_label(run)][run.system or _general(run.path.absolute().as_posix(), run)].append(run)
    labels: dict[Path, str] = {}
    for label, systems in by_label.items():
        firsts = [its[0] for its in systems.values()]
        places = _differences([_place(run) for run in firsts])
        if len({run.info.preset for run in firsts}) == len(firsts) > 1 and all(run.info.preset for run in firsts):
            places = [f"preset {run.info.preset}" for run in firsts]
        for its, place in zip(systems.values(), places, strict=True):
            name = label if not place else f"{label} ({place})" if its[0].system else f"{place}/{label}"
            labels |= {run.path: name for run in its}
    return [replace(run, label=labels[run.path]) for run in runs]


def with_labels(runs: Sequence[Run], patterns: Sequence[str]) -> list[Run]:
    """The runs whose label is among the `patterns`, or matches one as a shell would."""
    return [run for run in runs if any(run.label == one or fnmatchcase(run.label, one) for one in patterns)]


def settings_of(run: Run) -> dict[str, Any]:
    """A run's settings by their dotted names."""
    settings: dict[str, Any] = {}
    for section, values in run.info.settings.items():
        if isinstance(values, dict):
            settings |= {f"{section}.{name}": value for name, value in values.items()}
        else:
            settings[section] = values
    return settings


def differences_in_settings(runs: Sequence[Run], ignored: Collection[str]) -> list[str]:
    """For each run, what tells it from the others: its preset, or else the settings that the user chose."""
    if len({run.info.preset for run in runs}) == len(runs):
        return [f"preset {run.info.preset}" for run in runs]
    settings = [settings_of(run) for run in runs]
    chosen = sorted({key for run in runs for key in run.info.overrides or () if key not in ignored})
    differing = [key for key in chosen if any(one.get(key) != settings[0].get(key) for one in settings)]
    return [" ".join(f"{key}={one[key]}" for key in differing if key in one) for one in settings]


def _general(text: str, run: Run) -> str:
    """A name or path without the words that name a seed, or the run's order or fold."""
    words = [_SEED, *(re.escape(value) for key, value in protocol_of(run.score).items() if key in ("order", "novel"))]
    return re.sub(rf"[-_.]?(?<![^\W_])(?:{'|'.join(words)})(?![^\W_])", "", text, flags=re.IGNORECASE)


def _label(run: Run) -> str:
    """A file or folder that is called only `seed1` is known by the folder above."""
    names = (_general(name, run).strip("-_.") for name in (run.label, *reversed(run.path.absolute().parent.parts)))
    return run.label if run.system else next(filter(None, names))


def _place(run: Run) -> str:
    folder = run.path.absolute().parent.as_posix()
    return folder if run.system else f"{_general(folder, run)}/{run.path.suffix[1:]}"


def _differences(paths: list[str]) -> list[str]:
    """Each path without the folders that all of them begin and end with."""
    parts = [list(Path(path).parts) for path in paths]
    for end in (0, -1):
        while all(parts) and len({one[end] for one in parts}) == 1:
            for one in parts:
                del one[end]
    return ["/".join(one) for one in parts]
