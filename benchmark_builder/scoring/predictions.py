"""Reads predictions in every format that cvb knows."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmark_builder.errors import CvbError, counted
from benchmark_builder.folders import PathLike
from benchmark_builder.tables import Columns, Table, cells, read_table
from benchmark_builder.tables.json_rows import from_records

# The formats differ only in their container, which `read_table` knows, and in the key that holds the model's output.
_OTHER_TOOLS = {"prediction": "GQA submissions", "text": "LLaVA"}
_OUTPUTS = ["answer", "question", *_OTHER_TOOLS]
LMMS_EVAL_KEY = "cvb_accuracy"  # its logs keep an id only inside a metric's value, so the exported task puts it there
_KEYS = ("task", "trained_on", "episode", "subset", "selection", "novel_group", "shuffled_images", *_OUTPUTS)
_COLUMNS = Columns(
    {"question_id": ["qid"], **{key: [] for key in _KEYS}},
    required=[["question_id"], _OUTPUTS],
    wrapper=LMMS_EVAL_KEY,
)

PREDICTIONS_FILE = "predictions.jsonl"  # in a run's folder

PredictionsInput = PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Predictions:
    """The rows of one predictions file, or of one list of records."""

    table: Table

    @cached_property
    def ids(self) -> list[str]:
        return self.table.column("question_id", cells.identifier)

    def texts(self, kind: str) -> list[str]:
        """The model's output. `kind` is "answer" or "question"."""
        keys = [key for key in (kind, *_OTHER_TOOLS) if key in self.table]
        if len(keys) > 1:  # one of them is likely the reference, and would score 100
            raise CvbError(f"{self.table.path} has both {keys[0]} and {keys[1]}. Keep only the model's output.")
        if not keys or keys[0] in self.table.first_without:
            raise CvbError(f"{self.table.place(self.table.first_without[keys[0]] if keys else 0)}: there is no {kind}.")
        return [text.replace("|||", " ") for text in self.table.column(keys[0], cells.text)]

    def declares(self, key: str) -> str:
        """The distinct values of a protocol column such as `subset`, in lower case and joined by "+"."""
        return "+".join(
            sorted({cells.keyword(cell) for cell in set(map(str, self.table.cells.get(key, ())))} - {"none", ""})
        )


def image_control(files: Iterable[Predictions]) -> str | None:
    """For a signature: "shuffled" if any prediction was made from another question's image."""
    values = {value for file in files for value in file.declares("shuffled_images").split("+")}
    return "shuffled" if values - {"", "false", "no", "0", "0.0", "nan"} else None


def declare_subset(files: Iterable[Predictions]) -> bool:
    """Whether every file has `"subset": true`, which stands for `--subset`."""
    return all(file.declares("subset") == "true" for file in files)


def suspicious_output_notes(texts: Collection[str], kind: str) -> list[str]:
    """Warnings that count the empty `texts` and those that open with `<think>`. `kind` is "answer" or "question"."""
    thinking = sum(text.lstrip()[:6].lower() == "<think" for text in texts)
    empty = sum(not text.strip() for text in texts)
    notes = {
        f"{counted(thinking, kind)} with a <think> block, scored as written. Strip the reasoning first.": thinking,
        f"{counted(empty, f'empty {kind}')}.": empty,
    }
    return [note for note, count in notes.items() if count]


def read_predictions(given: PredictionsInput) -> list[Predictions]:
    """Read a path, a list of paths or a list of records. A folder stands for its `predictions.jsonl`."""
    items: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not items:
        raise CvbError("There are no predictions.")
    if not isinstance(given, Mapping) and all(isinstance(item, str | os.PathLike) for item in items):
        paths = (Path(item).expanduser() for item in items)
        return [Predictions(read_table(path / PREDICTIONS_FILE if path.is_dir() else path, _COLUMNS)) for path in paths]
    if all(isinstance(item, Mapping) for item in items):
        records = list(map(dict, items))
        return [Predictions(from_records(Path("predictions"), records, range(len(records)), "record", _COLUMNS))]
    raise TypeError("predictions must be a path, a list of paths, or a list of records such as {'question_id': ...}")
