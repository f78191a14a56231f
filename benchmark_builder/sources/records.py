"""Typed decoding of the sources' JSON files. Fields that the type does not name are skipped, not built."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

import msgspec
import pandas as pd
import pyarrow as pa

from benchmark_builder.console import progress
from benchmark_builder.errors import CvbError
from benchmark_builder.sources.files import SourceFile
from benchmark_builder.sources.folder import Sources

T = TypeVar("T")

_BLOCK = 16 << 20
_TAIL = 1 << 18  # of a block, searched for the start of a record
_REMEDY = "The file is cut short or is not the official one; download it again."


class Record(msgspec.Struct, gc=False):
    """Records hold no cycles. Without `gc=False` the collector would spend longer on them than the decoder."""


def read_whole(sources: Sources, path: str, form: type[T]) -> T:
    file = _file(sources, path)
    with file.open() as stream:
        data = stream.read()
    sources.checksums[path] = hashlib.sha256(data).hexdigest()
    try:
        return msgspec.json.decode(data, type=form)
    except (ValueError, RecursionError) as error:
        raise _fault(file, error) from None


def read_keyed(sources: Sources, path: str, form: type[T], opening: bytes) -> Iterator[dict[str, T]]:
    """One large object of records, in batches. `opening` is a pattern for how a record starts, key included."""
    return _batches(sources, path, dict[str, form], opening, b"{}")  # type: ignore[valid-type]


def read_listed(sources: Sources, path: str, form: type[T], opening: bytes) -> Iterator[list[T]]:
    """One large list of records, in batches."""
    return _batches(sources, path, list[form], opening, b"[]")  # type: ignore[valid-type]


def text_table(**columns: list[str] | list[int]) -> pd.DataFrame:
    return pa.table({name: pa.array(values).cast(pa.large_string()) for name, values in columns.items()}).to_pandas()


def _batches(sources: Sources, path: str, form: Any, opening: bytes, brackets: bytes) -> Iterator[Any]:
    """Memory does not grow with the file.

    The pattern only proposes where to cut: a batch that decodes was cut between records. If one does not, the rest of
    the file is decoded in one piece.
    """
    file, decoder = _file(sources, path), msgspec.json.Decoder(form)
    boundary = re.compile(rb"\}\s*,(?=\s*" + opening + rb")")
    checksum = hashlib.sha256()
    with file.open() as stream, progress(path, "B", total=file.size, unit_scale=True) as bar:
        pending, bytes_done, records_done = bytearray(), 0, 0
        while block := stream.read(_BLOCK):
            checksum.update(block)
            bar.update(len(block))
            pending += block
            if len(block) < _BLOCK or not (cuts := list(boundary.finditer(pending, max(0, len(pending) - _TAIL)))):
                continue
            comma = cuts[-1].end() - 1
            try:
                batch = decoder.decode(b"".join([memoryview(pending)[:comma], brackets[1:]]))
            except (ValueError, RecursionError):
                checksum.update(rest := stream.read())
                pending += rest
                break
            pending[: comma + 1] = brackets[:1]
            bytes_done, records_done = bytes_done + comma, records_done + len(batch)
            yield batch
    sources.checksums[path] = checksum.hexdigest()
    try:
        last = decoder.decode(pending)
    except (ValueError, RecursionError) as error:
        problem = re.sub(r"(?<=byte )\d+", lambda at: str(int(at[0]) + bytes_done), str(error))
        problem = re.sub(r"(?<=`\$\[)\d+", lambda at: str(int(at[0]) + records_done), problem)
        raise _fault(file, _with_key(problem, pending, form) if "$[...]" in problem else problem) from None
    yield last


def _file(sources: Sources, path: str) -> SourceFile:
    sources.require([path])
    file = sources.find(path)
    assert file is not None
    return file


def _with_key(error: str, data: bytearray, form: Any) -> str:
    """msgspec does not say which key's record is wrong."""
    key = None
    try:
        for key, raw in msgspec.json.decode(data, type=dict[str, msgspec.Raw]).items():  # noqa: B007
            msgspec.json.decode(raw, type=get_args(form)[1])
    except ValueError:
        pass
    return error if key is None else f"record {key!r}: {error}".replace("$[...]", key)


def _fault(file: SourceFile, problem: object) -> CvbError:
    text = str(problem).replace("Input data was truncated", f"the JSON breaks off at byte {file.size:,}")
    return CvbError(f"{file}: {text}. {_REMEDY}")
