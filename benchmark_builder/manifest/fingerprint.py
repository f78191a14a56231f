"""Hashes: of a manifest's content, and of a file."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.core.files import LooseFile
from benchmark_builder.questions.schema import COLUMNS, EPISODE_TABLES, IMAGE_CHECKSUMS, SPLITS

CONTENT = (*SPLITS, *EPISODE_TABLES.values(), IMAGE_CHECKSUMS)
_NOT_CONTENT = {"image_path"}


def fingerprint(tables: Mapping[str, pa.Table]) -> str:
    """SHA-256 of the sorted values. Row order, chunking and Parquet's encodings have no part in it.

    Empty tables and columns without a value are left out, so a new optional column changes no fingerprint. Nor do
    the columns that only describe a question.
    """
    digest = hashlib.sha256()
    for name in sorted(tables.keys() & set(CONTENT)):
        table = tables[name]
        keys = [key for key in ("episode", "task", "question_id") if key in table.column_names]
        order = None if _is_sorted(table, keys) else pc.sort_indices(table, [(key, "ascending") for key in keys])
        columns = set(table.column_names) & set(COLUMNS.names) if name in SPLITS else set(table.column_names)
        for column in sorted(columns - _NOT_CONTENT):
            if table[column].null_count < len(table):
                digest.update(f"{name}.{column}:{len(table)}\n".encode())
                for part in _canonical(
                    (table[column] if order is None else table[column].take(order)).combine_chunks()
                ):
                    digest.update(part)
    return digest.hexdigest()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_checksum(path: Path, expected: str) -> bool:
    """Whether the file has this SHA-256. A process reads a file for it once, and again only if the file changes."""
    return _remembered_checksum(path.absolute(), LooseFile(path).stamp) == expected


@lru_cache(maxsize=1024)
def _remembered_checksum(path: Path, stamp: str) -> str:
    return checksum(path)


def _is_sorted(table: pa.Table, keys: list[str]) -> bool:
    """It takes a twentieth of the time that sorting does. A null key counts as unsorted."""
    in_order: Any = True
    for earlier, later in ((table[key][:-1], table[key][1:]) for key in reversed(keys)):
        in_order = pc.or_(pc.less(earlier, later), pc.and_(pc.equal(earlier, later), in_order))
    return bool(pc.all(in_order, skip_nulls=False).as_py())


def _canonical(values: pa.Array) -> Iterator[Any]:
    """A column as buffers to hash, whatever its layout in memory: the null mask, then lengths, then values."""
    yield np.packbits(values.is_null().to_numpy(zero_copy_only=False))
    values = values.drop_null()
    if not len(values):
        return
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _canonical(child)
    elif pa.types.is_list(values.type):
        yield values.value_lengths().to_numpy().astype("<i4")
        yield from _canonical(values.flatten())
    elif pa.types.is_string(values.type):
        offsets = np.frombuffer(values.buffers()[1], np.int32)[values.offset : values.offset + len(values) + 1]
        yield np.diff(offsets).astype("<i4")
        yield values.buffers()[2][offsets[0] : offsets[-1]]
    else:
        yield values.to_numpy().astype("<f8" if pa.types.is_floating(values.type) else "<i8")
