"""Typed decoding of the sources' JSON files. Fields that the type does not name are skipped, not built."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_args

import msgspec
import pandas as pd
import pyarrow as pa

from benchmark_builder.core.console import progress
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import SourceFile
from benchmark_builder.core.limits import check_size, within_memory
from benchmark_builder.core.second_core import shared_map
from benchmark_builder.sources.folder import Sources

T = TypeVar("T")
R = TypeVar("R")

_BLOCK = 8 << 20
_LARGE = 100 << 20  # bytes, from which a file is worth a second process
_TAIL = 1 << 17  # bytes at the end of a block that are searched for the start of a record
_DAMAGED = "The file is cut short or is not the official one; download it again."
_UNEXPECTED = (
    "The JSON is sound, but this record has a shape that cvb does not expect, and downloading again will not help. "
    "If it is the official file, report this message as a bug of cvb."
)


class Record(msgspec.Struct, gc=False):
    """The base of decoded records. They hold no cycles, and garbage collection would cost more than decoding."""


@dataclass(frozen=True)
class _Layout:
    """How a file holds its records. `start` and `end` are the bytes that make a part of it valid JSON."""

    json_type: Any
    opening: bytes
    start: bytes
    end: bytes
    key: str = ""

    def decode(self, data: bytes) -> Any:
        if not self.key:
            return msgspec.json.decode(data, type=self.json_type)
        return getattr(
            msgspec.json.decode(data, type=msgspec.defstruct("Whole", [(self.key, self.json_type)])), self.key
        )

    def parts(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """The file, cut near the end of each block at a comma that seems to be between two records."""
        boundary, pending = re.compile(rb"\}\s*,(?=\s*" + self.opening + rb")"), list[bytes]()
        for block in blocks:
            if len(block) < _BLOCK or not (cuts := list(boundary.finditer(block, max(0, len(block) - _TAIL)))):
                pending.append(block)
                continue
            comma = cuts[-1].end() - 1
            yield b"".join([*pending, memoryview(block)[:comma], self.end])
            pending = [self.start, block[comma + 1 :]]
        yield b"".join(pending)

    def joined(self, parts: list[bytes]) -> bytes:
        """Undo the cuts between these parts."""
        ended = [*(part.removesuffix(self.end) for part in parts[:-1]), parts[-1]]
        return b",".join([ended[0], *(part.removeprefix(self.start) for part in ended[1:])])


def read_whole(sources: Sources, path: str, json_type: type[T]) -> T:
    """Decode the source file `path` as a `json_type`, in one piece, and record its checksum."""
    file = _file(sources, path)
    with within_memory(file):
        with file.open() as stream:
            data = stream.read()
        sources.checksums[path] = hashlib.sha256(data).hexdigest()
        try:
            return msgspec.json.decode(data, type=json_type)
        except (ValueError, RecursionError) as error:
            raise _fault(file, error, str(error)) from None


def read_keyed(
    sources: Sources,
    path: str,
    json_type: type[T],
    opening: bytes,
    convert: Callable[[dict[str, T]], R],
    share: bool = True,
) -> Iterator[R]:
    """Decode a large JSON object of records in batches, and `convert` each.

    `opening` is a regex for a record's start, key included. With `share`, a second process helps with a large file.
    """
    return _batches(sources, path, _Layout(dict[str, json_type], opening, b"{", b"}"), convert, share)  # type: ignore[valid-type]


def read_listed(
    sources: Sources, path: str, json_type: type[T], opening: bytes, convert: Callable[[list[T]], R], key: str = ""
) -> Iterator[R]:
    """As `read_keyed`, for a list of records: the whole file, or what it has under `key`.

    The sources' lists are too short for a second process to repay its start and its memory.
    """
    start, end = (b'{"%b":[' % key.encode(), b"]}") if key else (b"[", b"]")
    return _batches(sources, path, _Layout(list[json_type], opening, start, end, key), convert, False)  # type: ignore[valid-type]


def text_table(**columns: list[str] | list[int]) -> pd.DataFrame:
    """A table of string columns. Integers are converted to their digits."""
    return pa.table({name: _as_text(values) for name, values in columns.items()}).to_pandas()


def _as_text(values: list[str] | list[int]) -> pa.Array:
    kind = pa.int64() if values and isinstance(values[0], int) else pa.large_string()
    return pa.array(values, kind).cast(pa.large_string())


def _batches(sources: Sources, path: str, layout: _Layout, convert: Callable[[Any], R], share: bool) -> Iterator[R]:
    """Decode a file part by part, in constant memory.

    A part that decodes was cut between records. If one does not, the rest of the file is decoded in one piece.
    """
    file, bytes_done, records_done = _file(sources, path), 0, 0
    parts, kept = layout.parts(_blocks(sources, path, file)), deque[bytes]()

    def keep(part: bytes) -> bytes:
        kept.append(part)
        return part

    for found in shared_map(partial(_converted, layout, convert), map(keep, parts), share and file.size > _LARGE):
        if found is None:
            break
        bytes_done += len(kept.popleft()) + len(b",") - len(layout.start) - len(layout.end)
        records_done += found[0]
        yield found[1]
    else:
        return
    try:
        last = layout.decode(rest := layout.joined([*kept, *parts]))
    except (ValueError, RecursionError) as error:
        problem = re.sub(r"(?<=byte )\d+", lambda at: str(int(at[0]) + bytes_done), str(error))
        problem = re.sub(r"(`\$[.\w]*\[)(\d+)", lambda at: f"{at[1]}{int(at[2]) + records_done}", problem)
        raise _fault(
            file, error, _with_key(problem, rest, layout.json_type) if "$[...]" in problem else problem
        ) from None
    yield convert(last)


def _converted(layout: _Layout, convert: Callable[[Any], R], part: bytes) -> tuple[int, R] | None:
    """The part's number of records and what `convert` makes of them, or None if it does not decode."""
    try:
        records = layout.decode(part)
    except (ValueError, RecursionError):
        return None
    return len(records), convert(records)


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
