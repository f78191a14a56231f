"""The plots. Each is as wide as a paper's column, and tells its lines apart by marker and dash as well as by colour."""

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
_MARKERS, _DASHES = "os^Dv<>PX*", ["-", "--", "-.", ":"]
_REFERENCES = {Role.UPPER_BOUND: (0, (6, 2)), Role.BLIND: (0, (1, 1.5))}
_MOST_BARS, _ANSWERS_SHOWN, _LONGEST_NAME = 30, 10, 40
_MOST_TICKS = 12
_LOGARITHMIC_FROM = 20  # the ratio of a setting's largest value to its smallest
_SMOOTHING = {"before": "#c9d3de", "smoothed": "#2f6690"}
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclass(frozen=True)
class Plot:
    """It is drawn when it is saved."""

    name: str
    caption: str
    draw: Callable[[], Figure]

    def data_url(self) -> str:
        """The plot as SVG, whose text the browser sets in its own fonts."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            self.draw().savefig(buffer := io.BytesIO(), format="svg", metadata=_METADATA["svg"])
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
    """The table's main metric as bars; or, for a table over a setting, each metric's curves."""
    if any(column.kind == "point" for column in table.columns):
        for heading, columns in under_headings(table.columns):
            name = f"{columns[0].metric}-over-{columns[0].setting}"
            yield Plot(name, f"{heading}.", partial(_setting_curves, table, columns))
        return
    for name in ("average_accuracy", "cider", "bleu4", "accuracy"):
        if column := next((one for one in table.columns if (one.kind, one.name) == ("metric", name)), None):
            yield Plot("scores", f"{column.title}, with its standard deviation.", partial(_bars, table, column))
            return


def of_sequences(entries: Sequence[Entry]) -> Iterator[Plot]:
    """For each task order, the curves of the best ten systems, beside the upper bounds and the best blind baseline."""
    orders = _by_order(entries)
    blind = sorted(
        (one for one in entries if one.role == Role.BLIND), key=lambda one: one.metrics.get("average_accuracy", 0)
    )
    references = by_system([*(one for one in entries if one.role == Role.UPPER_BOUND), *blind[-1:]])
    styles = {
        name: _style(at) for at, name in enumerate(dict.fromkeys(name for its in orders.values() for name in its))
    }
    for number, (order, systems) in enumerate(orders.items(), 1):
        ranked = sorted(systems, key=lambda name: -np.nanmean(systems[name][:, -1]))[: len(_MARKERS)]
        shown = {name: matrices for name, matrices in systems.items() if name in ranked}
        suffix, some = (
            f"-order-{number}" * (len(orders) > 1),
            f" The best ten of {len(systems)}." * (len(shown) < len(systems)),
        )
        caption = f"in the order {', '.join(order)}.{some}"
        average = partial(_average_curves, order, shown, references, styles)
        yield Plot(f"average-accuracy{suffix}", f"Average accuracy on the tasks so far, {caption}", average)
        yield Plot(
            f"forgetting{suffix}",
            f"Each task's accuracy from its own stage on, {caption}",
            partial(_task_curves, order, shown, styles),
        )


def of_matrices(entries: Sequence[Entry]) -> Iterator[Plot]:
    """Each system's accuracy matrix, averaged over its seeds."""
    orders = _by_order(entries)
    for number, (order, systems) in enumerate(orders.items(), 1):
        for name, matrices in systems.items():
            suffix = f"-order-{number}" * (len(orders) > 1)
            yield Plot(f"matrix-{name}{suffix}", name, partial(_heat_map, order, matrices.mean(axis=0)))


def of_answers(answers: pd.DataFrame, tasks: Sequence[str]) -> Plot:
    caption = "Each task's most frequent training answers, before and after smoothing."
    return Plot("answers", caption, partial(_answer_bars, answers, tasks))


def _by_order(entries: Sequence[Entry]) -> dict[tuple[str, ...], dict[str, np.ndarray]]:
    """For each order of two tasks or more, each method's (seeds, stages, tasks) accuracies."""
    orders: dict[tuple[str, ...], dict[str, list[Any]]] = {}
    for name, its in by_system(one for one in entries if one.role == Role.METHOD).items():
        for score in (one.score for one in sorted(its, key=lambda one: one.order or "")):
            if score and score.order and len(score.order) > 1:
                orders.setdefault(tuple(score.order), {}).setdefault(name, []).append(score.matrix)
    return {order: {name: np.array(seeds, float) for name, seeds in its.items()} for order, its in orders.items()}


def _style(number: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "markerfacecolor": "white" if number % 2 else None,
    }


def _short_names(texts: Sequence[str], length: int) -> list[str]:
    """Each text with its middle cut out if it is too long; or in several lines, where cutting would make two alike."""
    cut = [text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}" for text in texts]
    return [
        short if cut.count(short) == 1 else textwrap.fill(text, length) for text, short in zip(texts, cut, strict=True)
    ]


def _with_legend(height: float, names: Sequence[str]) -> tuple[Figure, float, Callable[[Sequence[Any]], Any]]:
    """A figure with `height` inches under a legend, the fraction that those are, and a function from the handles."""
    # Without the indent, Matplotlib would hide a name that starts with an underscore.
    names = [textwrap.indent(textwrap.fill(name, _LONGEST_NAME), " ") for name in names]
    lines = [line for name in names for line in name.splitlines()]
    across = max(1, min(len(names), int(_WIDTH / (0.45 + 0.055 * max(map(len, lines))))))
    figure = Figure((_WIDTH, total := height + 0.1 + 0.15 * (ceil(len(names) / across) + len(lines) - len(names))))
    options: dict[str, Any] = {"handlelength": 2.6, "handletextpad": 0.2, "columnspacing": 1, "borderaxespad": 0.1}
    return (
        figure,
        height / total,
        lambda handles: figure.legend(handles, names, loc="upper center", ncols=across, **options),
    )


def _average_curves(
    order: Sequence[str],
    systems: Mapping[str, np.ndarray],
    references: Mapping[str, Sequence[Entry]],
    styles: Mapping[str, dict[str, Any]],
) -> Figure:
    references = {name: its for name, its in references.items() if all(set(order) <= set(one.tasks) for one in its)}
    names = [name + " (upper bound)" * (its[0].role == Role.UPPER_BOUND) for name, its in references.items()]
    figure, share, legend = _with_legend(2.5, [*systems, *names])
    axes, stages = figure.add_axes((0.14, 0.27 * share, 0.84, 0.71 * share)), np.arange(1, len(order) + 1)
    lines = []
    for name, matrices in systems.items():
        averages = np.stack([matrices[:, at, : at + 1].mean(axis=1) for at in range(len(order))], axis=1)
        middle, spread = averages.mean(axis=0), averages.std(axis=0, ddof=min(1, len(averages) - 1))
        lines += axes.plot(stages, middle, **styles[name])
        axes.fill_between(stages, middle - spread, middle + spread, color=styles[name]["color"], alpha=0.15, lw=0)
    for its in references.values():
        averages = np.mean([[one.tasks[task] for task in order] for one in its], axis=0).cumsum() / stages
        lines += axes.plot(stages, averages, color="0.45", linestyle=_REFERENCES[its[0].role])
    axes.set_xticks(stages, _short_names(order, 14), rotation=40, ha="right", rotation_mode="anchor")
    axes.set(ylabel="Average accuracy so far (%)", xlabel="After training on", ylim=(0, None))
    legend(lines)
    return figure


def _task_curves(
    order: Sequence[str], systems: Mapping[str, np.ndarray], styles: Mapping[str, dict[str, Any]]
) -> Figure:
    """The last task has a single point, and so no panel."""
    count = len(order) - 1
    across = 1 if count == 1 else 2 if count <= 4 else 3
    height = 0.35 + 1.05 * (down := ceil(count / across))
    figure, share, legend = _with_legend(height, list(systems))
    margins = {"left": 0.13, "right": 0.98, "bottom": 0.36 / height * share, "top": (1 - 0.15 / height) * share}
    grid = figure.add_gridspec(down, across, wspace=0.14, hspace=0.3, **margins)
    means = {name: matrices.mean(axis=0) for name, matrices in systems.items()}
    top = min(100, 20 * (np.nanmax([np.tril(matrix)[:, :-1] for matrix in means.values()], initial=0) // 20 + 1))
    for task in range(count):
        panel, stages = figure.add_subplot(grid[task]), np.arange(task, len(order)) + 1
        options: dict[str, Any] = {"markersize": 2.5, "markeredgewidth": 0.6, "linewidth": 0.8, "clip_on": False}
        lines = [
            panel.plot(stages, matrix[task:, task], **styles[name], **options)[0] for name, matrix in means.items()
        ]
        panel.set(xlim=(0.5, len(order) + 0.5), ylim=(0, top), title=_short_names(order, 48 // across)[task])
        panel.set_xticks(sorted({1, (len(order) + 1) // 2, len(order)}) if task >= count - across else [])
        panel.set_yticks([] if task % across else [0, top / 2, top])
    figure.supxlabel("Tasks trained", y=0.03 / height, fontsize="medium")
    figure.supylabel("Accuracy (%)", x=0.005, y=share / 2, fontsize="medium")
    legend(lines)
    return figure


def _setting_curves(table: Results, columns: Sequence[Column]) -> Figure:
    """A line for each row that has points in these columns, and a level line for each row that was not varied."""
    points = [column for column in columns if column.kind == "point"]
    rows = [row for row in table.rows if any(column in row.cells for column in columns)]
    figure, share, legend = _with_legend(2.3, [label_of(row) for row in rows])
    axes = figure.add_axes((0.15, 0.17 * share, 0.81, 0.8 * share))
    places = dict(zip(points, _place_ticks(axes, [column.name for column in points]), strict=True))
    lines = []
    for number, row in enumerate(rows):
        style = _style(number)
        if row.role == Role.BLIND:
            style["color"] = "0.45"
        own = [column for column in points if column in row.cells]
        if own:
            x = [places[column] for column in own]
            middle = np.array([row.cells[column].value for column in own])
            spread = np.array([row.cells[column].deviation or 0 for column in own])
            lines += axes.plot(x, middle, **style)
            axes.fill_between(x, middle - spread, middle + spread, color=style["color"], alpha=0.15, lw=0)
        else:
            lines.append(axes.axhline(row.cells[columns[-1]].value, color=style["color"], ls=style["linestyle"]))
    axes.set(xlabel=points[0].setting, ylabel=title_of(points[0].metric))
    legend(lines)
    return figure


def _place_ticks(axes: Axes, values: Sequence[str]) -> list[float]:
    """Mark a setting's values on the x-axis, and return their places. Numbers that differ widely get a log scale."""
    try:
        places = [float(value) for value in values]
    except ValueError:
        places = list(map(float, range(len(values))))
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
    figure, names = Figure((_WIDTH, 3.2), layout="constrained"), _short_names(order, 14)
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
    """Published figures stay out, since a plot cannot say how their data differs."""
    rows = [row for row in table.rows if column in row.cells and row.role != Role.PUBLISHED]
    methods = _ranked([row for row in rows if row.role == Role.METHOD], column)
    rows = [*methods[:_MOST_BARS], *[row for row in rows if row.role != Role.METHOD][-_MOST_BARS:]]
    names = [textwrap.fill(name, 30) for name in _bar_names(rows, column)]
    most_lines = max(name.count("\n") + 1 for name in names)
    figure = Figure((_WIDTH, 0.5 + (0.05 + 0.12 * most_lines) * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for at, row in enumerate(rows):
        cell, fill = row.cells[column], {Role.METHOD: "0.45", Role.UPPER_BOUND: "0.8"}.get(row.role, "white")
        bar = axes.barh(at, cell.value, 0.7, xerr=cell.deviation, color=fill, edgecolor="black", linewidth=0.5)
        axes.bar_label(bar, [f"{cell.value:.1f}"], padding=2, size=6.5)
    axes.set_yticks(range(len(rows)), names, size=7)
    axes.set(xlabel=column.title, ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.2)
    return figure


def _ranked(methods: Sequence[Row], column: Column) -> list[Row]:
    """Methods under equal conditions stand together, and only those are sorted by their figures."""
    conditions = list(dict.fromkeys(row.conditions[column] for row in methods))
    return sorted(methods, key=lambda row: (conditions.index(row.conditions[column]), -row.cells[column].value))


def _bar_names(rows: Sequence[Row], column: Column) -> list[str]:
    """The rows' labels. If the methods differ in their task orders, each label has the orders too."""
    orders = [sorted({order for order, _ in row.conditions[column].orders if order}) for row in rows]
    of_methods = {tuple(its) for row, its in zip(rows, orders, strict=True) if row.role == Role.METHOD}
    if len(of_methods) < 2:
        return list(map(label_of, rows))
    return [
        f"{label_of(row)} ({'; '.join(its)})" if its else label_of(row) for row, its in zip(rows, orders, strict=True)
    ]


def _answer_bars(answers: pd.DataFrame, tasks: Sequence[str]) -> Figure:
    down = ceil(len(tasks) / 2)
    figure = Figure((_WIDTH, 1.5 * down + 0.25), layout="constrained")
    for at, task in enumerate(tasks, 1):
        panel = figure.add_subplot(down, 2, at, title=task)
        top = answers[(answers["task"] == task) & (answers["split"] == "train")].nlargest(_ANSWERS_SHOWN, "before")
        for stage, colour in _SMOOTHING.items():
            panel.barh(range(len(top)), top[stage], color=colour)
        panel.set_yticks(range(len(top)), top["answer"])
        panel.invert_yaxis()
        panel.tick_params(labelsize=6.5)
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    handles = [Patch(color=colour) for colour in _SMOOTHING.values()]
    figure.legend(handles, ["before smoothing", "after"], loc="outside upper center", ncols=2)
    return figure
