"""Chooses the columns of a results table."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.report.systems.entries import COSTS, Entry, Role
from benchmark_builder.report.systems.layout import Name
from benchmark_builder.scoring.text import METRICS as TEXT_METRICS
from benchmark_builder.tables.table import plain_name

PER = ("task", "order", "order-metric", "none")

_TITLES = {name: metric.TITLE for name, metric in TEXT_METRICS.items()} | COSTS
_TITLES["backward_transfer_coin"] = "Backward transfer (CoIN)"
_LONGEST_ORDER = 12  # characters, of a title
_MOST_TASKS = 12  # that get a column each, unless asked
_UNDER_EACH_ORDER = ("average_accuracy", "forgetting", "backward_transfer")


@dataclass(frozen=True)
class Column:
    kind: str  # task, order, metric or cost; in a curve's table, point or level
    name: str  # of the task, order, metric or cost; of a point, the setting's value
    title: str
    metric: str = ""  # that it shows, unless it is a task's or a cost's
    heading: str = ""  # stands over neighbouring columns that belong together
    notes: tuple[str, ...] = ()  # sentences for the caption
    setting: str = ""  # that varies, in a curve's table
    new_title: Name | None = None  # from a layout. `title` is then its text.
    new_heading: Name | None = None  # likewise
    is_chosen: bool = False  # whether a layout asks for it, so that a narrow format keeps it

    @property
    def full_title(self) -> str:
        """Return the title with its heading, for a format that has only one line for both."""
        return f"{self.heading}: {self.title}" if self.heading else self.title

    @property
    def sign(self) -> int:
        """Return 1 if higher is better, -1 if lower is better, and 0 if no figure is set in bold."""
        if self.kind in ("cost", "level") or self.metric in COSTS:
            return 0
        return -1 if "forgetting" in self.metric else 1

    def covers(self, entry: Entry) -> bool:
        """Return whether the entry counts in this column."""
        if self.kind == "order":
            return entry.order == self.name
        if self.kind == "point":
            return entry.point == self.name
        if self.kind == "level":
            return entry.point is None
        return True

    def value(self, entry: Entry) -> float | None:
        """Return the entry's figure for this column, or None if the entry has none."""
        if self.kind == "cost":
            return entry.costs.get(self.name)
        if self.kind == "task":
            return entry.tasks.get(self.name)
        if self.metric in COSTS:
            return entry.costs.get(self.metric)
        return entry.metrics.get(self.metric)


def title_of(metric: str) -> str:
    """Return the title of a metric's or a cost's column, such as "Average accuracy"."""
    if metric in _TITLES:
        return _TITLES[metric]
    return metric.replace("six_task", "six-task").replace("_", " ").capitalize()


def in_a_sentence(metric: str) -> str:
    """Return a metric's name as it stands within a sentence, such as "accuracy" or "CIDEr"."""
    return _TITLES.get(metric, metric)


def under_headings(columns: Sequence[Column]) -> list[tuple[str, list[Column]]]:
    """Return each heading, with the neighbouring columns that stand under it."""
    return [(heading, list(neighbours)) for heading, neighbours in groupby(columns, lambda column: column.heading)]


def chosen_metrics(entries: Sequence[Entry], requested: Sequence[str], origin: str = "--metrics") -> list[str]:
    """Return cvb's names for the `requested` metrics and costs, which the user may have spelled in any way.

    "all" stands for the usual metrics. An error names the `origin` of the request.
    """
    known = [*_known_metrics(entries), *COSTS]
    spellings = {plain_name(name): name for name in known}
    names: list[str] = []
    for name in requested:
        spelling = plain_name(name)
        if spelling == "all":
            names += _usual_metrics(entries)
        elif spelling in spellings:
            names.append(spellings[spelling])
        else:
            raise CvbError(f"{origin}: no run has {name!r}. They have {', '.join(known)}.")
    return list(dict.fromkeys(names))


def every_column(entries: Sequence[Entry]) -> list[Column]:
    """Return a column for each task, order, metric and cost that a table of the entries could have."""
    ours = [entry for entry in entries if entry.role != Role.PUBLISHED]
    metric_columns = choose_columns(entries, "none", [*_known_metrics(entries), *COSTS], with_costs=False)
    return [*_task_columns(ours), *_order_columns(ours), *metric_columns]


def choose_columns(
    entries: Sequence[Entry], per: str | None, chosen: Sequence[str], with_costs: bool, added: Sequence[str] = ()
) -> list[Column]:
    """Return a column `per` task or order, then the columns of the metrics, then those of the costs.

    `chosen` are names from `chosen_metrics`. Without them, and without `per`, the columns suit the entries.
    `with_costs` adds the storage and the training time, even if they are not chosen. The metrics and costs that
    are `added` follow the others.
    """
    ours = [entry for entry in entries if entry.role != Role.PUBLISHED]
    per = per or _usual_per(ours)
    if per not in PER:
        raise unknown("--per", per, PER)
    metrics = [name for name in chosen if name not in COSTS]
    costs = [name for name in (*chosen, *added) if name in COSTS]
    added_metrics = [name for name in added if name not in COSTS]

    if per == "order-metric":
        columns = _metrics_under_each_order(
            ours, list(dict.fromkeys([*(metrics or _UNDER_EACH_ORDER), *added_metrics]))
        )
    else:
        if per == "task":
            columns = _task_columns(ours)
        elif per == "order":
            columns = _order_columns(ours)
        else:
            columns = []
        if not chosen:
            metrics = _usual_metrics(entries)
        columns += [Column("metric", name, title_of(name), name) for name in dict.fromkeys(metrics + added_metrics)]
        if with_costs:
            costs = ["stored", "training", *costs]
    return columns + [Column("cost", name, COSTS[name]) for name in dict.fromkeys(costs)]


def _usual_per(entries: Sequence[Entry]) -> str:
    if len(_order_titles(entries)) > 1:
        return "order"
    has_text_metrics = any(entry.task_metric in TEXT_METRICS for entry in entries)  # their columns fill the table
    return "task" if 1 < len(_task_columns(entries)) <= _MOST_TASKS and not has_text_metrics else "none"


def _known_metrics(entries: Sequence[Entry]) -> list[str]:
    ranked = sorted(entries, key=lambda entry: (entry.role == Role.PUBLISHED, entry.order is None))
    return list(dict.fromkeys(name for entry in ranked for name in entry.metrics))


def _usual_metrics(entries: Sequence[Entry]) -> list[str]:
    """Return all the entries' metrics. If there are sequences, `accuracy` is left out, since a sequence has none."""
    is_sequence = any(entry.order for entry in entries)
    return [name for name in _known_metrics(entries) if name != "accuracy" or not is_sequence]


def _task_columns(entries: Sequence[Entry]) -> list[Column]:
    # A sequence lists its tasks in its order, and the baselines in the manifest's.
    tested = [entry for entry in entries if entry.order] or entries
    tasks = dict.fromkeys(task for entry in tested for task in entry.tasks)
    return [Column("task", task, task) for task in tasks]


def _order_titles(entries: Sequence[Entry]) -> dict[str, str]:
    """Return each order's title. That is the order itself, or its number if any order is too long for a title."""
    orders = sorted({entry.order for entry in entries if entry.order})
    if any(len(order) > _LONGEST_ORDER for order in orders):
        return {order: f"Order {number}" for number, order in enumerate(orders, 1)}
    return {order: order for order in orders}


def _order_notes(order: str, title: str, entries: Sequence[Entry]) -> tuple[str, ...]:
    """Return the sentence that spells out an order, if the order has only a number for a title."""
    if title == order:
        return ()
    tasks = next(entry.score.order for entry in entries if entry.order == order and entry.score and entry.score.order)
    separator = "; " if any("," in task for task in tasks) else ", "
    return (f"{title} is {separator.join(tasks)}.",)


def _order_columns(entries: Sequence[Entry]) -> list[Column]:
    meaning = "Under an order stands its average accuracy."
    return [
        Column("order", order, title, "average_accuracy", notes=(meaning, *_order_notes(order, title, entries)))
        for order, title in _order_titles(entries).items()
    ]


def _metrics_under_each_order(entries: Sequence[Entry], metrics: Sequence[str]) -> list[Column]:
    """Return the metrics' columns under each order, and then over all orders, where systems without an order stand."""
    orders = _order_titles(entries)
    if not orders:
        raise CvbError("--per order-metric needs runs on a sequence of tasks, and these have no task order.")
    columns: list[Column] = []
    for order, heading in orders.items():
        for name in metrics:
            notes = _order_notes(order, heading, entries)
            columns.append(Column("order", order, title_of(name), name, heading, notes))
    return columns + [Column("metric", name, title_of(name), name, "All orders") for name in metrics]
