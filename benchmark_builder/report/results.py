"""The results table, as papers print it: systems down; tasks or orders, metrics and costs across."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchmark_builder.report.columns import Column
from benchmark_builder.report.entries import Entry, Figure, Role, by_system, summary
from benchmark_builder.report.scope import Scope

_CONDITIONS = {"orders": "task orders and folds", "given": "side information", "has_seen_references": "model selection"}


@dataclass(frozen=True)
class Conditions:
    """What must be equal for two figures of a column to be ranked."""

    orders: frozenset[tuple[str | None, str | None]]  # each with its fold
    given: str | None
    has_seen_references: bool


@dataclass(frozen=True)
class Row:
    label: str
    role: Role
    cells: dict[Column, Figure]
    runs: int
    fold: str | None = None
    best: frozenset[Column] = frozenset()
    conditions: dict[Column, Conditions] = field(default_factory=dict)  # of each cell


@dataclass(frozen=True)
class Results:
    columns: list[Column]
    rows: list[Row]
    notes: list[str]  # sentences for the caption
    cautions: list[str] = field(default_factory=list)  # on the split and subset, unless they are the whole test split


def results_table(
    entries: Sequence[Entry], columns: Sequence[Column], notes: Sequence[str] = (), scope: Scope | None = None
) -> Results:
    """A row for each system among the entries, which are all on the questions of `scope`. Empty columns are left out.

    Under the novel-composition protocol a system has a row for each fold, and one for their mean, which is empty in a
    column that lacks one of the folds.
    """
    rows = [_row(name, its, columns) for name, its in by_system(entries).items()]
    for label, role in dict.fromkeys((entry.label, entry.role) for entry in entries if entry.fold):
        its = [entry for entry in entries if (entry.label, entry.role) == (label, role)]
        folds = {entry.fold for entry in its}
        if len(folds) > 1:
            whole = [column for column in columns if {entry.fold for entry in its if column.covers(entry)} == folds]
            rows.append(replace(_row(f"Mean of {len(folds)} folds: {label}", its, whole), fold="all"))
    rows.sort(key=lambda row: list(Role).index(row.role))
    filled = [column for column in columns if any(column in row.cells for row in rows)]
    rows = [replace(row, best=frozenset(one for one in row.cells if _is_best(row, one, rows))) for row in rows]
    ours = [entry for entry in entries if entry.role != Role.PUBLISHED]
    notes = [*_notes(filled, rows, ours), *notes]
    if scope is None:
        return Results(filled, rows, notes)
    return Results(filled, rows, [scope.sentence(), *notes], [] if scope.is_usual else [scope.in_short()])


def _row(label: str, entries: Sequence[Entry], columns: Sequence[Column]) -> Row:
    """One system's row. A cell is empty if any of its runs lacks the figure."""
    cells = {}
    conditions = {}
    for column in columns:
        its = [entry for entry in entries if column.covers(entry)]
        values = [(entry, value) for entry in its if (value := column.value(entry)) is not None]
        if not its or len(values) < len(its):
            continue
        figure = summary(values)
        if column.kind == "cost":
            figure = Figure(figure.value)
        elif len(its) == 1:
            figure = Figure(figure.value, its[0].deviations.get(column.metric))
        cells[column] = figure
        orders = frozenset((entry.order, entry.fold) for entry in its)
        conditions[column] = Conditions(orders, its[0].given, its[0].has_seen_references)
    return Row(label, entries[0].role, cells, len(entries), entries[0].fold, conditions=conditions)


def _is_best(row: Row, column: Column, rows: Sequence[Row]) -> bool:
    """Whether the row leads the column, among two or more methods under equal conditions, as figures are printed."""
    if row.role != Role.METHOD:
        return False
    rivals = [
        one
        for one in rows
        if one.role == Role.METHOD and one.fold == row.fold and one.conditions.get(column) == row.conditions[column]
    ]
    printed = {column.sign * round(one.cells[column].value, 2) for one in rivals}
    return len(printed) > 1 and column.sign * round(row.cells[column].value, 2) == max(printed)


def _ranking_notes(columns: Sequence[Column], rows: Sequence[Row], entries: Sequence[Entry]) -> list[str]:
    """The sentences that say what is in bold, and which methods do not compare."""
    methods = [row for row in rows if row.role == Role.METHOD]

    def differ(condition: str) -> bool:
        """Whether two methods of one fold differ in this condition, in any column."""
        return any(
            len(
                {
                    getattr(row.conditions[column], condition)
                    for row in methods
                    if row.fold == fold and column in row.cells
                }
            )
            > 1
            for column in columns
            for fold in {row.fold for row in methods}
        )

    equal = [words for condition, words in _CONDITIONS.items() if differ(condition)]
    notes = []
    if any(entry.given for entry in entries):
        notes.append("A label says what the model is given besides the image: the category, the answer, or both.")
    if any(row.best for row in rows):
        notes.append("The best method is in bold.")
    if equal:
        notes.append(f"Methods are ranked only against those with the same {' and the same '.join(equal)}.")
    if differ("orders"):
        by_orders: dict[str, list[str]] = {}
        for name, its in by_system(entry for entry in entries if entry.role == Role.METHOD).items():
            by_orders.setdefault(" and ".join(sorted({entry.order or "" for entry in its})), []).append(name)
        if len(by_orders) > 1:
            notes += [f"On {orders}: {'; '.join(names)}." for orders, names in by_orders.items()]
    return notes


def _notes(columns: Sequence[Column], rows: Sequence[Row], entries: Sequence[Entry]) -> list[str]:
    """The sentences that explain the table."""
    orders = {entry.order for entry in entries if entry.order}
    notes = []
    if any(entry.score and entry.score.origin == "sample" for entry in entries):
        notes.append("From the miniature sources: no figure is a result on a benchmark.")
    if any(column.kind == "task" for column in columns):
        metric = "CIDEr" if any("bleu4" in entry.metrics for entry in entries) else "accuracy"
        when = " after the last stage" if orders else ""
        notes.append(f"Under a task stands its {metric}{when}.")
    notes += dict.fromkeys(note for column in columns for note in column.notes)

    runs = [entry for entry in entries if entry.role != Role.BLIND]
    seeds = sorted(set(Counter((entry.label, entry.fold, entry.order, entry.point) for entry in runs).values()))
    if seeds and seeds[-1] > 1:
        counts = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else str(seeds[0])
        notes.append(f"Mean ± standard deviation of {counts} seeds.")
    if len(orders) > 1 or any(row.fold == "all" for row in rows):
        notes.append(
            "Where a figure covers several orders or folds, each counts once, and ± is the deviation among them."
        )
    notes += _ranking_notes(columns, rows, entries)
    if any((column.kind, column.name) == ("cost", "stored") for column in columns):
        notes.append("Stored is the most that a method holds of earlier tasks, besides the model.")
    if any(row.label.endswith("Question only (blind)") for row in rows):
        notes.append(
            "The question-only baseline is told each question's task and never forgets, so compare it with offline, "
            "and not with a continual method."
        )
    return notes
