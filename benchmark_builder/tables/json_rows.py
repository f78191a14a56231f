"""JSON Lines, or one JSON list of objects. The content tells which, because the suffix often does not."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.errors import CvbError
from benchmark_builder.tables.table import Columns, Table
from benchmark_builder.tables.text import read_text

_DECODER = msgspec.json.Decoder(float_hook=Decimal)  # the answer 1.50 is not the answer 1.5
_EXPECTED = "Expected one JSON object per line, or one list of objects."


def read_json(path: Path, columns: Columns) -> Table:
    data = read_text(path).encode(errors="surrogatepass")
    numbers: Sequence[int]
    if data.lstrip().startswith(b"["):
        records = _decode(path, data, 1)
        numbers, unit = range(1, len(records) + 1), "item"
    else:
        lines = {number: line for number, line in enumerate(data.splitlines(), 1) if line.strip()}
        records = [_decode(path, line, number) for number, line in lines.items()]
        numbers, unit = list(lines), "line"
    return from_records(path, records, numbers, unit, columns)


def from_records(path: Path, records: Sequence[Any], numbers: Sequence[int], unit: str, columns: Columns) -> Table:
    """A table of the wanted `columns` of dictionaries. `path`, `unit` and `numbers` locate a record in errors."""
    cells: dict[str, list[Any]] = {}
    layouts: dict[tuple[str, ...], list[tuple[list[Any], str]]] = {}
    first_rows: dict[int, Collection[str]] = {}  # of each layout, with its columns
    for row, record in enumerate(records):
        if isinstance(record, dict) and columns.wrapper in record:
            record = record[columns.wrapper]
        if not isinstance(record, dict):
            raise CvbError(f"{path}, {unit} {numbers[row]}: this is not an object. {_EXPECTED}")
        if (keys := tuple(record)) not in layouts:
            try:
                found = columns.require(keys)
            except ValueError as error:
                raise CvbError(f"{path}, {unit} {numbers[row]}: {error}.") from None
            cells |= {column: [None] * len(records) for column in found if column not in cells}
            first_rows[row] = found
            layouts[keys] = [(cells[column], key) for column, key in found.items()]
        for values, key in layouts[keys]:
            values[row] = record[key]
    lacking = {column: row for row in reversed(first_rows) for column in cells if column not in first_rows[row]}
    return Table(path, cells, numbers, unit, lacking)


def _decode(path: Path, data: bytes, first_line: int) -> Any:
    try:
        return _DECODER.decode(data)
    except (ValueError, RecursionError) as error:
        byte = re.search(r"byte (\d+)", str(error))
        line = first_line + data.count(b"\n", 0, int(byte[1]) if byte else len(data))
        raise CvbError(f"{path}, line {line}: {error}. {_EXPECTED}") from None
