"""Few-shot episodes, as a model takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Episode:
    """Adapt on `support`, then write a question for each row of `query`. Both hold the manifest's rows."""

    number: int  # the `episode` of a prediction
    run: int
    tasks: list[str]
    support: pd.DataFrame
    query: pd.DataFrame


def iterate_episodes(members: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Episode]:
    """Join `members`, an episodes table, to the split's `rows`, and yield the episodes by ascending number."""
    key = ["task", "question_id"]
    members = members.merge(rows[key].assign(row=range(len(rows))), on=key)
    for number, its in members.groupby("episode"):
        support, query = (rows.take(its.loc[its["role"] == role, "row"]) for role in ("support", "query"))
        tasks, run = its["task"].unique().tolist(), int(its["run"].iloc[0])
        yield Episode(int(number), run, tasks, support.reset_index(drop=True), query.reset_index(drop=True))
