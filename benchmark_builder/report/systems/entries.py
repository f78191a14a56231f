"""An entry holds what tables and plots need of a run, a baseline or a published result."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import mean, stdev

from benchmark_builder.core.errors import counted
from benchmark_builder.report.systems.layout import Layout, Name, without_marks
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.systems.side_information import side_information
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.record import Cost
from benchmark_builder.scoring.result import Score

COSTS = {"stored": "Stored (MB)", "training": "Training (min)", "parameters": "Parameters (M)"}  # with their titles
OVERLAP = "(overlap allowed)"  # in a label

_UPPER_BOUND = re.compile(r"(?<![^\W_])(?:offline|joint|multi-?task|upper[-_ ]?bound)(?![^\W_])", re.IGNORECASE)


class Role(StrEnum):
    """The roles are the parts of a table, from the top. Only methods compete for the bold figure."""

    METHOD = "method"
    UPPER_BOUND = "upper bound"
    NO_SEQUENCE = "no sequence"  # a single evaluation among continual runs, such as of an untrained model
    SHUFFLED = "shuffled images"
    BLIND = "blind"
    PUBLISHED = "published"


@dataclass(frozen=True)
class Figure:
    """A figure is a number in a table, with its standard deviation if it has one."""

    value: float
    deviation: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        """Return the mean of the values, with their standard deviation if there are several."""
        return cls(mean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Entry:
    """An entry is one result. Entries with the same `label` and `fold` are the seeds and orders of one system."""

    label: str
    role: Role
    metrics: Mapping[str, float]
    tasks: Mapping[str, float] = field(default_factory=dict)  # each task's `task_metric` in the end
    order: str | None = None
    fold: str | None = None
    deviations: Mapping[str, float] = field(default_factory=dict)  # of the metrics, where they were published
    costs: Mapping[str, float] = field(default_factory=dict)  # those that are known, by their names in `COSTS`
    score: Score | None = None
    point: str | None = None  # on a curve, the value of the setting that varies
    given: str | None = None  # a few-shot model's side information, if it is known
    has_seen_references: bool = False  # whether the test score chose among its outputs
    task_metric: str = "accuracy"
    left_out_digest: str = ""  # of the rows that its training has left out
    has_lookahead: bool = False  # as in `Run`
    measured: Mapping[str, float] = field(default_factory=dict)  # the method's own figures, after its last stage
    new_name: Name | None = None  # from a layout. `label` is then its text, with all of its marks.
    place: int = 0  # in a layout's order of the rows

    @property
    def printed_label(self) -> str:
        """Return the label as a table prints it."""
        return with_role(self.label, self.role, self.new_name)


def with_role(label: str, role: Role, new_name: Name | None) -> str:
    """Return the label, with the role "upper bound" or "no sequence". Other roles are in the label already."""
    if role in (Role.UPPER_BOUND, Role.NO_SEQUENCE) and new_name is None:
        return f"{label} ({role})"
    return label


def shown_entries(entries: Sequence[Entry], layout: Layout) -> list[Entry]:
    """Return the entries that the layout does not hide, with their new names and in their new order.

    Systems that would get one name stay apart, since each also keeps its old label. A control or a published row that
    has the name of a run stays in its own part of the table, and there follows the order of the runs.
    """
    entries = [entry for entry in entries if not layout.hides_row(entry.printed_label)]
    labels_by_name: dict[str, set[str]] = {}
    for entry in entries:
        labels_by_name.setdefault(layout.row_name(entry.printed_label).label, set()).add(entry.printed_label)
    following_roles = (Role.SHUFFLED, Role.PUBLISHED)
    run_labels = {without_marks(entry.label) for entry in entries if entry.role not in following_roles}
    shown = []
    for entry in sorted(entries, key=lambda entry: layout.row_place(entry.printed_label)):
        label = entry.printed_label
        follows_a_run = entry.role in following_roles and without_marks(label) in run_labels
        place = layout.row_place(label, is_by_marks=follows_a_run)
        name = layout.row_name(label)
        if name == Name(label):
            shown.append(replace(entry, place=place))
            continue
        if len(labels_by_name[name.label]) > 1:
            name = replace(name, marks=f" ({label.removesuffix(name.marks)}){name.marks}")
        shown.append(replace(entry, label=name.label, new_name=name, place=place))
    return shown


def hidden_entries(entries: Sequence[Entry], layout: Layout) -> list[Entry]:
    """Return the entries that the layout hides."""
    return [entry for entry in entries if layout.hides_row(entry.printed_label)]


def of_runs(runs: Sequence[Run]) -> list[Entry]:
    """Return an entry for each run. A run's role depends on whether any of the runs is a sequence."""
    has_sequence = any(run.score.order and not run.score.signature_parts.images for run in runs)
    return [_of_run(run, has_sequence) for run in runs]


def of_score(label: str, role: Role, score: Score, costs: Mapping[str, float] | None = None) -> Entry:
    """Return the entry for a score. For a sequence, the entry has only the tasks that were trained on."""
    metric = score.task_metric
    tasks: dict[str, float] = {}
    for task, row in score.tasks.items():
        if metric in row and (not score.order or task in score.order):
            tasks[task] = row[metric]
    order = score.signature_parts.order
    fold = score.signature_parts.novel
    return Entry(label, role, score.shown_metrics, tasks, order, fold, {}, costs or {}, score, task_metric=metric)


def by_system(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Return the entries by the names of their table rows, in a layout's order and then in that of the roles."""
    systems: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.place, list(Role).index(entry.role))):
        name = f"{entry.fold} novel: {entry.label}" if entry.fold else entry.label
        if name in systems and systems[name][0].role != entry.role:
            name = f"{name} ({entry.role})"
        systems.setdefault(name, []).append(entry)
    return systems


def summary(values: Sequence[tuple[Entry, float]]) -> Figure:
    """Return the mean and the standard deviation of the entries' values.

    The deviation is among the folds if there are several, else among the orders, else among the seeds. Each fold counts
    once, and within a fold each order counts once, however many seeds it has.
    """
    for unit in ("fold", "order"):
        parts: dict[str | None, list[tuple[Entry, float]]] = {}
        for entry, value in values:
            parts.setdefault(getattr(entry, unit), []).append((entry, value))
        if len(parts) > 1:
            return Figure.of([summary(part).value for part in parts.values()])
    return Figure.of([value for _, value in values])


def _of_run(run: Run, has_sequence: bool) -> Entry:
    signature = run.score.signature_parts
    label = run.label
    if signature.selection:
        label += f" (chosen by {signature.selection})"
    if run.score.skipped_images:
        label += f" ({counted(run.score.skipped_images, 'image')} skipped)"
    if run.allows_overlap:
        label += f" {OVERLAP}"
    if signature.images:
        return of_score(f"{label} (shuffled images)", Role.SHUFFLED, run.score)
    is_bound = run.record.method == "offline" or ("forgetting" not in run.score.metrics and _UPPER_BOUND.search(label))
    if is_bound:
        role = Role.UPPER_BOUND
    elif has_sequence and not run.score.order:
        role = Role.NO_SEQUENCE
    else:
        role = Role.METHOD
    entry = of_score(label, role, run.score, _costs(run.record.cost))
    has_seen_references = "test" in (signature.selection or "")
    return replace(
        entry,
        given=side_information(run.record),
        has_seen_references=has_seen_references,
        left_out_digest=run.record.left_out_digest,
        has_lookahead=run.has_lookahead,
        measured=_measured(run),
    )


def _measured(run: Run) -> dict[str, float]:
    """Return the method's own figures, if they are on the questions that the run is scored on here."""
    figures = run.record.notes.get("measured")
    if not isinstance(figures, dict) or run.path.name != PREDICTIONS_FILE:
        return {}
    return {name: value for name, value in figures.items() if isinstance(value, int | float)}


def _costs(cost: Cost | None) -> dict[str, float]:
    """Return the costs that a run recorded, in the units of `COSTS`."""
    if cost is None:
        return {}
    costs = {}
    if cost.stored_bytes is not None:
        costs["stored"] = cost.stored_bytes / 1e6
    if cost.training_seconds:
        costs["training"] = cost.training_seconds / 60
    if cost.trained_parameters is not None:
        costs["parameters"] = cost.trained_parameters / 1e6
    return costs
