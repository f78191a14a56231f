"""Keeps a run from being tested, through another manifest, on the questions that it was trained on."""

from collections.abc import Collection, Sequence

import pandas as pd

from benchmark_builder import CvbError, Manifest
from reference_models.storage.image_checksums import image_checksums


def refuse_overlap(
    trained_on: Manifest, tasks: Sequence[str], other: Manifest, split: str, needed: Collection[str] | None
) -> None:
    """Raise a `CvbError` if `split` of `other` has a training question of the `tasks` of `trained_on`.

    Empty `tasks` mean all tasks. `needed` limits the questions of `other` to those about these images.

    Two questions are the same if they have the same text and the same image. Ids of questions tell nothing, since each
    manifest has its own. Two images are the same if their files are; or, where a file is not at hand, if they have the
    same id or path.
    """
    trained = _questions(trained_on, "train", tasks or None)
    asked = _questions(other, split, None)
    if needed is not None:
        asked = asked[asked["image_path"].isin(set(needed))]
    trained = _with_checksums(trained[trained["text"].isin(asked["text"])], trained_on)
    asked = _with_checksums(asked[asked["text"].isin(trained["text"])], other)

    is_shared = _is_among(asked, trained, "checksum")
    trained_without_file = trained[trained["checksum"].isna()]
    for column in ("image_id", "image_path"):
        is_shared |= _is_among(asked, trained_without_file, column)
        is_shared |= _is_among(asked, trained, column) & asked["checksum"].isna()
    shared = asked[is_shared]
    if len(shared) > 0:
        raise CvbError(
            f"The run was trained on {len(shared):,} of the {split} questions of {other.name}, such as "
            f"{shared['question_id'].iloc[0]}, so a score on them would be too high. Use a manifest without them, "
            "or pass --allow-overlap."
        )


def _questions(manifest: Manifest, split: str, tasks: Sequence[str] | None) -> pd.DataFrame:
    """Return a split's rows, with the column `text`: the question without case, spaces or punctuation."""
    wanted = ["question_id", "question", "image_id", "image_path"]
    columns = [name for name in wanted if name in manifest.columns(split)]
    rows = manifest.table(split, tasks=tasks, columns=columns).reindex(columns=wanted).astype(object)
    return rows.assign(text=[_letters_and_digits(question) for question in rows["question"]])


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _with_checksums(rows: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    checksums = image_checksums(manifest, rows["image_path"].dropna())
    return rows.assign(checksum=rows["image_path"].map(checksums))


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, column: str) -> pd.Series:
    """Return, for each of the `rows`, whether one of the `others` has the same text and the same value in `column`."""
    others = others.dropna(subset=column)
    known_pairs = set(zip(others["text"], others[column], strict=True))
    is_known = [pair in known_pairs for pair in zip(rows["text"], rows[column], strict=True)]
    return pd.Series(is_known, index=rows.index, dtype=bool)
