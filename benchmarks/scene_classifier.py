"""Precision and recall of the default scene classifier on labelled images.

Usage: scene_classifier.py FOLDER [KEY=VALUE]...

FOLDER holds the images and labels.csv, with `file` and `scenes` (the right ones, joined by ";", or none).
Precision is over the images that are kept; recall is over those that belong to a scene.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove.recipe import SceneRecipe
from benchmark_builder.builds.clove.scenes.by_images import by_images
from benchmark_builder.builds.clove.scenes.taxonomy import read_taxonomy
from benchmark_builder.core.files import LooseFile


def wilson(hits, total, z=1.96):
    centre, half = hits + z**2 / 2, z * (hits * (total - hits) / total + z**2 / 4) ** 0.5
    low, high = (100 * (centre + sign * half) / (total + z**2) for sign in (-1, 1))
    return f"{100 * hits / total:.1f} ({low:.1f} to {high:.1f})"


folder, settings = Path(sys.argv[1]), dict(pair.split("=", 1) for pair in sys.argv[2:])
recipe = recipes.resolve("clove-scene", SceneRecipe, None, settings, sample=False)
labels = pd.read_csv(folder / "labels.csv", keep_default_na=False, index_col="file")
taxonomy = read_taxonomy(recipes.SHIPPED / recipe.scenes.categories, recipe)
images = labels.join(by_images({name: LooseFile(folder / name) for name in labels.index}, taxonomy, recipe.scenes))
images["right"] = [row.scene in row.scenes.split(";") for row in images.itertuples()]

print(f"{recipe.scenes.model} on {len(images)} images, with 95% intervals")
for least in sorted({0, 0.5, 0.7, 0.9, recipe.scenes.min_confidence}):
    kept = images[images["scene"].notna() & (images["confidence"] >= least)]
    right, default = kept["right"].sum(), " (default)" * (least == recipe.scenes.min_confidence)
    precision, recall = wilson(right, len(kept)), wilson(right, (labels["scenes"] != "").sum())
    print(f"{least:.2f}  precision {precision}  recall {recall}{default}")
