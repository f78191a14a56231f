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
    """The scenes and the categories, with the share of each category's probability that goes to each scene."""

    scenes: list[str]
    categories: list[str]
    prompts: list[list[str]]  # per category
    shares: NDArray[np.float64]  # (categories, scenes + 1); the last column is "no task"

    def predict_scenes(self, images: Sequence[str], probabilities: NDArray[Any]) -> pd.DataFrame:
        """Return each image's likeliest `scene`, that scene's `confidence`, and the image's likeliest `category`.

        `probabilities` has the shape (images, categories).
        """
        top_categories = np.array(self.categories)[probabilities.argmax(axis=1)]
        return top_scenes(images, probabilities @ self.shares, self.scenes).assign(category=top_categories)


def top_scenes(images: Sequence[str], probabilities: NDArray[Any], scenes: Sequence[str]) -> pd.DataFrame:
    """Return each image's likeliest `scene` and its `confidence`, from (images, scenes + 1) probabilities.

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
    """Return the scene that `name` means, in the spelling of `scenes`. Raise a `ValueError` if there is none."""
    for scene in scenes:
        if plain_name(scene) == plain_name(name):
            return scene
    raise ValueError(f"has {name!r}, which is none of {', '.join(scenes)}")


def read_taxonomy(path: Path, recipe: SceneRecipe) -> Taxonomy:
    """Read the table of categories with their scenes and prompts, and apply the recipe's `scenes.overrides`."""
    scenes = list(recipe.letters)

    def scenes_in(cell: object) -> list[str]:
        return [scene_named(name, scenes) for name in re.findall(r"[^\s,;|]+", cells.text(cell))]

    def prompts_in(cell: object) -> list[str]:
        return [prompt.strip() for prompt in cells.identifier(cell).split("|")]

    table = read_table(path, _COLUMNS)
    categories = table.column("category", cells.identifier)
    category_scenes = table.column("scenes", scenes_in)
    for override in recipe.scenes.overrides:
        pattern, _, scene_names = override.partition("=")
        pattern = pattern.strip()
        rows = [row for row, category in enumerate(categories) if fnmatchcase(category.lower(), pattern.lower())]
        if not rows:
            raise CvbError(f"scenes.overrides: {unknown('category', pattern, categories)}")
        for row in rows:
            try:
                category_scenes[row] = scenes_in(scene_names.strip())
            except ValueError as error:
                raise CvbError(f"scenes.overrides {error}.") from None

    prompts = table.column("prompts", prompts_in)
    return Taxonomy(scenes, categories, prompts, _shares(category_scenes, scenes))


def _shares(category_scenes: list[list[str]], scenes: list[str]) -> NDArray[np.float64]:
    """Return the `shares` of a `Taxonomy`. A category is divided equally among its scenes, or else is "no task"."""
    memberships = []
    for listed_scenes in category_scenes:
        is_in_scene = [scene in listed_scenes for scene in scenes]
        is_in_no_task = not listed_scenes
        memberships.append([*is_in_scene, is_in_no_task])
    weights = np.array(memberships, dtype=float)
    return weights / weights.sum(axis=1, keepdims=True)
