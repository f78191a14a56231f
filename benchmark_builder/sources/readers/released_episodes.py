"""The few-shot paper's released episodes."""

import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole

_SHOTS, _QUERIES, _RUNS = 10, 50, 10
# Each benchmark's files, and the prefix that its ids have in a manifest.
_LAYOUTS = {
    "vqg23": ("5way10shot/proposed_run", ""),
    "vqg16": ("3way_10shot_cat_qids/cats_qids_for_testing_run", "vqa:"),
    "visual7w": ("2way_10shot_cat_qids/cat2qid_testing_run", "v7w:"),
}


class _Episode(Record):
    cat: list[int]
    question_ids: list[int | str]

    def __post_init__(self) -> None:
        if len(self.question_ids) != len(self.cat) * (_SHOTS + _QUERIES):
            raise ValueError(f"{len(self.question_ids)} ids are not {_SHOTS} + {_QUERIES} for each category")


def files(benchmark: str) -> list[str]:
    return [f"fsvqg/{_LAYOUTS[benchmark][0]}{run}.json" for run in range(1, _RUNS + 1)]


def read(sources: Sources, benchmark: str, all_runs: bool = False) -> pd.DataFrame:
    """`episode`, `run`, `role` and `question_id`, from the runs that are there."""
    paths = files(benchmark)
    if all_runs or not any(map(sources.find, paths)):
        sources.require(paths)
    runs = {run: read_whole(sources, path, list[_Episode]) for run, path in enumerate(paths, 1) if sources.find(path)}
    episodes = [(run, episode) for run, listed in runs.items() for episode in listed]
    members = [
        (number, run, "support" if at < len(episode.cat) * _SHOTS else "query", f"{_LAYOUTS[benchmark][1]}{question}")
        for number, (run, episode) in enumerate(episodes)
        for at, question in enumerate(episode.question_ids)
    ]
    return pd.DataFrame(members, columns=["episode", "run", "role", "question_id"]).astype(
        {"episode": "int32", "run": "int32"}
    )


def with_tasks(members: pd.DataFrame, test_rows: pd.DataFrame) -> pd.DataFrame:
    """Add each question's `task` from `test_rows`. The files' own `cat` is out of order in the 3-way episodes."""
    members = members.merge(test_rows[["question_id", "task"]], "left", on="question_id")
    if unknown_ids := members.loc[members["task"].isna(), "question_id"].unique().tolist():
        raise CvbError(
            f"The released episodes name {counted(len(unknown_ids), 'question')} that the test split lacks: "
            f"{a_few(unknown_ids)}. They need the whole data set that they were drawn from."
        )
    return members[["episode", "run", "role", "task", "question_id"]]
