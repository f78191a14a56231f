"""Draws each task's questions.

Every row holds a `ticket`, drawn from its id, and the lowest tickets win. Topped-up rows hold tickets above 1, so
they win only the places that the balanced questions leave.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmark_builder import lottery
from benchmark_builder.clove.recipe import Sizes
from benchmark_builder.funnel import Funnel

_CELL = ["task", "split"]
_WAITING = 200_000  # rows that a stream may gather between two cuts


def with_tickets(rows: pd.DataFrame, seed: int, topped_up: bool = False) -> pd.DataFrame:
    return rows.assign(ticket=lottery.draw(rows["question_id"], seed, "sample") + topped_up)


def sample_stream(batches: Iterable[pd.DataFrame], sizes: Sizes, funnel: Funnel, times: int = 1) -> pd.DataFrame:
    """The winners among all the batches, `times` the size of each cell, without ever holding all the rows."""

    def cut(parts: list[pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat(parts, ignore_index=True)
        if rows["ticket"].max() >= 1:
            first = ~rows.sort_values("ticket")["question_id"].duplicated().sort_index()
            rows = funnel.keep(rows, first | (rows["ticket"] < 1), "top up", "repeats another question")
        place = lottery.places(rows, _CELL, rows["ticket"].to_numpy())
        return funnel.keep(rows, place < times * _size(rows, sizes), "sample", "more than the task needs")

    parts: list[pd.DataFrame] = []
    for batch in batches:
        parts.append(batch)
        if sum(map(len, parts[1:])) > _WAITING:
            parts = [cut(parts)]
    return cut(parts)


def sample_scopes(rows: pd.DataFrame, sizes: Sizes, unique_share: float, funnel: Funnel) -> pd.DataFrame:
    """Fill each cell with the given share of unique answers. Where one scope is short, the other makes up for it."""
    size = _size(rows, sizes)
    unique = rows["answer_scope"] == "unique"
    cells = [rows[key] for key in _CELL]
    have_unique, have_common = (scope.groupby(cells).transform("sum") for scope in (unique, ~unique))
    take_unique = np.minimum(have_unique, np.maximum(np.round(size * unique_share), size - have_common))
    place = lottery.places(rows, [*_CELL, "answer_scope"], rows["ticket"].to_numpy())
    wanted = place < np.where(unique, take_unique, size - take_unique)
    return funnel.keep(rows, wanted, "sample", "more than the task needs")


def _size(rows: pd.DataFrame, sizes: Sizes) -> pd.Series:
    codes, splits = rows["split"].factorize()
    return pd.Series(np.array(list(map(sizes.of, splits)), int)[codes], rows.index)
