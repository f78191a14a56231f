"""An Excel workbook."""

import datetime
import io
import warnings
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.limits import check_unpacked_size
from benchmark_builder.tables.cells import Altered
from benchmark_builder.tables.header import HEADER_WITHIN, find_header
from benchmark_builder.tables.table import Columns, Table

Rows = dict[int, dict[int, Any]]  # the cells that are not empty, by the numbers of their row and column, from 1


def read_workbook(path: Path, data: bytes, columns: Columns) -> Table:
    """The one sheet that has the required columns."""
    tables, refusals = {}, []
    for title, rows in _sheets(path, data).items():
        try:
            tables[title] = _table(path, rows, columns)
        except CvbError as error:
            refusals.append((len(rows), error))
    if len(tables) > 1:
        raise CvbError(f"{path} has such a table in the sheets {' and '.join(tables)}. Save each as a file of its own.")
    if not tables:
        raise max(refusals, key=lambda one: one[0], default=(0, CvbError(f"{path} has no rows.")))[1]
    return next(iter(tables.values()))


def _sheets(path: Path, data: bytes) -> dict[str, Rows]:
    """Each sheet's rows of values, by its title."""
    from openpyxl import load_workbook  # takes half a second

    try:
        check_unpacked_size(path, sum(member.file_size for member in ZipFile(io.BytesIO(data)).infolist()), len(data))
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not know
            sheets = load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
            return {sheet.title: _rows(sheet) for sheet in sheets}
    except (CvbError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises whatever its zip and XML readers do
        raise CvbError(f"{path} is not a whole xlsx file: {error}.") from None


def _rows(sheet: Any) -> Rows:
    """The sheet's values, from openpyxl's parser. Its `iter_rows` would make a cell for every gap, up to column XFD."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    rows: Rows = {}
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source, sheet._shared_strings, data_only=True, epoch=book.epoch, date_formats=book._date_formats
        )
        for number, cells in parser.parse():
            filled = [ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] is not None]
            if any(str(cell.value).strip() for cell in filled):
                rows[number] = {cell.column: _value(cell) for cell in filled}
    return rows


def _value(cell: Any) -> Any:
    """A cell's value, or `Altered` where the spreadsheet has replaced what was typed. `cells.text` raises that."""
    value, is_number = cell.value, isinstance(cell.value, int | float)
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta) or (
        is_number and "%" in cell.number_format
    ):
        return Altered(f"has become a date, time or percentage ({value}). Format the column as text", value)
    if is_number and abs(value) >= 1e15:
        return Altered(f"has been rounded to 15 digits ({value}). Format the column as text", value)
    return value


def _table(path: Path, rows: Rows, columns: Columns) -> Table:
    top = {(number - 1, None): list(map(str, row.values())) for number, row in islice(rows.items(), HEADER_WITHIN)}
    header_number = find_header(path, top, columns)[0] + 1
    header = rows[header_number]
    names = {position: str(cell) for position, cell in header.items()}
    found = columns.require(list(names.values()))
    kept = [number for number, row in rows.items() if number > header_number and row != header]
    positions = {name: position for position, name in names.items()}
    cells = {column: [rows[number].get(positions[name]) for number in kept] for column, name in found.items()}
    first = {name: rows[kept[0]].get(position) for name, position in positions.items()} if kept else {}
    return Table(path, cells, kept, "row", found, first, has_only_text=True)
