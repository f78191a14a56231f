"""The few-shot paper's released episodes."""

import pandas as pd

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.records import Record, read_whole

_SHOTS = 10
_QUERIES = 50
_RUNS = 10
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
    """Return the path of each run's file, in the order of the runs."""
    file_prefix, _ = _LAYOUTS[benchmark]
    return [f"fsvqg/{file_prefix}{run}.json" for run in range(1, _RUNS + 1)]


def read(sources: Sources, benchmark: str, all_runs: bool = False) -> pd.DataFrame:
    """Return a table of `episode`, `run`, `role` and `question_id`, from the runs that `sources` has.

    Every run is required with `all_runs`, and also if `sources` has no run.
    """
    paths = files(benchmark)
    if all_runs or not any(sources.find(path) for path in paths):
        sources.require(paths)
    episodes: list[tuple[int, _Episode]] = []
    for run, path in enumerate(paths, 1):
        if sources.find(path):
            episodes += [(run, episode) for episode in read_whole(sources, path, list[_Episode])]

    _, id_prefix = _LAYOUTS[benchmark]
    members = []
    for number, (run, episode) in enumerate(episodes):
        support_size = len(episode.cat) * _SHOTS
        for position, question_id in enumerate(episode.question_ids):
            role = "support" if position < support_size else "query"
            members.append((number, run, role, f"{id_prefix}{question_id}"))
    table = pd.DataFrame(members, columns=["episode", "run", "role", "question_id"])
    return table.astype({"episode": "int32", "run": "int32"})


def with_tasks(members: pd.DataFrame, test_rows: pd.DataFrame) -> pd.DataFrame:
    """Add each question's `task` from `test_rows`. The files' own `cat` is out of order in the 3-way episodes."""
    members = members.merge(test_rows[["question_id", "task"]], "left", on="question_id")
    unknown_ids = members.loc[members["task"].isna(), "question_id"].unique().tolist()
    if unknown_ids:
        raise CvbError(
            f"The released episodes name {counted(len(unknown_ids), 'question')} that the test split lacks: "
            f"{a_few(unknown_ids)}. They need the whole data set that they were drawn from."
        )
    return members[["episode", "run", "role", "task", "question_id"]]
