"""Finds the question that a prediction's id means, and the manifest and split that hold it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.errors import CvbError, a_few, counted, unknown
from benchmark_builder.folders import MANIFESTS
from benchmark_builder.manifest.reading import Manifest, list_manifests
from benchmark_builder.manifest.schema import SPLITS
from benchmark_builder.scoring.predictions import Predictions
from benchmark_builder.tables import cells


@dataclass(frozen=True)
class References:
    """The `ids` and `tasks` of one split's rows. `rows_of` maps each accepted spelling of an id to its rows."""

    manifest: Manifest
    split: str
    ids: list[str]
    tasks: list[str]
    rows_of: dict[str, list[int]]

    @classmethod
    def of(cls, manifest: Manifest, split: str) -> "References":
        ids, tasks = (column.to_pylist() for column in manifest._arrow(split, ["question_id", "task"]).columns)
        rows_of: dict[str, list[int]] = {}
        for row, question in enumerate(ids):
            rows_of.setdefault(question, []).append(row)
            if manifest.origin in ("rebuilt", "sample"):  # other tools write the upstream id, without our prefix
                rows_of.setdefault(question.partition(":")[2], []).append(row)
        for question, rows in list(rows_of.items()):
            if len(rows) > 1:  # as exported for tools that pass on nothing but an id
                rows_of |= {f"{tasks[row]}/{question}": [row] for row in rows}
        return cls(manifest, split, ids, tasks, rows_of)

    def images(self) -> NDArray[np.intp]:
        """A number for the image of each row. A question without an `image_id` gets a number of its own."""
        images = self.manifest.table(self.split, columns=["image_id"])["image_id"]
        numbers, named = images.factorize(sort=True)
        return np.where(numbers >= 0, numbers, len(named) + np.cumsum(numbers < 0) - 1)

    def rows(self, files: Sequence[Predictions]) -> list[list[int]]:
        """For each file, the row of each prediction."""
        meanings = [list(map(self.rows_of.get, file.ids)) for file in files]
        if any(None in found for found in meanings):
            absent = {question: None for file in files for question in file.ids if question not in self.rows_of}
            file = next(file for file in files if not absent.keys().isdisjoint(file.ids))
            raise CvbError(
                f"{file.table.place(file.ids.index(next(iter(absent))))}: {counted(len(absent), 'unknown id')}, "
                f"not in the {self.split} split of {self.manifest.name}: {a_few(absent)}.{self._hint(absent)}"
            )
        return [
            [rows[0] if rows and len(rows) == 1 else self._by_task(file, at) for at, rows in enumerate(found)]
            for file, found in zip(files, meanings, strict=True)
        ]

    def _by_task(self, file: Predictions, at: int) -> int:
        """The row of prediction `at`, whose id fits several rows, chosen by the prediction's `task`."""
        rows = self.rows_of[question := file.ids[at]]
        given: Any = file.table.cells["task"][at] if "task" in file.table else None
        try:
            tasks = self.manifest.order(name) if (name := cells.label(given)) else []
        except (CvbError, ValueError) as error:
            raise CvbError(f"{file.table.place(at)}: {error}") from None
        rows = [row for row in rows if [self.tasks[row]] == tasks]
        if len(rows) != 1:
            meanings = " or ".join(f"{self.ids[row]} in {self.tasks[row]}" for row in self.rows_of[question])
            raise CvbError(f"{file.table.place(at)}: the id {question} can be {meanings}. Give its `task` too.")
        return rows[0]

    def _hint(self, absent: Collection[str]) -> str:
        unpadded = {question.lstrip("0") for question in self.rows_of if question.startswith("0")}
        if not unpadded.isdisjoint(absent):
            return " They seem to have lost their leading zeros: store ids as text, not as numbers."
        if any("E+" in question.upper() for question in absent):
            return " A spreadsheet seems to have rounded them: store ids as text, not as numbers."
        return f" Its ids look like {self.ids[0]}." if self.ids else ""


def find_references(
    files: Sequence[Predictions], manifest: Manifest | None, split: str | None, likely: Sequence[Manifest] = ()
) -> References:
    """The split that holds the most of the predictions' ids, with test winning a tie.

    Without a `manifest`, exactly one must hold all the ids: among `likely`, or else under `manifests/`.
    """
    ids = {question for file in files for question in file.ids}
    if split is not None and split not in SPLITS:
        raise unknown("split", split, SPLITS)
    if manifest is not None:
        return _best_split(ids, manifest, split)[1]

    for candidates in (likely, list_manifests()):
        found = [_best_split(ids, candidate, split) for candidate in candidates]
        if whole := [references for held, references in found if held == len(ids)]:
            break
    if len(whole) == 1:
        return whole[0]
    if whole:
        paths = ", ".join(str(references.manifest.path) for references in whole)
        raise CvbError(f"Several manifests hold these ids: {paths}. Choose one with --manifest.")
    tried = "; ".join(f"{references.manifest.path} has {held:,}" for held, references in found) or "there are none"
    raise CvbError(
        f"No manifest under {MANIFESTS}/ holds all {counted(len(ids), 'id')} ({tried}). "
        "Name one with --manifest, or make one with `cvb build` or `cvb import`."
    )


def _best_split(ids: Collection[str], manifest: Manifest, split: str | None) -> tuple[int, References]:
    tried = []
    for name in [split] if split else reversed(SPLITS):
        references = References.of(manifest, name)
        tried.append((sum(question in references.rows_of for question in ids), references))
        if tried[-1][0] == len(ids):
            break
    return max(tried, key=lambda one: one[0])
