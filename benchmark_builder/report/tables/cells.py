"""The text of a results table's cells, in any format."""

from benchmark_builder.report.systems.entries import Role
from benchmark_builder.report.tables.columns import Column
from benchmark_builder.report.tables.results import Row


def label_of(row: Row) -> str:
    """The other roles are part of the label already."""
    return f"{row.label} ({row.role})" if row.role in (Role.UPPER_BOUND, Role.NO_SEQUENCE) else row.label


def printed(row: Row, column: Column) -> tuple[str, str]:
    """A cell's value and deviation, each "" if there is none."""
    if (figure := row.cells.get(column)) is None:
        return "", ""
    digits = 2 if column.kind != "cost" or 0 < figure.value < 0.1 else 1
    return f"{figure.value:z.{digits}f}", "" if figure.deviation is None else f"{figure.deviation:.2f}"
