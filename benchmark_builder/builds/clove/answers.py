"""CLOVE-scene's two scopes of answers: common ones may occur in every scene, and a unique one in a single scene."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from benchmark_builder.builds.clove.recipe import Answers
from benchmark_builder.questions.funnel import Funnel


def unique_answer_tasks(rows: pd.DataFrame, answers: Answers) -> dict[str, str]:
    """Map each answer that is not common to the task in which it has the highest relative frequency."""
    counts = rows.groupby(["answer", "task"]).size().rename("rows").reset_index()
    counts["share"] = counts["rows"] / counts.groupby("task")["rows"].transform("sum")
    best = counts.sort_values(["share", "task"], ascending=[False, True]).drop_duplicates("answer")
    best = best[~_listed(best, answers.common)]
    return dict(zip(best["answer"], best["task"], strict=True))


def choose_answers(rows: pd.DataFrame, owners: Mapping[str, str], answers: Answers, funnel: Funnel) -> pd.DataFrame:
    """Add `answer_scope`. Drop questions whose answer is listed as sceneless, or that `owners` maps to another task."""
    allowed = _listed(rows, answers.common) | ~_listed(rows, answers.sceneless)
    rows = funnel.keep(rows, allowed, "answers", "answer belongs to no scene")
    owner = rows["answer"].map(owners).astype("str")
    rows = funnel.keep(rows, owner.isna() | (owner == rows["task"]), "answers", "answer is unique to another scene")
    return rows.assign(answer_scope=pd.array(np.where(_listed(rows, answers.common), "common", "unique"), dtype="str"))


def distributions(**stages: pd.DataFrame) -> pd.DataFrame:
    """Return the number of questions per task, split, scope and answer, with a column for each table in `stages`."""
    counts = {name: rows.groupby(["task", "split", "answer_scope", "answer"]).size() for name, rows in stages.items()}
    return pd.DataFrame(counts).fillna(0).astype(int).sort_index().reset_index()


def _listed(rows: pd.DataFrame, listed: list[str]) -> pd.Series:
    """Return whether each row's answer is one of `listed`, whatever its case."""
    return rows["answer"].str.lower().isin([answer.strip().lower() for answer in listed])
