"""Scenes from the scores of the user's own classifier, or from an earlier build's `images.parquet`."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.scenes.taxonomy import Taxonomy, scene_named, top_scenes
from benchmark_builder.core.errors import CvbError
from benchmark_builder.sources.readers import gqa
from benchmark_builder.tables import Columns, Table, cells, read_table
from benchmark_builder.tables.table import plain_name

_ROUNDING = 0.05  # by which an image's probabilities may add up to more than 1


def from_file(path: Path, taxonomy: Taxonomy) -> pd.DataFrame:
    """`scene`, `confidence` and `category` by image id, from a table of probabilities.

    The table has `image_id` with `scene` or `category` and `confidence`, or with one column per scene or category.
    """
    names = {
        "image_id": ["image", "file"],
        "scene": [],
        "category": ["sun_category"],
        "confidence": ["probability", "score"],
        **{scene: [] for scene in taxonomy.scenes},
        **{category: [f"/{category[0]}/{category}"] for category in taxonomy.categories},
    }
    table = read_table(path, Columns(names, required=[["image_id"]]))
    images = table.column("image_id", _image)
    if "confidence" in table and "scene" in table:
        return _by_scene_rows(table, images, taxonomy.scenes)
    if "confidence" in table and "category" in table:
        return _by_category_rows(table, images, taxonomy)

    _refuse_repeats(table, images)
    if all(scene in table for scene in taxonomy.scenes):
        scores = _columns(table, taxonomy.scenes)
        return top_scenes(images, np.column_stack([scores, _rest(table, images, scores)]), taxonomy.scenes)
    if all(category in table for category in taxonomy.categories):
        scores = _columns(table, taxonomy.categories)
        _rest(table, images, scores)
        return taxonomy.predict_scenes(images, scores)
    raise CvbError(
        f"{path}: besides image_id it needs scene and confidence, or category and confidence, "
        "or a column for every scene, or one for every category."
    )


def _by_scene_rows(table: Table, images: list[str], scenes: Sequence[str]) -> pd.DataFrame:
    def scene(cell: Any) -> str | None:
        name = cells.label(cell)
        return None if plain_name(name) in ("", "none", "notask") else scene_named(name, scenes)

    found = table.column("scene", scene)
    _refuse_repeats(table, list(zip(images, found, strict=True)))
    confidence = table.column("confidence", lambda cell: cells.share(cell) if cells.label(cell) else np.nan)
    for row, (name, number) in enumerate(zip(found, confidence, strict=True)):
        if name and np.isnan(number):
            raise CvbError(f"{table.place(row)}: confidence is empty.")
    categories = [name or None for name in table.column("category", cells.label)]
    rows = pd.DataFrame(
        {"scene": found, "confidence": confidence, "category": categories}, pd.Index(images, dtype="str")
    )
    rows = rows.sort_values(["confidence", "scene"], ascending=False)
    return rows[~rows.index.duplicated()]


def _by_category_rows(table: Table, images: list[str], taxonomy: Taxonomy) -> pd.DataFrame:
    known = {plain_name(category): position for position, category in enumerate(taxonomy.categories)}

    def category(cell: Any) -> int:
        if (name := plain_name(re.sub(r"^/?\w/", "", cells.identifier(cell)))) not in known:
            raise ValueError(f"has {cell!r}, which is not in the table scenes.categories")
        return known[name]

    found = table.column("category", category)
    _refuse_repeats(table, list(zip(images, found, strict=True)))
    rows, distinct = pd.factorize(pd.Series(images))
    scores = np.zeros((len(distinct), len(known)))
    scores[rows, found] = table.column("confidence", cells.share)
    _rest(table, distinct, scores)
    return taxonomy.predict_scenes(distinct, scores)


def _image(cell: Any) -> str:
    """The image id in a cell. `vg:123`, `123` and `images/123.jpg` all give `vg:123`."""
    return gqa.image_id(PureWindowsPath(cells.identifier(cell).rpartition(":")[2]).stem)


def _columns(table: Table, names: Sequence[str]) -> NDArray[np.float64]:
    return np.column_stack([table.column(name, cells.share) for name in names])


def _rest(table: Table, images: Sequence[str], scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each image, 1 minus the sum of its scores. A sum well above 1 is an error."""
    rest = 1 - scores.sum(axis=1)
    if rest.min() < -_ROUNDING:
        image, total = images[int(rest.argmin())], 1 - rest.min()
        raise CvbError(f"{table.path}: the scores of {image} add up to {total:.2f}. They must be probabilities.")
    return rest


def _refuse_repeats(table: Table, keys: Sequence[object]) -> None:
    first: dict[object, int] = {}
    for row, key in enumerate(keys):
        if first.setdefault(key, row) != row:
            raise CvbError(
                f"{table.place(row)}: this image has that score in {table.unit} {table.numbers[first[key]]} too."
            )
