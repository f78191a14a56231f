"""What happens when memory runs out: work goes on in smaller batches, or the user is told which settings to change."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from benchmark_builder import CvbError
from reference_models.devices import gpu
from reference_models.devices.runtime import log

T = TypeVar("T")
R = TypeVar("R")

# CUDA's libraries and the CPU's allocator raise a plain RuntimeError, with one of these in its text.
_SIGNS = re.compile(r"out of memory|_STATUS_ALLOC_FAILED|DefaultCPUAllocator: (can't allocate|not enough) memory")


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or _SIGNS.search(str(error)) is not None


@contextmanager
def explained(activity: str, remedy: str) -> Iterator[None]:
    """Within the block, running out of memory raises a `CvbError` that names the `activity` and gives the `remedy`."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise CvbError(f"Memory ran out while {activity}. {remedy}") from None


@dataclass
class ShrinkingBatches:
    """This class cuts work into batches of `size`. Whenever memory runs out, all later batches are half as large."""

    size: int
    activity: str  # for the warning, such as "answering"

    def map(self, work: Callable[[Sequence[T]], R], items: Sequence[T]) -> Iterator[R]:
        """Yield the result of `work` for each batch of the items, in order.

        A batch that failed is given again in parts, so `work` must change nothing before it has succeeded. If a single
        item does not fit in memory, the error is raised.
        """
        start = 0
        while start < len(items):
            batch = items[start : start + self.size]
            try:
                result = work(batch)
            except RuntimeError as error:
                if len(batch) == 1 or not _is_out_of_memory(error):
                    raise
            else:
                start += len(batch)
                yield result
                del result  # or it would take memory during the next batch
                continue
            gpu.release_memory()  # only here has the error let go of the failed batch's tensors
            self.size = len(batch) // 2
            log.warning(f"Memory ran out while {self.activity}. Going on with {self.size:,} at a time.")
