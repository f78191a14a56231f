"""Conversions for the cells of a user's table. Each conversion refuses what it would have to guess."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_LONGEST_DESCRIPTION = 10_000
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class Altered(ValueError):
    """Stands for a cell in which a spreadsheet has replaced what was typed by `value`."""

    def __init__(self, problem: str, value: Any) -> None:
        super().__init__(problem)
        self.value = value


def text(value: Any) -> str:
    """Return the cell as a string: text unchanged, a number as it was written, and "" for null or NaN."""
    if isinstance(value, str):
        return value
    if isinstance(value, Altered):
        raise value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise ValueError(f"must be text, not {json.dumps(value, default=str)[:60]}")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def label(value: Any) -> str:
    """Return the cell as an id or a name, which may be empty.

    The numbers 7 and 7.0 both give "7". The text "007" stays "007".
    """
    if isinstance(value, Decimal) and abs(value) < 2**53 and value == int(value):
        value = int(value)
    return text(value).strip()


def identifier(value: Any) -> str:
    """Return the cell as `label` does, but refuse an empty cell."""
    name = label(value)
    if not name:
        raise ValueError("is empty")
    return name


def description(value: Any) -> str:
    """Return any cell as text that is alike from every format.

    True and false are in lower case, and a list or an object is JSON. Binary data, and text that is too long to
    describe anything, give "".
    """
    if isinstance(value, Altered):
        value = value.value
    if isinstance(value, bytes):
        return ""
    if isinstance(value, list | dict):
        written = json.dumps(value, ensure_ascii=False, default=_text_unless_binary)
    elif isinstance(value, bool):
        written = str(value)
    elif value is None or isinstance(value, str | Real | Decimal):
        written = label(value)
    else:
        written = str(value)
    if written.lower() in ("true", "false"):
        return written.lower()
    return written if len(written) <= _LONGEST_DESCRIPTION else ""


def _text_unless_binary(value: object) -> str | None:
    return None if isinstance(value, bytes) else str(value)


def without_decimal_point(ids: list[str]) -> list[str]:
    """Return the ids without a final ".0", if every id that is not empty is a whole number written that way.

    pandas writes whole numbers as "7.0" once their column has had a gap.
    """
    if all(re.fullmatch(r"(?:0|[1-9]\d{0,14})\.0|", cell) for cell in ids):
        return [cell.removesuffix(".0") for cell in ids]
    return ids


def one_text(value: Any) -> str:
    """Return the cell as `text` does, but let a list of one item stand for that item."""
    while isinstance(value, list | tuple | np.ndarray):
        if len(value) > 1:
            shown = json.dumps(list(value), default=str)[:60]
            raise ValueError(f"is ambiguous: {shown} could be the words of one text, or several texts. Write one text")
        value = next(iter(value), "")
    return text(value)


def is_list(value: Any) -> bool:
    """Return whether the cell holds a list, or the text that JSON, Python or NumPy would print for a list."""
    if isinstance(value, str):
        return value.lstrip().startswith(("['", '["', "[{"))
    return isinstance(value, list | np.ndarray)


def keyword(value: Any) -> str:
    """Return the cell in lower case, without extra spaces or a final full stop, for comparing with fixed words."""
    folded = unicodedata.normalize("NFKC", label(value)).casefold()
    return " ".join(folded.rstrip(".").split())


def texts(value: Any) -> list[str]:
    """Return the cell as a list of texts. In a CSV cell, a list is written as JSON, Python or NumPy would print it."""
    if isinstance(value, str):
        value = _parse_list(value.strip())
    if value is None:
        return []
    items = value if isinstance(value, list | np.ndarray) else [value]
    return [text(item.get("answer", item) if isinstance(item, dict) else item) for item in items]


def share(value: Any) -> float:
    """Return the cell as a number from 0 to 1. The cell may have a decimal point or comma, and may be a percentage."""
    written = keyword(value)
    with suppress(ValueError):
        number = float(written.replace(",", ".").removesuffix("%"))
        if written.endswith("%"):
            number /= 100
        if 0 <= number <= 1 + 1e-6:
            return min(number, 1.0)
    raise ValueError(f"must be a number from 0 to 1, not {written!r}")


def _parse_list(cell: str) -> Any:
    if not cell.startswith(("[", "('", '("')):
        if re.search(r"[,;|\n]", cell):
            raise ValueError(f'is {cell!r}, which could be one value or several. Write a list: ["a", "b"]')
        return [cell] if cell else []
    with suppress(ValueError):
        return json.loads(cell, parse_float=Decimal)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError):
        if cell.startswith("[{"):
            return ast.literal_eval(cell)
        outside_quotes = _QUOTED.sub("", cell)
        if re.fullmatch(r"[\[(][\s,]*[\])]", outside_quotes):
            return [ast.literal_eval(item) for item in _QUOTED.findall(cell)]
    raise ValueError(f'is not a list of texts: {cell[:60]!r}. Write it as ["a", "b"]')
