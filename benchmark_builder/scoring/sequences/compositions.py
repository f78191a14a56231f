"""VQACL's own metrics: the paper's six-task averages, and the novel-composition test."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.scoring.reading.predictions import Predictions, declared
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.sequences.continual import forgetting_by_task
from benchmark_builder.scoring.statistics.bootstrap import Floats


def find_novel_group(files: Sequence[Predictions], references: References, given: str | None) -> str | None:
    """The group that training left out, as the manifest spells it: `given`, or the one that the predictions name."""
    named = (declared(files, "novel_group") | {(given or "").strip().casefold()}) - {""}
    if not named:
        return None
    if len(named) > 1:
        raise CvbError(
            f"One score takes one novel group, and these name {' and '.join(sorted(map(str.upper, named)))}."
        )
    manifest, [name] = references.manifest, named
    if "group" not in manifest.columns(references.split):
        raise CvbError(f"A novel group needs a manifest with groups, as VQACL's, and {manifest.name} has none.")
    groups = sorted(manifest.table(references.split, columns=["group"])["group"].dropna().unique())
    for group in groups:
        if group.casefold() == name:
            return group
    raise unknown("group", name.upper(), groups)


def rows_in_group(references: References, group: str) -> NDArray[np.bool_]:
    return (references.manifest.table(references.split, columns=["group"])["group"] == group).to_numpy()


def six_task_metrics(matrix: Floats, tasks: Sequence[str], six_tasks: Sequence[str]) -> dict[str, Floats]:
    """Final accuracy and forgetting over `six_tasks`, from (..., stages, tasks). Empty unless `tasks` has all six."""
    if not six_tasks or not set(six_tasks) <= set(tasks):
        return {}
    return _averages(matrix, list(map(tasks.index, six_tasks)), "six_task_{}")


def composition_metrics(
    novel: Floats, seen: Floats, tasks: Sequence[str], six_tasks: Sequence[str], left_out: Collection[str] = ()
) -> dict[str, Floats]:
    """Final accuracy and forgetting on the `novel` group and on the `seen` ones, from (..., stages, tasks) accuracies.

    The first task trains on every group, so no average counts it. Nor does any count the tasks in `left_out`.
    """
    later = [task for task in tasks[1:] if task not in left_out]
    averaged = {"": later} | ({"six_task_": list(six_tasks)} if set(six_tasks) <= set(later) else {})
    return {
        name: value
        for prefix, chosen in averaged.items()
        for part, matrix in (("novel", novel), ("seen", seen))
        for name, value in _averages(matrix, list(map(tasks.index, chosen)), f"{prefix}{part}_{{}}").items()
    }


def _averages(matrix: Floats, columns: list[int], name: str) -> dict[str, Floats]:
    """The final accuracy over `columns` and, in a sequence, their forgetting, which does not count the last task."""
    averages = {name.format("accuracy"): matrix[..., -1, columns].mean(axis=-1)} if columns else {}
    if earlier := [column for column in columns if column < matrix.shape[-2] - 1]:
        averages[name.format("forgetting")] = forgetting_by_task(matrix)[..., earlier].mean(axis=-1)
    return averages
