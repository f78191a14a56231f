"""Applies a user's layout to the columns of a results table."""

from collections.abc import Sequence
from dataclasses import replace

from benchmark_builder.core.errors import CvbError
from benchmark_builder.report.systems.entries import Entry, hidden_entries, shown_entries
from benchmark_builder.report.systems.groups import Group
from benchmark_builder.report.systems.layout import Layout
from benchmark_builder.report.tables.columns import Column, title_of, under_headings
from benchmark_builder.report.tables.results import Results, results_table


def arranged_table(group: Group, entries: Sequence[Entry], columns: Sequence[Column], notes: Sequence[str]) -> Results:
    """Return the results table of the group's entries, with its rows and columns as the group's layout has them."""
    layout = group.layout
    shown_columns = [column for column in columns if not any(map(layout.hides_column, spellings_of(column)))]
    hidden_tasks = [column.name for column in columns if column.kind == "task" and column not in shown_columns]
    if hidden_tasks and any(column.kind == "task" for column in shown_columns):
        notes = [f"The metrics also cover the tasks that are not shown: {'; '.join(hidden_tasks)}.", *notes]
    new_columns = [_renamed(column, layout) for column in _ordered(shown_columns, layout)]
    table = results_table(
        shown_entries(entries, layout), new_columns, notes, group.scope, hidden_entries(entries, layout)
    )
    if (layout.rows.hide and not table.rows) or (layout.columns.hide and not table.columns):
        raise CvbError(f"--layout hides every row or every column of the table on {group.manifest.name}.")
    return replace(table, known_labels=[entry.printed_label for entry in entries], known_columns=columns)


def spellings_of(column: Column) -> list[list[str]]:
    """Return the spellings by which a layout may name the column: first for its title, and then for its heading."""
    metric = [column.metric, title_of(column.metric), f"metric:{column.metric}"]
    if column.kind == "order" and column.heading:
        return [metric, [column.name, column.heading, f"order:{column.name}"]]
    if column.kind == "metric" and column.heading:
        return [metric, [column.heading]]
    if column.kind in ("point", "level"):
        return [[column.title], metric]
    return [[column.name, column.title, f"{column.kind}:{column.name}"]]


def _ordered(columns: Sequence[Column], layout: Layout) -> list[Column]:
    """Return the columns in the layout's order. The columns under one heading stay together."""
    blocks = [neighbours for _, neighbours in under_headings(columns)]
    blocks.sort(key=lambda neighbours: layout.column_place(spellings_of(neighbours[0])[-1]))
    ordered: list[Column] = []
    for neighbours in blocks:
        ordered += sorted(neighbours, key=lambda column: layout.column_place(spellings_of(column)[0]))
    return ordered


def _renamed(column: Column, layout: Layout) -> Column:
    """Return the column with its new title and heading, which its notes then use too."""
    title_spellings, *heading_spellings = spellings_of(column)
    title = layout.column_name(title_spellings, column.title)
    heading = None
    if heading_spellings and not column.setting:  # a curve's heading has been made of the new names
        heading = layout.column_name(heading_spellings[0], column.heading)
    notes = column.notes
    order_title, new_order_title = (column.heading, heading) if column.heading else (column.title, title)
    if column.kind == "order" and new_order_title:
        notes = tuple(_with_title(note, order_title, new_order_title.text) for note in notes)
    return replace(
        column,
        title=title.text if title else column.title,
        heading=heading.text if heading else column.heading,
        notes=notes,
        new_title=title,
        new_heading=heading,
        is_chosen=layout.asks_for_column(title_spellings),
    )


def _with_title(note: str, old_title: str, new_title: str) -> str:
    """Return the note with the new title, if the note is the one that spells out an order."""
    return new_title + note.removeprefix(old_title) if note.startswith(f"{old_title} is ") else note
