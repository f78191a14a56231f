"""Scores generated questions (VQG): per episode and then averaged, or as one corpus."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark_builder.errors import CvbError, counted
from benchmark_builder.scoring.bootstrap import Floats, Statistics
from benchmark_builder.scoring.predictions import Predictions, image_control, suspicious_output_notes
from benchmark_builder.scoring.queries import Queries, match_queries
from benchmark_builder.scoring.references import References
from benchmark_builder.scoring.result import Score, digest, signature
from benchmark_builder.scoring.text import METRICS
from benchmark_builder.scoring.text.corpus import Corpus
from benchmark_builder.scoring.tokenising import tokenise
from benchmark_builder.scoring.vocabulary import as_published, read_vocabulary

_MAX_TOKENS = 2000  # tokens


def score_questions(
    files: Sequence[Predictions], references: References, allow_missing: bool, subset: bool, vocabulary: Path | None
) -> tuple[Score, Statistics]:
    """The score, and its statistics per episode or image. With a `vocabulary` file, references are cut as published."""
    manifest = references.manifest
    queries = match_queries(files, references, allow_missing, subset)
    words = None if vocabulary is None else read_vocabulary(vocabulary)
    corpus = _corpus(queries, references, words)
    notes = [*queries.notes, *suspicious_output_notes(queries.texts, "question")]

    metrics = dict(METRICS)
    if np.diff(corpus.episodes).min() < 2:
        notes.append("CIDEr is left out: it needs a corpus, and on one sentence it is always 0.")
        del metrics["cider"]
    with ThreadPoolExecutor() as pool:  # the compiled loops release the GIL
        per_prediction = dict(zip(metrics, pool.map(lambda one: one.statistics(corpus), metrics.values()), strict=True))

    task_of = pd.Index(list(manifest.tasks)).get_indexer(references.tasks)[queries.rows]
    if queries.episodes is None:
        statistics = _over_images(per_prediction, references.images()[queries.rows], task_of)
    else:
        statistics = _over_episodes(per_prediction, queries.episodes, task_of)
    values, intervals = statistics.values(), statistics.intervals()
    tasks = {
        task: {"questions": int(count), **{name: values[f"{name} {number}"] for name in metrics}}
        for number, (task, count) in enumerate(zip(manifest.tasks, np.bincount(task_of), strict=False))
        if count
    }
    return Score(
        signature=signature(
            manifest,
            split=references.split,
            episodes=queries.protocol,
            references="whole" if words is None else f"as-published-{digest(sorted(words))}",
            missing="wrong" if allow_missing else None,
            selection=queries.selection,
            images=image_control(files),
        ),
        manifest=manifest.name,
        origin=manifest.origin,
        metrics={name: values[name] for name in metrics},
        intervals={name: intervals[name] for name in metrics if name in intervals},
        tasks=tasks,
        notes=notes,
    ), statistics


def cider(questions: Sequence[str], references: Sequence[str]) -> float:
    """CIDEr-D of one episode's `questions`, each against one reference, times 100 as in `score`. It reads no file."""
    if isinstance(questions, str) or isinstance(references, str):
        raise TypeError("cider takes two lists of texts. For files, use score.")
    if (size := len(questions)) != len(references) or size < 2:
        raise CvbError("CIDEr needs a corpus: two questions or more, and as many references.")
    texts, places = [" ".join(_tokens(text)) for text in (*questions, *references)], np.arange(size)
    corpus = Corpus(texts, places, size + places, np.arange(size + 1), np.array([0, size]))
    return 100 * float(METRICS["cider"].statistics(corpus)[:, 0].mean())


def _corpus(queries: Queries, references: References, vocabulary: set[str] | None) -> Corpus:
    """The tokenised predictions and references. Each distinct text is tokenised once."""
    table = references.manifest._arrow(references.split)
    rows, row_of = np.unique(queries.rows, return_inverse=True)
    wanted = table.take(rows)
    written = wanted["questions"].to_pylist() if "questions" in table.column_names else None
    written = written or [[question] for question in wanted["question"].to_pylist()]

    hypotheses, predicted = pd.factorize(np.array(queries.texts, dtype=object))
    truths, reference_texts = pd.factorize(np.array([text for texts in written for text in texts], dtype=object))
    tokenised = [" ".join(_tokens(text)) for text in predicted]
    tokenised += [
        " ".join(_tokens(text) if vocabulary is None else as_published(_tokens(text), vocabulary))
        for text in reference_texts
    ]

    counts = np.array(list(map(len, written)))
    bounds = np.concatenate([[0], np.cumsum(counts[row_of])])
    places = np.arange(bounds[-1]) + np.repeat((np.cumsum(counts) - counts)[row_of] - bounds[:-1], counts[row_of])
    changes = np.flatnonzero(np.diff([0] if queries.episodes is None else queries.episodes)) + 1
    return Corpus(
        tokenised, hypotheses, len(predicted) + truths[places], bounds, np.array([0, *changes, len(hypotheses)])
    )


def _tokens(text: str) -> list[str]:
    if len(text) > 50 * _MAX_TOKENS or len(tokens := tokenise(text)) > _MAX_TOKENS:
        raise CvbError(f"A question has more than {counted(_MAX_TOKENS, 'token')}: {text[:60]!r}... Cut it short.")
    return tokens


def _sums(rows: Floats, units: np.ndarray, tasks: np.ndarray) -> Floats:
    """Sum (predictions, statistics) `rows` by each prediction's unit and task, into (units, tasks, statistics)."""
    shape = (units.max() + 1, tasks.max() + 1)
    cells = np.ravel_multi_index((units, tasks), shape)
    return np.stack([np.bincount(cells, column, np.prod(shape)).reshape(shape) for column in rows.T], axis=-1)


def _values(name: str, sums: Floats) -> dict[str, Floats]:
    """The metric `name` times 100, over all tasks and for each, from (..., tasks, statistics) sums."""
    with np.errstate(invalid="ignore"):
        by_task = 100 * METRICS[name].value(sums)
    overall = 100 * METRICS[name].value(sums.sum(axis=-2))
    return {name: overall} | {f"{name} {task}": by_task[..., task] for task in range(sums.shape[-2])}


def _over_episodes(per_prediction: dict[str, Floats], episodes: np.ndarray, tasks: np.ndarray) -> Statistics:
    """Statistics per episode. A metric is the mean of its values on the episodes; a task's, on those with that task."""
    units = np.unique(episodes, return_inverse=True)[1]
    has_task = _sums(np.ones((len(units), 1)), units, tasks)[..., 0] > 0
    values = {
        key: value
        for name, rows in per_prediction.items()
        for key, value in _values(name, _sums(rows, units, tasks)).items()
    }
    counts = np.tile(np.column_stack([has_task.any(axis=1), has_task]), len(per_prediction))

    def aggregate(sums: Floats) -> dict[str, Floats]:
        return {key: sums[..., at] / sums[..., len(values) + at] for at, key in enumerate(values)}

    return Statistics(np.hstack([np.where(counts, np.column_stack(list(values.values())), 0), counts]), aggregate)


def _over_images(per_prediction: dict[str, Floats], images: np.ndarray, tasks: np.ndarray) -> Statistics:
    """Statistics per image, for one corpus. Only the overall values get an interval, so the tasks' are constants."""
    units, zeros = np.unique(images, return_inverse=True)[1], np.zeros_like(tasks)
    by_task = {
        key: value
        for name, rows in per_prediction.items()
        for key, value in _values(name, _sums(rows, zeros, tasks)[0]).items()
    }
    by_image = [_sums(rows, units, zeros)[:, 0] for rows in per_prediction.values()]
    cuts = np.cumsum([part.shape[1] for part in by_image])[:-1]

    def aggregate(sums: Floats) -> dict[str, Floats]:
        parts = zip(per_prediction, np.split(sums, cuts, axis=-1), strict=True)
        return by_task | {name: 100 * METRICS[name].value(part) for name, part in parts}

    return Statistics(np.hstack(by_image), aggregate)
