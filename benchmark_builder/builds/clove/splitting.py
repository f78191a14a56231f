"""Puts questions into splits so that no image is in two."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from benchmark_builder.builds.clove.recipe import Recipe
from benchmark_builder.builds.context import BuildContext
from benchmark_builder.core import seeded_hash
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.questions.schema import SPLITS

# The sources' val files are our test split. It comes first, because an image in both goes to test.
UPSTREAM = {"val": ("test",), "train": ("train", "val")}


def split(
    rows: pd.DataFrame, upstream: str, test_images: Collection[str], recipe: Recipe, context: BuildContext
) -> pd.DataFrame:
    """Add `split` to rows of the upstream split "train" or "val", and drop training questions on `test_images`.

    Validation takes a seeded fraction of the training images, the same ones in every task.
    """
    if upstream == "val":
        return rows.assign(split="test")
    unseen = [image not in test_images for image in rows["image_id"].tolist()]
    rows = context.funnel.keep(rows, unseen, "split", "photo is in the test split")
    val_share = recipe.sizes.val / (recipe.sizes.train + recipe.sizes.val)
    held_out = seeded_hash.uniform(rows["image_id"], recipe.seed, "validation") < val_share
    return rows.assign(split=pd.array(np.where(held_out, "val", "train"), dtype="str"))


def short_splits(rows: pd.DataFrame, tasks: Iterable[str], splits: Collection[str], recipe: Recipe) -> pd.DataFrame:
    """Return a table of each `task` and `split` that has fewer rows than the recipe asks for, and how many `rows`."""
    sizes = rows.groupby(["task", "split"]).size()
    short = []
    for task in tasks:
        for split_name in splits:
            size = sizes.get((task, split_name), 0)
            if size < recipe.sizes.of(split_name):
                short.append((task, split_name, size))
    return pd.DataFrame(short, columns=["task", "split", "rows"])


def in_task_splits(rows: pd.DataFrame, cells: pd.DataFrame) -> pd.Series:
    """Return whether each row's `task` and `split` are one of the pairs in `cells`."""
    pairs = [f"{cell.task}/{cell.split}" for cell in cells.itertuples()]
    return (rows["task"] + "/" + rows["split"]).isin(pairs)


def check_and_sort(
    rows: pd.DataFrame, tasks: Collection[str], recipe: Recipe, context: BuildContext, hint: str
) -> pd.DataFrame:
    """Return the rows sorted by task and id.

    An empty task or a repeated id is an error, and a short task is a warning. `hint` is the remedy for an empty task.
    """
    empty_tasks = [task for task in tasks if not (rows["task"] == task).any()]
    if empty_tasks:
        drops = "; ".join(f"{drop.rows:,} {drop.reason}" for drop in context.funnel.dropped) or "nothing"
        raise CvbError(f"No question is left for {', '.join(empty_tasks)}. {hint} Dropped: {drops}.")
    repeated_ids = sorted(rows.loc[rows["question_id"].duplicated(), "question_id"])
    if repeated_ids:
        raise CvbError(f"The sources use the same id for several questions: {a_few(repeated_ids)}.")
    for task, cells in short_splits(rows, tasks, SPLITS, recipe).groupby("task", sort=False):
        counts = [f"{cell.split} has {cell.rows:,} of {recipe.sizes.of(cell.split):,}" for cell in cells.itertuples()]
        warning = f"{task} is short of questions: {', '.join(counts)}."
        if (cells["rows"] == 0).any():
            warning += " A split is empty."
        context.warnings.append(warning)
    place = {task: position for position, task in enumerate(tasks)}
    return rows.assign(place=rows["task"].map(place)).sort_values(["place", "question_id"], ignore_index=True)
