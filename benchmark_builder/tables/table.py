"""A table as read, and the columns that a caller wants from it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmark_builder.core.errors import CvbError, a_few, unknown
from benchmark_builder.tables.coded import Coded

T = TypeVar("T")

OTHER = "other:"


def plain_name(name: str) -> str:
    """The name in lower case without punctuation, so that `Question ID`, `questionId` and `question_id` are equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class Layout:
    """The names that another tool gives to our columns. A dot leads into a nested object.

    A header has this layout if it has all of them. `refusal` says why such a file cannot be read, if it cannot.
    """

    tool: str
    columns: Mapping[str, str]
    refusal: str = ""


@dataclass(frozen=True)
class Columns:
    """The columns to read. `names` maps each to its aliases, best first. Each group in `required` needs one present.

    A column is the one that the user has `chosen`, else the one of the first layout that fits, else the one so named.
    """

    names: Mapping[str, Sequence[str]]
    required: Sequence[Sequence[str]] = ()
    layouts: Sequence[Layout] = ()
    chosen: Mapping[str, str] | None = None  # None where the command has no --column
    keyed: tuple[str, str] | None = None  # the columns for the keys and the plain values of one JSON object
    keeps_others: bool = False  # whether the columns that are not in `names` are read too, each as OTHER + its name

    def choosing(self, chosen: Mapping[str, str] | None) -> "Columns":
        """The same, with the user's `--column OURS=THEIRS`."""
        ours = {plain_name(name): name for name in self.names}
        for name in chosen or ():
            if plain_name(name) not in ours:
                raise CvbError(f"--column takes OURS=THEIRS, as in answer=final. {unknown('column', name, self.names)}")
        return replace(self, chosen={ours[plain_name(name)]: theirs for name, theirs in (chosen or {}).items()})

    def match(self, header: Iterable[str]) -> dict[str, str]:
        """The header's name for each wanted column that it has."""
        spellings = _spellings(list(header))
        fitting = (one for one in self.layouts if not one.refusal and _fits(one, spellings))
        fixed = {**next(fitting, Layout("", {})).columns, **(self.chosen or {})}
        free = spellings.keys() - set(map(_dotted, fixed.values()))
        found = {}
        for column, others in self.names.items():
            wanted = (
                [_dotted(fixed[column])]
                if column in fixed
                else filter(free.__contains__, map(plain_name, (column, *others)))
            )
            names = next(filter(None, map(spellings.get, wanted)), [])
            if len(names) > 1:
                raise ValueError(f"the column {column} occurs twice ({' and '.join(map(repr, names))}). Keep one")
            if names:
                found[column] = names[0]
        return found

    def lacking(self, found: Iterable[str]) -> list[str]:
        """The names of the required and the chosen columns that are not among those `found`."""
        chosen = [theirs for ours, theirs in (self.chosen or {}).items() if ours not in found]
        return chosen or [group[0] for group in self.required if set(group).isdisjoint(found)]

    def require(self, header: Sequence[str]) -> dict[str, str]:
        """As `match`, but a header that lacks a column is a ValueError, and the others may be kept."""
        found = self.match(header)
        if not (lacking := self.lacking(found)):
            return found | ({OTHER + name: name for name in _others(header, found)} if self.keeps_others else {})
        problem = f"there is no {' and no '.join(lacking)}; found {a_few(header, 12) or 'nothing'}"
        if self.chosen is None or lacking[0] in self.chosen.values():
            raise ValueError(problem)
        reasons = [one.refusal for one in self.layouts if one.refusal and _fits(one, _spellings(list(header)))]
        raise ValueError(f"{problem}. {next(iter(reasons), f'Name the column with --column {lacking[0]}=NAME')}")


def _others(header: Sequence[str], found: Mapping[str, str]) -> list[str]:
    """The names that are not taken, not empty and not repeated. An object stands as its members."""
    taken, objects = set(found.values()), {name.partition(".")[0] for name in header if "." in name}
    free = (name for name in header if name.strip() and taken.isdisjoint([name, name.partition(".")[0]]))
    return [name for name in free if name not in objects and header.count(name) == 1]


def _dotted(name: str) -> str:
    return ".".join(map(plain_name, name.split(".")))


def _spellings(header: list[str]) -> dict[str, list[str]]:
    """The header's names under their plain forms. A dot counts in a nested name, so `doc.id` is not `doc_id`."""
    spellings: dict[str, list[str]] = {}
    for name in header:
        is_nested = "." in name and name.partition(".")[0] in header
        for key in {_dotted(name), *[plain_name(name)] * (not is_nested)}:
            spellings.setdefault(key, []).append(name)
    return spellings


def _fits(layout: Layout, spellings: Mapping[str, list[str]]) -> bool:
    return all(_dotted(name) in spellings for name in layout.columns.values())


@dataclass(frozen=True)
class Table:
    """The unconverted cells of a user's file, by column."""

    path: Path
    cells: Mapping[str, Sequence[Any]]
    numbers: Sequence[int]  # where each row stands in the file
    unit: str
    taken: Mapping[str, str]  # the file's name for each column
    first_row: Mapping[str, Any]  # under the file's names, with the columns that were not wanted
    first_without: Mapping[str, int] = field(default_factory=dict)  # the first row that lacks a column's key
    has_only_text: bool = False  # whether the format cannot hold a list, as CSV and xlsx cannot

    def __len__(self) -> int:
        return len(self.numbers)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def place(self, row: int) -> str:
        """Where a row is, for a message, as in "a.csv, line 7"."""
        return f"{self.path}, {self.unit} {self.numbers[row]}"

    def column(self, name: str, convert: Callable[[Any], T]) -> list[T]:
        """A column's values; an absent column is empty in every row. `convert` refuses with a ValueError."""
        return list(self.coded(name, convert))

    def coded(self, name: str, convert: Callable[[Any], T]) -> Coded[T]:
        """As `column`, without a list of every row."""
        cells = self.cells.get(name, Coded(np.zeros(len(self), np.intp), [None][: len(self)]))
        if not isinstance(cells, Coded):
            is_text = set(map(type, cells)) <= {str, type(None)}  # 1, 1.0 and True would count as one value
            cells = Coded.of(cells) if is_text else Coded(np.arange(len(cells)), list(cells))
        values: list[T] = []
        try:
            values.extend(map(convert, cells.values))
        except (ValueError, RecursionError) as error:
            problem = error if isinstance(error, ValueError) else "is nested too deeply"
            place = self.place(cells.first_row(len(values)))
            raise CvbError(f"{place}: {self.taken.get(name, name)} {problem}.") from None
        return Coded(cells.codes, values)

    def take(self, rows: Sequence[int]) -> "Table":
        """Only these rows, which may repeat."""
        cells = {name: [values[row] for row in rows] for name, values in self.cells.items()}
        without = {name: rows.index(row) for name, row in self.first_without.items() if row in rows}
        return replace(self, cells=cells, numbers=[self.numbers[row] for row in rows], first_without=without)

    def with_columns(self, **columns: Sequence[Any]) -> "Table":
        """The same with these columns added or replaced."""
        without = {name: row for name, row in self.first_without.items() if name not in columns}
        return replace(self, cells={**self.cells, **columns}, first_without=without)
