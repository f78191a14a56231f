"""Assigns a GQA question to a function by its program (the paper's Table 1)."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.builds.clove.recipe import Rule
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.sources.readers.gqa import program_column


def assign(rows: pd.DataFrame, rules: Mapping[str, Rule], funnel: Funnel) -> pd.DataFrame:
    """Add `task`, the name of the rule that each row's program fits, and drop the rows that fit none."""
    tasks, has_program = tasks_by_program(rows, rules)
    rows = funnel.keep(rows.assign(task=tasks), has_program, "assign", "no program")
    return funnel.keep(rows, rows["task"].notna(), "assign", "program fits no task")


def tasks_by_program(rows: pd.DataFrame, rules: Mapping[str, Rule]) -> tuple[pd.Series, np.ndarray]:
    """Return each row's task (null if its program fits no rule), and whether each row's program has a step."""
    programs = program_column(rows)
    operations = _operations(programs.flatten()).dictionary_encode()
    has_operation = np.zeros((len(rows), len(operations.dictionary) + 1), bool)  # (rows, operations + 1)
    has_operation[programs.value_parent_indices(), operations.indices] = True

    # Many programs have the same set of operations, so each distinct set is judged only once.
    packed = np.packbits(has_operation, axis=1)
    operation_sets = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_rows, set_of_row = np.unique(operation_sets, return_index=True, return_inverse=True)
    names = operations.dictionary.to_pylist()
    task_of_set = [_task(frozenset(compress(names, flags)), rules) for flags in has_operation[first_rows].tolist()]
    tasks = pd.Series(pd.array(task_of_set, dtype="str").take(set_of_row), rows.index)
    return tasks, np.any(has_operation, axis=1)


def _operations(steps: pa.StructArray) -> pa.StringArray:
    """Return each step as the text that rules match, such as "relate", "query color" or "choose older of two"."""
    operation = steps.field("operation")
    argument = pc.utf8_trim_whitespace(steps.field("argument"))
    # The comparatives are an open set, so they are told by their shape: "choose weather" ends in -er too.
    of_two = pc.or_(pc.greater(steps.field("dependencies").value_lengths(), 1), pc.equal(argument, ""))
    comparing = pc.if_else(pc.and_(pc.starts_with(operation, "choose"), of_two), "of two", None)
    detail = pc.if_else(pc.equal(operation, "query"), argument, comparing)
    return pc.binary_join_element_wise(operation, detail, " ", null_handling="skip")


def _task(operations: frozenset[str], rules: Mapping[str, Rule]) -> str | None:
    """Return the first task whose rule has one of the operations.

    Return None if no rule has one, or if that task does not allow one of the other operations.
    """
    owners = {operation: _owner(operation, rules) for operation in operations}
    tasks = list(rules)
    for level, task in enumerate(tasks):
        if task in owners.values():
            allowed = [pattern for lower_task in tasks[level:] for pattern in rules[lower_task].may_have]
            unowned = [operation for operation, owner in owners.items() if owner is None]
            fits = all(_matches(operation, *allowed) for operation in unowned)
            return task if fits else None
    return None


def _owner(operation: str, rules: Mapping[str, Rule]) -> str | None:
    """Return the first task whose rule has the operation, or None. So "verify rel" is no attribute's "verify*"."""
    for task, rule in rules.items():
        if _has(rule, operation):
            return task
    return None


def _has(rule: Rule, operation: str) -> bool:
    return _matches(operation, *rule.has) and not _matches(operation, *rule.but_not)


@cache
def _matches(operation: str, *patterns: str) -> bool:
    return any(fnmatchcase(operation, pattern) for pattern in patterns)
