"""The paper's two filters on classified images, and the step that drops the questions on filtered images."""

import pandas as pd

from benchmark_builder.builds.clove.recipe import Objects
from benchmark_builder.builds.clove.scenes.by_objects import frequent_counts
from benchmark_builder.questions.funnel import Funnel


def keep_confident(images: pd.DataFrame, min_confidence: float) -> pd.DataFrame:
    """Mark as `dropped` the images whose `confidence` is below `min_confidence`."""
    return _drop(images, images["confidence"] < min_confidence, "photo's scene is uncertain")


def keep_typical(images: pd.DataFrame, objects: Objects) -> pd.DataFrame:
    """Mark as `dropped` the images with fewer than `objects.min_count` of their scene's frequent objects."""
    own_scene = images["scene"].to_numpy(dtype=object)[:, None] == list(objects.frequent)
    typical = (frequent_counts(images["objects"], objects) * own_scene).sum(axis=1)
    return _drop(images, typical < objects.min_count, "photo lacks its scene's objects")


def in_scenes(rows: pd.DataFrame, images: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    """The questions on the images that were kept, each with its image's scene as `task`."""
    at = images.index.get_indexer(rows["image_id"])
    rows = funnel.keep(rows, at >= 0, "scenes", "photo has no scene graph")
    found = images[["scene", "dropped"]].take(at[at >= 0])
    for reason, count in found["dropped"].value_counts().sort_index().items():
        funnel.drop("scenes", reason, count)
    return rows.assign(task=found["scene"].array)[found["dropped"].isna().to_numpy()]


def _drop(images: pd.DataFrame, failing: pd.Series, reason: str) -> pd.DataFrame:
    """Set `dropped` to `reason` where `failing`, unless it has an earlier reason. The rows stay in the table."""
    return images.assign(dropped=images["dropped"].mask(failing & images["dropped"].isna(), reason))
