"""Keeps a run from being tested, through another manifest, on the questions that it was trained on."""

from collections.abc import Collection, Sequence

import pandas as pd

from benchmark_builder import CvbError, Manifest
from reference_models.storage.image_checksums import image_checksums


def refuse_overlap(
    own: Manifest, tasks: Sequence[str], other: Manifest, split: str, needed: Collection[str] | None
) -> None:
    """Raise a `CvbError` if `split` of `other` has a training question of the `tasks` (if none, of all) of `own`.

    That is the same text about the same image. Ids of questions tell nothing, since each manifest has its own. Two
    images are the same if their files are; or, where a file is not at hand, if they have the same id or path. `needed`
    limits the questions to those about these images.
    """
    trained, asked = _questions(own, "train", tasks or None), _questions(other, split, None)
    if needed is not None:
        asked = asked[asked["image_path"].isin(set(needed))]
    trained = _with_checksums(trained[trained["text"].isin(asked["text"])], own)
    asked = _with_checksums(asked[asked["text"].isin(trained["text"])], other)

    is_shared = _is_among(asked, trained, "checksum")
    for name in ("image_id", "image_path"):
        is_shared |= _is_among(asked, trained[trained["checksum"].isna()], name)
        is_shared |= _is_among(asked, trained, name) & asked["checksum"].isna()
    shared = asked[is_shared]
    if len(shared):
        raise CvbError(
            f"The run was trained on {len(shared):,} of the {split} questions of {other.name}, such as "
            f"{shared['question_id'].iloc[0]}, so a score on them would be too high. Use a manifest without them, "
            "or pass --allow-overlap."
        )


def _questions(manifest: Manifest, split: str, tasks: Sequence[str] | None) -> pd.DataFrame:
    """A split's rows, with `text`: the question without case, spaces or punctuation."""
    wanted = ["question_id", "question", "image_id", "image_path"]
    columns = [name for name in wanted if name in manifest.columns(split)]
    rows = manifest.table(split, tasks=tasks, columns=columns).reindex(columns=wanted).astype(object)
    return rows.assign(text=["".join(filter(str.isalnum, text.casefold())) for text in rows["question"]])


def _with_checksums(rows: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    checksums = image_checksums(manifest, rows["image_path"].dropna())
    return rows.assign(checksum=rows["image_path"].map(checksums))


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, column: str) -> pd.Series:
    """For each of the `rows`, whether one of the `others` has its text and its value in `column`."""
    others = others.dropna(subset=column)
    known = set(zip(others["text"], others[column], strict=True))
    return pd.Series([pair in known for pair in zip(rows["text"], rows[column], strict=True)], rows.index, bool)
