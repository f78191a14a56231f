"""Reads the tables that users write: JSON, JSON Lines, CSV, TSV and Parquet."""

from collections.abc import Callable
from pathlib import Path

from benchmark_builder.errors import CvbError
from benchmark_builder.tables.delimited import read_delimited
from benchmark_builder.tables.json_rows import read_json
from benchmark_builder.tables.parquet import read_parquet
from benchmark_builder.tables.table import Columns, Table

__all__ = ["Columns", "Table", "read_table"]

_READERS: dict[str, Callable[[Path, Columns], Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
}


def read_table(path: Path, columns: Columns) -> Table:
    """The wanted columns of a user's file, under their own names. No value is converted yet."""
    if not path.is_file():
        raise CvbError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise CvbError(f"{path}: cannot tell the format from the name. Save it as one of {', '.join(_READERS)}.")
    table = reader(path, columns)
    if not len(table):
        raise CvbError(f"{path} has no rows.")
    return table
