"""Joins Visual Genome to VQA, and picks each photo's file."""

import pandas as pd

from benchmark_builder.errors import CvbError
from benchmark_builder.funnel import Funnel
from benchmark_builder.job import Job
from benchmark_builder.vqg.recipe import Photos


def drop_repeats(rows: pd.DataFrame, funnel: Funnel) -> pd.DataFrame:
    """Drop a question only when photo, wording and answer all repeat. VQA's copy is the one that stays."""
    suspects = rows[rows.duplicated(["image_id", "answer"], keep=False)]
    suspects = suspects.sort_values(["source", "question_id"], ascending=[False, True])
    repeats = suspects.assign(question=wording(suspects)).duplicated(["image_id", "question", "answer"])
    return funnel.keep(rows, ~rows.index.isin(repeats.index[repeats]), "merge", "photo, wording and answer repeat")


def wording(rows: pd.DataFrame) -> pd.Series:
    """The question without case, spacing and punctuation."""
    codes, distinct = rows["question"].factorize()
    return pd.Series(distinct.str.lower().str.replace(r"[\s?.,!'\"]+", "", regex=True).take(codes), rows.index)


def choose_files(rows: pd.DataFrame, photos: Photos, job: Job) -> pd.DataFrame:
    """One `image_path` per photo: COCO's before Visual Genome's, and with `required` only one that is on disk."""
    rows = job.funnel.keep(rows, ~rows["image_id"].isin(photos.excluded), "photos", "photo is excluded")
    files = rows[["image_id", "image_path"]].drop_duplicates("image_path").sort_values("image_path")
    if photos.required:
        files = files[[job.sources.find(path) is not None for path in files["image_path"].tolist()]]
        if files.empty and len(rows):
            raise CvbError(
                f"photos.required is set, but {job.sources.root} has no photo such as {rows['image_path'].min()}."
            )
    files = files.drop_duplicates("image_id")
    at = pd.Index(files["image_id"]).get_indexer(rows["image_id"])
    rows = job.funnel.keep(rows, at >= 0, "photos", "photo is not on disk")
    return rows.assign(image_path=files["image_path"].array.take(at[at >= 0]))
