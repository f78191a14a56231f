"""Writes the results table as Markdown and CSV, and lists all the table's formats."""

from collections.abc import Callable, Sequence

import pandas as pd

from benchmark_builder.manifest.card import markdown_text
from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.tables.cells import label_of, printed
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.latex import latex
from benchmark_builder.report.tables.results import Results, Row
from benchmark_builder.tables.spreadsheet import to_csv


def _markdown(table: Results) -> str:
    titles = [markdown_text(column.full_title) for column in table.columns]
    lines = [_markdown_line("Method", titles), "|---|" + "--:|" * len(table.columns)]
    for row in table.rows:
        label = markdown_text(label_of(row))
        if row.role != Role.METHOD:
            label = f"*{label}*"
        lines.append(_markdown_line(label, [_markdown_cell(row, column) for column in table.columns]))
    if table.notes:
        lines += ["", markdown_text(" ".join(table.notes))]
    return "\n".join(lines) + "\n"


def _markdown_line(label: str, cells: Sequence[str]) -> str:
    return "| " + " | ".join([label, *cells]) + " |"


def _markdown_cell(row: Row, column: Column) -> str:
    value, deviation = printed(row, column)
    if column in row.best:
        value = f"**{value}**"
    return f"{value} ± {deviation}" if deviation else value


def _csv(table: Results) -> str:
    """Return the table as CSV with numeric cells, and each standard deviation in a column of its own.

    Each row's role and number of runs come next. A last column gives the split and subset, unless they are the whole
    test split.
    """
    cells: dict[str, list[object]] = {"Method": [row.label for row in table.rows]}
    for column, title in _distinct_titles(table.columns).items():
        figures = [printed(row, column) for row in table.rows]
        values = [value for value, _ in figures]
        deviations = [deviation for _, deviation in figures]
        cells[title] = list(pd.to_numeric(values))
        if any(deviations):
            cells[f"{title} SD"] = list(pd.to_numeric(deviations))
    cells["Role"] = [row.role.value for row in table.rows]
    cells["Runs"] = [row.runs for row in table.rows]
    if table.cautions:
        cells["Notes"] = ["; ".join(table.cautions) for _ in table.rows]
    return to_csv(pd.DataFrame(cells))


def _distinct_titles(columns: Sequence[Column]) -> dict[Column, str]:
    """Return each column's title in CSV. If another column has its title, a task or an order says which kind it is."""
    taken = {"Method", "Role", "Runs", "Notes"}
    titles = {}
    for column in sorted(columns, key=lambda column: column.kind in ("task", "order")):
        title = column.full_title
        while title in taken or f"{title} SD" in taken:
            title = f"{column.kind.capitalize()} {title}"
        taken |= {title, f"{title} SD"}
        titles[column] = title
    return {column: titles[column] for column in columns}


TABLE_FORMATS: dict[str, Callable[[Results], str]] = {".md": _markdown, ".csv": _csv, ".tex": latex}
