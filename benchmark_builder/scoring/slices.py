"""`--by`: a score broken down by the values of a manifest's column."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.questions.schema import RENAMED
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.rules.answer_key import Integers
from benchmark_builder.scoring.sequences.continual import continual_metrics
from benchmark_builder.tables.table import plain_name

if TYPE_CHECKING:
    from benchmark_builder.scoring.vqg import Questions

_EMPTY = "(none)"
_OF_A_SEQUENCE = ("average_accuracy", "forgetting")


def by_column(column: str, scored: "Answers | Questions", references: References) -> dict[str, dict[str, Any]]:
    """For each value, its number of `questions` and its metrics. The most frequent value comes first."""
    values, names = pd.factorize(_values(column, references)[scored.rows], sort=True)
    slices = _of_answers(scored, values) if isinstance(scored, Answers) else scored.by_value(values)
    ranked = sorted(zip(names, slices, strict=True), key=lambda pair: -pair[1]["questions"])
    return {name: figures for name, figures in ranked if figures["questions"]}


def _values(column: str, references: References) -> np.ndarray:
    """Each row's value as text. A user's own column goes before one of cvb's that has its name."""
    manifest, known = references.manifest, references.manifest.columns(references.split)
    spellings = {plain_name(name): name for name in known} | {name: name for name in known}
    wanted = (RENAMED + column, column, plain_name(RENAMED + column), plain_name(column))
    if (name := next(filter(None, map(spellings.get, wanted)), None)) is None:
        again = " If the manifest was made without it, build or import it again: its fingerprint will not change."
        raise CvbError(f"--by: {unknown('column', column, known)}{again}")
    values = manifest._arrow(references.split, [name])[name]
    if pa.types.is_nested(values.type):
        raise CvbError(f"--by needs a column with one value for each question, and {name} holds lists.")
    return np.array([value or _EMPTY for value in values.to_pylist()], dtype=object)


def _of_answers(answers: Answers, values: Integers) -> list[dict[str, Any]]:
    """The `accuracy` is over the questions; in a sequence, over those of its tasks after the last stage."""
    stages, tasks = answers.stages, len(answers.order or answers.tasks)
    cells, size = values * len(answers.tasks) + answers.task_of, (values.max() + 1) * len(answers.tasks)
    sums = np.array([np.bincount(cells, stage, size) for stage in (*answers.scores[:stages], None)])
    sums = sums.reshape(stages + 1, -1, len(answers.tasks))[..., :tasks].swapaxes(0, 1)  # (values, stages + 1, tasks)
    slices = []
    for *by_stage, counts in sums:
        tested = ~np.isnan(by_stage[-1])
        with np.errstate(invalid="ignore"):
            figures = {"accuracy": by_stage[-1][tested].sum() / counts[tested].sum()}
            if answers.order:
                metrics = continual_metrics(np.array(by_stage) / counts, np.flatnonzero(counts == 0).tolist())
                figures |= {name: metrics[name] for name in _OF_A_SEQUENCE if name in metrics}
        known = {name: float(value) for name, value in figures.items() if not np.isnan(value)}
        slices.append({"questions": int(counts[tested].sum()), **known})
    return slices
