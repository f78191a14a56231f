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
    """Return `scene`, `confidence` and `category` by image id, from a table of probabilities.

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
        no_task = _rest(table, images, scores)
        return top_scenes(images, np.column_stack([scores, no_task]), taxonomy.scenes)
    if all(category in table for category in taxonomy.categories):
        scores = _columns(table, taxonomy.categories)
        _rest(table, images, scores)
        return taxonomy.predict_scenes(images, scores)
    raise CvbError(
        f"{path}: besides image_id it needs scene and confidence, or category and confidence, "
        "or a column for every scene, or one for every category."
    )


def _by_scene_rows(table: Table, images: list[str], scenes: Sequence[str]) -> pd.DataFrame:
    """Return each image's likeliest scene, from a table in which a row has an image, a scene and a confidence."""

    def parse_scene(cell: Any) -> str | None:
        name = cells.label(cell)
        if plain_name(name) in ("", "none", "notask"):
            return None
        return scene_named(name, scenes)

    def parse_confidence(cell: Any) -> float:
        return cells.share(cell) if cells.label(cell) else np.nan

    row_scenes = table.column("scene", parse_scene)
    _refuse_repeats(table, list(zip(images, row_scenes, strict=True)))
    confidences = table.column("confidence", parse_confidence)
    for row, (scene, confidence) in enumerate(zip(row_scenes, confidences, strict=True)):
        if scene and np.isnan(confidence):
            raise CvbError(f"{table.place(row)}: confidence is empty.")
    categories = [name or None for name in table.column("category", cells.label)]
    rows = pd.DataFrame(
        {"scene": row_scenes, "confidence": confidences, "category": categories}, pd.Index(images, dtype="str")
    )
    rows = rows.sort_values(["confidence", "scene"], ascending=False)
    return rows[~rows.index.duplicated()]


def _by_category_rows(table: Table, images: list[str], taxonomy: Taxonomy) -> pd.DataFrame:
    """Return each image's likeliest scene, from a table in which a row has an image, a category and a confidence."""
    positions = {plain_name(category): position for position, category in enumerate(taxonomy.categories)}

    def parse_category(cell: Any) -> int:
        without_initial = re.sub(r"^/?\w/", "", cells.identifier(cell))  # SUN397 writes "/a/abbey"
        name = plain_name(without_initial)
        if name not in positions:
            raise ValueError(f"has {cell!r}, which is not in the table scenes.categories")
        return positions[name]

    category_positions = table.column("category", parse_category)
    _refuse_repeats(table, list(zip(images, category_positions, strict=True)))
    image_positions, distinct_images = pd.factorize(pd.Series(images))
    scores = np.zeros((len(distinct_images), len(positions)))
    scores[image_positions, category_positions] = table.column("confidence", cells.share)
    _rest(table, distinct_images, scores)
    return taxonomy.predict_scenes(distinct_images, scores)


def _image(cell: Any) -> str:
    """Return the image id in a cell. `vg:123`, `123` and `images/123.jpg` all give `vg:123`."""
    without_prefix = cells.identifier(cell).rpartition(":")[2]
    return gqa.image_id(PureWindowsPath(without_prefix).stem)


def _columns(table: Table, names: Sequence[str]) -> NDArray[np.float64]:
    return np.column_stack([table.column(name, cells.share) for name in names])


def _rest(table: Table, images: Sequence[str], scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each image, 1 minus the sum of its scores. A sum well above 1 is an error."""
    rest = 1 - scores.sum(axis=1)
    if rest.min() < -_ROUNDING:
        image = images[int(rest.argmin())]
        total = 1 - rest.min()
        raise CvbError(f"{table.path}: the scores of {image} add up to {total:.2f}. They must be probabilities.")
    return rest


def _refuse_repeats(table: Table, keys: Sequence[object]) -> None:
    """Raise a `CvbError` if two rows have the same key. `keys` has the key of each row of the table."""
    first_rows: dict[object, int] = {}
    for row, key in enumerate(keys):
        if key in first_rows:
            earlier = table.numbers[first_rows[key]]
            raise CvbError(f"{table.place(row)}: this image has that score in {table.unit} {earlier} too.")
        first_rows[key] = row
