"""The paper's two filters on classified images, and the step that drops the questions on filtered images."""

import numpy as np
import pandas as pd

from benchmark_builder.builds.clove.recipe import Objects
from benchmark_builder.builds.clove.scenes.by_objects import frequent_counts
from benchmark_builder.questions.funnel import Funnel


def keep_confident(images: pd.DataFrame, min_confidence: float) -> pd.DataFrame:
    """Mark as `dropped` the images whose `confidence` is below `min_confidence`."""
    return _drop(images, images["confidence"] < min_confidence, "photo's scene is uncertain")


def keep_typical(images: pd.DataFrame, objects: Objects) -> pd.DataFrame:
    """Mark as `dropped` the images with fewer than `objects.min_count` of their scene's frequent objects."""
    is_own_scene = images["scene"].to_numpy(dtype=object)[:, None] == list(objects.frequent)  # (images, scenes)
    counts = frequent_counts(images["objects"], objects)
    own_scene_count = np.where(is_own_scene, counts, 0).sum(axis=1)
    return _drop(images, own_scene_count < objects.min_count, "photo lacks its scene's objects")


def in_scenes(rows: pd.DataFrame, images: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    """Return the questions on the images that were kept, each with its image's scene as `task`."""
    image_positions = images.index.get_indexer(rows["image_id"])
    has_graph = image_positions >= 0
    rows = funnel.keep(rows, has_graph, "scenes", "photo has no scene graph")
    row_images = images[["scene", "dropped"]].take(image_positions[has_graph])
    for reason, count in row_images["dropped"].value_counts().sort_index().items():
        funnel.drop("scenes", reason, count)
    is_kept = row_images["dropped"].isna().to_numpy()
    return rows.assign(task=row_images["scene"].array)[is_kept]


def _drop(images: pd.DataFrame, failing: pd.Series, reason: str) -> pd.DataFrame:
    """Set `dropped` to `reason` for the `failing` images that have no earlier reason. The rows stay in the table."""
    return images.assign(dropped=images["dropped"].mask(failing & images["dropped"].isna(), reason))
