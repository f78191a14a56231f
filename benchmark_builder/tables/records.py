"""A table from records: the objects of a JSON file, the rows of a Parquet file, or those given in Python."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark_builder.core.errors import CvbError
from benchmark_builder.tables.table import Columns, Table


def from_records(path: Path, records: Sequence[Any], numbers: Sequence[int], unit: str, columns: Columns) -> Table:
    """A table of the wanted `columns` of dictionaries. `path`, `unit` and `numbers` locate a record in errors."""
    cells: dict[str, list[Any]] = {}
    copies: dict[tuple[str, ...], list[tuple[list[Any], str]]] = {}  # for each set of keys, what goes where
    first_rows: dict[int, Collection[str]] = {}  # of each set of keys, with its columns
    taken: dict[str, str] = {}
    first = dict(flattened(records[0])) if records and isinstance(records[0], dict) else {}
    is_nested = bool(first) and len(first) > len(records[0])
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise CvbError(f"{path}, {unit} {numbers[row]}: this is not an object with an id, as {{...}} is.")
        record = dict(flattened(record)) if is_nested else record
        if (keys := tuple(record)) not in copies:
            try:
                found = columns.require([key for key in keys if isinstance(key, str)])
            except ValueError as error:
                raise CvbError(f"{path}, {unit} {numbers[row]}: {error}.") from None
            cells |= {column: [None] * len(records) for column in found if column not in cells}
            first_rows[row], taken = found, found | taken
            copies[keys] = [(cells[column], key) for column, key in found.items()]
        for values, key in copies[keys]:
            values[row] = record[key]
    lacking = {column: row for row in reversed(first_rows) for column in cells if column not in first_rows[row]}
    return Table(path, cells, numbers, unit, taken, first, lacking)


def flattened(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A record's items, and under dotted names those of the objects directly in it."""
    for key, value in record.items():
        yield key, value
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())


def records_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A DataFrame's rows, with a named index as a column, and None for a missing value."""
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    if frame.columns.has_duplicates:
        raise CvbError(f"The DataFrame has the column {frame.columns[frame.columns.duplicated()][0]} twice. Keep one.")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
