"""Assigns a GQA question to a function by its program (the paper's Table 1)."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import pandas as pd

from benchmark_builder.clove.recipe import Rule
from benchmark_builder.funnel import Funnel
from benchmark_builder.sources.gqa import Step, decode_program


def assign(rows: pd.DataFrame, rules: Mapping[str, Rule], funnel: Funnel) -> pd.DataFrame:
    """The rows whose program fits a rule, with that rule's name as `task`."""
    programs = map(decode_program, rows["program"].tolist(), rows["question_id"].tolist())
    operations = [frozenset(map(_operation, program)) for program in programs]
    tasks = {found: _task(found, rules) for found in set(operations)}
    rows = rows.assign(task=pd.array([tasks[found] for found in operations], dtype="str"))
    rows = funnel.keep(rows, list(map(bool, operations)), "assign", "no program")
    return funnel.keep(rows, rows["task"].notna(), "assign", "program fits no task")


def _operation(step: Step) -> str:
    if step.operation == "query":
        return f"query {step.argument.strip()}"
    # The comparatives are an open set, so they are told by their shape: "choose weather" ends in -er too.
    if step.operation.startswith("choose") and (len(step.dependencies) > 1 or not step.argument.strip()):
        return f"{step.operation} of two"
    return step.operation


def _task(operations: frozenset[str], rules: Mapping[str, Rule]) -> str | None:
    # An operation belongs to the first rule that has it: "verify rel" is no attribute's "verify*".
    homes = {
        operation: next((task for task, rule in rules.items() if _has(rule, operation)), None)
        for operation in operations
    }
    tasks = list(rules)
    for level, task in enumerate(tasks):
        if task in homes.values():
            extras = [pattern for lower in tasks[level:] for pattern in rules[lower].may_have]
            fits = all(home is not None or _matches(operation, extras) for operation, home in homes.items())
            return task if fits else None
    return None


def _has(rule: Rule, operation: str) -> bool:
    return _matches(operation, rule.has) and not _matches(operation, rule.but_not)


def _matches(operation: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(operation, pattern) for pattern in patterns)
