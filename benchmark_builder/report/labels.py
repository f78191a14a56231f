"""Names the systems of a report. Runs with one label count as seeds, so different systems must not share one."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmark_builder.console import log
from benchmark_builder.report.local_paths import differences, is_absolute, shortest_endings, without_folders
from benchmark_builder.report.runs import Run
from benchmark_builder.report.side_information import MARKS, side_information, with_side_information
from benchmark_builder.scoring.repetitions import without_copies
from benchmark_builder.scoring.result import protocol_of

_SEED = "seed[-_=]?"


def with_seeds_of_names(runs: Sequence[Run]) -> list[Run]:
    """The runs, in which a file that records no seed gets the one that its path names, as `seed1` does."""
    result = []
    for run in runs:
        numbers = re.findall(_word(rf"{_SEED}(\d+)"), run.path.absolute().as_posix(), re.IGNORECASE)
        if numbers and run.system is None and run.repetition.seed is None:
            result.append(replace(run, repetition=replace(run.repetition, seed=",".join(numbers))))
        else:
            result.append(run)
    return result


def suggest_seeds_in_names(runs: Sequence[Run]) -> None:
    """Name the flag, if it would make seeds of files that now have a row each."""
    if len({_system(run) for run in with_seeds_of_names(runs)}) < len({_system(run) for run in runs}):
        log.info("Each file has a row of its own. If the numbers in their names are seeds, pass --seeds-in-names.")


def with_distinct_labels(runs: Sequence[Run]) -> list[Run]:
    """The runs without copies, each under the label of its system.

    Runs of cvb are one system if their settings are equal. Other files are if their paths differ only in the names of
    their own seed, task order or fold. Where a label stands for several systems, their presets or else what differs in
    their paths is added to it.
    """
    by_label: dict[str, list[list[Run]]] = defaultdict(list)
    for label, its in _systems(runs):
        by_label[label].append(its)
    labels: dict[Path, str] = {}
    for label, systems in by_label.items():
        firsts = [its[0] for its in systems]
        places = differences([_place(run) for run in firsts])
        if len(set(places)) < len(places):
            places = differences([run.path.absolute().as_posix() for run in firsts])
        if len({run.info.preset for run in firsts}) == len(firsts) > 1 and all(run.info.preset for run in firsts):
            places = [f"preset {run.info.preset}" for run in firsts]
        for its, place in zip(systems, places, strict=True):
            name = label if not place else f"{label} ({place})" if its[0].system else f"{place}/{label}"
            labels |= {run.path: name for run in distinct_repetitions(its)}
    return [replace(run, label=labels[run.path]) for run in runs if run.path in labels]


def with_labels(runs: Sequence[Run], patterns: Sequence[str]) -> list[Run]:
    """The runs whose label is among the `patterns`, or matches one as a shell would.

    A pattern need not have the mark of the side information.
    """

    def matches(run: Run) -> bool:
        spellings = {run.label, *(run.label.replace(f" {mark}", "") for mark in MARKS.values())}
        return any(label == one or fnmatchcase(label, one) for label in spellings for one in patterns)

    return list(filter(matches, runs))


def settings_of(run: Run) -> dict[str, Any]:
    """A run's settings by their dotted names."""
    settings: dict[str, Any] = {}
    for section, values in run.info.settings.items():
        if isinstance(values, dict):
            settings |= {f"{section}.{name}": value for name, value in values.items()}
        else:
            settings[section] = values
    return settings


def shown_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run's settings, with every absolute path cut to the last names that tell it from the other runs'."""
    settings = [settings_of(run) for run in runs]
    for key in {key for one in settings for key in one}:
        with_path = [one for one in settings if isinstance(one.get(key), str) and is_absolute(one[key])]
        for one, ending in zip(with_path, shortest_endings([one[key] for one in with_path]), strict=True):
            one[key] = ending
    return settings


def differences_in_settings(runs: Sequence[Run], ignored: Collection[str]) -> list[str]:
    """For each run, what tells it from the others: its preset, or else the settings that the user chose."""
    if len({run.info.preset for run in runs}) == len(runs):
        return [f"preset {run.info.preset}" for run in runs]
    settings = shown_settings(runs)
    chosen = sorted({key for run in runs for key in run.info.overrides or () if key not in ignored})
    differing = [key for key in chosen if any(one.get(key) != settings[0].get(key) for one in settings)]
    return [" ".join(f"{key}={one[key]}" for key in differing if key in one) for one in settings]


def _systems(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """Each system's label and runs. Files with one order and fold are one system only if their seeds are known."""
    found: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        found[_label(run), _system(run)].append(run)
    systems = []
    for (label, _), its in found.items():
        places = {(run.repetition.seed, run.repetition.order, run.repetition.fold) for run in its}
        if its[0].system or len(places) == len(its):
            systems.append((label, its))
        else:
            systems += [(run.label, [run]) for run in its]
    return systems


def distinct_repetitions(runs: Sequence[Run]) -> list[Run]:
    """One system's runs without the copies. A control has its run's seed, and is no copy of the run."""
    kinds: dict[tuple[str | None, ...], list[Run]] = defaultdict(list)
    for run in runs:
        protocol = protocol_of(run.score)
        kinds[protocol.get("images"), protocol.get("selection")].append(run)
    return [its[at] for its in kinds.values() for at in without_copies([run.repetition for run in its])]


def _system(run: Run) -> str:
    return run.system or _general(run.path.absolute().as_posix(), run)


def _word(pattern: str) -> str:
    """A regular expression for the pattern as a whole word of a file's name."""
    return rf"(?<![^\W_])(?:{pattern})(?![^\W_])"


def _general(text: str, run: Run) -> str:
    """A name or path without the words that name the run's own seed, order or fold."""
    words = [re.escape(value) for key, value in protocol_of(run.score).items() if key in ("order", "novel")]
    if run.repetition.seed is not None:
        words += [f"{_SEED}0*{re.escape(number)}" for number in run.repetition.seed.split(",")]
    return re.sub(f"[-_.]?{_word('|'.join(words))}", "", text, flags=re.IGNORECASE) if words else text


def _label(run: Run) -> str:
    """A file or folder that is called only by its seed, order or fold is known by the folder above."""
    if run.system is None:
        names = (_general(name, run).strip("-_.") for name in (run.label, *reversed(run.path.absolute().parent.parts)))
        return next(filter(None, names))
    label = re.sub(r" training\.novel_group=\S*", "", run.label)
    return with_side_information(without_folders(label, run.info.settings), side_information(run.info))


def _place(run: Run) -> str:
    folder = run.path.absolute().parent.as_posix()
    return folder if run.system else f"{_general(folder, run)}/{run.path.suffix[1:]}"
