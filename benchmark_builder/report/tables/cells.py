"""Makes the text of a results table's cells, for any format."""

from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Row


def label_of(row: Row) -> str:
    """Return the row's label, with the role "upper bound" or "no sequence". Other roles are in the label already."""
    if row.role in (Role.UPPER_BOUND, Role.NO_SEQUENCE):
        return f"{row.label} ({row.role})"
    return row.label


def printed(row: Row, column: Column) -> tuple[str, str]:
    """Return a cell's value and deviation as text. Each is "" if there is none."""
    figure = row.cells.get(column)
    if figure is None:
        return "", ""
    digits = 2 if column.kind != "cost" or 0 < figure.value < 0.1 else 1
    value = f"{figure.value:z.{digits}f}"
    deviation = "" if figure.deviation is None else f"{figure.deviation:.2f}"
    return value, deviation
