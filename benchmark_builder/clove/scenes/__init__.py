"""Tells which scene each photo shows, by one of three routes."""

import pandas as pd

from benchmark_builder.clove.recipe import SceneRecipe
from benchmark_builder.clove.scenes.by_objects import by_objects
from benchmark_builder.clove.scenes.by_photos import by_photos
from benchmark_builder.clove.scenes.from_file import from_file
from benchmark_builder.clove.scenes.taxonomy import read_taxonomy
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.job import Job
from benchmark_builder.sources import gqa


def files_needed(recipe: SceneRecipe) -> list[str]:
    return [gqa.PHOTOS] if recipe.scenes.classifier == "photos" else []


def classify(photos: pd.DataFrame, recipe: SceneRecipe, job: Job) -> pd.DataFrame:
    """Add `scene`, `confidence`, `category`, and `dropped`: the reason, for a photo that no task will have."""
    route = recipe.scenes.classifier
    taxonomy = read_taxonomy(job.file("scenes.categories", recipe.scenes.categories), recipe)
    if route == "objects":
        verdicts = by_objects(photos["objects"], recipe.objects)
    elif route == "photos":
        files = {photo: job.sources.find(gqa.image_path(photo)) for photo in photos.index}
        verdicts = by_photos(files, taxonomy, recipe.scenes, recipe.photos.skip_missing, job.cluster)
    else:
        path = job.file('scenes.classifier can be "photos", "objects" or a scores file. It', route)
        verdicts = from_file(path, taxonomy)
        if not verdicts.index.isin(photos.index).any():
            raise CvbError(f"{path} scores {a_few(verdicts.index)}, but the sources have {a_few(photos.index)}.")

    photos = photos.join(verdicts).astype({"scene": "str", "category": "str", "confidence": float})
    unscored = photos["confidence"].isna()
    if unscored.any():
        job.warnings.append(
            f"{counted(unscored.sum(), 'photo')} could not be classified: {a_few(photos.index[unscored])}."
        )
    dropped = pd.Series(None, photos.index, dtype="str").mask(photos["scene"].isna(), "photo shows no task's scene")
    return photos.assign(dropped=dropped.mask(unscored, "photo is missing, unreadable or unscored"))
