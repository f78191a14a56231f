"""Typed decoding of the sources' JSON files. Fields that the type does not name are skipped, not built."""

import hashlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, get_args

import msgspec
import pandas as pd
import pyarrow as pa

from benchmark_builder.console import progress
from benchmark_builder.errors import CvbError
from benchmark_builder.limits import check_size
from benchmark_builder.sources.files import SourceFile
from benchmark_builder.sources.folder import Sources

T = TypeVar("T")

_BLOCK = 16 << 20
_TAIL = 1 << 17  # bytes at the end of a block that are searched for the start of a record
_DAMAGED = "The file is cut short or is not the official one; download it again."
_UNEXPECTED = (
    "The JSON is sound, but this record has a shape that cvb does not expect, and downloading again will not help. "
    "If it is the official file, report this message as a bug of cvb."
)


class Record(msgspec.Struct, gc=False):
    """The base of decoded records. They hold no cycles, and garbage collection would cost more than decoding."""


def read_whole(sources: Sources, path: str, json_type: type[T]) -> T:
    """Decode the source file `path` as a `json_type`, in one piece, and record its checksum."""
    file = _file(sources, path)
    with file.open() as stream:
        data = stream.read()
    sources.checksums[path] = hashlib.sha256(data).hexdigest()
    try:
        return msgspec.json.decode(data, type=json_type)
    except (ValueError, RecursionError) as error:
        raise _fault(file, error, str(error)) from None


def read_keyed(sources: Sources, path: str, json_type: type[T], opening: bytes) -> Iterator[dict[str, T]]:
    """Decode a large JSON object of records in batches. `opening` is a regex for a record's start, key included."""
    return _batches(sources, path, dict[str, json_type], opening, b"{", b"}")  # type: ignore[valid-type]


def read_listed(sources: Sources, path: str, json_type: type[T], opening: bytes) -> Iterator[list[T]]:
    """Decode a large JSON list of records in batches. `opening` is a regex for a record's start."""
    return _batches(sources, path, list[json_type], opening, b"[", b"]")  # type: ignore[valid-type]


def read_member(sources: Sources, path: str, key: str, json_type: type[T], opening: bytes) -> Iterator[list[T]]:
    """Decode the large list of records under `key` of a JSON object in batches. `opening` is as in `read_listed`."""
    whole = msgspec.defstruct("Whole", [(key, list[json_type])])  # type: ignore[valid-type]
    return (getattr(batch, key) for batch in _batches(sources, path, whole, opening, b'{"%b":[' % key.encode(), b"]}"))


def text_table(**columns: list[str] | list[int]) -> pd.DataFrame:
    """A table of string columns. Integers are converted to their digits."""
    return pa.table({name: _as_text(values) for name, values in columns.items()}).to_pandas()


def _as_text(values: list[str] | list[int]) -> pa.Array:
    kind = pa.int64() if values and isinstance(values[0], int) else pa.large_string()
    return pa.array(values, kind).cast(pa.large_string())


def _batches(sources: Sources, path: str, json_type: Any, opening: bytes, start: bytes, end: bytes) -> Iterator[Any]:
    """Decode a file block by block, in constant memory. `start` and `end` are the bytes that make a part valid JSON.

    `opening` only proposes where to cut: a batch that decodes was cut between records. If one does not decode, the rest
    of the file is decoded in one piece.
    """
    file, decoder = _file(sources, path), msgspec.json.Decoder(json_type)
    boundary = re.compile(rb"\}\s*,(?=\s*" + opening + rb")")
    pending: list[bytes] = []
    bytes_done = records_done = 0
    blocks = _blocks(sources, path, file)
    for block in blocks:
        if len(block) < _BLOCK or not (cuts := list(boundary.finditer(block, max(0, len(block) - _TAIL)))):
            pending.append(block)
            continue
        comma = cuts[-1].end() - 1
        try:
            batch = decoder.decode(b"".join([*pending, memoryview(block)[:comma], end]))
        except (ValueError, RecursionError):
            pending += [block, *blocks]
            break
        bytes_done += sum(map(len, pending)) + comma + 1 - len(start)
        records_done += len(msgspec.structs.astuple(batch)[0] if isinstance(batch, msgspec.Struct) else batch)
        pending = [start, block[comma + 1 :]]
        yield batch
    rest = b"".join(pending)
    try:
        last = decoder.decode(rest)
    except (ValueError, RecursionError) as error:
        problem = re.sub(r"(?<=byte )\d+", lambda at: str(int(at[0]) + bytes_done), str(error))
        problem = re.sub(r"(`\$[.\w]*\[)(\d+)", lambda at: f"{at[1]}{int(at[2]) + records_done}", problem)
        raise _fault(file, error, _with_key(problem, rest, json_type) if "$[...]" in problem else problem) from None
    yield last


def _blocks(sources: Sources, path: str, file: SourceFile) -> Iterator[bytes]:
    """The file's bytes in blocks, with its checksum recorded at the end. A thread reads one block ahead."""
    checksum = hashlib.sha256()

    def read() -> bytes:
        checksum.update(block := stream.read(_BLOCK))
        return block

    with (
        file.open() as stream,
        ThreadPoolExecutor(1) as thread,
        progress(path, "B", total=file.size, unit_scale=True) as bar,
    ):
        coming = thread.submit(read)
        while block := coming.result():
            coming = thread.submit(read)
            bar.update(len(block))
            yield block
    sources.checksums[path] = checksum.hexdigest()


def _file(sources: Sources, path: str) -> SourceFile:
    sources.require([path])
    file = sources.find(path)
    assert file is not None
    check_size(file, file.size)
    return file


def _with_key(error: str, data: bytes, json_type: Any) -> str:
    """The error message with the key of the faulty record, which msgspec does not give."""
    key = None
    try:
        for key, raw in msgspec.json.decode(data, type=dict[str, msgspec.Raw]).items():  # noqa: B007
            msgspec.json.decode(raw, type=get_args(json_type)[1])
    except ValueError:
        pass
    return error if key is None else f"record {key!r}: {error}".replace("$[...]", key)


def _fault(file: SourceFile, error: Exception, problem: str) -> CvbError:
    text = problem.replace("Input data was truncated", f"the JSON breaks off at byte {file.size:,}")
    return CvbError(f"{file}: {text}. {_UNEXPECTED if isinstance(error, msgspec.ValidationError) else _DAMAGED}")
