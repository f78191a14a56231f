"""`--over` shows a score as a function of one setting. Runs that differ only in that setting make up a curve."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.report.systems.duplicates import duplicate_notes
from benchmark_builder.report.systems.entries import Entry, Role, of_runs
from benchmark_builder.report.systems.groups import Group, tuning_notes
from benchmark_builder.report.systems.labels import (
    differences_in_settings,
    distinct_repetitions,
    settings_of,
    shown_settings,
)
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.tables.arranging import arranged_table
from benchmark_builder.report.tables.columns import Column, title_of
from benchmark_builder.report.tables.results import Results
from benchmark_builder.runs.naming import with_place
from benchmark_builder.runs.settings import memory_settings

_MAIN_METRICS = ("average_accuracy", "cider", "accuracy")
_LEVEL = "Not varied"


def groups_that_vary(groups: Sequence[Group], setting: str) -> list[Group]:
    """Return the groups that have a curve over the setting. If none has, the error lists the settings that do vary."""
    varying = [group for group in groups if _has_curve(group.runs, setting)]
    if not varying:
        other_settings: list[str] = []
        for group in groups:
            other_settings += [key for key in _changed_keys(group.runs) if _has_curve(group.runs, key)]
        other_settings = list(dict.fromkeys(other_settings))
        remedy = f"They differ in {a_few(other_settings, 10)}." if other_settings else "Vary it in a sweep."
        raise CvbError(f"--over: no two runs on the same questions differ in {setting} alone. {remedy}")
    if len(varying) < len(groups):
        left_out = [group.manifest.name for group in groups if not _has_curve(group.runs, setting)]
        log.info(f"Left out {a_few(left_out)}, where {setting} does not vary.")
    return varying


def curves_table(
    group: Group, setting: str, chosen: Sequence[str], keeps_all: bool, added: Sequence[str] = ()
) -> Results:
    """Return a table with a row for each curve. Each `chosen` metric has a column for each value of the setting.

    A system that has no curve stands in a last column, if it is a method with its usual settings, a blind baseline, or
    `keeps_all` is true. Any other system belongs to another ablation, and is left out. The `added` metrics follow
    the others.
    """
    curves, levels = _curves_and_levels(group, setting, keeps_all)
    named_curves = zip(_names(curves, setting), curves, strict=True)
    points: list[Run] = []
    for name, runs in named_curves:
        points += [replace(run, label=name) for run in _checked_points(runs, setting, name)]
    values = [settings[setting] for settings in shown_settings(points)]
    entries = of_runs([*points, *levels])
    for position, value in enumerate(values):  # the points are the first entries
        entries[position] = replace(entries[position], point=_text(value))
    positions = {run.path: position for position, run in enumerate(group.runs)}
    with_runs = sorted(zip([*points, *levels], entries, strict=True), key=lambda pair: positions[pair[0].path])
    entries = [entry for _, entry in with_runs]
    entries += [entry for entry in group.entries if entry.role == Role.BLIND]

    titles = list(dict.fromkeys(_text(value) for value in _sorted(values)))
    columns: list[Column] = []
    for metric in dict.fromkeys([*(chosen or [_main_metric(entries)]), *added]):
        metric_title = group.layout.column_text(metric, title_of(metric), "metric")
        heading = f"{metric_title} by {group.layout.column_text(setting, kind='setting')}"
        columns += [Column("point", title, title, metric, heading, setting=setting) for title in titles]
        columns.append(Column("level", "", _LEVEL, metric, heading, setting=setting))
    orders = sorted({entry.order for entry in entries if entry.order})
    notes = [f"Task orders: {'; '.join(orders)}."] if orders else []
    shown_runs = group.shown_runs or group.runs
    return arranged_table(group, entries, columns, [*notes, *tuning_notes(shown_runs), *duplicate_notes(shown_runs)])


def _curves_and_levels(group: Group, setting: str, keeps_all: bool) -> tuple[list[list[Run]], list[Run]]:
    """Return the runs of each curve, and the runs that stand beside the curves as level lines."""
    curves: list[list[Run]] = []
    levels: list[Run] = []
    left_out: list[str] = []
    for runs in _series(group.runs, setting):
        if _is_curve(runs, setting):
            curves.append(runs)
        elif keeps_all or _has_usual_settings(runs[0], group.runs):
            levels += runs
        else:
            left_out.append(runs[0].label)
    if left_out:
        log.info(f"On {group.manifest.name}, left out the runs of other ablations: {a_few(sorted(left_out), 3)}.")
    return curves, levels


def _changed_keys(runs: Sequence[Run]) -> list[str]:
    """Return the names of the settings that the user chose for any of the runs."""
    keys: set[str] = set()
    for run in runs:
        keys.update(settings_of(run) if run.record.overrides is None else run.record.overrides)
    return sorted(keys)


def _series(runs: Sequence[Run], setting: str) -> list[list[Run]]:
    """Divide the runs into series. The runs of a series are one system, apart from the setting.

    Only settings that the user chose are compared, because a preset may derive others from the one that varies.
    """
    changed_keys = set(_changed_keys(runs)) - {setting}
    series: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        if run.system is None or setting not in settings_of(run):
            series[run.label].append(run)
        else:
            compared = _compared_settings(run, setting, changed_keys)
            system = msgspec.structs.replace(run.record, settings=compared).system()
            series[run.record.preset, system].append(run)
    return list(series.values())


def _compared_settings(run: Run, setting: str, changed_keys: set[str]) -> dict[str, Any]:
    """Return the run's settings that are among `changed_keys`, and those outside any section except `setting`."""
    compared: dict[str, Any] = {}
    for section, values in run.record.settings.items():
        if isinstance(values, dict):
            compared[section] = {name: value for name, value in values.items() if f"{section}.{name}" in changed_keys}
    for key, value in run.record.settings.items():
        if key not in compared and key != setting:
            compared[key] = value
    return compared


def _is_curve(runs: Sequence[Run], setting: str) -> bool:
    return len({_text(settings_of(run).get(setting)) for run in runs}) > 1


def _has_curve(runs: Sequence[Run], setting: str) -> bool:
    return any(_is_curve(series, setting) for series in _series(runs, setting))


def _has_usual_settings(run: Run, runs: Sequence[Run]) -> bool:
    """Return whether each setting that the user changed for this run was changed for every run that has the setting."""
    changed_keys = set(run.record.overrides or ()) - set(memory_settings(run.record.method))
    for key in changed_keys:
        for other in runs:
            if other.record.overrides is not None and key in settings_of(other) and key not in other.record.overrides:
                return False
    return True


def _names(curves: Sequence[Sequence[Run]], setting: str) -> list[str]:
    """Return each curve's name: the words that its runs' labels share, and what tells the curve from a namesake."""
    names = [_shared_words(runs).rstrip(",:;") or runs[0].record.method for runs in curves]
    distinct_names = list(names)
    for name in set(names):
        positions = [position for position, other in enumerate(names) if other == name]
        if len(positions) > 1:
            first_runs = [curves[position][0] for position in positions]
            differences = differences_in_settings(first_runs, ignored={setting})
            for position, run, difference in zip(positions, first_runs, differences, strict=True):
                distinction = difference or run.label
                distinct_names[position] = f"{name} ({distinction})"
    return distinct_names


def _shared_words(runs: Sequence[Run]) -> str:
    """Return the first run's label with only the words that all the runs' labels have."""
    words = runs[0].label.split()
    for run in runs:
        words = [word for word in words if word in run.label.split()]
    return " ".join(words)


def _checked_points(runs: Sequence[Run], setting: str, name: str) -> list[Run]:
    """Return a curve's runs without copies, whatever their labels. Its points must differ in only the setting."""
    by_value: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_value[_text(settings_of(run)[setting])].append(run)
    orders = {}
    for value, point_runs in by_value.items():
        if len({run.system for run in point_runs}) > 1:
            folders = list(dict.fromkeys(with_place(run.path.parent, run.record) for run in point_runs))
            raise CvbError(f"--over: {name} has runs with different settings at {setting}={value}: {a_few(folders)}.")
        orders[value] = {(tuple(run.score.order), run.repetition.fold) for run in point_runs if run.score.order}
    first, *others = orders
    for value in others:
        if orders[value] != orders[first]:
            raise CvbError(
                f"--over: {name} has other folds or other task orders at {setting}={value} than at {setting}={first}, "
                "so its points do not compare. Give only runs with the same folds and orders."
            )
    return [run for point_runs in by_value.values() for run in distinct_repetitions(point_runs)]


def _main_metric(entries: Sequence[Entry]) -> str:
    return next(name for name in _MAIN_METRICS if name in entries[0].metrics)


def _sorted(values: Sequence[Any]) -> list[Any]:
    """Return the values sorted: numbers by their size, and anything else by its text."""
    if all(isinstance(value, int | float) for value in values):
        return sorted(values)
    return sorted(values, key=_text)


def _text(value: Any) -> str:
    """Return a setting's value as TOML spells it. A string has no quotes, unless it is empty."""
    if isinstance(value, str) and value:
        return value
    return msgspec.json.encode(value).decode()
