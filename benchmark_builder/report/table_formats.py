"""The results table as Markdown and CSV, and the list of its formats."""

from collections.abc import Callable

import pandas as pd

from benchmark_builder.manifest.card import markdown_text
from benchmark_builder.report.cells import label_of, printed
from benchmark_builder.report.columns import Column
from benchmark_builder.report.entries import Role
from benchmark_builder.report.latex import latex
from benchmark_builder.report.results import Results, Row
from benchmark_builder.tables.spreadsheet import to_csv


def _markdown(table: Results) -> str:
    def cell(row: Row, column: Column) -> str:
        value, deviation = printed(row, column)
        return (f"**{value}**" if column in row.best else value) + f" ± {deviation}" * bool(deviation)

    lines = [["Method", *(markdown_text(column.full_title) for column in table.columns)]]
    for row in table.rows:
        label = markdown_text(label_of(row))
        lines.append([label if row.role == Role.METHOD else f"*{label}*", *(cell(row, one) for one in table.columns)])
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    caption = ["", markdown_text(" ".join(table.notes))] * bool(table.notes)
    return "\n".join([header, "|---|" + "--:|" * len(table.columns), *body, *caption, ""])


def _csv(table: Results) -> str:
    """Numeric cells, each standard deviation in a column of its own, and then each row's role and number of runs."""
    cells: dict[str, list[object]] = {"Method": [row.label for row in table.rows]}
    taken = {"Method", "Role", "Runs", *(column.full_title for column in table.columns if column.kind != "task")}
    for column in table.columns:
        title = (
            f"Task {column.full_title}" if column.kind == "task" and column.full_title in taken else column.full_title
        )
        values, deviations = zip(*(printed(row, column) for row in table.rows), strict=True)
        cells[title] = list(pd.to_numeric(values))
        if any(deviations):
            cells[f"{title} SD"] = list(pd.to_numeric(deviations))
    cells |= {"Role": [row.role.value for row in table.rows], "Runs": [row.runs for row in table.rows]}
    return to_csv(pd.DataFrame(cells))


TABLE_FORMATS: dict[str, Callable[[Results], str]] = {".md": _markdown, ".csv": _csv, ".tex": latex}
