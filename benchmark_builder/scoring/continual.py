"""The continual metrics, as functions of the accuracy matrix.

`matrix[..., k, j]` is the accuracy on the j-th task after training on the k-th. A cell that was not evaluated is
NaN, and so is every metric that needs it. Leading axes are for bootstrap samples.
"""

import numpy as np

from benchmark_builder.scoring.bootstrap import Floats


def average_accuracy(matrix: Floats) -> Floats:
    return matrix[..., -1, :].mean(axis=-1)


def backward_transfer(matrix: Floats) -> Floats:
    return (matrix[..., -1, :] - matrix.diagonal(axis1=-2, axis2=-1))[..., :-1].mean(axis=-1)


def forgetting(matrix: Floats) -> Floats:
    return forgetting_by_task(matrix).mean(axis=-1)


def forgetting_by_task(matrix: Floats) -> Floats:
    """The paper's formula, for each task but the last: its best accuracy from its own stage on, less its last."""
    return _best_so_far(matrix) - matrix[..., -1, :-1]


def forgetting_as_published(matrix: Floats) -> Floats:
    """What the authors' script computes: one best accuracy for all tasks, from every cell that was evaluated."""
    evaluated = np.fmax.reduce(matrix[..., :-1, :-1], axis=(-2, -1))
    return np.maximum(evaluated, _best_so_far(matrix).max(axis=-1)) - matrix[..., -1, :-1].mean(axis=-1)


def continual_metrics(matrix: Floats) -> dict[str, Floats]:
    changes = (forgetting, forgetting_as_published, backward_transfer) if matrix.shape[-1] > 1 else ()
    return {metric.__name__: metric(matrix) for metric in (average_accuracy, *changes)}


def _best_so_far(matrix: Floats) -> Floats:
    earlier = matrix[..., :-1, :-1]
    return np.where(np.tri(earlier.shape[-1], dtype=bool), earlier, -np.inf).max(axis=-2)
