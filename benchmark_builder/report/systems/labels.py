"""Names the systems of a report. Runs with one label count as seeds, so different systems must not share one."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import counted
from benchmark_builder.report.systems.local_paths import differences, is_absolute, shortest_endings, without_folders
from benchmark_builder.report.systems.lookahead import LOOKAHEAD
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.systems.side_information import MARKS, side_information, with_side_information
from benchmark_builder.runs.naming import matches
from benchmark_builder.scoring.repetitions import without_copies

CODE_CHANGED = "(code changed)"  # after the label of a run that has accepted changed code

_MOST_SETTINGS = 3  # that are added to a label
_SEED = "seed[-_=]?"


def with_seeds_of_names(runs: Sequence[Run]) -> list[Run]:
    """Return the runs. A file that records no seed gets the seed that its path names, as in `seed1`."""
    result = []
    for run in runs:
        numbers = re.findall(_word(rf"{_SEED}(\d+)"), run.path.absolute().as_posix(), re.IGNORECASE)
        if numbers and run.system is None and run.repetition.seed is None:
            result.append(replace(run, repetition=replace(run.repetition, seed=",".join(numbers))))
        else:
            result.append(run)
    return result


def suggest_seeds_in_names(runs: Sequence[Run]) -> None:
    """Suggest `--seeds-in-names`, if that flag would make seeds of files that now have a row each."""
    systems_with_flag = {_system(run) for run in with_seeds_of_names(runs)}
    systems_without_flag = {_system(run) for run in runs}
    if len(systems_with_flag) < len(systems_without_flag):
        log.info("Each file has a row of its own. If the numbers in their names are seeds, pass --seeds-in-names.")


def with_distinct_labels(runs: Sequence[Run]) -> list[Run]:
    """Return the runs without copies, each under the label of its system.

    Runs of cvb are one system if their settings are equal. Other files are one system if their paths differ only in the
    names of their own seed, task order or fold. Where a label stands for several systems, their presets, their training
    rows, a few of their settings, or else what differs in their paths is added to the label.
    """
    by_label: dict[str, list[list[Run]]] = defaultdict(list)
    for label, system_runs in _systems(runs):
        by_label[label].append(system_runs)
    labels: dict[Path, str] = {}
    for label, systems in by_label.items():
        distinctions = _distinctions([system_runs[0] for system_runs in systems])
        for system_runs, distinction in zip(systems, distinctions, strict=True):
            if not distinction:
                name = label
            elif system_runs[0].system:
                name = f"{label} ({distinction})"
            else:
                name = f"{distinction}/{label}"
            for run in distinct_repetitions(system_runs):
                labels[run.path] = name
    return [replace(run, label=labels[run.path]) for run in runs if run.path in labels]


def _distinctions(runs: Sequence[Run]) -> list[str]:
    """Return what tells each run from the others: its preset, rows, settings, or else its path. One run gets ""."""
    presets = [run.record.preset for run in runs]
    if len(runs) > 1 and all(presets) and len(set(presets)) == len(runs):
        return [f"preset {preset}" for preset in presets]
    rows = [_training_rows(run) for run in runs]
    if len(runs) > 1 and all(run.system for run in runs) and len(set(rows)) == len(runs):
        return rows
    if len(runs) > 1 and all(run.system for run in runs):
        descriptions = _fewest_settings(runs)
        if len(set(descriptions)) == len(runs):
            return descriptions
    places = differences([_place(run) for run in runs])
    if len(set(places)) == len(places):
        return places
    return differences([run.path.absolute().as_posix() for run in runs])


def _differing_settings(runs: Sequence[Run]) -> list[list[str]]:
    """Return, for each run, a text such as `training.lr=0.1` for each setting in which the runs' systems differ.

    The settings that a user has chosen come first.
    """
    all_settings = [run.record.system_settings() for run in runs]
    chosen = {name for run in runs for name in run.record.overrides or ()}
    names = {name for settings in all_settings for name in settings}
    texts: list[list[str]] = [[] for _ in runs]
    shortened = shown_settings(runs)
    for name in sorted(names, key=lambda name: (name not in chosen, name)):
        if any(settings.get(name) != all_settings[0].get(name) for settings in all_settings):
            for run_texts, settings, shown in zip(texts, all_settings, shortened, strict=True):
                text = f"{name}={shown.get(name, settings[name])}" if name in settings else f"no {name}"
                run_texts.append(without_folders(text))
    return texts


def _fewest_settings(runs: Sequence[Run]) -> list[str]:
    """Return, for each run, its values of a few settings. Each of those settings tells more of the runs apart."""
    descriptions: list[tuple[str, ...]] = [() for _ in runs]
    for texts in zip(*_differing_settings(runs), strict=True):
        longer = [(*description, text) for description, text in zip(descriptions, texts, strict=True)]
        if len(set(longer)) > len(set(descriptions)) and len(longer[0]) <= _MOST_SETTINGS:
            descriptions = longer
    return [" ".join(description) for description in descriptions]


def namesake_notes(runs: Sequence[Run]) -> list[str]:
    """Return a sentence for each label that stands for several systems, with all the settings in which they differ.

    Systems that each have another preset get no sentence.
    """
    by_recorded_label: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        if run.system:
            by_recorded_label[run.record.system_label()].setdefault(run.label, run)
    notes = []
    for by_label in by_recorded_label.values():
        namesakes = list(by_label.values())
        if len({run.record.preset for run in namesakes}) == len(namesakes):
            continue
        all_texts = _differing_settings(namesakes)
        if all_texts[0]:
            parts = [f"{label} has {', '.join(texts)}" for label, texts in zip(by_label, all_texts, strict=True)]
            notes.append(f"Runs with one label but other settings are not seeds of one system: {'; '.join(parts)}.")
    return list(dict.fromkeys(notes))


def _training_rows(run: Run) -> str:
    """Return a few words on how many rows the run's training has left out."""
    check = run.record.duplicates
    if check is None or not check.digest:
        return "all rows"
    return f"{counted(check.train_rows + check.val_rows, 'row')} left out"


def with_labels(runs: Sequence[Run], patterns: Sequence[str]) -> list[Run]:
    """Return the runs whose label is among the `patterns`, or matches a pattern as in a shell, in the patterns' order.

    A pattern need not have the marks of the side information, of changed code and of lookahead.
    """

    def has_label(run: Run, pattern: str) -> bool:
        plain_label = run.label.replace(f" {CODE_CHANGED}", "").replace(f" {LOOKAHEAD}", "")
        unmarked_labels = [plain_label.replace(f" {mark}", "") for mark in MARKS.values()]
        return any(matches(label, pattern) for label in [run.label, *unmarked_labels])

    chosen = {run.path: run for pattern in patterns for run in runs if has_label(run, pattern)}
    return list(chosen.values())


def settings_of(run: Run) -> dict[str, Any]:
    """Return a run's settings by their dotted names."""
    settings: dict[str, Any] = {}
    for section, values in run.record.settings.items():
        if isinstance(values, dict):
            settings |= {f"{section}.{name}": value for name, value in values.items()}
        else:
            settings[section] = values
    return settings


def shown_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Return each run's settings. An absolute path is cut to the last names that tell it from the other runs' paths."""
    all_settings = [settings_of(run) for run in runs]
    keys = {key for settings in all_settings for key in settings}
    for key in keys:
        with_path = [
            settings for settings in all_settings if isinstance(settings.get(key), str) and is_absolute(settings[key])
        ]
        endings = shortest_endings([settings[key] for settings in with_path])
        for settings, ending in zip(with_path, endings, strict=True):
            settings[key] = ending
    return all_settings


def differences_in_settings(runs: Sequence[Run], ignored: Collection[str]) -> list[str]:
    """Return what tells each run from the others: its preset, or else the settings that the user chose."""
    if len({run.record.preset for run in runs}) == len(runs):
        return [f"preset {run.record.preset}" for run in runs]
    all_settings = shown_settings(runs)
    chosen_keys: set[str] = set()
    for run in runs:
        chosen_keys.update(key for key in run.record.overrides or () if key not in ignored)
    differing_keys: list[str] = []
    for key in sorted(chosen_keys):
        first_value = all_settings[0].get(key)
        if any(settings.get(key) != first_value for settings in all_settings):
            differing_keys.append(key)
    descriptions: list[str] = []
    for settings in all_settings:
        descriptions.append(" ".join(f"{key}={settings[key]}" for key in differing_keys if key in settings))
    return descriptions


def _systems(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """Return each system's label and runs.

    Files with the same order and fold are one system only if their seeds are known.
    """
    candidates: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        candidates[_label(run), _system(run)].append(run)
    systems: list[tuple[str, list[Run]]] = []
    for (label, _), system_runs in candidates.items():
        repetitions = {(run.repetition.seed, run.repetition.order, run.repetition.fold) for run in system_runs}
        if system_runs[0].system or len(repetitions) == len(system_runs):
            systems.append((label, system_runs))
        else:
            systems += [(run.label, [run]) for run in system_runs]
    return systems


def distinct_repetitions(runs: Sequence[Run]) -> list[Run]:
    """Return one system's runs without the copies. A control has its run's seed, and is no copy of the run."""
    by_kind: dict[tuple[str | None, ...], list[Run]] = defaultdict(list)
    for run in runs:
        signature = run.score.signature_parts
        by_kind[signature.images, signature.selection].append(run)
    kept: list[Run] = []
    for runs_of_kind in by_kind.values():
        positions = without_copies([run.repetition for run in runs_of_kind])
        kept += [runs_of_kind[position] for position in positions]
    return kept


def _system(run: Run) -> str:
    return run.system or _general(run.path.absolute().as_posix(), run)


def _word(pattern: str) -> str:
    """Return a regular expression for the pattern as a whole word of a file's name."""
    return rf"(?<![^\W_])(?:{pattern})(?![^\W_])"


def _general(text: str, run: Run) -> str:
    """Return a name or path without the words that name the run's own seed, order or fold."""
    signature = run.score.signature_parts
    words = [re.escape(word) for word in (signature.order, signature.novel) if word]
    if run.repetition.seed is not None:
        words += [f"{_SEED}0*{re.escape(number)}" for number in run.repetition.seed.split(",")]
    if not words:
        return text
    any_word = _word("|".join(words))
    return re.sub(f"[-_.]?{any_word}", "", text, flags=re.IGNORECASE)


def _label(run: Run) -> str:
    """Return the run's label.

    A file or folder that is named only by its seed, order or fold gets the name of the folder above.
    """
    if run.system is None:
        folder_names = reversed(run.path.absolute().parent.parts)
        general_names = (_general(name, run).strip("-_.") for name in (run.label, *folder_names))
        return next(name for name in general_names if name)
    label = re.sub(r" training\.novel_group=\S*", "", run.label)
    if run.record.code_changes:
        label += f" {CODE_CHANGED}"
    if run.has_lookahead:
        label += f" {LOOKAHEAD}"
    return with_side_information(without_folders(label, run.record.settings), side_information(run.record))


def _place(run: Run) -> str:
    """Return the run's folder. For a file that is no run of cvb's, return its general folder and its format."""
    folder = run.path.absolute().parent.as_posix()
    if run.system:
        return folder
    file_format = run.path.suffix.removeprefix(".")
    return f"{_general(folder, run)}/{file_format}"
