"""A user's Parquet file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmark_builder.errors import CvbError
from benchmark_builder.tables.table import Columns, Table


def read_parquet(path: Path, columns: Columns) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            found = columns.require(file.schema_arrow.names)
            table = file.read(list(found.values()))
    except (pa.ArrowException, OSError) as error:
        raise CvbError(f"{path} is not a whole Parquet file: {error}") from None
    except ValueError as error:
        raise CvbError(f"{path}: {error}.") from None
    cells = {column: table[name].to_pylist() for column, name in found.items()}
    return Table(path, cells, range(1, len(table) + 1), "row")
