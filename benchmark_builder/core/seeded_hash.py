"""Seeded random numbers from a hash of each record's id, so that the order of the records changes nothing."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def uniform(ids: pd.Series, seed: int, salt: str) -> NDArray[np.float64]:
    """Return a uniform number in [0, 1) for each id, fixed by the id, `seed` and `salt`.

    Different salts give independent numbers.
    """
    key = hashlib.sha256(f"{seed}:{salt}".encode()).hexdigest()[:16]
    hashes = pd.util.hash_array(ids.to_numpy(dtype=object), hash_key=key, categorize=False)
    return (hashes >> np.uint64(11)) / 2.0**53


def rank_within(rows: pd.DataFrame, groups: list[str], sort_keys: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return each row's rank, from 0, by ascending `sort_keys` within its group.

    A group is the rows that have the same values in the columns `groups`. With keys from `uniform`, `rank < n` picks a
    random sample of n rows from each group.
    """
    order = np.argsort(sort_keys)
    ranks = np.empty(len(rows), dtype=np.int64)
    ranks[order] = rows[groups].take(order).groupby(groups, sort=False).cumcount()
    return ranks
