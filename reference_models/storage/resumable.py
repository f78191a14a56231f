"""Long work on many items, which is shared among the processes and survives an interruption."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from benchmark_builder import progress
from reference_models.devices import processes
from reference_models.storage.json_files import read_lines, write_lines

T = TypeVar("T")


def resumable_map(
    work: Callable[[T], list[list[Any]]], items: Sequence[T], files: Sequence[Sequence[Path]], label: str, unit: str
) -> list[list[Any]]:
    """The lines of all the `files`, in order. The caller deletes the files.

    Each item has some of them, and `work` gives the JSON Lines of each. It is called only if one of those is missing.
    """
    own = list(zip(items, files, strict=True))[processes.rank() :: processes.count()]
    for item, its_files in progress(label, unit, own, disable=bool(processes.rank())):
        if not all(file.exists() for file in its_files):
            for file, lines in zip(its_files, work(item), strict=True):
                write_lines(file, lines)
    processes.wait()
    results = [read_lines(file) for its_files in files for file in its_files]
    processes.wait()
    return results
