"""Makes the text of a results table's cells, for any format."""

from math import floor, log10

from benchmark_builder.report.systems.entries import with_role
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Row


def label_of(row: Row) -> str:
    """Return the row's label, with the role "upper bound" or "no sequence". Other roles are in the label already."""
    return with_role(row.label, row.role, row.new_name)


def printed(row: Row, column: Column) -> tuple[str, str]:
    """Return a cell's value and deviation as text. Each is "" if there is none."""
    figure = row.cells.get(column)
    if figure is None:
        return "", ""
    digits = 2 if column.kind != "cost" or 0 < figure.value < 0.1 else 1
    is_parameters = column.metric == "parameters" or (column.kind == "cost" and column.name == "parameters")
    if is_parameters and 0 < figure.value < 1:
        digits = 1 - floor(log10(figure.value))  # two significant digits
    value = f"{figure.value:z.{digits}f}"
    deviation = "" if figure.deviation is None else f"{figure.deviation:.2f}"
    return value, deviation
