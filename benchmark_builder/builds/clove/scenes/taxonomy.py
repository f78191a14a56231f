"""SUN397's categories, and how their probabilities add up to scenes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.recipe import SceneRecipe
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.tables import Columns, cells, read_table
from benchmark_builder.tables.table import plain_name

_COLUMNS = Columns({"category": [], "scenes": [], "prompts": []}, required=[["category"], ["scenes"], ["prompts"]])


@dataclass(frozen=True)
class Taxonomy:
    scenes: list[str]
    categories: list[str]
    prompts: list[list[str]]  # per category
    shares: NDArray[np.float64]  # (categories, scenes + 1); the last column is "no task"

    def predict_scenes(self, images: Sequence[str], probabilities: NDArray[Any]) -> pd.DataFrame:
        """Each image's likeliest `scene`, its `confidence`, and its likeliest `category`, from (images, categories)."""
        top = np.array(self.categories)[probabilities.argmax(axis=1)]
        return top_scenes(images, probabilities @ self.shares, self.scenes).assign(category=top)


def top_scenes(images: Sequence[str], probabilities: NDArray[Any], scenes: Sequence[str]) -> pd.DataFrame:
    """Each image's likeliest `scene` and its `confidence`, from (images, scenes + 1) probabilities.

    The last column is "no task", and gives a null scene.
    """
    return pd.DataFrame(
        {
            "scene": np.array([*scenes, None])[probabilities.argmax(axis=1)],
            "confidence": probabilities.max(axis=1).clip(0, 1),
            "category": None,
        },
        index=pd.Index(images, dtype="str"),
    )


def scene_named(name: str, scenes: Sequence[str]) -> str:
    for scene in scenes:
        if plain_name(scene) == plain_name(name):
            return scene
    raise ValueError(f"has {name!r}, which is none of {', '.join(scenes)}")


def read_taxonomy(path: Path, recipe: SceneRecipe) -> Taxonomy:
    """Read the table of categories with their scenes and prompts, and apply the recipe's `scenes.overrides`."""
    scenes = list(recipe.letters)

    def scenes_in(cell: object) -> list[str]:
        return [scene_named(name, scenes) for name in re.findall(r"[^\s,;|]+", cells.text(cell))]

    table = read_table(path, _COLUMNS)
    categories = table.column("category", cells.identifier)
    homes = table.column("scenes", scenes_in)
    for override in recipe.scenes.overrides:
        pattern, _, scene = map(str.strip, override.partition("="))
        rows = [row for row, category in enumerate(categories) if fnmatchcase(category.lower(), pattern.lower())]
        if not rows:
            raise CvbError(f"scenes.overrides: {unknown('category', pattern, categories)}")
        for row in rows:
            try:
                homes[row] = scenes_in(scene)
            except ValueError as error:
                raise CvbError(f"scenes.overrides {error}.") from None

    shares = np.array([[*(scene in home for scene in scenes), not home] for home in homes], dtype=float)
    prompts = table.column("prompts", lambda cell: [prompt.strip() for prompt in cells.identifier(cell).split("|")])
    return Taxonomy(scenes, categories, prompts, shares / shares.sum(axis=1, keepdims=True))
