"""Builds the results table as papers print it: systems down; tasks or orders, metrics and costs across."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from benchmark_builder.report.systems.entries import Entry, Figure, Role, by_system, summary
from benchmark_builder.report.systems.layout import Name
from benchmark_builder.report.systems.scope import Scope
from benchmark_builder.report.tables.columns import Column, in_a_sentence

_USUAL_RULES = ("textvqa", "vqacl")
_CONDITIONS = {
    "orders": "task orders and folds",
    "given": "side information",
    "has_seen_references": "model selection",
    "left_out_digest": "training rows",
    "has_lookahead": "knowledge of later tasks",
}


@dataclass(frozen=True)
class Conditions:
    """Two figures of a column are ranked against each other only if their conditions are equal."""

    orders: frozenset[tuple[str | None, str | None]]  # each with its fold
    given: str | None
    has_seen_references: bool
    left_out_digest: str
    has_lookahead: bool


@dataclass(frozen=True)
class Row:
    label: str
    role: Role
    cells: dict[Column, Figure]
    runs: int
    fold: str | None = None
    best: frozenset[Column] = frozenset()
    conditions: dict[Column, Conditions] = field(default_factory=dict)  # of each cell
    new_name: Name | None = None  # as in `Entry`
    place: int = 0

    @property
    def position(self) -> tuple[int, int]:
        """Return the key that sorts the rows of a table."""
        return self.place, list(Role).index(self.role)


@dataclass(frozen=True)
class Results:
    columns: list[Column]
    rows: list[Row]
    notes: list[str]  # sentences for the caption
    cautions: list[str] = field(default_factory=list)  # on an unusual split or subset, missing predictions, duplicates
    known_labels: Sequence[str] = ()  # of the rows before a layout, with the hidden ones
    known_columns: Sequence[Column] = ()  # likewise


def results_table(
    entries: Sequence[Entry],
    columns: Sequence[Column],
    notes: Sequence[str] = (),
    scope: Scope | None = None,
    hidden: Sequence[Entry] = (),
) -> Results:
    """Return a table with a row for each system among the entries, which are all on the questions of `scope`.

    Empty columns are left out. Under the novel-composition protocol a system has a row for each fold, and one for the
    mean of the folds. The `hidden` entries get no row, but no figure that they beat is bold.
    """
    rows = _rows(entries, columns)
    filled_columns = [column for column in columns if any(column in row.cells for row in rows)]
    rows = [_with_best(row, rows) for row in rows]
    all_rows = rows + _rows(hidden, columns)
    beaten = [{column for column in row.best if not _is_best(row, column, all_rows)} for row in rows]
    rows = [replace(row, best=row.best - lost) for row, lost in zip(rows, beaten, strict=True)]
    beaten_titles = [column.full_title for column in columns if any(column in lost for lost in beaten)]
    if beaten_titles:
        notes = [f"A method that is not shown is the best under {'; '.join(beaten_titles)}.", *notes]
    ours = [entry for entry in entries if entry.role != Role.PUBLISHED]
    tasks_by_rule = _tasks_by_rule(ours)
    notes = [*_notes(filled_columns, rows, ours), *notes_on_rules(ours), *_notes_on_measured(ours), *notes]
    if scope is None:
        return Results(filled_columns, rows, notes)
    cautions = [] if scope.is_usual and not scope.allows_missing else [scope.in_short()]
    if len(tasks_by_rule) > 1:
        cautions.append(f"scored by {_rules_in_words(tasks_by_rule)}")
    return Results(filled_columns, rows, [scope.sentence(), *notes], cautions)


def _rows(entries: Sequence[Entry], columns: Sequence[Column]) -> list[Row]:
    rows = [_row(name, system_entries, columns) for name, system_entries in by_system(entries).items()]
    rows += _means_of_folds(entries, columns)
    return sorted(rows, key=lambda row: row.position)


def _tasks_by_rule(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """Return the tasks that the entries were scored on, by the name of their rule."""
    rules: dict[str, str] = {}
    for entry in entries:
        if entry.score:
            rules |= {task: rule for task, rule in entry.score.rules.items() if task in entry.tasks}
    tasks_by_rule: dict[str, list[str]] = {}
    for task, rule in rules.items():
        tasks_by_rule.setdefault(rule, []).append(task)
    return tasks_by_rule


def _rules_in_words(tasks_by_rule: Mapping[str, Sequence[str]]) -> str:
    return " and ".join(f"{rule} ({'; '.join(tasks)})" for rule, tasks in tasks_by_rule.items())


def notes_on_rules(entries: Sequence[Entry]) -> list[str]:
    """Return the sentence that names each task's rule. The usual VQA accuracy on all tasks needs none."""
    tasks_by_rule = _tasks_by_rule(entries)
    if len(tasks_by_rule) > 1:
        return [f"The tasks are scored by the rules {_rules_in_words(tasks_by_rule)}."]
    return [f"Every task is scored by the rule {rule}." for rule in tasks_by_rule if rule not in _USUAL_RULES]


def _notes_on_measured(entries: Sequence[Entry]) -> list[str]:
    """Return a sentence for each figure that a method has measured of itself, as the mean over its runs."""
    notes: list[str] = []
    for label, system_entries in by_system(entries).items():
        for name in system_entries[0].measured:
            if all(name in entry.measured for entry in system_entries):
                figure = summary([(entry, entry.measured[name]) for entry in system_entries])
                notes.append(f"The {name} of {label} is {figure.value:.4g}.")
    return notes


def _means_of_folds(entries: Sequence[Entry], columns: Sequence[Column]) -> list[Row]:
    """Return a row of means for each system that has several folds. A column that lacks a fold stays empty."""
    rows: list[Row] = []
    for label, role in dict.fromkeys((entry.label, entry.role) for entry in entries if entry.fold):
        system_entries = [entry for entry in entries if entry.label == label and entry.role == role]
        folds = {entry.fold for entry in system_entries}
        if len(folds) > 1:
            whole_columns: list[Column] = []
            for column in columns:
                if {entry.fold for entry in system_entries if column.covers(entry)} == folds:
                    whole_columns.append(column)
            row = _row(f"Mean of {len(folds)} folds: {label}", system_entries, whole_columns)
            rows.append(replace(row, fold="all"))
    return rows


def _row(label: str, entries: Sequence[Entry], columns: Sequence[Column]) -> Row:
    """Return one system's row. A cell is empty if any of the system's runs lacks the figure."""
    cells = {}
    conditions = {}
    for column in columns:
        covered = [entry for entry in entries if column.covers(entry)]
        values: list[tuple[Entry, float]] = []
        for entry in covered:
            value = column.value(entry)
            if value is not None:
                values.append((entry, value))
        if not covered or len(values) < len(covered):
            continue
        first = covered[0]
        figure = summary(values)
        if column.kind == "cost":
            figure = Figure(figure.value)
        elif len(covered) == 1:
            figure = Figure(figure.value, first.deviations.get(column.metric))
        cells[column] = figure
        orders = frozenset((entry.order, entry.fold) for entry in covered)
        conditions[column] = Conditions(
            orders, first.given, first.has_seen_references, first.left_out_digest, first.has_lookahead
        )
    first = entries[0]
    return Row(label, first.role, cells, len(entries), first.fold, frozenset(), conditions, first.new_name, first.place)


def _with_best(row: Row, rows: Sequence[Row]) -> Row:
    """Return the row with `best` set to the columns that it leads among the `rows`."""
    return replace(row, best=frozenset(column for column in row.cells if _is_best(row, column, rows)))


def _is_best(row: Row, column: Column, rows: Sequence[Row]) -> bool:
    """Return whether the row leads the column, among two or more methods under equal conditions.

    The figures are compared as they are printed.
    """
    if row.role != Role.METHOD:
        return False
    methods = [other for other in rows if other.role == Role.METHOD and other.fold == row.fold]
    rivals = [other for other in methods if other.conditions.get(column) == row.conditions[column]]
    printed = {column.sign * round(rival.cells[column].value, 2) for rival in rivals}
    return len(printed) > 1 and column.sign * round(row.cells[column].value, 2) == max(printed)


def _differ_in(condition: str, methods: Sequence[Row], columns: Sequence[Column]) -> bool:
    """Return whether two methods of one fold differ in this field of `Conditions`, in any column."""
    folds = {row.fold for row in methods}
    for column in columns:
        for fold in folds:
            rivals = [row for row in methods if row.fold == fold and column in row.cells]
            if len({getattr(row.conditions[column], condition) for row in rivals}) > 1:
                return True
    return False


def _ranking_notes(columns: Sequence[Column], rows: Sequence[Row], entries: Sequence[Entry]) -> list[str]:
    """Return the sentences that say what is in bold, and which methods do not compare."""
    methods = [row for row in rows if row.role == Role.METHOD]
    differing = [words for condition, words in _CONDITIONS.items() if _differ_in(condition, methods, columns)]
    notes = []
    if any(entry.given for entry in entries):
        notes.append("A label says what the model is given besides the image: the category, the answer, or both.")
    if any(row.best for row in rows):
        notes.append("The best method is in bold.")
    if differing:
        notes.append(f"Methods are ranked only against those with the same {' and the same '.join(differing)}.")
    if _differ_in("orders", methods, columns):
        notes += _methods_by_orders_notes(entries)
    return notes


def _methods_by_orders_notes(entries: Sequence[Entry]) -> list[str]:
    """Return a sentence for each set of task orders that names its methods. If all have one set, return none."""
    systems = by_system(entry for entry in entries if entry.role == Role.METHOD)
    names_by_orders: dict[str, list[str]] = {}
    for name, system_entries in systems.items():
        system_orders = sorted({entry.order or "" for entry in system_entries})
        names_by_orders.setdefault(" and ".join(system_orders), []).append(name)
    if len(names_by_orders) < 2:
        return []
    return [f"On {orders}: {'; '.join(names)}." for orders, names in names_by_orders.items()]


def _notes(columns: Sequence[Column], rows: Sequence[Row], entries: Sequence[Entry]) -> list[str]:
    """Return the sentences that explain the table."""
    orders = {entry.order for entry in entries if entry.order}
    notes = []
    if any(entry.score and entry.score.origin == "sample" for entry in entries):
        notes.append("From the miniature sources: no figure is a result on a benchmark.")
    if any(column.kind == "task" for column in columns):
        metric = in_a_sentence(entries[0].task_metric)
        when = " after the last stage" if orders else ""
        notes.append(f"Under a task stands its {metric}{when}.")
    notes += dict.fromkeys(note for column in columns for note in column.notes)

    runs = [entry for entry in entries if entry.role != Role.BLIND]
    seed_counts = Counter((entry.label, entry.fold, entry.order, entry.point) for entry in runs).values()
    most_seeds = max(seed_counts, default=0)
    if most_seeds > 1:
        fewest_seeds = min(seed_counts)
        counts = f"{fewest_seeds} to {most_seeds}" if fewest_seeds < most_seeds else str(most_seeds)
        notes.append(f"Mean ± standard deviation of {counts} seeds.")
    if len(orders) > 1 or any(row.fold == "all" for row in rows):
        notes.append(
            "Where a figure covers several orders or folds, each counts once, and ± is the deviation among them."
        )
    notes += _ranking_notes(columns, rows, entries)
    for column in columns:
        if column.kind == "cost" and column.name == "stored":
            title = column.title if column.new_title else "Stored"
            notes.append(f"{title} is the most that a method holds of earlier tasks, besides the model.")
    for entry in entries:
        old_label = entry.new_name.old_label if entry.new_name else entry.label
        if old_label == "Question only (blind)":
            subject = entry.label if entry.new_name else "The question-only baseline"
            offline = next((row.label for row in rows if row.role == Role.UPPER_BOUND and row.new_name), "offline")
            notes.append(
                f"{subject} is told each question's task and never forgets, so compare it with {offline}, and not "
                "with a continual method."
            )
            break
    return notes
