"""Assigns a GQA question to a function by its detailed type, as the authors' release does."""

from collections.abc import Mapping, Sequence

import pandas as pd

from benchmark_builder.builds.clove.programs import tasks_by_program
from benchmark_builder.builds.clove.recipe import Rule
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.sources.readers import gqa

NO_TYPE = "no question type"


def assign_by_type(
    rows: pd.DataFrame, types: Mapping[str, Sequence[str]], rules: Mapping[str, Rule], funnel: Funnel
) -> pd.DataFrame:
    """Add `task`, the task under which `types` lists each row's detailed type, and drop the rows that get none.

    Where several tasks list a type, the row's program chooses among those tasks, by `rules`.
    """
    detailed_type = gqa.with_types(rows[["types"]])["detailed_type"]
    is_listed = pd.DataFrame({task: detailed_type.isin(names) for task, names in types.items()})
    has_type = detailed_type.notna()
    has_task = is_listed.any(axis="columns")
    funnel.drop("assign", NO_TYPE, int((~has_type).sum()))
    funnel.drop("assign", "type is in no task of the release", int((has_type & ~has_task).sum()))
    rows = rows[has_task]
    is_listed = is_listed[has_task]

    program_task, has_program = tasks_by_program(rows, rules)
    has_one_task = is_listed.sum(axis="columns") == 1
    chosen = pd.Series(None, rows.index, dtype="str")
    for task in types:
        chosen[is_listed[task] & (has_one_task | (program_task == task))] = task

    rows = funnel.keep(rows.assign(task=chosen), has_program, "assign", "no program")
    return funnel.keep(rows, rows["task"].notna(), "assign", "program fits none of its type's tasks")
