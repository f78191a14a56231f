"""Scenes from the names in a photo's scene graph. Needs neither the photos nor torch."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.clove.recipe import Objects
from benchmark_builder.clove.scenes.taxonomy import verdicts
from benchmark_builder.clove.words import forms


def by_objects(names: pd.Series, objects: Objects) -> pd.DataFrame:
    """Each frequent object is a vote for its scene, and the confidence is the winner's share of the votes."""
    votes = np.column_stack([frequent_counts(names, objects), np.full(len(names), objects.doubt)])
    return verdicts(names.index, votes / votes.sum(axis=1, keepdims=True), list(objects.frequent))


def frequent_counts(names: pd.Series, objects: Objects) -> NDArray[np.int64]:
    """(photos, scenes): how many of a scene's frequent objects each photo has. "cow" and "cows" are one."""
    lists = [{form: name for name in listed for form in forms(name)} for listed in objects.frequent.values()]
    counts = [[len({known[name] for name in found if name in known}) for known in lists] for found in names]
    return np.array(counts, dtype=np.int64).reshape(len(names), len(lists))
