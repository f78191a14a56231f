"""Arranges VQA predictions by stage and question, and gives each its accuracy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.rules.answer_key import Integers
from benchmark_builder.scoring.sequences.stages import UNTRAINED, find_stages
from benchmark_builder.scoring.statistics.bootstrap import Floats


@dataclass(frozen=True)
class Answers:
    """The arrays of two axes are (stages, questions). A single evaluation has one stage.

    If the model was tested before training, that is one more row, and the last: `UNTRAINED` indexes it.
    """

    order: list[str] | None
    tasks: list[str]  # those in `order` come first
    rows: Integers  # in the split, of the questions that are scored, ascending
    task_of: Integers  # per question, an index into `tasks`
    positions: Integers  # of the prediction among all that were given, or -1
    codes: Integers  # an index into `texts`, or -1
    texts: list[str]
    scores: Floats  # from 0 to 100; NaN where a stage was not tested on a task
    variant: str

    @property
    def stages(self) -> int:
        return len(self.order) if self.order else 1

    @property
    def has_untrained(self) -> bool:
        return len(self.scores) > self.stages

    @property
    def missing(self) -> np.ndarray:
        """True where there is no prediction, but should be. Those score 0."""
        return (self.codes < 0) & ~np.isnan(self.scores)

    @property
    def measured_rows(self) -> Integers:
        """The `rows` that the metrics cover. In a sequence, those are of the tasks in its order."""
        return self.rows[self.task_of < len(self.order or self.tasks)]

    @property
    def counts(self) -> Integers:
        """Each task's number of questions."""
        return np.bincount(self.task_of, minlength=len(self.tasks))


def arrange(predictions: Matched, references: References, options: Options) -> Answers:
    """A missing prediction is an error, unless the options allow it or its whole task is missing from that stage."""
    manifest = references.manifest
    variant = options.accuracy or manifest._metadata.scoring.accuracy
    order, stages = find_stages(predictions.files, manifest, options.order, options.first_stage)
    present = set(references.tasks)
    tasks = list(dict.fromkeys([*(order or []), *(task for task in manifest.tasks if task in present)]))
    codes, texts = predictions.texts.codes, predictions.texts.values
    rows = references.rows_in(options.tasks)
    positions, has_row = _positions(predictions, stages, codes, len(order or [0]), rows, references)
    if options.subset:
        asked = has_row.any(axis=0)
        rows, positions, has_row = rows[asked], positions[:, asked], has_row[:, asked]
    found, codes = positions >= 0, np.where(positions >= 0, codes[positions], -1)
    task_of = pd.Index(tasks).get_indexer(references.tasks)[rows]
    tested = np.array([np.bincount(task_of, stage, len(tasks))[task_of] > 0 for stage in has_row]) | (order is None)
    scores = np.where(tested, 0, np.nan)
    scores[found] = 100 * references.key(variant).accuracies(rows[found.nonzero()[1]], codes[found], texts)
    answers = Answers(order, tasks, rows, task_of, positions, codes, texts, scores, variant)
    if not options.allow_missing:
        _refuse_missing(answers, predictions, references, options.subset)
    return answers


def _positions(
    predictions: Matched, stages: Integers, codes: Integers, count: int, wanted: Integers, references: References
) -> tuple[Integers, NDArray[np.bool_]]:
    """Two arrays of (stages, `wanted` rows): which prediction answers each, and whether the files have a row for it.

    Such a row may lack its output. Two different answers in one place are an error.
    """
    rows = predictions.rows
    if not len(kept := np.flatnonzero(np.isin(rows, wanted))):
        raise CvbError("There are no predictions for the tasks of --tasks.")
    positions = np.full((count + bool((stages[kept] == UNTRAINED).any()), len(references.ids)), len(rows))
    has_row = np.zeros(positions.shape, bool)
    has_row[stages[kept], rows[kept]] = True
    kept = kept[~predictions.is_missing[kept]]
    np.minimum.at(positions, (stages[kept], rows[kept]), kept)
    if len(conflicts := kept[codes[positions[stages[kept], rows[kept]]] != codes[kept]]):
        ids = dict.fromkeys(references.ids[row] for row in rows[conflicts])
        raise CvbError(
            f"{predictions.place(conflicts[0])}: {counted(len(ids), 'question')} with conflicting predictions: "
            f"{a_few(ids)}. If they come from different stages, give `trained_on`, or give --order and name the "
            "files in that order."
        )
    return np.where(positions < len(rows), positions, -1)[:, wanted], has_row[:, wanted]


def _refuse_missing(answers: Answers, predictions: Matched, references: References, subset: bool) -> None:
    stages, columns = answers.missing.nonzero()
    if not len(stages):
        return
    rows, cell = answers.rows[columns], ""
    if answers.order:
        when = f"after {answers.order[stages[0]]}" if stages[0] < answers.stages else "with an empty trained_on"
        cell = f", first in {references.tasks[rows[0]]} {when}"
    ids = [references.ids[row] for row in rows]
    hint = (
        ". With --subset, every stage that answers a task must answer the same questions of it."
        if subset
        else ", or --subset to score only the questions that have a prediction, or --tasks for some tasks."
    )
    if why := predictions.why_missing():
        hint = f".{why}"
    raise CvbError(
        f"{counted(len(ids), 'prediction')} missing from the {references.split} split{cell}: {a_few(ids)}. "
        f"Add them, or pass --allow-missing to score them as wrong{hint}"
    )
