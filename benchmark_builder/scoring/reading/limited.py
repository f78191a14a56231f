"""Recognises the predictions for `cvb export --limit`, so that they need no `--subset`."""

from collections import defaultdict
from math import comb, prod

import numpy as np

from benchmark_builder.manifest.limiting import in_drawing_order, limited_episodes
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.references import References

_ODDS = 10**6  # against a file that lacks predictions by accident having just those of a limit


def are_of_a_limit(predictions: Matched, references: References) -> bool:
    """Whether the predictions cover exactly what some limit draws, and that can be no coincidence."""
    answered = set(np.flatnonzero(np.bincount(predictions.rows)).tolist())
    if len(answered) == len(references.ids) or any("episode" in file.table for file in predictions.files):
        return False
    if (queries := references.queries) is not None:
        is_answered = queries["row"].isin(answered).groupby(queries["episode"]).all()
        whole = is_answered.index[is_answered].tolist()
        is_drawn = whole == limited_episodes(is_answered.index.tolist(), len(whole))
        asked = set(queries.loc[queries["episode"].isin(whole), "row"])
        return is_drawn and asked == answered and comb(queries["row"].nunique(), len(answered)) > _ODDS
    by_task = defaultdict(list)
    for row, task in enumerate(references.tasks):
        by_task[task].append(row)
    counts = [(rows, sum(row in answered for row in rows)) for rows in by_task.values()]
    is_drawn = all(answered.issuperset(in_drawing_order(references.ids, rows)[:count]) for rows, count in counts)
    return is_drawn and prod(comb(len(rows), count) for rows, count in counts) > _ODDS
