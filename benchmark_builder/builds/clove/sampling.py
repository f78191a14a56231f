"""Samples each task's questions.

Every row has a `sort_key`, a seeded hash of its id, and the rows with the lowest keys are kept. Balanced questions have
keys in [0, 1) and top-up questions in [1, 2), so the latter are kept only where the former are too few.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmark_builder.builds.clove.recipe import Sizes
from benchmark_builder.core import seeded_hash
from benchmark_builder.questions.funnel import Funnel

_TASK_SPLIT = ["task", "split"]
_MAX_BUFFERED = 200_000  # rows that `sample_stream` collects before it prunes them


def with_sort_keys(rows: pd.DataFrame, seed: int, topped_up: bool = False) -> pd.DataFrame:
    """Add `sort_key`: uniform in [0, 1), or in [1, 2) for rows that are `topped_up`."""
    sort_keys = seeded_hash.uniform(rows["question_id"], seed, "sample")
    if topped_up:
        sort_keys += 1
    return rows.assign(sort_key=sort_keys)


def sample_stream(batches: Iterable[pd.DataFrame], sizes: Sizes, funnel: Funnel, times: int = 1) -> pd.DataFrame:
    """For each task and split, keep the rows with the lowest sort keys: at most `times` the number in `sizes`.

    The batches are pruned as they arrive, so memory does not grow with their number.
    """

    def prune(parts: list[pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat(parts, ignore_index=True)
        if rows["sort_key"].max() >= 1:
            is_first_copy = ~rows.sort_values("sort_key")["question_id"].duplicated().sort_index()
            is_balanced = rows["sort_key"] < 1
            rows = funnel.keep(rows, is_first_copy | is_balanced, "top up", "repeats another question")
        rank = seeded_hash.rank_within(rows, _TASK_SPLIT, rows["sort_key"].to_numpy())
        return funnel.keep(rows, rank < times * _size(rows, sizes), "sample", "more than the task needs")

    parts: list[pd.DataFrame] = []
    for batch in batches:
        parts.append(batch)
        buffered_rows = sum(len(part) for part in parts[1:])  # the first part holds what the last pruning kept
        if buffered_rows > _MAX_BUFFERED:
            parts = [prune(parts)]
    return prune(parts)


def sample_scopes(rows: pd.DataFrame, sizes: Sizes, unique_share: float, funnel: Funnel) -> pd.DataFrame:
    """Sample each task and split down to its size, with a fraction `unique_share` of unique answers.

    Where there are too few unique or too few common answers, the other scope makes up for it.
    """
    size = _size(rows, sizes)
    is_unique = rows["answer_scope"] == "unique"
    task_and_split = [rows[key] for key in _TASK_SPLIT]
    unique_count = is_unique.groupby(task_and_split).transform("sum")
    common_count = (~is_unique).groupby(task_and_split).transform("sum")
    unique_wanted = np.maximum(np.round(size * unique_share), size - common_count)
    unique_quota = np.minimum(unique_count, unique_wanted)
    rank = seeded_hash.rank_within(rows, [*_TASK_SPLIT, "answer_scope"], rows["sort_key"].to_numpy())
    wanted = rank < np.where(is_unique, unique_quota, size - unique_quota)
    return funnel.keep(rows, wanted, "sample", "more than the task needs")


def _size(rows: pd.DataFrame, sizes: Sizes) -> pd.Series:
    """Return, for each row, the number of questions per task that its split should have."""
    codes, splits = rows["split"].factorize()
    split_sizes = np.array([sizes.of(split) for split in splits], int)
    return pd.Series(split_sizes[codes], rows.index)
