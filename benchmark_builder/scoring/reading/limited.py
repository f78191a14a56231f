"""Recognises the predictions for `cvb export --limit`, so that they need no `--subset`."""

from collections import defaultdict
from math import comb, prod

import numpy as np
import pandas as pd

from benchmark_builder.manifest.limiting import in_drawing_order, limited_episodes
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.references import References

_ODDS = 10**6  # against a file that lacks predictions by accident having just those of a limit


def are_of_a_limit(predictions: Matched, references: References) -> bool:
    """Return whether the predictions cover exactly what some limit draws, and that can be no coincidence."""
    answered = set(np.flatnonzero(np.bincount(predictions.rows)).tolist())
    if len(answered) == len(references.ids) or any("episode" in file.table for file in predictions.files):
        return False
    if references.queries is not None:
        return _are_limited_episodes(answered, references.queries)
    return _are_limited_questions(answered, references)


def _are_limited_episodes(answered: set[int], queries: pd.DataFrame) -> bool:
    """Return whether the `answered` rows are the queries of just the episodes that a limit draws."""
    is_answered = queries["row"].isin(answered).groupby(queries["episode"]).all()
    whole_episodes = is_answered.index[is_answered].tolist()
    is_drawn = whole_episodes == limited_episodes(is_answered.index.tolist(), len(whole_episodes))
    asked = set(queries.loc[queries["episode"].isin(whole_episodes), "row"])
    return is_drawn and asked == answered and comb(queries["row"].nunique(), len(answered)) > _ODDS


def _are_limited_questions(answered: set[int], references: References) -> bool:
    """Return whether the `answered` rows of each task are the first ones that a limit draws."""
    rows_by_task: dict[str, list[int]] = defaultdict(list)
    for row, task in enumerate(references.tasks):
        rows_by_task[task].append(row)
    counts = [(rows, sum(row in answered for row in rows)) for rows in rows_by_task.values()]
    for rows, count in counts:
        drawn = in_drawing_order(references.ids, rows)[:count]
        if not answered.issuperset(drawn):
            return False
    possible_choices = prod(comb(len(rows), count) for rows, count in counts)
    return possible_choices > _ODDS
