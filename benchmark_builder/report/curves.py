"""`--over`: a score as a function of one setting. Runs that differ only in that setting are the points of a curve."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from benchmark_builder.console import log
from benchmark_builder.errors import CvbError, a_few
from benchmark_builder.report.columns import Column, title_of
from benchmark_builder.report.entries import Entry, Role, of_runs
from benchmark_builder.report.groups import Group
from benchmark_builder.report.labels import differences_in_settings, distinct_repetitions, settings_of, shown_settings
from benchmark_builder.report.results import Results, results_table
from benchmark_builder.report.runs import Run

_MAIN_METRICS = ("average_accuracy", "cider", "accuracy")
_LEVEL = "Not varied"


def groups_that_vary(groups: Sequence[Group], setting: str) -> list[Group]:
    """The groups that have a curve over the setting. If none has, the error lists the settings that do vary."""
    varying = [group for group in groups if _has_curve(group.runs, setting)]
    if not varying:
        others = [key for group in groups for key in _changed_keys(group.runs) if _has_curve(group.runs, key)]
        remedy = f"They differ in {a_few(list(dict.fromkeys(others)), 10)}." if others else "Vary it in a sweep."
        raise CvbError(f"--over: no two runs on the same questions differ in {setting} alone. {remedy}")
    if len(varying) < len(groups):
        left_out = [group.manifest.name for group in groups if not _has_curve(group.runs, setting)]
        log.info(f"Left out {a_few(left_out)}, where {setting} does not vary.")
    return varying


def curves_table(group: Group, setting: str, chosen: Sequence[str], keeps_all: bool) -> Results:
    """A row for each curve, and a column for each value of the setting, for each of the `chosen` metrics.

    A system that has no curve stands in a last column, if it is a method with its usual settings, a blind baseline, or
    `keeps_all` is true. Any other belongs to another ablation, and is left out.
    """
    on_curves = []
    levels = []
    left_out = []
    for runs in _series(group.runs, setting):
        if _is_curve(runs, setting):
            on_curves.append(runs)
        elif keeps_all or _has_usual_settings(runs[0], group.runs):
            levels += runs
        else:
            left_out.append(runs[0].label)
    if left_out:
        log.info(f"On {group.manifest.name}, left out the runs of other ablations: {a_few(sorted(left_out), 3)}.")

    points = []
    for name, runs in sorted(zip(_names(on_curves, setting), on_curves, strict=True), key=lambda pair: pair[0]):
        points += [replace(run, label=name) for run in _checked_points(runs, setting, name)]
    values = [settings[setting] for settings in shown_settings(points)]
    entries = of_runs([*points, *sorted(levels, key=lambda run: run.label)])
    entries[: len(points)] = [replace(entry, point=_text(value)) for entry, value in zip(entries, values, strict=False)]
    entries += [entry for entry in group.entries if entry.role == Role.BLIND]

    ordered = [_text(value) for value in _sorted(values)]
    columns = []
    for metric in chosen or [_main_metric(entries)]:
        heading = f"{title_of(metric)} by {setting}"
        columns += [Column("point", value, value, metric, heading, setting=setting) for value in dict.fromkeys(ordered)]
        columns.append(Column("level", "", _LEVEL, metric, heading, setting=setting))
    orders = sorted({entry.order for entry in entries if entry.order})
    return results_table(entries, columns, [f"Task orders: {'; '.join(orders)}."] if orders else [], group.scope)


def _changed_keys(runs: Sequence[Run]) -> list[str]:
    """The settings that the user chose for any of the runs."""
    keys: set[str] = set()
    for run in runs:
        keys.update(settings_of(run) if run.info.overrides is None else run.info.overrides)
    return sorted(keys)


def _series(runs: Sequence[Run], setting: str) -> list[list[Run]]:
    """The runs, divided into those that are one system but for the setting.

    Only settings that the user chose are compared, because a preset may derive others from the one that varies.
    """
    changed = set(_changed_keys(runs)) - {setting}
    series: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        if run.system is None or setting not in settings_of(run):
            series[run.label].append(run)
            continue
        compared = {
            section: {name: value for name, value in values.items() if f"{section}.{name}" in changed}
            for section, values in run.info.settings.items()
            if isinstance(values, dict)
        }
        compared |= {key: value for key, value in run.info.settings.items() if key not in compared and key != setting}
        series[run.info.preset, msgspec.structs.replace(run.info, settings=compared).system()].append(run)
    return list(series.values())


def _is_curve(runs: Sequence[Run], setting: str) -> bool:
    return len({_text(settings_of(run).get(setting)) for run in runs}) > 1


def _has_curve(runs: Sequence[Run], setting: str) -> bool:
    return any(_is_curve(series, setting) for series in _series(runs, setting))


def _has_usual_settings(run: Run, runs: Sequence[Run]) -> bool:
    """Whether the user changed nothing for this run but what was changed for every run that has that setting."""
    return all(
        key in other.info.overrides
        for key in set(run.info.overrides or ()) - set(run.info.memory_settings())
        for other in runs
        if other.info.overrides is not None and key in settings_of(other)
    )


def _names(curves: Sequence[Sequence[Run]], setting: str) -> list[str]:
    """Each curve's name: the words that its runs' labels share, and what tells it from a namesake."""
    names = []
    for runs in curves:
        shared = [word for word in runs[0].label.split() if all(word in run.label.split() for run in runs)]
        names.append(" ".join(shared).rstrip(",:;") or runs[0].info.method)
    result = list(names)
    for name in set(names):
        places = [place for place, other in enumerate(names) if other == name]
        if len(places) > 1:
            differences = differences_in_settings([curves[place][0] for place in places], ignored={setting})
            for place, difference in zip(places, differences, strict=True):
                result[place] = f"{name} ({difference or curves[place][0].label})"
    return result


def _checked_points(runs: Sequence[Run], setting: str, name: str) -> list[Run]:
    """The runs without copies, whatever their labels. Points that differ in more than the setting are refused."""
    by_value: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_value[_text(settings_of(run)[setting])].append(run)
    orders = {}
    for value, its in by_value.items():
        if len({run.system for run in its}) > 1:
            folders = list(dict.fromkeys(run.path.parent for run in its))
            raise CvbError(f"--over: {name} has runs with different settings at {setting}={value}: {a_few(folders)}.")
        orders[value] = {(tuple(run.score.order), run.repetition.fold) for run in its if run.score.order}
    first, *others = orders
    for value in others:
        if orders[value] != orders[first]:
            raise CvbError(
                f"--over: {name} has other folds or other task orders at {setting}={value} than at {setting}={first}, "
                "so its points do not compare. Give only runs with the same folds and orders."
            )
    return [run for its in by_value.values() for run in distinct_repetitions(its)]


def _main_metric(entries: Sequence[Entry]) -> str:
    return next(name for name in _MAIN_METRICS if name in entries[0].metrics)


def _sorted(values: Sequence[Any]) -> list[Any]:
    """Numbers by their size, and anything else by its text."""
    if all(isinstance(value, int | float) for value in values):
        return sorted(values)
    return sorted(values, key=_text)


def _text(value: Any) -> str:
    """A setting's value as TOML spells it, with a string unquoted unless it is empty."""
    if isinstance(value, str) and value:
        return value
    return msgspec.json.encode(value).decode()
