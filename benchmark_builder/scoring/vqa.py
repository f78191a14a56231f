"""Scores VQA answers: one evaluation, or a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from benchmark_builder.scoring.matching import Matched
from benchmark_builder.scoring.notes import answer_notes
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.predictions import image_control
from benchmark_builder.scoring.references import References
from benchmark_builder.scoring.result import Score, name_subset, name_tasks, signature
from benchmark_builder.scoring.stages import find_stages
from benchmark_builder.tasks import format_tasks

Answers = dict[tuple[int, int], str]  # by stage and reference row


@dataclass(frozen=True)
class _MatrixLayout:
    """The layout of the accuracy matrix, stages by tasks. A single evaluation has one stage."""

    tasks: list[str]  # those in `order` come first
    rows: NDArray[np.intp]  # the reference rows that are scored, ascending
    task_of: NDArray[np.intp]  # per scored row, an index into `tasks`
    order: list[str] | None
    left_out: set[str]  # tasks without a scored question

    @property
    def stages(self) -> int:
        return len(self.order) if self.order else 1


def score_answers(predictions: Matched, references: References, options: Options) -> tuple[Score, Statistics]:
    """The score, and its statistics per image."""
    files, manifest, total = predictions.files, references.manifest, len(references.ids)
    novel_group = find_novel_group(files, references, options.novel_group)
    variant = options.accuracy or manifest._metadata.scoring.accuracy
    sequence, stages = find_stages(files, manifest, options.order)
    present = set(references.tasks)
    tasks = list(dict.fromkeys([*(sequence or []), *(task for task in manifest.tasks if task in present)]))
    rows = references.rows_in(options.tasks)
    answers = _gather(predictions, stages, references, set(rows.tolist()))
    rows = np.unique([row for _, row in answers]) if options.subset else rows
    task_of = pd.Index(tasks).get_indexer(references.tasks)[rows]
    counts = dict(zip(tasks, np.bincount(task_of, minlength=len(tasks)).tolist(), strict=True))
    layout = _MatrixLayout(tasks, rows, task_of, sequence, {task for task in tasks if not counts[task]})

    scores, scored = np.full((layout.stages, total), np.nan), []
    for (stage, row), answer in answers.items():
        scored.append((answer, truths := references.truths[row], value := accuracy(answer, truths, variant)))
        scores[stage, row] = 100 * value
    scores = scores[:, rows]
    missing = _fill_missing(scores, layout, references, options.allow_missing, options.subset)

    novel = rows_in_group(references, novel_group)[rows] if novel_group else None
    images = np.unique(references.images()[rows], return_inverse=True)[1]
    statistics = _statistics(scores, images, layout, novel, manifest._metadata.scoring.six_tasks)
    values, intervals = statistics.values(), statistics.intervals()
    names = [name for name in statistics.aggregate(np.ones(statistics.rows.shape[1])) if not name.startswith("cell")]
    notes = _notes(missing, [name for name in names if name not in values], layout, references)
    last = {task: _cell(layout.stages - 1, at) for at, task in enumerate(tasks)}
    return Score(
        signature=signature(
            manifest,
            split=references.split,
            tasks=name_tasks(manifest, options.tasks),
            questions=name_subset(rows, references),
            accuracy=variant,
            order=format_tasks(sequence, manifest.tasks) if sequence else None,
            **options.of_reading(),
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
        matrix=[[values.get(_cell(k, j)) for j in range(layout.stages)] for k in range(layout.stages)]
        if sequence
        else None,
        notes=notes + answer_notes(scored, variant),
    ), statistics


def _gather(predictions: Matched, stages: list[list[int]], references: References, wanted: set[int]) -> Answers:
    """The answers for the `wanted` rows, by stage and row. Two different answers for one of those are an error."""
    answers: Answers = {}
    conflicts: dict[str, str] = {}
    for file, *columns in zip(predictions.files, stages, predictions.rows, predictions.texts, strict=True):
        for at, (stage, row, answer) in enumerate(zip(*columns, strict=True)):
            if row in wanted and answers.setdefault((stage, row), answer) != answer:
                conflicts.setdefault(references.ids[row], file.table.place(at))
    if conflicts:
        raise CvbError(
            f"{next(iter(conflicts.values()))}: {counted(len(conflicts), 'question')} with conflicting predictions: "
            f"{a_few(conflicts)}. If they come from different stages, give `trained_on` or --order."
        )
    if not answers:
        raise CvbError("There are no predictions for the tasks of --tasks.")
    return answers


def _fill_missing(scores: Floats, layout: _MatrixLayout, references: References, allowed: bool, subset: bool) -> int:
    """Set missing predictions (NaN) in `scores` to 0 and return their number, or raise an error unless `allowed`.

    In a task sequence, a cell with no prediction at all stays NaN and is not counted.
    """
    missing = np.isnan(scores)
    if layout.order:
        for task in range(len(layout.tasks)):
            its = layout.task_of == task
            missing[:, its] &= ~missing[:, its].all(axis=1, keepdims=True)
    if missing.any() and not allowed:
        stages, columns = np.nonzero(missing)
        rows = layout.rows[columns]
        cell = f", first in {references.tasks[rows[0]]} after {layout.order[stages[0]]}" if layout.order else ""
        ids = [references.ids[row] for row in rows]
        hint = (
            ". With --subset, every stage that answers a task must answer the same questions of it."
            if subset
            else ", or --subset to score only the questions that have a prediction, or --tasks for some tasks."
        )
        raise CvbError(
            f"{counted(len(ids), 'prediction')} missing from the {references.split} split{cell}: {a_few(ids)}. "
            f"Add them, or pass --allow-missing to score them as wrong{hint}"
        )
    scores[missing] = 0
    return int(missing.sum())


def _statistics(
    scores: Floats,
    images: NDArray[np.intp],
    layout: _MatrixLayout,
    novel: NDArray[np.bool_] | None,
    six_tasks: Sequence[str],
) -> Statistics:
    """From (stages, questions) `scores`, per image and task: the sum for each stage, then the number of questions.

    `novel` is true for the questions of a group that training left out. Those are summed apart from the others.
    """
    shape = (1 if novel is None else 2, layout.stages + 1, len(layout.tasks))
    sums = np.zeros((images.max() + 1, *shape))
    part = np.zeros_like(images) if novel is None else novel.astype(np.intp)
    for stage, values in enumerate([*scores, np.ones(len(images))]):
        np.add.at(sums[:, :, stage], (images, part, layout.task_of), values)
    trained = layout.order or layout.tasks
    left_out = [at for at, task in enumerate(layout.tasks) if task in layout.left_out]
    six_tasks = six_tasks if layout.left_out.isdisjoint(six_tasks) else []

    def aggregate(flat: Floats) -> dict[str, Floats]:
        parts = flat.reshape(*flat.shape[:-1], *shape)
        summed = parts.sum(axis=-3)
        matrix = _accuracies(summed)
        if layout.order:
            metrics = continual_metrics(matrix[..., : layout.stages], left_out)
        else:
            overall = summed[..., 0, :].sum(axis=-1) / summed[..., -1, :].sum(axis=-1)
            average = np.delete(matrix, left_out, axis=-1).mean(axis=(-2, -1))
            metrics = {"accuracy": overall, "average_accuracy": average}
        if novel is None:
            metrics |= six_task_metrics(matrix[..., : len(trained)], trained, six_tasks)
        else:
            on_seen, on_novel = np.moveaxis(_accuracies(parts)[..., : len(trained)], -3, 0)
            metrics |= composition_metrics(on_novel, on_seen, trained, six_tasks, layout.left_out)
        return metrics | {_cell(k, j): matrix[..., k, j] for k, j in np.ndindex(matrix.shape[-2:])}

    return Statistics(sums.reshape(len(sums), -1), aggregate)


def _accuracies(sums: Floats) -> Floats:
    """From (..., stages + 1, tasks) sums, whose last row counts the questions, to (..., stages, tasks) accuracies."""
    return sums[..., :-1, :] / sums[..., -1:, :]


def _cell(stage: int, task: int) -> str:
    return f"cell {stage} {task}"


def _notes(missing: int, metrics_left_out: list[str], layout: _MatrixLayout, references: References) -> list[str]:
    total, present = len(references.ids), set(references.tasks)
    empty = [task for task in layout.tasks if task not in present]
    notes = {
        f"Only {len(layout.rows):,} of the {total:,} questions are scored.": len(layout.rows) < total,
        f"Left out of the averages, for having no {references.split} questions: {', '.join(empty)}.": empty,
        f"{counted(missing, 'missing prediction')}, scored as wrong.": missing,
        f"Left out, for cells without predictions: {', '.join(metrics_left_out)}.": metrics_left_out,
        "Forgetting and backward transfer need two tasks or more.": layout.order and layout.stages == 1,
    }
    return [note for note, applies in notes.items() if applies]
