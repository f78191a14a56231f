"""Reads predictions in every format that cvb knows."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmark_builder.errors import CvbError
from benchmark_builder.folders import PathLike
from benchmark_builder.tables import Columns, Table, cells, read_table
from benchmark_builder.tables.json_rows import from_records

# The formats differ only in their container, which `read_table` knows, and in the key that holds the answer.
_ANSWER_KEYS = {"answer": "cvb, the VQA challenge and MMF", "prediction": "GQA submissions", "text": "LLaVA"}
_COLUMNS = Columns(
    {"question_id": ["qid"], "task": [], "trained_on": [], **{key: [] for key in _ANSWER_KEYS}},
    required=[["question_id"], list(_ANSWER_KEYS)],
)

Given = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Predictions:
    """One file."""

    table: Table

    @cached_property
    def ids(self) -> list[str]:
        return self.table.column("question_id", cells.identifier)

    @cached_property
    def answers(self) -> list[str]:
        keys = [key for key in _ANSWER_KEYS if key in self.table]
        if len(keys) > 1:  # one of them is likely the reference, and would score 100
            raise CvbError(f"{self.table.path} has both {keys[0]} and {keys[1]}. Keep only the model's output.")
        return [text.replace("|||", " ") for text in self.table.column(keys[0], cells.text)]


def read_predictions(given: Given) -> list[Predictions]:
    items: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not items:
        raise CvbError("There are no predictions.")
    if not isinstance(given, Mapping) and all(isinstance(item, str | os.PathLike) for item in items):
        return [Predictions(read_table(Path(item).expanduser(), _COLUMNS)) for item in items]
    if all(isinstance(item, Mapping) for item in items):
        records = list(map(dict, items))
        return [Predictions(from_records(Path("predictions"), records, range(len(records)), "record", _COLUMNS))]
    raise TypeError("predictions must be a path, a list of paths, or a list of records such as {'question_id': ...}")
