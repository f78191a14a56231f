"""The paper's two filters on classified photos, and what follows from them for the questions."""

import pandas as pd

from benchmark_builder.clove.recipe import Objects
from benchmark_builder.clove.scenes.by_objects import frequent_counts
from benchmark_builder.funnel import Funnel


def keep_confident(photos: pd.DataFrame, least: float) -> pd.DataFrame:
    return _drop(photos, photos["confidence"] < least, "photo's scene is uncertain")


def keep_typical(photos: pd.DataFrame, objects: Objects) -> pd.DataFrame:
    own_scene = photos["scene"].to_numpy(dtype=object)[:, None] == list(objects.frequent)
    typical = (frequent_counts(photos["objects"], objects) * own_scene).sum(axis=1)
    return _drop(photos, typical < objects.min_count, "photo lacks its scene's objects")


def in_scenes(rows: pd.DataFrame, photos: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    """The questions on the photos that were kept, each with its photo's scene as `task`."""
    at = photos.index.get_indexer(rows["image_id"])
    rows = funnel.keep(rows, at >= 0, "scenes", "photo has no scene graph")
    found = photos[["scene", "dropped"]].take(at[at >= 0])
    for reason, count in found["dropped"].value_counts().sort_index().items():
        funnel.drop("scenes", reason, count)
    return rows.assign(task=found["scene"].array)[found["dropped"].isna().to_numpy()]


def _drop(photos: pd.DataFrame, failing: pd.Series, reason: str) -> pd.DataFrame:
    """Dropped photos stay in the table, under the first reason that applied."""
    return photos.assign(dropped=photos["dropped"].mask(failing & photos["dropped"].isna(), reason))
