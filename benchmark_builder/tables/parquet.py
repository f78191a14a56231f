"""A user's Parquet file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmark_builder.errors import CvbError
from benchmark_builder.limits import check_size
from benchmark_builder.tables.table import Columns, Table

_MIN_ROW_BYTES = 50  # bytes in memory; on disk, a run of equal rows takes next to none


def read_parquet(path: Path, columns: Columns) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(path, sum(max(group.total_byte_size, _MIN_ROW_BYTES * group.num_rows) for group in groups))
            found = columns.require(file.schema_arrow.names)
            table = file.read(list(found.values()))
        cells = {column: table[name].to_pylist() for column, name in found.items()}
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise CvbError(f"{path} is not a whole Parquet file: {error}") from None
    except ValueError as error:
        raise CvbError(f"{path}: {error}.") from None
    return Table(path, cells, range(1, len(table) + 1), "row")
