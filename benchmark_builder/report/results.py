"""The results table, as papers print it: systems down; tasks or orders, metrics and costs across."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from benchmark_builder.report.columns import Column
from benchmark_builder.report.entries import Entry, Figure, Role, by_system, summary


@dataclass(frozen=True)
class Row:
    label: str
    role: Role
    cells: dict[Column, Figure]
    runs: int
    fold: str | None = None
    best: frozenset[Column] = frozenset()


@dataclass(frozen=True)
class Results:
    columns: list[Column]
    rows: list[Row]
    notes: list[str]  # sentences for the caption


def results_table(entries: Sequence[Entry], columns: Sequence[Column], notes: Sequence[str] = ()) -> Results:
    """A row for each system among the entries, which are all on the same questions. Empty columns are left out.

    Under the novel-composition protocol a system has a row for each fold, and one for their mean.
    """
    rows = [_row(name, its, columns, lambda entry: entry.order) for name, its in by_system(entries).items()]
    for label in dict.fromkeys(entry.label for entry in entries if entry.fold):
        its = [entry for entry in entries if entry.label == label]
        folds = {entry.fold for entry in its}
        if len(folds) > 1:
            row = _row(f"Mean of {len(folds)} folds: {label}", its, columns, lambda entry: entry.fold)
            rows.append(replace(row, fold="all"))
    rows.sort(key=lambda row: list(Role).index(row.role))
    filled = [column for column in columns if any(column in row.cells for row in rows)]
    rows = [replace(row, best=frozenset(one for one in row.cells if _is_best(row, one, rows))) for row in rows]
    ours = [entry for entry in entries if entry.role != Role.PUBLISHED]
    return Results(filled, rows, [*_notes(filled, rows, ours), *notes])


def _row(label: str, entries: Sequence[Entry], columns: Sequence[Column], unit: Callable[[Entry], object]) -> Row:
    """One system's row. `unit` gives what counts once in a mean: an entry's order, or its fold."""
    cells = {}
    for column in columns:
        its = [entry for entry in entries if column.covers(entry)]
        figure = summary((unit(entry), column.value(entry)) for entry in its)
        if figure is None:
            continue
        if column.kind == "cost":
            figure = Figure(figure.value)
        elif len(its) == 1:
            figure = Figure(figure.value, its[0].deviations.get(column.metric))
        cells[column] = figure
    return Row(label, entries[0].role, cells, len(entries), entries[0].fold)


def _is_best(row: Row, column: Column, rows: Sequence[Row]) -> bool:
    """Whether the row leads the column, among two or more methods of one fold, as the figures are printed."""
    rivals = [one for one in rows if one.role == Role.METHOD and one.fold == row.fold and column in one.cells]
    printed = [column.sign * round(one.cells[column].value, 2) for one in rivals]
    return row in rivals and len(set(printed)) > 1 and printed[rivals.index(row)] == max(printed)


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
    if any(row.best for row in rows):
        notes.append("The best method is in bold.")
    if any((column.kind, column.name) == ("cost", "stored") for column in columns):
        notes.append("Stored is the most that a method holds of earlier tasks, besides the model.")
    if any(row.label.endswith("Question only (blind)") for row in rows):
        notes.append(
            "The question-only baseline is told each question's task and never forgets, so compare it with offline, "
            "and not with a continual method."
        )
    return notes
