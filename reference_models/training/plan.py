"""The plan that the training loop follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Plan:
    """A plan says how `fit` trains: for how long, on which batches, and with which schedule."""

    updates: int
    batch_size: int  # samples per update, over all micro-batches and processes
    seed: int
    clip: float | None = None  # the gradient's largest norm
    lr_factor: Callable[[int], float] = lambda update: 1.0  # on each parameter group's learning rate
    set_lr: Callable[[int], None] | None = None  # sets an update's learning rates itself, as a torch scheduler's `step`
    accumulation: int = 1  # micro-batches per update and process
    mixed_precision: bool = True
    batch: Callable[[int], list[int]] | None = None  # an update's sample indices, if not from shuffled epochs
    distributed: bool = False  # whether all processes take part
    prefetch: int = 4  # micro-batches that wait on the GPU
    # From a batch and its number of samples to how many terms its loss is the mean of. By default, its samples.
    loss_terms: Callable[[Any, int], Tensor | int] | None = None
