"""Splits VQG rows so that no image has questions in both a training category and a test category."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.vqg.recipe import DisjointSplits
from benchmark_builder.core import seeded_hash
from benchmark_builder.questions.funnel import Funnel


def make_disjoint(
    rows: pd.DataFrame, test: Collection[str], splits: DisjointSplits, funnel: Funnel, pinned: Collection[str] = ()
) -> pd.DataFrame:
    """Assign each image to training or to test, and drop its questions in the other side's categories.

    `test` names the test categories. Each category first gets a minimum of questions: `splits.floor`, or the fraction
    `splits.floor_share` of those it has if that is fewer. Every other image goes to the side where it has more
    questions. The image ids in `pinned` always go to test.
    """
    image, images = rows["image_id"].factorize(sort=True)
    category, categories = rows["task"].factorize(sort=True)
    counts = np.bincount(image * len(categories) + category, minlength=len(images) * len(categories))
    counts = counts.reshape(len(images), len(categories))
    tested = categories.isin(list(test))
    minimums = np.minimum(splits.floor, np.ceil(splits.floor_share * counts.sum(axis=0)))
    to_test = _assign_to_test(counts, tested, minimums, images.isin(list(pinned)))
    return funnel.keep(rows, to_test[image] == tested[category], "split", "photo went to the other side")


def kept_if_training_wins(rows: pd.DataFrame, test: Collection[str]) -> int:
    """How many questions would be kept if every image with questions on both sides went to training."""
    image, _ = rows["image_id"].factorize()
    trained = ~rows["task"].isin(list(test)).to_numpy()
    return int((trained | ~np.isin(image, image[trained])).sum())


def with_splits(rows: pd.DataFrame, test: Collection[str], val_share: float, seed: int) -> pd.DataFrame:
    """Add `split`: test for the `test` categories; else val on a fraction `val_share` of the images, or train."""
    image, images = rows["image_id"].factorize()
    held_out = (seeded_hash.uniform(images, seed, "validation") < val_share)[image]
    split = np.where(rows["task"].isin(list(test)), 2, held_out)
    return rows.assign(split=pd.array(["train", "val", "test"], dtype="str").take(split))


def _assign_to_test(
    counts: NDArray[np.int64], tested: NDArray[np.bool_], minimums: NDArray[np.float64], pinned: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Whether each image goes to test, from (images, categories) `counts` of questions.

    `tested` is true for the test categories. From the rarest up, each category claims images until it has its minimum
    of questions, starting with those that lose the fewest questions overall per question that it gains.
    """
    test_gain = counts @ np.where(tested, 1, -1)
    to_test, claimed = (test_gain > 0) | pinned, pinned.copy()
    for category in np.argsort(counts.sum(axis=0), kind="stable"):
        its, side = counts[:, category], tested[category]
        lacking = minimums[category] - its[claimed & (to_test == side)].sum()
        free = np.flatnonzero((its > 0) & ~claimed)
        # The cost is negative where the image is on this side anyway.
        cost = (-test_gain[free] if side else test_gain[free]) / its[free]
        free = free[np.argsort(cost, kind="stable")]
        taken = free[np.cumsum(its[free]) - its[free] < lacking]
        to_test[taken], claimed[taken] = side, True
    return to_test
