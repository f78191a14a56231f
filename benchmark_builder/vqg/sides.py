"""Gives each photo to the training or the test side, and drops its questions of the other."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder import lottery
from benchmark_builder.funnel import Funnel
from benchmark_builder.vqg.recipe import FlooredSplits


def make_disjoint(
    rows: pd.DataFrame, test: Collection[str], splits: FlooredSplits, funnel: Funnel, pinned: Collection[str] = ()
) -> pd.DataFrame:
    """Each photo goes where it keeps more, except as the floors demand. `pinned` photos go to the test side."""
    photo, photos = rows["image_id"].factorize(sort=True)
    category, categories = rows["task"].factorize(sort=True)
    counts = np.bincount(photo * len(categories) + category, minlength=len(photos) * len(categories))
    counts = counts.reshape(len(photos), len(categories))
    tested = categories.isin(list(test))
    floors = np.minimum(splits.floor, np.ceil(splits.floor_share * counts.sum(axis=0)))
    to_test = _choose_sides(counts, tested, floors, photos.isin(list(pinned)))
    return funnel.keep(rows, to_test[photo] == tested[category], "split", "photo went to the other side")


def plain_rule(rows: pd.DataFrame, test: Collection[str]) -> int:
    """How many questions would stay if every shared photo went to training."""
    photo, _ = rows["image_id"].factorize()
    trained = ~rows["task"].isin(list(test)).to_numpy()
    return int((trained | ~np.isin(photo, photo[trained])).sum())


def with_splits(rows: pd.DataFrame, test: Collection[str], val_share: float, seed: int) -> pd.DataFrame:
    photo, photos = rows["image_id"].factorize()
    held_out = (lottery.draw(photos, seed, "validation") < val_share)[photo]
    split = np.where(rows["task"].isin(list(test)), 2, held_out)
    return rows.assign(split=pd.array(["train", "val", "test"], dtype="str").take(split))


def _choose_sides(
    counts: NDArray[np.int64], tested: NDArray[np.bool_], floors: NDArray[np.float64], pinned: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """From (photos, categories). Scarce categories choose first, and take the photos that cost least per question."""
    lead = counts @ np.where(tested, 1, -1)
    to_test, claimed = (lead > 0) | pinned, pinned.copy()
    for category in np.argsort(counts.sum(axis=0), kind="stable"):
        its, side = counts[:, category], tested[category]
        lacking = floors[category] - its[claimed & (to_test == side)].sum()
        free = np.flatnonzero((its > 0) & ~claimed)
        cost = (-lead[free] if side else lead[free]) / its[free]  # negative where the photo is on this side anyway
        free = free[np.argsort(cost, kind="stable")]
        taken = free[np.cumsum(its[free]) - its[free] < lacking]
        to_test[taken], claimed[taken] = side, True
    return to_test
