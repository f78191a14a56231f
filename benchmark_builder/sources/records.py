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
        """Return the records of a file, or of a part of a file."""
        if not self.key:
            return msgspec.json.decode(data, type=self.json_type)
        whole = msgspec.json.decode(data, type=msgspec.defstruct("Whole", [(self.key, self.json_type)]))
        return getattr(whole, self.key)

    def parts(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the file in parts, cut near the end of each block at a comma that seems to be between two records."""
        boundary = re.compile(rb"\}\s*,(?=\s*" + self.opening + rb")")
        pending: list[bytes] = []
        for block in blocks:
            cuts: list[re.Match[bytes]] = []
            if len(block) >= _BLOCK:
                cuts = list(boundary.finditer(block, max(0, len(block) - _TAIL)))
            if not cuts:
                pending.append(block)
                continue
            comma = cuts[-1].end() - 1
            yield b"".join([*pending, memoryview(block)[:comma], self.end])
            pending = [self.start, block[comma + 1 :]]
        yield b"".join(pending)

    def joined(self, parts: list[bytes]) -> bytes:
        """Return the parts as one piece, with the cuts between them undone."""
        without_ends = [part.removesuffix(self.end) for part in parts[:-1]]
        without_ends.append(parts[-1])
        later_parts = [part.removeprefix(self.start) for part in without_ends[1:]]
        return b",".join([without_ends[0], *later_parts])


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
    """Decode a large JSON object of records in batches, and yield what `convert` makes of each batch.

    `opening` is a regex for a record's start, key included. With `share`, a second process helps with a large file.
    """
    layout = _Layout(dict[str, json_type], opening, b"{", b"}")  # type: ignore[valid-type]
    return _batches(sources, path, layout, convert, share)


def read_listed(
    sources: Sources, path: str, json_type: type[T], opening: bytes, convert: Callable[[list[T]], R], key: str = ""
) -> Iterator[R]:
    """Do what `read_keyed` does, for a list of records. The list is the whole file, or is the value of `key`.

    The sources' lists are too short for a second process to repay its start and its memory.
    """
    if key:
        start = b'{"%b":[' % key.encode()
        end = b"]}"
    else:
        start = b"["
        end = b"]"
    layout = _Layout(list[json_type], opening, start, end, key)  # type: ignore[valid-type]
    return _batches(sources, path, layout, convert, share=False)


def text_table(**columns: list[str] | list[int]) -> pd.DataFrame:
    """Return a table of string columns. Integers are converted to their digits."""
    return pa.table({name: _as_text(values) for name, values in columns.items()}).to_pandas()


def _as_text(values: list[str] | list[int]) -> pa.Array:
    kind = pa.int64() if values and isinstance(values[0], int) else pa.large_string()
    return pa.array(values, kind).cast(pa.large_string())


def _batches(sources: Sources, path: str, layout: _Layout, convert: Callable[[Any], R], share: bool) -> Iterator[R]:
    """Decode a file part by part, in constant memory, and yield what `convert` makes of each part's records.

    A part that decodes was cut between records. If a part does not, the rest of the file is decoded in one piece.
    """
    file = _file(sources, path)
    parts = layout.parts(_blocks(sources, path, file))
    unfinished_parts: deque[bytes] = deque()
    bytes_done = 0
    records_done = 0

    def remember(part: bytes) -> bytes:
        unfinished_parts.append(part)
        return part

    use_second_process = share and file.size > _LARGE
    for result in shared_map(partial(_converted, layout, convert), map(remember, parts), use_second_process):
        if result is None:
            break
        record_count, batch = result
        bytes_done += len(unfinished_parts.popleft()) + len(b",") - len(layout.start) - len(layout.end)
        records_done += record_count
        yield batch
    else:
        return
    try:
        rest = layout.joined([*unfinished_parts, *parts])
        last_records = layout.decode(rest)
    except (ValueError, RecursionError) as error:
        problem = _with_file_positions(str(error), bytes_done, records_done)
        if "$[...]" in problem:
            problem = _with_key(problem, rest, layout.json_type)
        raise _fault(file, error, problem) from None
    yield convert(last_records)


def _converted(layout: _Layout, convert: Callable[[Any], R], part: bytes) -> tuple[int, R] | None:
    """Return the part's number of records and what `convert` makes of them, or None if the part does not decode."""
    try:
        records = layout.decode(part)
    except (ValueError, RecursionError):
        return None
    return len(records), convert(records)


def _blocks(sources: Sources, path: str, file: SourceFile) -> Iterator[bytes]:
    """Yield the file's bytes in blocks, and record its checksum at the end. A thread reads one block ahead."""
    checksum = hashlib.sha256()

    def read() -> bytes:
        block = stream.read(_BLOCK)
        checksum.update(block)
        return block

    with (
        file.open() as stream,
        ThreadPoolExecutor(1) as thread,
        progress(path, "B", total=file.size, unit_scale=True) as bar,
    ):
        next_block = thread.submit(read)
        while block := next_block.result():
            next_block = thread.submit(read)
            bar.update(len(block))
            yield block
    sources.checksums[path] = checksum.hexdigest()


def _file(sources: Sources, path: str) -> SourceFile:
    sources.require([path])
    file = sources.find(path)
    assert file is not None
    check_size(file, file.size)
    return file


def _with_file_positions(error: str, bytes_before: int, records_before: int) -> str:
    """Return the error message about a part, with its byte and record numbers counted from the start of the file."""

    def shift_byte(match: re.Match[str]) -> str:
        return str(int(match[0]) + bytes_before)

    def shift_record(match: re.Match[str]) -> str:
        return match[1] + str(int(match[2]) + records_before)

    error = re.sub(r"(?<=byte )\d+", shift_byte, error)
    return re.sub(r"(`\$[.\w]*\[)(\d+)", shift_record, error)


def _with_key(error: str, data: bytes, json_type: Any) -> str:
    """Return the error message with the key of the faulty record, which msgspec does not give."""
    key = None
    try:
        for key, raw in msgspec.json.decode(data, type=dict[str, msgspec.Raw]).items():  # noqa: B007
            msgspec.json.decode(raw, type=get_args(json_type)[1])
    except ValueError:
        pass
    if key is None:
        return error
    return f"record {key!r}: {error}".replace("$[...]", key)


def _fault(file: SourceFile, error: Exception, problem: str) -> CvbError:
    text = problem.replace("Input data was truncated", f"the JSON breaks off at byte {file.size:,}")
    advice = _UNEXPECTED if isinstance(error, msgspec.ValidationError) else _DAMAGED
    return CvbError(f"{file}: {text}. {advice}")
