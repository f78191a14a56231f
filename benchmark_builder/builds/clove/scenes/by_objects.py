"""Scenes from the names in an image's scene graph. This classifier needs neither the images nor torch."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.plurals import with_plurals
from benchmark_builder.builds.clove.recipe import Objects
from benchmark_builder.builds.clove.scenes.taxonomy import top_scenes


def by_objects(names: pd.Series, objects: Objects) -> pd.DataFrame:
    """Return `scene` and `confidence` for each image. `names` has each image's list of object names.

    Each of a scene's frequent objects is a vote for that scene, and the confidence is the winner's share of the votes.
    """
    votes = np.column_stack([frequent_counts(names, objects), np.full(len(names), objects.doubt)])
    return top_scenes(names.index, votes / votes.sum(axis=1, keepdims=True), list(objects.frequent))


def frequent_counts(names: pd.Series, objects: Objects) -> NDArray[np.int64]:
    """Return (images, scenes) counts of a scene's frequent objects in each image. "cow" and "cows" count as one."""
    scene_spellings = [_names_by_spelling(frequent) for frequent in objects.frequent.values()]
    counts = []
    for image_names in names:
        image_counts = []
        for spellings in scene_spellings:
            frequent_in_image = {spellings[name] for name in image_names if name in spellings}
            image_counts.append(len(frequent_in_image))
        counts.append(image_counts)
    return np.array(counts, dtype=np.int64).reshape(len(names), len(scene_spellings))


def _names_by_spelling(names: list[str]) -> dict[str, str]:
    """Map the singular and the plurals of each name to the name."""
    return {spelling: name for name in names for spelling in with_plurals(name)}
