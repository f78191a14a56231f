"""A report's plots, as data URLs."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from benchmark_builder.scoring.result import Score

_STYLE = {
    "text.parse_math": False,  # a "$" in a name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "cvb",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_ANSWERS_SHOWN = 12
_STAGES = {"before": "#c9d3de", "smoothed": "#2f6690"}
_ACROSS = 3


@contextmanager
def _panels(count: int, height: float, result: list[str]) -> Iterator[tuple[Figure, Sequence[Axes]]]:
    """Yield a figure with `count` axes, each `height` inches high. On exit, append its SVG data URL to `result`."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        rows = -(-count // _ACROSS)
        figure = Figure((10.5, height * rows + 0.4), layout="constrained")
        yield figure, [figure.add_subplot(rows, _ACROSS, panel + 1) for panel in range(count)]
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    result.append("data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode())


def answer_distributions(answers: pd.DataFrame, tasks: Sequence[str]) -> str:
    """Each task's most frequent training answers, before and after smoothing."""
    plot: list[str] = []
    with _panels(len(tasks), 2.4, plot) as (figure, panels):
        for task, panel in zip(tasks, panels, strict=True):
            top = answers[(answers["task"] == task) & (answers["split"] == "train")].nlargest(_ANSWERS_SHOWN, "before")
            for stage, colour in _STAGES.items():
                panel.barh(top["answer"], top[stage], color=colour)
            panel.set_title(task, loc="left")
            panel.invert_yaxis()
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        figure.legend(
            [Patch(color=colour) for colour in _STAGES.values()],
            ["before smoothing", "after"],
            loc="outside upper right",
            ncols=2,
        )
    return plot[0]


def forgetting_curves(systems: Mapping[str, Sequence[Score]]) -> str:
    """For runs in one order: each task's accuracy from its own stage on, averaged over a system's seeds."""
    order = next(iter(systems.values()))[0].order or []
    matrices = {
        label: np.mean([np.array(one.matrix, dtype=float) for one in seeds], axis=0) for label, seeds in systems.items()
    }
    plot: list[str] = []
    with _panels(len(order), 2.2, plot) as (figure, panels):
        for task, panel in enumerate(panels):
            stages = np.arange(task, len(order))
            lines = [
                panel.plot(stages + 1, matrix[task:, task], "o-", markersize=4, clip_on=False)[0]
                for matrix in matrices.values()
            ]
            panel.set(
                xlim=(0.7, len(order) + 0.3), ylim=(0, 100), xticks=range(1, len(order) + 1), xlabel="tasks trained"
            )
            panel.set_title(f"Accuracy on {order[task]}", loc="left")
        # Matplotlib would hide a name that starts with an underscore.
        figure.legend(lines, [f" {label}" for label in matrices], loc="outside upper right", ncols=5)
    return plot[0]
