"""Plots runs on a sequence of tasks: their curves over the stages, and their accuracy matrices."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmark_builder.report.plots.figures import Plot, short_stem
from benchmark_builder.report.plots.style import MARKERS, WIDTH, line_style, short_names, with_legend
from benchmark_builder.report.systems.entries import Entry, Role, by_system, with_role
from benchmark_builder.report.systems.layout import AS_IT_IS, Layout

_REFERENCES = {Role.UPPER_BOUND: (0, (6, 2)), Role.BLIND: (0, (1, 1.5))}
_ORDER_LETTERS = 24  # in a file's name
_LABEL_LETTERS = 48


def of_sequences(entries: Sequence[Entry], layout: Layout = AS_IT_IS) -> Iterator[Plot]:
    """Yield, for each task order, the curves of the best ten systems.

    The upper bounds and the best blind baseline stand beside the curves of average accuracy.
    """
    orders = _by_order(entries)
    references = _reference_systems(entries)
    names = dict.fromkeys(name for systems in orders.values() for name in systems)
    styles = {name: line_style(number) for number, name in enumerate(names)}
    for order, systems in orders.items():
        titles = [layout.column_text(task) for task in order]
        best_names = sorted(systems, key=lambda name: -np.nanmean(systems[name][:, -1]))[: len(MARKERS)]
        shown = {name: matrices for name, matrices in systems.items() if name in best_names}
        suffix = _order_suffix(order, entries) if len(orders) > 1 else ""
        caption = f"in the order {', '.join(titles)}."
        if len(shown) < len(systems):
            caption += f" The best ten of {len(systems)}."
        draw_averages = partial(_average_curves, order, titles, shown, references, styles)
        yield Plot(f"average-accuracy{suffix}", f"Average accuracy on the tasks so far, {caption}", draw_averages)
        draw_tasks = partial(_task_curves, titles, shown, styles)
        yield Plot(f"forgetting{suffix}", f"Each task's accuracy from its own stage on, {caption}", draw_tasks)


def of_matrices(entries: Sequence[Entry], layout: Layout = AS_IT_IS) -> Iterator[Plot]:
    """Yield a heat map of each system's accuracy matrix, averaged over the system's seeds."""
    orders = _by_order(entries)
    for order, systems in orders.items():
        titles = [layout.column_text(task) for task in order]
        suffix = _order_suffix(order, entries) if len(orders) > 1 else ""
        for name, matrices in systems.items():
            stem = f"matrix-{short_stem(name, _LABEL_LETTERS)}{suffix}"
            yield Plot(stem, name, partial(_heat_map, titles, matrices.mean(axis=0)))


def _order_suffix(order: Sequence[str], entries: Sequence[Entry]) -> str:
    """Return the end of a file's name for a task order: its letters, or else its tasks' names, cut short."""
    spelling = next(entry.order for entry in entries if entry.score and entry.score.order == list(order))
    return f"-order-{short_stem(str(spelling), _ORDER_LETTERS)}"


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


def _average_curves(
    order: Sequence[str],
    titles: Sequence[str],
    systems: Mapping[str, np.ndarray],
    references: Mapping[str, Sequence[Entry]],
    styles: Mapping[str, dict[str, Any]],
) -> Figure:
    """Draw each system's average accuracy on the tasks so far, and that of the `references` that have all the tasks."""
    names = list(systems)
    shown_references: list[Sequence[Entry]] = []
    for name, entries in references.items():
        if all(set(order) <= set(entry.tasks) for entry in entries):
            names.append(with_role(name, entries[0].role, entries[0].new_name))
            shown_references.append(entries)
    figure, share, add_legend = with_legend(2.5, names)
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
    axes.set_xticks(stages, short_names(titles, 14), rotation=40, ha="right", rotation_mode="anchor")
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
    figure, share, add_legend = with_legend(height, list(systems))
    margins = {"left": 0.13, "right": 0.98, "bottom": 0.36 / height * share, "top": (1 - 0.15 / height) * share}
    grid = figure.add_gridspec(row_count, column_count, wspace=0.14, hspace=0.3, **margins)
    means = {name: matrices.mean(axis=0) for name, matrices in systems.items()}
    highest_accuracy = np.nanmax([np.tril(matrix)[:, :-1] for matrix in means.values()], initial=0)
    top = min(100, 20 * (highest_accuracy // 20 + 1))
    titles = short_names(order, 48 // column_count)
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


def _heat_map(order: Sequence[str], matrix: np.ndarray) -> Figure:
    figure = Figure((WIDTH, 3.2), layout="constrained")
    names = short_names(order, 14)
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
