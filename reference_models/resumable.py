"""Long work on many items, which is shared among the processes and survives an interruption."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from benchmark_builder import progress
from reference_models import processes
from reference_models.json_files import read_lines, write_lines

T = TypeVar("T")


def resumable_map(
    work: Callable[[T], list[Any]], items: Sequence[T], files: Sequence[Path], label: str, unit: str
) -> list[list[Any]]:
    """`work`'s result for each item. It is kept in that item's file as JSON Lines, and the caller deletes those."""
    own = list(zip(items, files, strict=True))[processes.rank() :: processes.count()]
    for item, file in progress(label, unit, own, disable=bool(processes.rank())):
        if not file.exists():
            write_lines(file, work(item))
    processes.wait()
    results = list(map(read_lines, files))
    processes.wait()
    return results
