"""A column whose cells repeat, so that work is done once for each distinct cell."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")
H = TypeVar("H", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Coded(Sequence[T]):
    """A column in which the cell of row `i` is `values[codes[i]]`. Every value is in use, and values may repeat."""

    codes: NDArray[np.intp]
    values: list[T]

    @staticmethod
    def of(cells: Iterable[H]) -> "Coded[H]":
        """Return a column of the `cells`. Its values are distinct, and in the order of their first use."""
        code_of: dict[H, int] = defaultdict(count().__next__)  # a new value gets the next code
        codes = np.fromiter(map(code_of.__getitem__, cells), np.intp)
        return Coded(codes, list(code_of))

    @staticmethod
    def joined(parts: "Sequence[Coded[H]]") -> "Coded[H]":
        """Return one column of the parts' cells, one part after another. Its values are distinct."""
        if len(parts) == 1 and len(set(parts[0].values)) == len(parts[0].values):
            return parts[0]
        all_values = Coded.of(value for part in parts for value in part.values)
        sizes = [len(part.values) for part in parts]
        starts = np.cumsum([0, *sizes])
        positions = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
        return Coded(all_values.codes[positions], all_values.values)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: Any) -> Any:
        return self.values[self.codes[row]]

    def __iter__(self) -> Iterator[T]:
        return map(self.values.__getitem__, self.codes.tolist())

    def map(self, function: Callable[[T], U]) -> "Coded[U]":
        """Return the column with `function` applied to its cells. The function is called once for each of `values`."""
        return Coded(self.codes, list(map(function, self.values)))

    def integers(self) -> NDArray[np.intp]:
        """Return a column of whole numbers as an array with an item for each row."""
        return np.array(self.values, np.intp)[self.codes]

    def first_row(self, code: int) -> int:
        """Return the first row whose cell is `values[code]`."""
        return int(np.argmax(self.codes == code))
