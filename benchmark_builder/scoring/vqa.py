"""Scores VQA answers: one evaluation, or a sequence of tasks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.errors import counted
from benchmark_builder.questions.tasks import format_tasks
from benchmark_builder.scoring.answers import Answers, arrange
from benchmark_builder.scoring.notes import answer_notes
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import image_control, skipped_images
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.result import Score, is_shown, name_subset, name_tasks, signature
from benchmark_builder.scoring.rules.answer_key import Integers
from benchmark_builder.scoring.sequences.compositions import (
    composition_metrics,
    find_novel_group,
    rows_in_group,
    six_task_metrics,
)
from benchmark_builder.scoring.sequences.continual import continual_metrics
from benchmark_builder.scoring.sequences.stages import UNTRAINED
from benchmark_builder.scoring.statistics.bootstrap import Floats, Statistics


def score_answers(predictions: Matched, references: References, options: Options) -> tuple[Score, Statistics, Answers]:
    """The score, its statistics per image, and each answer's accuracy."""
    files, manifest = predictions.files, references.manifest
    novel_group = find_novel_group(files, references, options.novel_group)
    answers = arrange(predictions, references, options)
    rows, order, stages = answers.rows, answers.order, answers.stages

    novel = rows_in_group(references, novel_group)[rows] if novel_group else None
    images = np.unique(references.images[rows], return_inverse=True)[1]
    statistics = _statistics(answers, images, novel, manifest._metadata.scoring.six_tasks)
    names = [name for name in statistics.aggregate(np.ones(statistics.rows.shape[1])) if not name.startswith("cell")]
    last = [_cell(stages - 1, at) for at in range(len(answers.tasks))]
    values, intervals = statistics.values(), statistics.intervals([*names, *last])
    left_out = [name for name in names if name not in values and is_shown(name, manifest.name)]
    matrix = [[values.get(_cell(k, j)) for j in range(stages)] for k in range(len(answers.scores))]
    score = Score(
        signature=signature(
            manifest,
            split=references.split,
            tasks=name_tasks(answers.measured_rows, references),
            questions=name_subset(answers.measured_rows, references),
            accuracy=answers.variant,
            order=format_tasks(order, manifest.tasks) if order else None,
            **options.of_reading(),
            novel=novel_group,
            skipped=skipped_images(files),
            images=image_control(files),
        ),
        manifest=manifest.name,
        origin=manifest.origin,
        metrics={name: values[name] for name in names if name in values},
        intervals={name: intervals[name] for name in names if name in intervals},
        tasks={
            task: {"questions": count, "accuracy": values[cell], "interval": intervals.get(cell)}
            for task, count, cell in zip(answers.tasks, answers.counts.tolist(), last, strict=True)
            if cell in values
        },
        order=order,
        matrix=matrix[:stages] if order else None,
        untrained=matrix[UNTRAINED] if answers.has_untrained else None,
        notes=_notes(answers, left_out, references) + answer_notes(answers, references),
    )
    return score, statistics, answers


def _statistics(
    answers: Answers, images: Integers, novel: NDArray[np.bool_] | None, six_tasks: Sequence[str]
) -> Statistics:
    """Per image and task: the sum of the scores for each stage, then the number of questions.

    `novel` is true for the questions of a group that training left out. Those are summed apart from the others.
    """
    tasks, stages, is_sequence = answers.tasks, answers.stages, bool(answers.order)
    shape = (1 if novel is None else 2, len(answers.scores) + 1, len(tasks))
    sums = np.zeros((images.max() + 1, *shape))
    part = np.zeros_like(images) if novel is None else novel.astype(np.intp)
    cells = np.ravel_multi_index((images, part, answers.task_of), size := sums[:, :, 0].shape)
    for stage, values in enumerate([*answers.scores, np.ones(len(images))]):
        sums[:, :, stage] = np.bincount(cells, values, np.prod(size)).reshape(size)
    trained, has_untrained = answers.order or tasks, answers.has_untrained
    left_out = np.flatnonzero(answers.counts == 0).tolist()
    empty = {tasks[at] for at in left_out}
    six_tasks = six_tasks if empty.isdisjoint(six_tasks) else []

    def aggregate(flat: Floats) -> dict[str, Floats]:
        parts = flat.reshape(*flat.shape[:-1], *shape)
        summed = parts.sum(axis=-3)
        cells = _accuracies(summed)
        matrix = cells[..., :stages, : len(trained)]
        if is_sequence:
            metrics = continual_metrics(matrix, left_out, cells[..., UNTRAINED, :stages] if has_untrained else None)
        else:
            overall = summed[..., 0, :].sum(axis=-1) / summed[..., -1, :].sum(axis=-1)
            average = np.delete(matrix, left_out, axis=-1).mean(axis=(-2, -1))
            metrics = {"accuracy": overall, "average_accuracy": average}
        if novel is None:
            metrics |= six_task_metrics(matrix, trained, six_tasks)
        else:
            on_seen, on_novel = np.moveaxis(_accuracies(parts)[..., :stages, : len(trained)], -3, 0)
            metrics |= composition_metrics(on_novel, on_seen, trained, six_tasks, empty)
        return metrics | {_cell(k, j): cells[..., k, j] for k, j in np.ndindex(cells.shape[-2:])}

    return Statistics(sums.reshape(len(sums), -1), aggregate)


def _accuracies(sums: Floats) -> Floats:
    """From (..., stages + 1, tasks) sums, whose last row counts the questions, to (..., stages, tasks) accuracies."""
    return sums[..., :-1, :] / sums[..., -1:, :]


def _cell(stage: int, task: int) -> str:
    return f"cell {stage} {task}"


def _notes(answers: Answers, metrics_left_out: list[str], references: References) -> list[str]:
    total, present, missing = len(references.ids), set(references.tasks), int(answers.missing.sum())
    empty = [task for task in answers.tasks if task not in present]
    notes = {
        f"Only {len(answers.rows):,} of the {total:,} questions are scored.": len(answers.rows) < total,
        f"Left out of the averages, for having no {references.split} questions: {', '.join(empty)}.": empty,
        f"{counted(missing, 'missing prediction')}, scored as wrong.": missing,
        f"Left out, for cells without predictions: {', '.join(metrics_left_out)}.": metrics_left_out,
        "Forgetting and backward transfer need two tasks or more.": answers.order and answers.stages == 1,
    }
    return [note for note, applies in notes.items() if applies]
