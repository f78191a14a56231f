"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from benchmark_builder.errors import CvbError
from benchmark_builder.tables.table import Columns, Table
from benchmark_builder.tables.text import read_text

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30  # lines


def read_delimited(path: Path, columns: Columns) -> Table:
    lines = io.StringIO(read_text(path), newline="").readlines()
    start, separator, header = _find_header(path, lines, columns)
    positions = {column: header.index(name) for column, name in columns.match(header).items()}
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    rows, numbers = [], []
    for number, row in _rows(path, lines, start + 1, separator):
        if not "".join(row).strip() or row == header:
            continue
        if len(row) < width or "".join(row[width:]).strip():
            raise CvbError(
                f"{path}, line {number}: {len(row)} cells under a header of {width}. "
                f"Put double quotes round text that holds {separator!r}, and remove lines that are not data."
            )
        rows.append(row)
        numbers.append(number)
    return Table(path, {column: [row[at] for row in rows] for column, at in positions.items()}, numbers, "line")


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The first line that names the required columns, which also tells the separator."""
    candidates = []
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                candidates.append((start, separator, header))
    if not any(header for _, _, header in candidates):
        raise CvbError(f"{path} has no rows.")
    try:
        for start, separator, header in candidates:
            if not columns.lacking(columns.match(header)):
                return start, separator, header
        start, separator, header = max(candidates, key=lambda found: (len(columns.match(found[2])), len(found[2])))
        columns.require(header)
    except ValueError as error:
        raise CvbError(f"{path}, header in line {start + 1}: {error}.") from None
    return start, separator, header


def _rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in reader:
            yield number, row
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise CvbError(
            f"{path}, line {number}: a cell is too long, or a double quote is not closed at its end ({error}). "
            'Quote the whole cell and write "" for a quote inside it.'
        ) from None
