"""Joins predictions to the rows of a split."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.scoring.cleaning import clean
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.outputs import outputs
from benchmark_builder.scoring.predictions import Predictions
from benchmark_builder.scoring.references import References
from benchmark_builder.tables import cells


@dataclass(frozen=True)
class Matched:
    """The predictions to score. `rows` and `texts` have a list for each file, with an entry for each prediction."""

    files: list[Predictions]
    rows: list[list[int]]  # in the split
    texts: list[list[str]]
    notes: list[str]


def match(files: Sequence[Predictions], references: References, options: Options) -> Matched:
    """Each prediction's row and output. An unknown id is an error, or with `ignore_unknown` dropped and counted."""
    found = [_rows(file, references) for file in files]
    absent = [(file, at) for file, rows in zip(files, found, strict=True) for at, row in enumerate(rows) if row is None]
    ids, split = {file.ids[at]: None for file, at in absent}, f"{references.split} split of {references.manifest.name}"
    if absent and (not options.ignore_unknown or len(absent) == sum(map(len, found))):
        file, at = absent[0]
        remedy = " To score the others, pass --ignore-unknown." * (len(absent) < sum(map(len, found)))
        raise CvbError(
            f"{file.table.place(at)}: {counted(len(ids), 'unknown id')}, not in the {split}: {a_few(ids)}."
            f"{_hint(ids, references)}{remedy}"
        )
    ignored = f"{counted(len(absent), 'prediction')} ignored, for ids not in the {split}.{_damage(ids, references)}"
    matched, kind = Matched([], [], [], [ignored] * bool(absent)), references.kind
    for file, rows in zip(files, found, strict=True):
        known = [row for row in rows if row is not None]
        if len(known) < len(rows):
            file = replace(file, table=file.table.take([at for at, row in enumerate(rows) if row is not None]))
        texts = outputs(file, kind, list(map(references.truths.__getitem__, known))) if known else []
        matched.files.append(file)
        matched.rows.append(known)
        matched.texts.append(list(map(clean, texts)) if options.clean else texts)
    return matched


def _rows(file: Predictions, references: References) -> list[int | None]:
    """The row of each prediction, or None."""
    meanings = references.meanings(file)
    if file.task is not None:
        task = _task(file.task, references, str(file.table.path))
        meanings = [[row for row in rows or () if references.tasks[row] == task] for rows in meanings]
    return [
        None if not rows else rows[0] if len(rows) == 1 else _by_task(file, at, rows, references)
        for at, rows in enumerate(meanings)
    ]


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
