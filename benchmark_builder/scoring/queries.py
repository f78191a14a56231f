"""Matches generated questions to the queries of a manifest's episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.manifest.schema import EPISODE_TABLES
from benchmark_builder.scoring.matching import Matched
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.predictions import Predictions
from benchmark_builder.scoring.references import References
from benchmark_builder.scoring.result import digest
from benchmark_builder.tables import cells

_EVERY_EPISODE = -1


@dataclass(frozen=True)
class Queries:
    """The queries to score, sorted by episode. `episodes`, `rows` and `texts` have one entry per query."""

    episodes: np.ndarray | None  # None for a manifest without episodes
    rows: np.ndarray  # row numbers in the split
    texts: list[str]
    protocol: str  # the signature's `episodes` part
    selection: str | None
    notes: list[str]


def match_queries(predictions: Matched, references: References, options: Options) -> Queries:
    """Find the generated question for each query. A missing one is an error, or with `allow_missing` empty text.

    With `subset`, episodes that have no prediction are left out; or questions, if the manifest has no episodes.
    """
    files, given, wanted = predictions.files, _given(predictions), _wanted(references)
    numbered = given["episode"] != _EVERY_EPISODE
    if numbered.any() and not numbered.all():
        raise CvbError(f"{_place(files, numbered.idxmin())}: there is no episode, though other predictions have one.")
    key = ["episode", "row"] if numbered.any() else ["row"]
    given = _without_repeats(given, key, files, references)
    _refuse_unexpected(given, wanted, key, files, references)

    episodic, notes = wanted["episode"].iloc[0] != _EVERY_EPISODE, []
    protocol = str(total := wanted["episode"].nunique()) if episodic else "none"
    wanted = wanted[wanted["row"].isin(references.rows_in(options.tasks))]
    if options.subset and not episodic:
        wanted = wanted[wanted["row"].isin(given["row"])]
    if not episodic and len(wanted) < len(references.ids):
        notes.append(f"Only {len(wanted):,} of the {len(references.ids):,} questions are scored.")
    if numbered.any() and options.subset:
        wanted = wanted[wanted["episode"].isin(given["episode"].unique())]
        if len(chosen := wanted["episode"].unique()) < total:
            protocol = f"{len(chosen)}-of-{total}-{digest(chosen.tolist())}"
            notes.append(f"Only {len(chosen):,} of the {total:,} episodes are scored.")
    if wanted.empty:
        raise CvbError("There are no predictions for the tasks of --tasks.")
    if episodic and not numbered.any():
        notes.append("The predictions name no episode, so each stands for every episode that asks its question.")

    texts = wanted.merge(given[[*key, "text"]], "left", on=key)["text"]
    if len(missing := wanted[texts.isna().to_numpy()]):
        if not options.allow_missing:
            raise CvbError(
                f"{counted(len(missing), 'prediction')} missing: {_names(missing, references)}. Add them, or pass "
                "--allow-missing to score them as empty"
                + (", or --subset to leave whole episodes out." if episodic else ", or --subset to leave them out.")
            )
        notes.append(f"{counted(len(missing), 'missing prediction')}, scored as empty.")
    selection = "+".join(sorted({file.declares("selection") for file in files} - {""})) or None
    episodes = wanted["episode"].to_numpy() if episodic else None
    return Queries(episodes, wanted["row"].to_numpy(), texts.fillna("").tolist(), protocol, selection, notes)


def _given(predictions: Matched) -> pd.DataFrame:
    """The predictions as a table of `episode`, `row` of the split, and `text`."""

    def episode(cell: object) -> int:
        if type(cell) is int and 0 <= cell < 2**31:
            return cell
        if (text := cells.label(cell).removesuffix(".0")) and not (text.isdecimal() and len(text) < 10):
            raise ValueError(f"must be an episode's number, not {text!r}")
        return int(text) if text else _EVERY_EPISODE

    return pd.DataFrame(
        {
            "episode": list(chain.from_iterable(file.table.column("episode", episode) for file in predictions.files)),
            "row": list(chain.from_iterable(predictions.rows)),
            "text": pd.Series(list(chain.from_iterable(predictions.texts)), dtype=object),
        }
    )


def _wanted(references: References) -> pd.DataFrame:
    """The `episode` and `row` of every query in the split. Without episodes, every row is a query."""
    rows = pd.DataFrame({"task": references.tasks, "question_id": references.ids, "row": range(len(references.ids))})
    if not references.manifest._has(name := EPISODE_TABLES.get(references.split, "")):
        return rows[["row"]].assign(episode=_EVERY_EPISODE)
    members = references.manifest._arrow(name, filters=[("role", "==", "query")]).to_pandas()
    return members.merge(rows, on=["task", "question_id"])[["episode", "row"]].sort_values(["episode", "row"])


def _without_repeats(
    given: pd.DataFrame, key: list[str], files: Sequence[Predictions], references: References
) -> pd.DataFrame:
    if given.duplicated(key).any():
        given = given.drop_duplicates()
    if len(conflicts := given[given.duplicated(key)]):
        raise CvbError(
            f"{_place(files, conflicts.index[0])}: {counted(len(conflicts), 'conflicting prediction')}: "
            f"{_names(conflicts, references)}." + (" Give each its `episode`." if "episode" not in key else "")
        )
    return given


def _refuse_unexpected(
    given: pd.DataFrame, wanted: pd.DataFrame, key: list[str], files: Sequence[Predictions], references: References
) -> None:
    if "episode" not in key:  # a model without episodes may well answer the whole split
        return
    known = given[key].merge(wanted.assign(known=True), "left", on=key)["known"].notna().to_numpy()
    if len(extra := given[~known]):
        raise CvbError(
            f"{_place(files, extra.index[0])}: {counted(len(extra), 'prediction')} for no query of that episode in "
            f"{references.manifest.name}: {_names(extra, references)}."
        )


def _names(queries: pd.DataFrame, references: References) -> str:
    def name(episode: int, row: int) -> str:
        return references.ids[row] + ("" if episode == _EVERY_EPISODE else f" in episode {episode}")

    return a_few(list(map(name, queries["episode"], queries["row"])), 3)


def _place(files: Sequence[Predictions], at: int) -> str:
    """The file and line of prediction number `at`, counted over all `files`."""
    for file in files:
        if at < len(file.table):
            break
        at -= len(file.table)
    return file.table.place(at)
