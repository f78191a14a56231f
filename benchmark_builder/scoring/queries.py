"""Matches generated questions to the queries of a manifest's episodes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import declared
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.result import digest
from benchmark_builder.tables import cells
from benchmark_builder.tables.coded import Coded

_EVERY_EPISODE = -1


@dataclass(frozen=True)
class Queries:
    """The queries to score, sorted by episode. The arrays and `texts` have one entry per query."""

    episodes: np.ndarray | None  # None for a manifest without episodes
    rows: np.ndarray  # row numbers in the split
    positions: np.ndarray  # of the prediction among all that were given, or -1
    texts: Coded[str]
    protocol: str  # the signature's `episodes` part
    selection: str | None
    notes: list[str]


def match_queries(predictions: Matched, references: References, options: Options) -> Queries:
    """Find the generated question for each query. A missing one is an error, or with `allow_missing` empty text.

    With `subset`, episodes that have no prediction are left out; or questions, if the manifest has no episodes. If the
    predictions name no episode, those that lack any of their queries are left out.
    """
    files, given, wanted = predictions.files, _given(predictions), _wanted(references)
    numbered = given["episode"] != _EVERY_EPISODE
    if numbered.any() and not numbered.all():
        raise CvbError(
            f"{predictions.place(numbered.idxmin())}: there is no episode, though other predictions have one."
        )
    key = ["episode", "row"] if numbered.any() else ["row"]
    _refuse_unexpected(given, wanted, key, predictions, references)
    written = _without_repeats(given[~predictions.is_missing], key, predictions, references)

    episodic, notes = wanted["episode"].iloc[0] != _EVERY_EPISODE, []
    protocol = str(total := wanted["episode"].nunique()) if episodic else "none"
    wanted = wanted[wanted["row"].isin(references.rows_in(options.tasks))]
    if options.subset and not episodic:
        wanted = wanted[wanted["row"].isin(given["row"])]
    if not episodic and len(wanted) < len(references.ids):
        notes.append(f"Only {len(wanted):,} of the {len(references.ids):,} questions are scored.")
    if episodic and options.subset:
        if numbered.any():
            wanted = wanted[wanted["episode"].isin(given["episode"].unique())]
        elif not options.allow_missing:
            is_whole = wanted["row"].isin(given["row"]).groupby(wanted["episode"]).transform("all")
            wanted = wanted[is_whole] if is_whole.any() else wanted
        if len(chosen := wanted["episode"].unique()) < total:
            protocol = f"{len(chosen)}-of-{total}-{digest(chosen.tolist())}"
            notes.append(f"Only {len(chosen):,} of the {total:,} episodes are scored.")
    if wanted.empty:
        raise CvbError("There are no predictions for the tasks of --tasks.")
    if episodic and not numbered.any():
        notes.append("The predictions name no episode, so each stands for every episode that asks its question.")

    found = pd.Index(_keys(written, key)).get_indexer(_keys(wanted, key))
    if len(missing := wanted[found < 0]):
        if not options.allow_missing:
            hint = ", or --subset to leave whole episodes out." if episodic else ", or --subset to leave them out."
            if why := predictions.why_missing():
                hint = f".{why}"
            raise CvbError(
                f"{counted(len(missing), 'prediction')} missing: {_names(missing, references)}. Add them, or pass "
                f"--allow-missing to score them as empty{hint}"
            )
        notes.append(f"{counted(len(missing), 'missing prediction')}, scored as empty.")
    selection = "+".join(sorted(declared(files, "selection"))) or None
    episodes = wanted["episode"].to_numpy() if episodic else None
    positions = np.append(written.index.to_numpy(), -1)[found]
    used, codes = np.unique(np.append(written["text"].to_numpy(), -1)[found], return_inverse=True)
    texts = Coded(codes, [predictions.texts.values[code] if code >= 0 else "" for code in used.tolist()])
    return Queries(episodes, wanted["row"].to_numpy(), positions, texts, protocol, selection, notes)


def _keys(queries: pd.DataFrame, key: list[str]) -> np.ndarray:
    """The columns of `key` as one integer for each query."""
    return queries["row"].to_numpy(np.int64) | (queries["episode"].to_numpy(np.int64) << 32 if "episode" in key else 0)


def _given(predictions: Matched) -> pd.DataFrame:
    """The predictions as a table of `episode`, `row` of the split, and the code of the `text`."""

    def episode(cell: object) -> int:
        if type(cell) is int and 0 <= cell < 2**31:
            return cell
        if (text := cells.label(cell).removesuffix(".0")) and not (text.isdecimal() and len(text) < 10):
            raise ValueError(f"must be an episode's number, not {text!r}")
        return int(text) if text else _EVERY_EPISODE

    return pd.DataFrame(
        {
            "episode": np.concatenate([file.table.coded("episode", episode).integers() for file in predictions.files]),
            "row": predictions.rows,
            "text": predictions.texts.codes,
        }
    )


def _wanted(references: References) -> pd.DataFrame:
    """The `episode` and `row` of every query in the split. Without episodes, every row is a query."""
    if references.queries is None:
        return pd.DataFrame({"row": range(len(references.ids)), "episode": _EVERY_EPISODE})
    return references.queries


def _without_repeats(given: pd.DataFrame, key: list[str], predictions: Matched, references: References) -> pd.DataFrame:
    if pd.Index(_keys(given, key)).is_unique:
        return given
    given = given.drop_duplicates()
    if len(conflicts := given[given.duplicated(key)]):
        raise CvbError(
            f"{predictions.place(conflicts.index[0])}: {counted(len(conflicts), 'conflicting prediction')}: "
            f"{_names(conflicts, references)}." + (" Give each its `episode`." if "episode" not in key else "")
        )
    return given


def _refuse_unexpected(
    given: pd.DataFrame, wanted: pd.DataFrame, key: list[str], predictions: Matched, references: References
) -> None:
    if "episode" not in key:  # a model without episodes may well answer the whole split
        return
    if len(extra := given[~pd.Index(_keys(given, key)).isin(_keys(wanted, key))]):
        raise CvbError(
            f"{predictions.place(extra.index[0])}: {counted(len(extra), 'prediction')} for no query of that episode in "
            f"{references.manifest.name}: {_names(extra, references)}."
        )


def _names(queries: pd.DataFrame, references: References) -> str:
    def name(episode: int, row: int) -> str:
        return references.ids[row] + ("" if episode == _EVERY_EPISODE else f" in episode {episode}")

    return a_few(list(map(name, queries["episode"], queries["row"])), 3)
