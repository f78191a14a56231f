"""Puts questions into splits so that no photo is in two."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from benchmark_builder import lottery
from benchmark_builder.clove.recipe import Recipe
from benchmark_builder.errors import CvbError, a_few
from benchmark_builder.job import Job
from benchmark_builder.manifest.schema import SPLITS

# The sources' val files are our test split. It comes first, because it has the first claim on a photo.
UPSTREAM = {"val": ("test",), "train": ("train", "val")}


def split(rows: pd.DataFrame, upstream: str, test_photos: Collection[str], recipe: Recipe, job: Job) -> pd.DataFrame:
    """Add `split`. Validation takes a share of the training photos, the same ones in every task."""
    if upstream == "val":
        return rows.assign(split="test")
    unseen = [photo not in test_photos for photo in rows["image_id"].tolist()]
    rows = job.funnel.keep(rows, unseen, "split", "photo is in the test split")
    share = recipe.sizes.val / (recipe.sizes.train + recipe.sizes.val)
    held_out = lottery.draw(rows["image_id"], recipe.seed, "validation") < share
    return rows.assign(split=pd.array(np.where(held_out, "val", "train"), dtype="str"))


def short_of(rows: pd.DataFrame, tasks: Iterable[str], splits: Collection[str], recipe: Recipe) -> pd.DataFrame:
    """The `task` and `split` of each cell with fewer rows than the recipe asks for, and its `rows`."""
    sizes = rows.groupby(["task", "split"]).size()
    cells = [(task, name, sizes.get((task, name), 0)) for task in tasks for name in splits]
    return pd.DataFrame(
        [cell for cell in cells if cell[2] < recipe.sizes.of(cell[1])], columns=["task", "split", "rows"]
    )


def within(rows: pd.DataFrame, cells: pd.DataFrame) -> pd.Series:
    return (rows["task"] + "/" + rows["split"]).isin([f"{cell.task}/{cell.split}" for cell in cells.itertuples()])


def finish(rows: pd.DataFrame, tasks: Collection[str], recipe: Recipe, job: Job, hint: str) -> pd.DataFrame:
    """Refuse an empty task, warn of a short one, and put the rows in order."""
    if empty := [task for task in tasks if not (rows["task"] == task).any()]:
        drops = "; ".join(f"{drop.rows:,} {drop.reason}" for drop in job.funnel.dropped)
        raise CvbError(f"No question is left for {', '.join(empty)}. {hint} Dropped: {drops or 'nothing'}.")
    if repeated := sorted(rows.loc[rows["question_id"].duplicated(), "question_id"]):
        raise CvbError(f"The sources use the same id for several questions: {a_few(repeated)}.")
    for task, cells in short_of(rows, tasks, SPLITS, recipe).groupby("task", sort=False):
        counts = (f"{cell.split} has {cell.rows:,} of {recipe.sizes.of(cell.split):,}" for cell in cells.itertuples())
        empty_split = " A split is empty." if (cells["rows"] == 0).any() else ""
        job.warnings.append(f"{task} is short of questions: {', '.join(counts)}.{empty_split}")
    place = {task: position for position, task in enumerate(tasks)}
    return rows.assign(place=rows["task"].map(place)).sort_values(["place", "question_id"], ignore_index=True)
