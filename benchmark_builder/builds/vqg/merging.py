"""Joins Visual Genome to VQA, and picks each image's file."""

import numpy as np
import pandas as pd

from benchmark_builder.builds.context import BuildContext
from benchmark_builder.builds.vqg.recipe import Images
from benchmark_builder.core.errors import CvbError
from benchmark_builder.questions.funnel import Funnel


def drop_repeats(rows: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    """Drop a question only when image, wording and answer all repeat. VQA's copy is the one that stays."""
    suspects = rows[rows.duplicated(["image_id", "answer"], keep=False)]
    suspects = suspects.sort_values(["source", "question_id"], ascending=[False, True])
    repeats = suspects.assign(question=_normalised_questions(suspects)).duplicated(["image_id", "question", "answer"])
    return funnel.keep(rows, ~rows.index.isin(repeats.index[repeats]), "merge", "photo, wording and answer repeat")


def _normalised_questions(rows: pd.DataFrame) -> pd.Series:
    """The question without case, spacing and punctuation."""
    codes, distinct = rows["question"].factorize()
    return pd.Series(distinct.str.lower().str.replace(r"[\s?.,!'\"]+", "", regex=True).take(codes), rows.index)


def choose_files(rows: pd.DataFrame, settings: Images, context: BuildContext) -> pd.DataFrame:
    """Give all rows of an image one `image_path`, COCO's rather than Visual Genome's.

    Rows on `settings.excluded` images are dropped, and with `settings.required` those whose image is not on disk.
    """
    file = rows["image_path"].factorize()[0]
    files = rows[["image_id", "image_path"]].take(np.flatnonzero(np.diff(np.maximum.accumulate(file), prepend=-1)))
    excluded = files["image_id"].isin(settings.excluded).to_numpy()
    usable = files[~excluded].sort_values("image_path")
    if settings.required and len(usable):
        example = usable["image_path"].iloc[0]
        usable = usable[[context.sources.find(path) is not None for path in usable["image_path"].tolist()]]
        if usable.empty:
            raise CvbError(f"photos.required is set, but {context.sources.root} has no image such as {example}.")
    usable = usable.drop_duplicates("image_id")
    at = pd.Index(usable["image_id"]).get_indexer(files["image_id"])[file]
    context.funnel.drop("photos", "photo is excluded", int(excluded[file].sum()))
    context.funnel.drop("photos", "photo is not on disk", int((~excluded[file] & (at < 0)).sum()))
    return rows.drop(columns="image_path")[at >= 0].assign(image_path=usable["image_path"].array.take(at[at >= 0]))
