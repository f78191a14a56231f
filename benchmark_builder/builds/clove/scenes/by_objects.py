"""Scenes from the names in an image's scene graph. Needs neither the images nor torch."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.plurals import with_plurals
from benchmark_builder.builds.clove.recipe import Objects
from benchmark_builder.builds.clove.scenes.taxonomy import top_scenes


def by_objects(names: pd.Series, objects: Objects) -> pd.DataFrame:
    """`scene` and `confidence` for each image, from `names`, its list of object names.

    Each of a scene's frequent objects is a vote for that scene, and the confidence is the winner's share of the votes.
    """
    votes = np.column_stack([frequent_counts(names, objects), np.full(len(names), objects.doubt)])
    return top_scenes(names.index, votes / votes.sum(axis=1, keepdims=True), list(objects.frequent))


def frequent_counts(names: pd.Series, objects: Objects) -> NDArray[np.int64]:
    """(images, scenes): how many of a scene's frequent objects each image has. "cow" and "cows" are one."""
    lists = [
        {spelling: name for name in listed for spelling in with_plurals(name)} for listed in objects.frequent.values()
    ]
    counts = [[len({known[name] for name in found if name in known}) for known in lists] for found in names]
    return np.array(counts, dtype=np.int64).reshape(len(names), len(lists))
