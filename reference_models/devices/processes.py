"""The processes of one run. There is one, unless `accelerate launch` has started one for each GPU."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor

from reference_models.devices import gpu

_PATIENCE = timedelta(days=1)  # the others wait while the first process extracts features or trains a generator


@cache
def _group() -> Any:
    """Return `accelerate`'s state of the processes, or None if there is only one process."""
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return None
    from accelerate import PartialState

    state = PartialState(cpu=not gpu.is_available(), timeout=_PATIENCE)
    if not state.is_main_process:
        logging.getLogger("benchmark_builder").setLevel(logging.ERROR)
    return state


def count() -> int:
    """Return the number of processes in the run."""
    return _group().num_processes if _group() else 1


def rank() -> int:
    """Return this process's number, from 0. Only the first process writes the run's files."""
    return _group().process_index if _group() else 0


def local_rank() -> int | None:
    """Return the number of this process's GPU, or None if there is only one process."""
    return _group().local_process_index if _group() else None


def wait() -> None:
    """Return once every process has come this far."""
    if _group():
        _group().wait_for_everyone()


@contextmanager
def main_first() -> Iterator[None]:
    """Let the first process run the block before the others, so that they find the files that it has written."""
    if rank() != 0:
        wait()
    yield
    if rank() == 0:
        wait()
    wait()


def value_of_first(value: int) -> int:
    """Return, in every process, the value that the first process has given."""
    if not _group():
        return value
    from accelerate.utils import broadcast_object_list

    return broadcast_object_list([value])[0]


def sum_in_place(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the processes, in one exchange."""
    from accelerate.utils import reduce

    total = reduce(torch.cat([tensor.flatten().float() for tensor in tensors]), "sum")
    sizes = [tensor.numel() for tensor in tensors]
    for tensor, part in zip(tensors, total.split(sizes), strict=True):
        tensor.copy_(part.view_as(tensor))
