"""The continual metrics, as functions of the accuracy matrix.

`matrix[..., k, j]` is the accuracy on the j-th task after training on the k-th. A cell that was not evaluated is
NaN, and so is every metric that needs it. Leading axes are for bootstrap samples. `tasks` are the columns to average.
"""

from collections.abc import Collection

import numpy as np

from benchmark_builder.scoring.statistics.bootstrap import Floats

Columns = list[int] | slice
_ALL = slice(None)


def average_accuracy(matrix: Floats, tasks: Columns = _ALL) -> Floats:
    return matrix[..., -1, tasks].mean(axis=-1)


def backward_transfer(matrix: Floats, tasks: Columns = _ALL) -> Floats:
    return (matrix[..., -1, :] - matrix.diagonal(axis1=-2, axis2=-1))[..., :-1][..., tasks].mean(axis=-1)


def forgetting(matrix: Floats, tasks: Columns = _ALL) -> Floats:
    return forgetting_by_task(matrix)[..., tasks].mean(axis=-1)


def forgetting_by_task(matrix: Floats) -> Floats:
    """The paper's formula, for each task but the last: its best accuracy before the last stage, minus its final one."""
    return _best_so_far(matrix) - matrix[..., -1, :-1]


def forgetting_as_published(matrix: Floats, tasks: Columns = _ALL) -> Floats:
    """What the authors' script computes: one best accuracy for all tasks, from every cell that was evaluated."""
    evaluated = np.fmax.reduce(matrix[..., :-1, :-1], axis=(-2, -1))
    best = np.maximum(evaluated, _best_so_far(matrix)[..., tasks].max(axis=-1))
    return best - matrix[..., -1, :-1][..., tasks].mean(axis=-1)


def learning_accuracy(matrix: Floats, tasks: Columns = _ALL) -> Floats:
    return matrix.diagonal(axis1=-2, axis2=-1)[..., tasks].mean(axis=-1)


def average_incremental_accuracy(matrix: Floats, tasks: list[int]) -> Floats:
    """The mean over the stages of the average accuracy on the tasks so far."""
    seen = ((stage, [task for task in tasks if task <= stage]) for stage in range(tasks[0], matrix.shape[-2]))
    return np.mean([matrix[..., stage, its].mean(axis=-1) for stage, its in seen], axis=0)


def forward_transfer(matrix: Floats, untrained: Floats, tasks: list[int]) -> Floats:
    """A task's accuracy just before its own stage, minus that of the `untrained` model. `tasks` lack the first."""
    return (matrix[..., [task - 1 for task in tasks], tasks] - untrained[..., tasks]).mean(axis=-1)


def continual_metrics(
    matrix: Floats, left_out: Collection[int] = (), untrained: Floats | None = None
) -> dict[str, Floats]:
    """Every metric by name, averaged over the tasks whose columns are not `left_out`.

    `untrained[..., j]` is the accuracy on the j-th task before any training.
    """
    if not (tasks := [task for task in range(matrix.shape[-1]) if task not in left_out]):
        return {}
    metrics = {"average_accuracy": average_accuracy(matrix, tasks)}
    if earlier := [task for task in tasks if task < matrix.shape[-1] - 1]:
        changes = (forgetting, forgetting_as_published, backward_transfer)
        metrics |= {metric.__name__: metric(matrix, earlier) for metric in changes}
    metrics["learning_accuracy"] = learning_accuracy(matrix, tasks)
    metrics["average_incremental_accuracy"] = average_incremental_accuracy(matrix, tasks)
    if untrained is not None and (later := [task for task in tasks if task > 0]):
        metrics["forward_transfer"] = forward_transfer(matrix, untrained, later)
    return metrics


def _best_so_far(matrix: Floats) -> Floats:
    """For each task but the last, its best accuracy from its own stage to the last but one."""
    earlier = matrix[..., :-1, :-1]
    return np.where(np.tri(earlier.shape[-1], dtype=bool), earlier, -np.inf).max(axis=-2)
