"""Joins predictions to the rows of a split."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.scoring.reading.cleaning import clean, marked_up
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.outputs import outputs
from benchmark_builder.scoring.reading.predictions import Predictions
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.rules.answer_key import Integers
from benchmark_builder.tables import cells
from benchmark_builder.tables.coded import Coded

_UNKNOWN, _AMBIGUOUS = -1, -2  # in place of a row


@dataclass(frozen=True)
class Matched:
    """The predictions to score. The arrays, `raw` and `texts` have an entry for each, through all the files."""

    files: list[Predictions]
    rows: Integers  # in the split
    raw: Coded[str]  # the outputs before --clean
    texts: Coded[str]  # with distinct values
    is_missing: NDArray[np.bool_]  # true where the output is null, or says that a call failed. Its text is "".
    notes: list[str]

    def place(self, at: int) -> str:
        """The file and line of prediction number `at`, counted over all files."""
        for file in self.files:
            if at < len(file.table):
                break
            at -= len(file.table)
        return file.table.place(at)

    def why_missing(self) -> str:
        """For the error on missing predictions: a sentence on those that have a row but no output, if there are any."""
        if not self.is_missing.any():
            return ""
        place = self.place(int(self.is_missing.argmax()))
        return f" An output that is null, or the message of a failed call, is missing too: see {place}."


def match(files: Sequence[Predictions], references: References, options: Options) -> Matched:
    """Each prediction's row and output. An unknown id is an error, or with `ignore_unknown` dropped and counted."""
    found = [_rows(file, references) for file in files]
    unknown = [np.flatnonzero(rows == _UNKNOWN).tolist() for rows in found]
    absent = [(file, at) for file, places in zip(files, unknown, strict=True) for at in places]
    ids, split = {file.ids[at]: None for file, at in absent}, f"{references.split} split of {references.manifest.name}"
    if absent and (not options.ignore_unknown or len(absent) == sum(map(len, found))):
        file, at = absent[0]
        remedy = " To score the others, pass --ignore-unknown." * (len(absent) < sum(map(len, found)))
        raise CvbError(
            f"{file.table.place(at)}: {counted(len(ids), 'unknown id')}, not in the {split}: {a_few(ids)}."
            f"{_hint(ids, references)}{remedy}"
        )
    ignored = f"{counted(len(absent), 'prediction')} ignored, for ids not in the {split}.{_damage(ids, references)}"
    kept, parts = [], []
    for file, rows in zip(files, found, strict=True):
        if len(known := np.flatnonzero(rows != _UNKNOWN)) < len(rows):
            file = replace(file, table=file.table.take(known.tolist()))
        kept.append(file)
        parts += [outputs(file, references.kind, rows[known], references.truths)] if len(known) else []
    written = Coded.joined(parts)
    is_missing = written.map(lambda text: text is None).integers().astype(bool)
    raw = Coded.joined([written.map(lambda text: text or "")])
    rows = np.concatenate(found)
    texts = Coded.joined([raw.map(clean)]) if options.clean else raw
    matched = Matched(kept, rows[rows != _UNKNOWN], raw, texts, is_missing, [ignored] if absent else [])
    if options.clean is None:
        _refuse_markup(matched, references)
    return matched


def _refuse_markup(predictions: Matched, references: References) -> None:
    """Refuse outputs with reasoning, answer tags or special tokens, unless they equal a reference as they are."""
    raw = predictions.raw
    if marked := [at for at in marked_up(raw) if raw[at].strip() not in references.truths[predictions.rows[at]]]:
        raise CvbError(
            f"{predictions.place(marked[0])}: {counted(len(marked), references.kind)} with reasoning, tags or special "
            f"tokens, such as {raw[marked[0]][-60:]!r}. Pass --clean to score the {references.kind} without them, "
            "or --no-clean to score each output as it is written."
        )


def _rows(file: Predictions, references: References) -> Integers:
    """The row of each prediction, or `_UNKNOWN`."""
    meanings = references.meanings(file)
    if file.task is not None:
        task = _task(file.task, references, str(file.table.path))
        meanings = meanings.map(lambda rows: [row for row in rows or () if references.tasks[row] == task])
    rows = meanings.map(lambda rows: _UNKNOWN if not rows else rows[0] if len(rows) == 1 else _AMBIGUOUS).integers()
    for at in np.flatnonzero(rows == _AMBIGUOUS).tolist():
        rows[at] = _by_task(file, at, meanings[at], references)
    return rows


def _by_task(file: Predictions, at: int, rows: list[int], references: References) -> int:
    """Of the `rows` that the id of prediction `at` fits, the one in the prediction's `task`."""
    place, given = file.table.place(at), file.table.cells["task"][at] if "task" in file.table else None
    task = _task(given, references, place)
    if len(fitting := [row for row in rows if references.tasks[row] == task]) == 1:
        return fitting[0]
    meanings = a_few([f"{references.ids[row]} in {references.tasks[row]}" for row in rows]).replace(", ", " or ")
    if Counter(references.tasks[row] for row in rows).most_common(1)[0][1] > 1 and "question_id" not in file.table:
        raise CvbError(f"{place}: the image {file.ids[at]} has several questions: {meanings}. Give a question_id.")
    raise CvbError(f"{place}: the id {file.ids[at]} can be {meanings}. Give its `task` too, or use --pattern.")


def _task(given: Any, references: References, place: str) -> str | None:
    try:
        tasks = references.manifest.order(name) if (name := cells.label(given)) else []
    except (CvbError, ValueError) as error:
        raise CvbError(f"{place}: {error}") from None
    return tasks[0] if len(tasks) == 1 else None


def _hint(absent: Collection[str], references: References) -> str:
    return _damage(absent, references) or (f" Its ids look like {references.ids[0]}." if references.ids else "")


def _damage(absent: Collection[str], references: References) -> str:
    """What a spreadsheet or a number type seems to have done to the unknown ids, if anything."""
    if absent and not {one.lstrip("0") for one in references.rows_of if one.startswith("0")}.isdisjoint(absent):
        return " They seem to have lost their leading zeros: store ids as text, not as numbers."
    if any("E+" in one.upper() for one in absent):
        return " A spreadsheet seems to have rounded them: store ids as text, not as numbers."
    return ""
