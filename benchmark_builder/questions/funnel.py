"""Counts the questions that a build reads, and those that each step drops."""

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class Drop(msgspec.Struct):
    """The number of rows that one step dropped for one reason."""

    step: str
    reason: str
    rows: int


class Funnel(msgspec.Struct):
    """The rows read per source, and the rows dropped per step and reason. The rows that remain are the manifest."""

    read: dict[str, int] = {}
    dropped: list[Drop] = []

    def count_read(self, source: str, rows: int) -> None:
        self.read[source] = self.read.get(source, 0) + rows

    def drop(self, step: str, reason: str, rows: int) -> None:
        """Count `rows` more rows as dropped by `step` for `reason`."""
        for drop in self.dropped:
            if (drop.step, drop.reason) == (step, reason):
                drop.rows += rows
                return
        if rows:
            self.dropped.append(Drop(step, reason, rows))

    def keep(self, rows: pd.DataFrame, wanted: ArrayLike, step: str, reason: str) -> pd.DataFrame:
        """Return the rows where the boolean mask `wanted` is true, and count the others as dropped by `step`."""
        mask = np.asarray(wanted, dtype=bool)
        self.drop(step, reason, len(rows) - int(mask.sum()))
        return rows if mask.all() else rows[mask]

    def in_order(self, *steps: str) -> "Funnel":
        """Return a copy with the drops sorted in the order of `steps`. Batches record their drops in any order."""
        return Funnel(self.read, sorted(self.dropped, key=lambda drop: (steps.index(drop.step), drop.reason)))

    @property
    def kept(self) -> int:
        return sum(self.read.values()) - sum(drop.rows for drop in self.dropped)
