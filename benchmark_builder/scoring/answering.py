"""Scores answers: one evaluation, or a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.scoring.accuracy import accuracy
from benchmark_builder.scoring.bootstrap import Floats, Statistics
from benchmark_builder.scoring.compositions import (
    composition_metrics,
    find_novel_group,
    rows_in_group,
    six_task_metrics,
)
from benchmark_builder.scoring.continual import continual_metrics
from benchmark_builder.scoring.predictions import Predictions, image_control, oddities
from benchmark_builder.scoring.references import References
from benchmark_builder.scoring.result import Score, digest, signature
from benchmark_builder.scoring.stages import find_stages
from benchmark_builder.tasks import spell_tasks

Answers = dict[tuple[int, int], str]  # by stage and reference row


@dataclass(frozen=True)
class _Grid:
    """Stages by tasks. One evaluation is a grid of one stage."""

    tasks: list[str]  # those of the order first
    rows: NDArray[np.intp]  # the reference rows that are scored, ascending
    task_of: NDArray[np.intp]  # per scored row, an index into `tasks`
    order: list[str] | None
    left_out: set[str]  # tasks of which a subset has no question

    @property
    def stages(self) -> int:
        return len(self.order) if self.order else 1


def score_answers(
    files: Sequence[Predictions],
    references: References,
    order: str | Sequence[str] | None,
    dialect: str,
    allow_missing: bool,
    subset: bool,
    novel_group: str | None,
) -> tuple[Score, Statistics]:
    manifest, novel_group = references.manifest, find_novel_group(files, references, novel_group)
    sequence, stages = find_stages(files, manifest, order)
    present = set(references.tasks)
    tasks = list(dict.fromkeys([*(sequence or []), *(task for task in manifest.tasks if task in present)]))
    answers = _gather(files, stages, references)
    total = len(references.ids)
    rows = np.unique([row for _, row in answers]) if subset else np.arange(total)
    task_of = pd.Index(tasks).get_indexer(references.tasks)[rows]
    counts = dict(zip(tasks, np.bincount(task_of, minlength=len(tasks)).tolist(), strict=True))
    grid = _Grid(tasks, rows, task_of, sequence, {task for task in present if not counts[task]})

    truths = manifest._arrow(references.split, ["answers"])["answers"].to_pylist()
    marks = np.full((grid.stages, len(truths)), np.nan)
    for (stage, row), answer in answers.items():
        marks[stage, row] = 100 * accuracy(answer, truths[row], dialect)
    marks = marks[:, rows]
    missing = _fill_missing(marks, grid, references, allow_missing, subset)

    novel = rows_in_group(references, novel_group)[rows] if novel_group else None
    images = np.unique(references.photos()[rows], return_inverse=True)[1]
    statistics = _statistics(marks, images, grid, novel, manifest._metadata.scoring.six_tasks)
    values, intervals = statistics.values(), statistics.intervals()
    names = [name for name in statistics.aggregate(np.ones(statistics.rows.shape[1])) if not name.startswith("cell")]
    notes = _notes(answers, truths, missing, [name for name in names if name not in values], grid)
    if len(rows) < total:
        notes.insert(0, f"Only {len(rows):,} of the {total:,} questions are scored.")
    last = {task: _cell(grid.stages - 1, at) for at, task in enumerate(tasks)}
    return Score(
        signature=signature(
            manifest,
            split=references.split,
            questions=_name_subset(rows, references),
            accuracy=dialect,
            order=spell_tasks(sequence, manifest.tasks) if sequence else None,
            missing="wrong" if allow_missing else None,
            novel=novel_group,
            images=image_control(files),
        ),
        manifest=manifest.name,
        origin=manifest.origin,
        metrics={name: values[name] for name in names if name in values},
        intervals={name: intervals[name] for name in names if name in intervals},
        tasks={
            task: {"questions": counts[task], "accuracy": values[cell], "interval": intervals.get(cell)}
            for task, cell in last.items()
            if cell in values
        },
        order=sequence,
        matrix=[[values.get(_cell(k, j)) for j in range(grid.stages)] for k in range(grid.stages)]
        if sequence
        else None,
        notes=notes,
    ), statistics


def _name_subset(rows: NDArray[np.intp], references: References) -> str | None:
    """For the signature, such as "300-of-5189-1a2b3c4d". None for the whole split."""
    if len(rows) == len(references.ids):
        return None
    ids = sorted((references.tasks[row], references.ids[row]) for row in rows)  # two tasks may share an id
    return f"{len(rows)}-of-{len(references.ids)}-{digest(ids)}"


def _gather(files: Sequence[Predictions], stages: list[list[int]], references: References) -> Answers:
    answers: Answers = {}
    conflicts: dict[str, str] = {}
    for file, its_stages, rows in zip(files, stages, references.rows(files), strict=True):
        for at, (stage, row, answer) in enumerate(zip(its_stages, rows, file.texts("answer"), strict=True)):
            if answers.setdefault((stage, row), answer) != answer:
                conflicts.setdefault(references.ids[row], file.table.place(at))
    if conflicts:
        raise CvbError(
            f"{next(iter(conflicts.values()))}: {counted(len(conflicts), 'question')} with conflicting predictions: "
            f"{a_few(conflicts)}. If they come from different stages, give `trained_on` or --order."
        )
    return answers


def _fill_missing(marks: Floats, grid: _Grid, references: References, allowed: bool, subset: bool) -> int:
    """Mark missing predictions as wrong, and count them. In a sequence, a cell with none at all stays missing."""
    missing = np.isnan(marks)
    if grid.order:
        for task in range(len(grid.tasks)):
            its = grid.task_of == task
            missing[:, its] &= ~missing[:, its].all(axis=1, keepdims=True)
    if missing.any() and not allowed:
        stages, columns = np.nonzero(missing)
        rows = grid.rows[columns]
        cell = f", first in {references.tasks[rows[0]]} after {grid.order[stages[0]]}" if grid.order else ""
        ids = [references.ids[row] for row in rows]
        hint = (
            ". With --subset, every stage that answers a task must answer the same questions of it."
            if subset
            else ", or --subset to score only the questions that have a prediction."
        )
        raise CvbError(
            f"{counted(len(ids), 'prediction')} missing from the {references.split} split{cell}: {a_few(ids)}. "
            f"Add them, or pass --allow-missing to score them as wrong{hint}"
        )
    marks[missing] = 0
    return int(missing.sum())


def _statistics(
    marks: Floats, units: NDArray[np.intp], grid: _Grid, novel: NDArray[np.bool_] | None, six_tasks: Sequence[str]
) -> Statistics:
    """Per image and task: the summed marks of each stage, then the number of questions.

    `novel` tells the rows of a group that training left out. Those are summed apart from the others.
    """
    shape = (1 if novel is None else 2, grid.stages + 1, len(grid.tasks))
    sums = np.zeros((units.max() + 1, *shape))
    part = np.zeros_like(units) if novel is None else novel.astype(np.intp)
    for stage, values in enumerate([*marks, np.ones(len(units))]):
        np.add.at(sums[:, :, stage], (units, part, grid.task_of), values)
    trained = grid.order or grid.tasks
    left_out = [at for at, task in enumerate(grid.tasks) if task in grid.left_out]
    six_tasks = six_tasks if grid.left_out.isdisjoint(six_tasks) else []

    def aggregate(flat: Floats) -> dict[str, Floats]:
        parts = flat.reshape(*flat.shape[:-1], *shape)
        summed = parts.sum(axis=-3)
        matrix = _accuracies(summed)
        if grid.order:
            metrics = continual_metrics(matrix[..., : grid.stages], left_out)
        else:
            overall = summed[..., 0, :].sum(axis=-1) / summed[..., -1, :].sum(axis=-1)
            average = np.delete(matrix, left_out, axis=-1).mean(axis=(-2, -1))
            metrics = {"accuracy": overall, "average_accuracy": average}
        if novel is None:
            metrics |= six_task_metrics(matrix[..., : len(trained)], trained, six_tasks)
        else:
            on_seen, on_novel = np.moveaxis(_accuracies(parts)[..., : len(trained)], -3, 0)
            metrics |= composition_metrics(on_novel, on_seen, trained, six_tasks, grid.left_out)
        return metrics | {_cell(k, j): matrix[..., k, j] for k, j in np.ndindex(matrix.shape[-2:])}

    return Statistics(sums.reshape(len(sums), -1), aggregate)


def _accuracies(sums: Floats) -> Floats:
    return sums[..., :-1, :] / sums[..., -1:, :]


def _cell(stage: int, task: int) -> str:
    return f"cell {stage} {task}"


def _lookalike(answer: str, truths: list[str]) -> bool:
    """Whether it reads like a reference, but has other code points: a combining accent, say, or full-width letters."""
    return not answer.isascii() and answer not in truths and normalize("NFKC", answer) in truths


def _notes(answers: Answers, truths: list[list[str]], missing: int, left_out: list[str], grid: _Grid) -> list[str]:
    alike = sum(_lookalike(answer, truths[row]) for (_, row), answer in answers.items())
    notes = {
        f"{counted(alike, 'answer')} in another Unicode form than the reference, so officially wrong.": alike,
        f"{counted(missing, 'missing prediction')}, scored as wrong.": missing,
        f"Left out, for cells without predictions: {', '.join(left_out)}.": left_out,
        "Forgetting and backward transfer need two tasks or more.": grid.order and grid.stages == 1,
    }
    return oddities(answers.values(), "answer") + [note for note, applies in notes.items() if applies]
