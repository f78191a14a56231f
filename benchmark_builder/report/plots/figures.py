"""Draws the plots. Each is as wide as a paper's column, and tells its lines apart by marker, dash and colour."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.report.plots.fonts import fallback_fonts
from benchmark_builder.report.systems.entries import Entry, Role, by_system
from benchmark_builder.report.tables.cells import label_of
from benchmark_builder.report.tables.columns import Column, title_of, under_headings
from benchmark_builder.report.tables.results import Results, Row

_WIDTH = 3.3  # inches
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
_COLOURS = ["#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito's
_MARKERS = "os^Dv<>PX*"
_DASHES = ["-", "--", "-.", ":"]
_REFERENCES = {Role.UPPER_BOUND: (0, (6, 2)), Role.BLIND: (0, (1, 1.5))}
_BAR_FILLS = {Role.METHOD: "0.45", Role.UPPER_BOUND: "0.8"}  # greys; the bars of other roles are white
_MOST_BARS = 30
_ANSWERS_SHOWN = 10
_LONGEST_NAME = 40
_MOST_TICKS = 12
_LOGARITHMIC_FROM = 20  # the ratio of a setting's largest value to its smallest
_SMOOTHING = {"before": "#c9d3de", "smoothed": "#2f6690"}
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclass(frozen=True)
class Plot:
    """A plot is drawn only when it is saved or put into a page."""

    name: str
    caption: str
    draw: Callable[[], Figure]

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


def of_results(table: Results) -> Iterator[Plot]:
    """Yield a bar plot of the table's main metric. For a table over a setting, yield each metric's curves instead."""
    if any(column.kind == "point" for column in table.columns):
        for heading, columns in under_headings(table.columns):
            name = f"{columns[0].metric}-over-{columns[0].setting}"
            yield Plot(name, f"{heading}.", partial(_setting_curves, table, columns))
        return
    for name in ("average_accuracy", "cider", "bleu4", "accuracy"):
        for column in table.columns:
            if column.kind == "metric" and column.name == name:
                yield Plot("scores", f"{column.title}, with its standard deviation.", partial(_bars, table, column))
                return


def of_sequences(entries: Sequence[Entry]) -> Iterator[Plot]:
    """Yield, for each task order, the curves of the best ten systems.

    The upper bounds and the best blind baseline stand beside the curves of average accuracy.
    """
    orders = _by_order(entries)
    references = _reference_systems(entries)
    names = dict.fromkeys(name for systems in orders.values() for name in systems)
    styles = {name: _style(number) for number, name in enumerate(names)}
    for number, (order, systems) in enumerate(orders.items(), 1):
        best_names = sorted(systems, key=lambda name: -np.nanmean(systems[name][:, -1]))[: len(_MARKERS)]
        shown = {name: matrices for name, matrices in systems.items() if name in best_names}
        suffix = f"-order-{number}" if len(orders) > 1 else ""
        caption = f"in the order {', '.join(order)}."
        if len(shown) < len(systems):
            caption += f" The best ten of {len(systems)}."
        draw_averages = partial(_average_curves, order, shown, references, styles)
        yield Plot(f"average-accuracy{suffix}", f"Average accuracy on the tasks so far, {caption}", draw_averages)
        draw_tasks = partial(_task_curves, order, shown, styles)
        yield Plot(f"forgetting{suffix}", f"Each task's accuracy from its own stage on, {caption}", draw_tasks)


def of_matrices(entries: Sequence[Entry]) -> Iterator[Plot]:
    """Yield a heat map of each system's accuracy matrix, averaged over the system's seeds."""
    orders = _by_order(entries)
    for number, (order, systems) in enumerate(orders.items(), 1):
        for name, matrices in systems.items():
            suffix = f"-order-{number}" if len(orders) > 1 else ""
            yield Plot(f"matrix-{name}{suffix}", name, partial(_heat_map, order, matrices.mean(axis=0)))


def of_answers(answers: pd.DataFrame, tasks: Sequence[str]) -> Plot:
    """Return the plot of each task's answer counts. `answers` is the manifest's table of that name."""
    caption = "Each task's most frequent training answers, before and after smoothing."
    return Plot("answers", caption, partial(_answer_bars, answers, tasks))


def _reference_systems(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Return the entries of the upper bounds and of the best blind baseline, by the names of their systems."""
    references = [entry for entry in entries if entry.role == Role.UPPER_BOUND]
    blind = [entry for entry in entries if entry.role == Role.BLIND]
    if blind:
        blind.sort(key=lambda entry: entry.metrics.get("average_accuracy", 0))
        references.append(blind[-1])
    return by_system(references)


def _by_order(entries: Sequence[Entry]) -> dict[tuple[str, ...], dict[str, np.ndarray]]:
    """Return, for each order of two tasks or more, each method's accuracies in the shape (seeds, stages, tasks)."""
    methods = by_system(entry for entry in entries if entry.role == Role.METHOD)
    matrices_by_order: dict[tuple[str, ...], dict[str, list[Any]]] = {}
    for name, method_entries in methods.items():
        for entry in sorted(method_entries, key=lambda entry: entry.order or ""):
            score = entry.score
            if score and score.order and len(score.order) > 1:
                systems = matrices_by_order.setdefault(tuple(score.order), {})
                systems.setdefault(name, []).append(score.matrix)
    arrays_by_order: dict[tuple[str, ...], dict[str, np.ndarray]] = {}
    for order, systems in matrices_by_order.items():
        arrays_by_order[order] = {name: np.array(matrices, float) for name, matrices in systems.items()}
    return arrays_by_order


def _style(number: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "markerfacecolor": "white" if number % 2 else None,
    }


def _short_names(texts: Sequence[str], length: int) -> list[str]:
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


def _with_legend(height: float, names: Sequence[str]) -> tuple[Figure, float, Callable[[Sequence[Any]], Any]]:
    """Return a figure that has `height` inches for the plot, and room above them for a legend of the `names`.

    The second result is the plot's share of the figure's height. The third is a function that takes a handle for each
    name, and adds the legend.
    """
    # Without the indent, Matplotlib would hide a name that starts with an underscore.
    names = [textwrap.indent(textwrap.fill(name, _LONGEST_NAME), " ") for name in names]
    lines = [line for name in names for line in name.splitlines()]
    column_width = 0.45 + 0.055 * max(len(line) for line in lines)
    column_count = max(1, min(len(names), int(_WIDTH / column_width)))
    extra_line_count = len(lines) - len(names)
    line_count = ceil(len(names) / column_count) + extra_line_count
    total_height = height + 0.1 + 0.15 * line_count
    figure = Figure((_WIDTH, total_height))
    options: dict[str, Any] = {"handlelength": 2.6, "handletextpad": 0.2, "columnspacing": 1, "borderaxespad": 0.1}

    def add_legend(handles: Sequence[Any]) -> Any:
        return figure.legend(handles, names, loc="upper center", ncols=column_count, **options)

    return figure, height / total_height, add_legend


def _average_curves(
    order: Sequence[str],
    systems: Mapping[str, np.ndarray],
    references: Mapping[str, Sequence[Entry]],
    styles: Mapping[str, dict[str, Any]],
) -> Figure:
    """Draw each system's average accuracy on the tasks so far, and that of the `references` that have all the tasks."""
    names = list(systems)
    shown_references: list[Sequence[Entry]] = []
    for name, entries in references.items():
        if all(set(order) <= set(entry.tasks) for entry in entries):
            names.append(f"{name} (upper bound)" if entries[0].role == Role.UPPER_BOUND else name)
            shown_references.append(entries)
    figure, share, add_legend = _with_legend(2.5, names)
    axes = figure.add_axes((0.14, 0.27 * share, 0.84, 0.71 * share))
    stages = np.arange(1, len(order) + 1)
    lines = []
    for name, matrices in systems.items():
        stage_averages = [matrices[:, stage, : stage + 1].mean(axis=1) for stage in range(len(order))]
        averages = np.stack(stage_averages, axis=1)  # (seeds, stages)
        mean = averages.mean(axis=0)
        deviation = averages.std(axis=0, ddof=1 if len(averages) > 1 else 0)
        lines += axes.plot(stages, mean, **styles[name])
        axes.fill_between(stages, mean - deviation, mean + deviation, color=styles[name]["color"], alpha=0.15, lw=0)
    for entries in shown_references:
        accuracies = [[entry.tasks[task] for task in order] for entry in entries]
        averages = np.mean(accuracies, axis=0).cumsum() / stages
        lines += axes.plot(stages, averages, color="0.45", linestyle=_REFERENCES[entries[0].role])
    axes.set_xticks(stages, _short_names(order, 14), rotation=40, ha="right", rotation_mode="anchor")
    axes.set(ylabel="Average accuracy so far (%)", xlabel="After training on", ylim=(0, None))
    add_legend(lines)
    return figure


def _task_curves(
    order: Sequence[str], systems: Mapping[str, np.ndarray], styles: Mapping[str, dict[str, Any]]
) -> Figure:
    """Draw a panel of each task's accuracy over the stages. The last task has a single point, and so no panel."""
    panel_count = len(order) - 1
    if panel_count == 1:
        column_count = 1
    elif panel_count <= 4:
        column_count = 2
    else:
        column_count = 3
    row_count = ceil(panel_count / column_count)
    height = 0.35 + 1.05 * row_count
    figure, share, add_legend = _with_legend(height, list(systems))
    margins = {"left": 0.13, "right": 0.98, "bottom": 0.36 / height * share, "top": (1 - 0.15 / height) * share}
    grid = figure.add_gridspec(row_count, column_count, wspace=0.14, hspace=0.3, **margins)
    means = {name: matrices.mean(axis=0) for name, matrices in systems.items()}
    highest_accuracy = np.nanmax([np.tril(matrix)[:, :-1] for matrix in means.values()], initial=0)
    top = min(100, 20 * (highest_accuracy // 20 + 1))
    titles = _short_names(order, 48 // column_count)
    options: dict[str, Any] = {"markersize": 2.5, "markeredgewidth": 0.6, "linewidth": 0.8, "clip_on": False}
    for task in range(panel_count):
        panel = figure.add_subplot(grid[task])
        stages = np.arange(task, len(order)) + 1
        lines = [
            panel.plot(stages, matrix[task:, task], **styles[name], **options)[0] for name, matrix in means.items()
        ]
        panel.set(xlim=(0.5, len(order) + 0.5), ylim=(0, top), title=titles[task])
        is_lowest_in_column = task >= panel_count - column_count
        is_first_in_row = task % column_count == 0
        panel.set_xticks(sorted({1, (len(order) + 1) // 2, len(order)}) if is_lowest_in_column else [])
        panel.set_yticks([0, top / 2, top] if is_first_in_row else [])
    figure.supxlabel("Tasks trained", y=0.03 / height, fontsize="medium")
    figure.supylabel("Accuracy (%)", x=0.005, y=share / 2, fontsize="medium")
    add_legend(lines)
    return figure


def _setting_curves(table: Results, columns: Sequence[Column]) -> Figure:
    """Draw a line for each row that has points in these columns, and a level line for each row that was not varied."""
    points = [column for column in columns if column.kind == "point"]
    rows = [row for row in table.rows if any(column in row.cells for column in columns)]
    figure, share, add_legend = _with_legend(2.3, [label_of(row) for row in rows])
    axes = figure.add_axes((0.15, 0.17 * share, 0.81, 0.8 * share))
    ticks = _place_ticks(axes, [column.name for column in points])
    places = dict(zip(points, ticks, strict=True))
    lines = []
    for number, row in enumerate(rows):
        style = _style(number)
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
            level = row.cells[columns[-1]].value
            lines.append(axes.axhline(level, color=style["color"], ls=style["linestyle"]))
    axes.set(xlabel=points[0].setting, ylabel=title_of(points[0].metric))
    add_legend(lines)
    return figure


def _place_ticks(axes: Axes, values: Sequence[str]) -> list[float]:
    """Mark a setting's values on the x-axis, and return their places. Numbers that differ widely get a log scale."""
    try:
        places = [float(value) for value in values]
    except ValueError:
        places = [float(position) for position in range(len(values))]
    if places[0] > 0 and places[-1] / places[0] >= _LOGARITHMIC_FROM:
        axes.set_xscale("log")
        axes.minorticks_off()
    if len(values) <= _MOST_TICKS:
        axes.set_xticks(places, _short_names(values, 48 // len(values) + 4))
        gaps = np.diff(np.log(places) if axes.get_xscale() == "log" else places)
        if len(gaps) and gaps.min() < 0.1 * gaps.sum():  # level labels would touch
            axes.tick_params("x", labelrotation=45)
    return places


def _heat_map(order: Sequence[str], matrix: np.ndarray) -> Figure:
    figure = Figure((_WIDTH, 3.2), layout="constrained")
    names = _short_names(order, 14)
    axes: Axes = figure.add_subplot()
    axes.imshow(matrix, cmap="Greys", vmin=0, vmax=100)
    for (stage, task), value in np.ndenumerate(matrix):
        if not np.isnan(value) and len(order) <= 12:
            options: dict[str, Any] = {
                "color": "white" if value > 55 else "black",
                "weight": "bold" if stage == task else None,
            }
            axes.text(task, stage, f"{value:.0f}", ha="center", va="center", size=6.5, **options)
    axes.set_xticks(range(len(order)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(order)), names)
    axes.set(xlabel="Accuracy (%) on", ylabel="After training on")
    axes.spines[:].set_visible(False)
    return figure


def _bars(table: Results, column: Column) -> Figure:
    """Draw a bar for each row. Published figures stay out, since a plot cannot say how their data differs."""
    rows = [row for row in table.rows if column in row.cells and row.role != Role.PUBLISHED]
    methods = _ranked([row for row in rows if row.role == Role.METHOD], column)
    other_rows = [row for row in rows if row.role != Role.METHOD]
    rows = methods[:_MOST_BARS] + other_rows[-_MOST_BARS:]
    names = [textwrap.fill(name, 30) for name in _bar_names(rows, column)]
    most_lines = max(name.count("\n") + 1 for name in names)
    figure = Figure((_WIDTH, 0.5 + (0.05 + 0.12 * most_lines) * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for position, row in enumerate(rows):
        cell = row.cells[column]
        fill = _BAR_FILLS.get(row.role, "white")
        bar = axes.barh(position, cell.value, 0.7, xerr=cell.deviation, color=fill, edgecolor="black", linewidth=0.5)
        axes.bar_label(bar, [f"{cell.value:.1f}"], padding=2, size=6.5)
    axes.set_yticks(range(len(rows)), names, size=7)
    axes.set(xlabel=column.title, ylim=(len(rows) - 0.4, -0.6))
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


def _answer_bars(answers: pd.DataFrame, tasks: Sequence[str]) -> Figure:
    row_count = ceil(len(tasks) / 2)
    figure = Figure((_WIDTH, 1.5 * row_count + 0.25), layout="constrained")
    for number, task in enumerate(tasks, 1):
        panel = figure.add_subplot(row_count, 2, number, title=task)
        training_answers = answers[(answers["task"] == task) & (answers["split"] == "train")]
        top = training_answers.nlargest(_ANSWERS_SHOWN, "before")
        for stage, colour in _SMOOTHING.items():
            panel.barh(range(len(top)), top[stage], color=colour)
        panel.set_yticks(range(len(top)), top["answer"])
        panel.invert_yaxis()
        panel.tick_params(labelsize=6.5)
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    handles = [Patch(color=colour) for colour in _SMOOTHING.values()]
    figure.legend(handles, ["before smoothing", "after"], loc="outside upper center", ncols=2)
    return figure
