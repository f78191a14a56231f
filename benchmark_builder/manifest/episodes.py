"""Few-shot episodes, as a model takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Episode:
    """One few-shot episode. A model adapts on `support`, and then writes a question for each row of `query`.

    Both tables hold the manifest's rows.
    """

    number: int  # the `episode` of a prediction
    run: int
    tasks: list[str]
    support: pd.DataFrame
    query: pd.DataFrame


def iterate_episodes(members: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Episode]:
    """Join `members`, an episodes table, to the split's `rows`, and yield the episodes by ascending number."""
    key = ["task", "question_id"]
    members = members.merge(rows[key].assign(row=range(len(rows))), on=key)
    for number, episode in members.groupby("episode"):
        support = rows.take(episode.loc[episode["role"] == "support", "row"])
        query = rows.take(episode.loc[episode["role"] == "query", "row"])
        tasks = episode["task"].unique().tolist()
        run = int(episode["run"].iloc[0])
        yield Episode(int(number), run, tasks, support.reset_index(drop=True), query.reset_index(drop=True))
