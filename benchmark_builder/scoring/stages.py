"""Finds each prediction's stage in a task sequence: the last task that the model had been trained on."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from benchmark_builder.errors import CvbError, counted
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.scoring.predictions import Predictions
from benchmark_builder.tables import cells

Trained = tuple[str, ...]


def find_stages(
    files: Sequence[Predictions], manifest: Manifest, order: str | Sequence[str] | None
) -> tuple[list[str] | None, list[list[int]]]:
    """The task order, or None for one evaluation, and for each file each prediction's stage, from 0."""
    asked = None if order is None else manifest.order(order)
    trained = [_trained_on(file, manifest) for file in files]
    if any(map(any, trained)):
        longest = max(chain(*trained), key=len)
        tasks = asked or list(longest)
        for file, stages in zip(files, trained, strict=True):
            _check_prefixes(file, stages, tasks)
        return tasks, [[len(stage) - 1 for stage in stages] for stages in trained]
    if asked is None:
        return None, [[0] * len(file.ids) for file in files]
    if len(files) != len(asked):
        raise CvbError(
            f"--order names {counted(len(asked), 'task')}, but {counted(len(files), 'file')} came. "
            "Give one file per stage, or put `trained_on` in each prediction."
        )
    return asked, [[stage] * len(file.ids) for stage, file in enumerate(files)]


def _trained_on(file: Predictions, manifest: Manifest) -> list[Trained]:
    """Each prediction's `trained_on` as task names, or () if it has none."""

    @cache
    def parse(given: str | Trained) -> Trained:
        try:
            return tuple(manifest.order(given)) if given else ()
        except CvbError as error:
            raise ValueError(f"cannot be read: {str(error).rstrip('.')}") from None

    def convert(cell: Any) -> Trained:
        return parse(tuple(map(cells.label, cell)) if isinstance(cell, list | tuple) else cells.label(cell))

    return file.table.column("trained_on", convert)


def _check_prefixes(file: Predictions, stages: list[Trained], order: list[str]) -> None:
    """Refuse a `trained_on` that is absent, or is not a prefix of `order`."""
    for stage in dict.fromkeys(stages):
        place = file.table.place(stages.index(stage))
        if not stage:
            raise CvbError(f"{place}: there is no trained_on, though other predictions have it.")
        if list(stage) != order[: len(stage)]:
            raise CvbError(
                f"{place}: trained_on is {', '.join(stage)}, but the order is {', '.join(order)}. "
                "It must list every task trained so far, and one score takes one order."
            )
