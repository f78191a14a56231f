"""Finds the header among the first rows of a sheet or a delimited file, which may have a title above it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from benchmark_builder.core.errors import CvbError
from benchmark_builder.tables.table import Columns

T = TypeVar("T")

HEADER_WITHIN = 30  # rows


def find_header(path: Path, candidates: Mapping[tuple[int, T], Sequence[str]], columns: Columns) -> tuple[int, T]:
    """The key of the first candidate that names the required columns. A key begins with its line, counted from 0."""
    if not any(map(any, candidates.values())):
        raise CvbError(f"{path} has no rows.")
    try:
        for key, header in candidates.items():
            if not columns.lacking(columns.match(header)):
                return key
        key = max(candidates, key=lambda one: (len(columns.match(candidates[one])), len(candidates[one])))
        if not columns.match(candidates[key]) and len(candidates[key]) == 1:
            needed = next(iter(columns.lacking([])))
            raise CvbError(
                f"{path} has lines without ids. It needs a header that names {needed}, and an id in each row."
            )
        columns.require(candidates[key])
    except ValueError as error:
        raise CvbError(f"{path}, header in line {key[0] + 1}: {error}.") from None
    return key
