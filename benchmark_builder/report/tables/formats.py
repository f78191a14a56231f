"""The results table as Markdown and CSV, and the list of its formats."""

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
    def cell(row: Row, column: Column) -> str:
        value, deviation = printed(row, column)
        if column in row.best:
            value = f"**{value}**"
        return f"{value} ± {deviation}" if deviation else value

    lines = [["Method", *(markdown_text(column.full_title) for column in table.columns)]]
    for row in table.rows:
        label = markdown_text(label_of(row))
        lines.append([label if row.role == Role.METHOD else f"*{label}*", *(cell(row, one) for one in table.columns)])
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    caption = ["", markdown_text(" ".join(table.notes))] if table.notes else []
    return "\n".join([header, "|---|" + "--:|" * len(table.columns), *body, *caption, ""])


def _csv(table: Results) -> str:
    """Numeric cells, each standard deviation in a column of its own, and then each row's role and number of runs.

    A last column gives the split and subset, unless they are the whole test split.
    """
    cells: dict[str, list[object]] = {"Method": [row.label for row in table.rows]}
    for column, title in _distinct_titles(table.columns).items():
        values, deviations = zip(*(printed(row, column) for row in table.rows), strict=True)
        cells[title] = list(pd.to_numeric(values))
        if any(deviations):
            cells[f"{title} SD"] = list(pd.to_numeric(deviations))
    cells |= {"Role": [row.role.value for row in table.rows], "Runs": [row.runs for row in table.rows]}
    if table.cautions:
        cells["Notes"] = ["; ".join(table.cautions) for _ in table.rows]
    return to_csv(pd.DataFrame(cells))


def _distinct_titles(columns: Sequence[Column]) -> dict[Column, str]:
    """Each column's title in CSV. That of a task or an order says which it is, if another column has the title."""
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
