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
    """For each row, the name of the rule that its program fits (null if none), and whether the program has a step."""
    programs = program_column(rows)
    operations = _operations(programs.flatten()).dictionary_encode()
    has = np.zeros((len(rows), len(operations.dictionary) + 1), bool)
    has[programs.value_parent_indices(), operations.indices] = True
    packed = np.packbits(has, axis=1)
    _, first, kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    names = operations.dictionary.to_pylist()
    tasks = [_task(frozenset(compress(names, found)), rules) for found in has[first].tolist()]
    return pd.Series(pd.array(tasks, dtype="str").take(kinds), rows.index), np.any(has, axis=1)


def _operations(steps: pa.StructArray) -> pa.StringArray:
    """Each step as the text that rules match, such as "relate", "query color" or "choose older of two"."""
    operation, argument = steps.field("operation"), pc.utf8_trim_whitespace(steps.field("argument"))
    # The comparatives are an open set, so they are told by their shape: "choose weather" ends in -er too.
    of_two = pc.or_(pc.greater(steps.field("dependencies").value_lengths(), 1), pc.equal(argument, ""))
    comparing = pc.if_else(pc.and_(pc.starts_with(operation, "choose"), of_two), "of two", None)
    detail = pc.if_else(pc.equal(operation, "query"), argument, comparing)
    return pc.binary_join_element_wise(operation, detail, " ", null_handling="skip")


def _task(operations: frozenset[str], rules: Mapping[str, Rule]) -> str | None:
    """The first task whose rule has one of the operations. None if no rule does, or that one forbids another."""
    # An operation belongs to the first rule that has it: "verify rel" is no attribute's "verify*".
    homes = {
        operation: next((task for task, rule in rules.items() if _has(rule, operation)), None)
        for operation in operations
    }
    tasks = list(rules)
    for level, task in enumerate(tasks):
        if task in homes.values():
            extras = [pattern for lower in tasks[level:] for pattern in rules[lower].may_have]
            fits = all(home is not None or _matches(operation, *extras) for operation, home in homes.items())
            return task if fits else None
    return None


def _has(rule: Rule, operation: str) -> bool:
    return _matches(operation, *rule.has) and not _matches(operation, *rule.but_not)


@cache
def _matches(operation: str, *patterns: str) -> bool:
    return any(fnmatchcase(operation, pattern) for pattern in patterns)
