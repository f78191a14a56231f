"""Plots a results table: as bars, or as curves over a setting."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmark_builder.report.plots.figures import Plot
from benchmark_builder.report.plots.style import WIDTH, line_style, short_names, with_legend, wrapped
from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.systems.layout import AS_IT_IS, Layout
from benchmark_builder.report.tables.cells import label_of
from benchmark_builder.report.tables.columns import Column, title_of, under_headings
from benchmark_builder.report.tables.results import Results, Row

_BAR_FILLS = {Role.METHOD: "0.45", Role.UPPER_BOUND: "0.8"}  # greys; the bars of other roles are white
_MOST_BARS = 30
_MOST_TICKS = 12
_LOGARITHMIC_FROM = 20  # the ratio of a setting's largest value to its smallest


def of_results(table: Results, layout: Layout = AS_IT_IS) -> Iterator[Plot]:
    """Yield a bar plot of the table's main metric. For a table over a setting, yield each metric's curves instead."""
    if any(column.kind == "point" for column in table.columns):
        for heading, columns in under_headings(table.columns):
            if all(column.kind == "level" for column in columns):
                continue
            name = f"{columns[0].metric}-over-{columns[0].setting}"
            yield Plot(name, f"{heading}.", partial(_setting_curves, table, columns, layout))
        return
    for name in ("average_accuracy", "cider", "bleu4", "accuracy"):
        for column in table.columns:
            if column.kind == "metric" and column.name == name and _has_own_figure(table, column):
                yield Plot("scores", f"{column.title}, with its standard deviation.", partial(_bars, table, column))
                return


def _has_own_figure(table: Results, column: Column) -> bool:
    return any(column in row.cells and row.role != Role.PUBLISHED for row in table.rows)


def _setting_curves(table: Results, columns: Sequence[Column], layout: Layout) -> Figure:
    """Draw a line for each row that has points in these columns, and a level line for each row that was not varied."""
    points = [column for column in columns if column.kind == "point"]
    with suppress(ValueError):  # a layout may have reordered the numbers
        points = sorted(points, key=lambda column: float(column.name))
    rows = [row for row in table.rows if any(column in row.cells for column in columns)]
    figure, share, add_legend = with_legend(2.3, [label_of(row) for row in rows])
    axes = figure.add_axes((0.15, 0.17 * share, 0.81, 0.8 * share))
    ticks = _place_ticks(axes, [column.name for column in points], [column.title for column in points])
    places = dict(zip(points, ticks, strict=True))
    lines = []
    for number, row in enumerate(rows):
        style = line_style(number)
        if row.role == Role.BLIND:
            style["color"] = "0.45"
        row_points = [column for column in points if column in row.cells]
        if row_points:
            x = [places[column] for column in row_points]
            mean = np.array([row.cells[column].value for column in row_points])
            deviation = np.array([row.cells[column].deviation or 0 for column in row_points])
            lines += axes.plot(x, mean, **style)
            axes.fill_between(x, mean - deviation, mean + deviation, color=style["color"], alpha=0.15, lw=0)
        else:
            [level] = [row.cells[column].value for column in columns if column.kind == "level"]
            lines.append(axes.axhline(level, color=style["color"], ls=style["linestyle"]))
    setting = layout.column_text(points[0].setting, kind="setting")
    metric = layout.column_text(points[0].metric, title_of(points[0].metric), "metric")
    axes.set(xlabel=short_names([setting], 40)[0], ylabel=short_names([metric], 32)[0])
    add_legend(lines)
    return figure


def _place_ticks(axes: Axes, values: Sequence[str], titles: Sequence[str]) -> list[float]:
    """Mark a setting's values on the x-axis, and return their places. Numbers that differ widely get a log scale."""
    try:
        places = [float(value) for value in values]
    except ValueError:
        places = [float(position) for position in range(len(values))]
    if places[0] > 0 and places[-1] / places[0] >= _LOGARITHMIC_FROM:
        axes.set_xscale("log")
        axes.minorticks_off()
    if len(values) <= _MOST_TICKS:
        axes.set_xticks(places, short_names(titles, 48 // len(values) + 4))
        gaps = np.diff(np.log(places) if axes.get_xscale() == "log" else places)
        if len(gaps) and gaps.min() < 0.1 * gaps.sum():  # level labels would touch
            axes.tick_params("x", labelrotation=45)
    return places


def _bars(table: Results, column: Column) -> Figure:
    """Draw a bar for each row, in the table's order. Of many methods, only the best get a bar.

    Published figures stay out, since a plot cannot say how their data differs.
    """
    rows = [row for row in table.rows if column in row.cells and row.role != Role.PUBLISHED]
    methods = _ranked([row for row in rows if row.role == Role.METHOD], column)
    other_rows = [row for row in rows if row.role != Role.METHOD]
    drawn_rows = methods[:_MOST_BARS] + other_rows[-_MOST_BARS:]
    rows = [row for row in rows if row in drawn_rows]
    names = [wrapped(name, 30) for name in _bar_names(rows, column)]
    most_lines = max(name.count("\n") + 1 for name in names)
    figure = Figure((WIDTH, 0.5 + (0.05 + 0.12 * most_lines) * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for position, row in enumerate(rows):
        cell = row.cells[column]
        fill = _BAR_FILLS.get(row.role, "white")
        bar = axes.barh(position, cell.value, 0.7, xerr=cell.deviation, color=fill, edgecolor="black", linewidth=0.5)
        axes.bar_label(bar, [f"{cell.value:.1f}"], padding=2, size=6.5)
    axes.set_yticks(range(len(rows)), names, size=7)
    axes.set(xlabel=wrapped(column.title, 24), ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.2)
    return figure


def _ranked(methods: Sequence[Row], column: Column) -> list[Row]:
    """Return the methods with those under equal conditions together, and each such group sorted by its figures."""
    conditions = list(dict.fromkeys(row.conditions[column] for row in methods))
    return sorted(methods, key=lambda row: (conditions.index(row.conditions[column]), -row.cells[column].value))


def _bar_names(rows: Sequence[Row], column: Column) -> list[str]:
    """Return the rows' labels. If the methods differ in their task orders, each label has the orders too."""
    orders_of_methods = {_orders_of(row, column) for row in rows if row.role == Role.METHOD}
    names: list[str] = []
    for row in rows:
        name = label_of(row)
        orders = _orders_of(row, column)
        if orders and len(orders_of_methods) > 1:
            name += f" ({'; '.join(orders)})"
        names.append(name)
    return names


def _orders_of(row: Row, column: Column) -> tuple[str, ...]:
    """Return the sorted task orders that the row's figure in this column covers."""
    return tuple(sorted({order for order, _ in row.conditions[column].orders if order}))
