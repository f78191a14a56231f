"""Seeded randomness that depends on what a record is, never on where it stands in a file."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def draw(ids: pd.Series, seed: int, purpose: str) -> NDArray[np.float64]:
    """A number in [0, 1) for each id. Draws for different purposes are independent."""
    key = hashlib.sha256(f"{seed}:{purpose}".encode()).hexdigest()[:16]
    hashes = pd.util.hash_array(ids.to_numpy(dtype=object), hash_key=key, categorize=False)
    return (hashes >> np.uint64(11)) / 2.0**53


def places(rows: pd.DataFrame, groups: list[str], tickets: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each row's place in its group, from 0, when the lowest ticket goes first."""
    order = np.argsort(tickets)
    result = np.empty(len(rows), dtype=np.int64)
    result[order] = rows[groups].take(order).groupby(groups, sort=False).cumcount()
    return result
