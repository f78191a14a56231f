"""VQACL's own metrics: the paper's six-task averages, and the novel-composition test."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.scoring.reading.predictions import Predictions, declared
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.sequences.continual import forgetting_by_task
from benchmark_builder.scoring.statistics.bootstrap import Floats


def find_novel_group(files: Sequence[Predictions], references: References, requested: str | None) -> str | None:
    """Return the group that training left out, as the manifest spells it, or None if nothing names a group.

    The group is the `requested` one, or the one that the predictions name.
    """
    names = declared(files, "novel_group")
    names.add((requested or "").strip().casefold())
    names.discard("")
    if not names:
        return None
    if len(names) > 1:
        listed = " and ".join(sorted(name.upper() for name in names))
        raise CvbError(f"One score takes one novel group, and these name {listed}.")
    [name] = names
    manifest = references.manifest
    if "group" not in manifest.columns(references.split):
        raise CvbError(f"A novel group needs a manifest with groups, as VQACL's, and {manifest.name} has none.")
    groups = sorted(manifest.table(references.split, columns=["group"])["group"].dropna().unique())
    for group in groups:
        if group.casefold() == name:
            return group
    raise unknown("group", name.upper(), groups)


def rows_in_group(references: References, group: str) -> NDArray[np.bool_]:
    """Return, for each row of the split, whether its question is in the group."""
    return (references.manifest.table(references.split, columns=["group"])["group"] == group).to_numpy()


def six_task_metrics(matrix: Floats, tasks: Sequence[str], six_tasks: Sequence[str]) -> dict[str, Floats]:
    """Return the final accuracy and the forgetting over `six_tasks`, from (..., stages, tasks) accuracies.

    The result is empty unless `tasks` has all six.
    """
    if not six_tasks or not set(six_tasks) <= set(tasks):
        return {}
    columns = [tasks.index(task) for task in six_tasks]
    return _averages(matrix, columns, "six_task_{}")


def composition_metrics(
    novel: Floats, seen: Floats, tasks: Sequence[str], six_tasks: Sequence[str], left_out: Collection[str] = ()
) -> dict[str, Floats]:
    """Return the final accuracy and the forgetting on the `novel` group and on the `seen` groups.

    `novel` and `seen` are (..., stages, tasks) accuracies. The first task trains on every group, so no average counts
    that task. Nor does any average count the tasks in `left_out`.
    """
    later_tasks = [task for task in tasks[1:] if task not in left_out]
    tasks_by_prefix = {"": later_tasks}
    if set(six_tasks) <= set(later_tasks):
        tasks_by_prefix["six_task_"] = list(six_tasks)
    metrics: dict[str, Floats] = {}
    for prefix, averaged_tasks in tasks_by_prefix.items():
        columns = [tasks.index(task) for task in averaged_tasks]
        metrics |= _averages(novel, columns, prefix + "novel_{}")
        metrics |= _averages(seen, columns, prefix + "seen_{}")
    return metrics


def _averages(matrix: Floats, columns: list[int], name: str) -> dict[str, Floats]:
    """Return the final accuracy over `columns` and, in a sequence, their forgetting, which leaves out the last task.

    `name` is a template for the two metrics' names.
    """
    averages: dict[str, Floats] = {}
    if columns:
        averages[name.format("accuracy")] = matrix[..., -1, columns].mean(axis=-1)
    earlier_columns = [column for column in columns if column < matrix.shape[-2] - 1]
    if earlier_columns:
        averages[name.format("forgetting")] = forgetting_by_task(matrix)[..., earlier_columns].mean(axis=-1)
    return averages
