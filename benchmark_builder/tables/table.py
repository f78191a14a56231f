"""A table as read, and the columns that a caller wants from it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from benchmark_builder.errors import CvbError, a_few

T = TypeVar("T")


def plain_name(name: str) -> str:
    """The name in lower case without punctuation, so that `Question ID`, `questionId` and `question_id` are equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class Columns:
    """The columns to read. `names` maps each to its aliases, best first. Each group in `required` needs one present."""

    names: Mapping[str, Sequence[str]]
    required: Sequence[Sequence[str]] = ()
    wrapper: str | None = None  # a JSON key under which a record may hold the real one

    def match(self, header: Iterable[str]) -> dict[str, str]:
        """The header's name for each wanted column that it has."""
        spellings: dict[str, list[str]] = {}
        for name in header:
            spellings.setdefault(plain_name(name), []).append(name)
        found = {}
        for column, others in self.names.items():
            names = next(filter(None, (spellings.get(plain_name(name)) for name in (column, *others))), [])
            if len(names) > 1:
                raise ValueError(f"the column {column} occurs twice ({' and '.join(map(repr, names))}). Keep one")
            if names:
                found[column] = names[0]
        return found

    def lacking(self, found: Iterable[str]) -> list[str]:
        return [" or ".join(group) for group in self.required if set(group).isdisjoint(found)]

    def require(self, header: Sequence[str]) -> dict[str, str]:
        found = self.match(header)
        if lacking := self.lacking(found):
            raise ValueError(f"there is no {' and no '.join(lacking)}; found {a_few(header, 12) or 'nothing'}")
        return found


@dataclass(frozen=True)
class Table:
    """The unconverted cells of a user's file, by column."""

    path: Path
    cells: Mapping[str, Sequence[Any]]
    numbers: Sequence[int]  # where each row stands in the file
    unit: str
    first_without: Mapping[str, int] = field(default_factory=dict)  # the first row that lacks a column's key

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def place(self, row: int) -> str:
        """Where a row is, for a message, as in "a.csv, line 7"."""
        return f"{self.path}, {self.unit} {self.numbers[row]}"

    def column(self, name: str, convert: Callable[[Any], T]) -> list[T]:
        """A column's values; an absent column is empty in every row. `convert` refuses with a ValueError."""
        values: list[T] = []
        try:
            values.extend(map(convert, self.cells.get(name, [None] * len(self))))
        except ValueError as error:
            raise CvbError(f"{self.place(len(values))}: {name} {error}.") from None
        except RecursionError:
            raise CvbError(f"{self.place(len(values))}: {name} is nested too deeply.") from None
        return values
