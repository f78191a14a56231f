"""JSON: an object per line, a list of objects, such a list under a key, or one object keyed by id.

The content tells which, because the suffix often does not.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.text import decode
from benchmark_builder.tables.coded import Coded
from benchmark_builder.tables.records import flattened, from_records
from benchmark_builder.tables.table import Columns, Table

# Decimals, because the answer 1.50 is not the answer 1.5.
_STRICT, _PYTHONS = msgspec.json.Decoder(float_hook=Decimal), json.JSONDecoder(parse_float=Decimal)
_NOT_SPACE = re.compile(r"\S")
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), Decimal: pa.float64(), bool: pa.bool_(), list: pa.list_(pa.string())}


def read_json(path: Path, data: bytes, columns: Columns) -> Table:
    with suppress(ValueError, RecursionError, pa.ArrowException):
        return _uniform_lines(path, data, columns)
    text = decode(path, data)
    values, lines = _values(path, text)
    if len(values) == 1 and (records := _keyed_under_key(path, values[0], text, columns)):
        values = [records]
    if len(values) == 1 and isinstance(values[0], dict) and not _is_record(values[0], columns):
        values = [_inner_list(path, values[0], columns) or _keyed(path, values[0], text, columns) or values[0]]
    if len(values) == 1 and isinstance(values[0], list):
        return from_records(path, values[0], range(1, len(values[0]) + 1), "item", columns)
    return from_records(path, values, lines, "line", columns)


def _uniform_lines(path: Path, data: bytes, columns: Columns) -> Table:
    """The usual large file, read by Arrow on all cores: flat objects with equal keys and types. Else a ValueError."""
    first = _STRICT.decode(data[: data.index(b"\n")])
    if not isinstance(first, dict) or not all(type(value) in _ARROW_TYPES for value in first.values()):
        raise ValueError("not a flat object")
    found, schema = columns.require(list(first)), [(key, _ARROW_TYPES[type(one)]) for key, one in first.items()]
    if any(isinstance(first[key], Decimal) for key in found.values()):
        raise ValueError("Arrow would not keep a number as it is written")
    options = arrow_json.ParseOptions(pa.schema(schema), unexpected_field_behavior="error")
    rows = arrow_json.read_json(pa.py_buffer(data), parse_options=options)
    rows.validate(full=True)  # that all text is UTF-8
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) + (not data.endswith(b"\n"))
    if len(rows) < 2 or len(rows) != lines:
        raise ValueError("not one object a line")
    cells = {column: _coded(rows[key].combine_chunks()) for column, key in found.items()}
    return Table(path, cells, range(1, len(rows) + 1), "line", found, first)


def _coded(cells: pa.Array) -> Coded[Any]:
    keys = cells
    if pa.types.is_list(cells.type):  # joined by a byte that UTF-8 never has
        keys = pc.binary_join(cells.cast(pa.list_(pa.binary())), b"\xff")
        keys = pc.if_else(pc.equal(cells.value_lengths(), 0), b"\xfe", keys)
    if keys.null_count:
        raise ValueError("a null and a missing key look alike")
    codes = keys.dictionary_encode().indices.to_numpy().astype(np.intp)
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    return Coded(codes, cells.filter(is_first).to_pylist())


def _values(path: Path, text: str) -> tuple[list[Any], Sequence[int]]:
    """The JSON values that follow each other in the text, and the line where each begins."""
    with suppress(ValueError, RecursionError):  # ten times as fast
        if text.lstrip().startswith("["):
            return [_STRICT.decode(text)], [1]
        lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        return list(map(_STRICT.decode, lines.values())), list(lines)
    found = list(_as_python_writes(path, text))
    return [value for value, _ in found], [line for _, line in found]


def _as_python_writes(path: Path, text: str) -> Iterator[tuple[Any, int]]:
    """Python's `json` also writes NaN and Infinity, and may indent a value over many lines."""
    start, end, line = 0, 0, 1
    while following := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            value, end = _PYTHONS.raw_decode(text, start)
            json.dumps(value, ensure_ascii=False, default=str).encode()  # refuses half a surrogate pair
        except json.JSONDecodeError as error:
            raise CvbError(f"{path}, line {error.lineno}: the JSON is truncated or malformed ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise CvbError(f"{path}, line {line}: the JSON is malformed ({error}).") from None
        yield value, line


def _is_record(value: Any, columns: Columns) -> bool:
    """Whether it has the first of the required columns, which is the id."""
    if not isinstance(value, dict):
        return False
    try:
        return not columns.required or not columns.match(dict(flattened(value))).keys().isdisjoint(columns.required[0])
    except ValueError:  # a column twice, which `from_records` reports
        return True


def _inner_list(path: Path, whole: dict[str, Any], columns: Columns) -> list[Any] | None:
    """The list of records under one of the object's keys, such as VQA's `annotations`."""
    lists = {key: one for key, one in whole.items() if isinstance(one, list) and one and isinstance(one[0], dict)}
    fitting = [key for key in lists if _is_record(lists[key][0], columns)]
    if len(fitting) > 1:
        raise CvbError(f"{path} has records under {' and '.join(fitting)}. Save each list as a file of its own.")
    return lists[fitting[0]] if fitting else max(lists.values(), key=len, default=None)


def _keyed(path: Path, whole: dict[str, Any], text: str, columns: Columns) -> list[Any] | None:
    """The records of one object from id to answer, or as GQA's from id to record. None if its keys are columns."""
    if columns.keyed is None or columns.match(whole):
        return None
    _refuse_repeated_ids(path, json.loads(text, object_pairs_hook=list))
    key_column, value_column = columns.keyed
    records = [
        {key_column: key} | (one if isinstance(one, dict) else {value_column: one}) for key, one in whole.items()
    ]
    objects = [key for key, one in whole.items() if isinstance(one, dict)]
    if objects and columns.chosen == {} and not any(columns.match(whole[key]) for key in objects):
        raise CvbError(
            f"{path} has objects under {a_few(objects)}. Name the key that holds the answers, as in "
            "--column answer=NAME."
        )
    return records


def _keyed_under_key(path: Path, whole: Any, text: str, columns: Columns) -> list[Any] | None:
    """The records of an object from id to answer, if that stands under the key that `--column` names for the answer."""
    if columns.keyed is None or not isinstance(whole, dict) or _is_record(whole, columns):
        return None
    key_column, value_column = columns.keyed
    name = (columns.chosen or {}).get(value_column)
    if name is None or not isinstance(whole.get(name), dict):
        return None
    _refuse_repeated_ids(path, dict(json.loads(text, object_pairs_hook=list))[name])
    return [{key_column: key, name: answer} for key, answer in whole[name].items()]


def _refuse_repeated_ids(path: Path, pairs: list[tuple[str, Any]]) -> None:
    """`pairs` are an object's items as the file has them. A dictionary would keep only the last of each key."""
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise CvbError(f"{path} has the id {key} twice. Keep one.")
