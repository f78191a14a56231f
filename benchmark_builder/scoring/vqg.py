"""Scores generated questions (VQG): per episode and then averaged, or as one corpus."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from operator import contains
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.core.errors import CvbError, counted, unknown
from benchmark_builder.scoring.notes import question_notes
from benchmark_builder.scoring.queries import Queries, match_queries
from benchmark_builder.scoring.reading.matching import Matched
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import image_control, skipped_images
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.result import Score, digest, name_subset, name_tasks, signature
from benchmark_builder.scoring.statistics.bootstrap import Floats, Statistics
from benchmark_builder.scoring.text import METRICS
from benchmark_builder.scoring.text.corpus import Corpus, completed
from benchmark_builder.scoring.tokens.coco import coco_tokenise
from benchmark_builder.scoring.tokens.tokenising import tokenise, tokenise_plain
from benchmark_builder.scoring.tokens.unspaced import refuse_unspaced, tokenise_characters
from benchmark_builder.scoring.tokens.vocabulary import as_published, read_vocabulary
from benchmark_builder.tables.coded import Coded

TOKENISERS = {"paper": tokenise, "coco": coco_tokenise, "characters": tokenise_characters}

_MAX_TOKENS = 2000


@dataclass(frozen=True)
class Questions:
    """The generated questions that were scored."""

    queries: Queries
    corpus: Corpus
    statistics: dict[str, Floats]  # by metric: (queries, statistics)

    @property
    def rows(self) -> np.ndarray:
        return self.queries.rows

    def tokenised(self) -> list[str]:
        return self.corpus.texts.take(self.corpus.hypotheses).to_pylist()

    def by_sentence(self) -> dict[str, Floats]:
        """Each question's own metrics. Only CIDEr's and ROUGE-L's average to those of the corpus."""
        return {name: 100 * METRICS[name].value(rows.astype(float)) for name, rows in self.statistics.items()}

    def by_value(self, values: np.ndarray) -> list[dict[str, Any]]:
        """For each of the `values`, which count from 0: its `questions`, and its metrics' means over the episodes."""
        episodes, count = self.queries.episodes, values.max() + 1
        cells, cell_of = np.unique(
            values if episodes is None else episodes.astype(int) * count + values, return_inverse=True
        )
        columns: dict[str, Any] = {"questions": np.bincount(values)}
        for name, rows in self.statistics.items():
            scores = 100 * METRICS[name].value(np.column_stack([np.bincount(cell_of, column) for column in rows.T]))
            columns[name] = np.bincount(cells % count, scores) / np.bincount(cells % count)
        return pd.DataFrame(columns).to_dict("records")


def score_questions(
    predictions: Matched, references: References, options: Options
) -> tuple[Score, Statistics, Questions]:
    """The score, its statistics per episode or image, and those of each question."""
    manifest, vocabulary = references.manifest, options.references_as_published
    queries = match_queries(predictions, references, options)
    words = None if vocabulary is None else read_vocabulary(Path(vocabulary))
    asked, places = np.unique(queries.rows, return_inverse=True)
    truths = Coded(places, [references.truths[row] for row in asked.tolist()])
    corpus = _corpus(
        queries.texts, truths, queries.episodes, options.tokens, words, lambda at: references.ids[queries.rows[at]]
    )

    metrics, notes = dict(METRICS), list(queries.notes)
    if np.diff(corpus.episodes).min() < 2:
        notes.append("CIDEr is left out: it needs a corpus, and on one sentence it is always 0.")
        del metrics["cider"]
    with ThreadPoolExecutor() as pool:  # the compiled loops release the GIL
        coming = pool.map(lambda one: one.statistics(corpus), metrics.values())
        written = set(chain.from_iterable(truths.values))
        notes += question_notes(queries.texts, written, all(map(contains, truths, queries.texts)))
        per_prediction = dict(zip(metrics, coming, strict=True))

    task_of = pd.Index(list(manifest.tasks)).get_indexer(references.tasks)[queries.rows]
    if queries.episodes is None:
        statistics = _over_images(per_prediction, references.images[queries.rows], task_of)
    else:
        statistics = _over_episodes(per_prediction, queries.episodes, task_of)
    values, intervals = statistics.values(), statistics.intervals(metrics)
    tasks = {
        task: {"questions": int(count), **{name: values[f"{name} {number}"] for name in metrics}}
        for number, (task, count) in enumerate(zip(manifest.tasks, np.bincount(task_of), strict=False))
        if count
    }
    score = Score(
        signature=signature(
            manifest,
            split=references.split,
            tasks=_name_tasks(queries, references, options),
            episodes=queries.protocol,
            questions=name_subset(queries.rows, references) if queries.episodes is None else None,
            references="whole" if words is None else f"as-published-{digest(sorted(words))}",
            tokens=None if options.tokens == "paper" else options.tokens,
            **options.of_reading(),
            skipped=skipped_images(predictions.files),
            selection=queries.selection,
            images=image_control(predictions.files),
        ),
        manifest=manifest.name,
        origin=manifest.origin,
        metrics={name: values[name] for name in metrics},
        intervals={name: intervals[name] for name in metrics if name in intervals},
        tasks=tasks,
        notes=notes,
    )
    return score, statistics, Questions(queries, corpus, per_prediction)


def _name_tasks(queries: Queries, references: References, options: Options) -> str | None:
    """For a signature: the tasks that were scored, unless they are all. Episodes have only some of a task's rows."""
    if queries.episodes is None:
        return name_tasks(queries.rows, references)
    return name_tasks(references.rows_in(options.tasks), references)


def cider(questions: Sequence[str], references: Sequence[str | Sequence[str]], *, tokens: str | None = None) -> float:
    """CIDEr-D of one episode's `questions`, each against one reference or a list of them, from 0 to 1,000.

    `tokens` is as in `score`. It reads no file.
    """
    if isinstance(questions, str) or isinstance(references, str):
        raise TypeError("cider takes two lists of texts. For files, use score.")
    truths = [[one] if isinstance(one, str) else [text for text in one if text.strip()] for one in references]
    if len(questions) != len(truths) or len(truths) < 2 or not all(truths):
        raise CvbError("CIDEr needs a corpus: two questions or more, and a reference for each.")
    corpus = _corpus(
        Coded.of(questions), Coded(np.arange(len(truths)), truths), None, tokens, None, lambda at: f"number {at + 1}"
    )
    return 100 * float(METRICS["cider"].statistics(corpus)[:, 0].mean())


def _corpus(
    questions: Coded[str],
    truths: Coded[list[str]],
    episodes: np.ndarray | None,
    tokens: str | None,
    vocabulary: set[str] | None,
    name_of: Callable[[int], str],
) -> Corpus:
    """The tokenised questions and their references. Each distinct text is tokenised once.

    With a `vocabulary`, references are cut as published. `name_of` names a question, by its position, in an error.
    """
    if (tokenise := TOKENISERS.get(tokens or "paper")) is None:
        raise unknown("tokens", str(tokens), TOKENISERS)
    if tokens is None:
        refuse_unspaced(questions.values, chain.from_iterable(truths.values))
    lists = pa.array(truths.values, pa.list_(pa.large_string()))
    written = lists.values.dictionary_encode()
    numbered = pa.ListArray.from_arrays(lists.offsets, written.indices).take(truths.codes)

    def words(text: str) -> list[str]:
        if len(text) <= 50 * _MAX_TOKENS and len(found := tokenise(text)) <= _MAX_TOKENS:
            return found
        at = next(at for at, question in enumerate(questions) if text == question or text in truths[at])
        raise CvbError(
            f"The {'prediction' if text == questions[at] else 'reference'} for question {name_of(at)} has more than "
            f"{counted(_MAX_TOKENS, 'token')}: {text[:60]!r}... Cut it short."
        )

    def tokenised(texts: pa.Array, vocabulary: set[str] | None) -> pa.Array:
        if vocabulary is not None:
            return pa.array((" ".join(as_published(words(text), vocabulary)) for text in texts.to_pylist()), texts.type)
        is_usual = pc.and_(pc.less(pc.binary_length(texts), _MAX_TOKENS), (tokens or "paper") == "paper")
        return completed(tokenise_plain(pc.if_else(is_usual, texts, None)), texts, lambda text: " ".join(words(text)))

    predicted = tokenised(pa.array(questions.values, pa.large_string()), None)
    texts = pa.concat_arrays([predicted, tokenised(written.dictionary, vocabulary)])
    changes = np.flatnonzero(np.diff([0] if episodes is None else episodes)) + 1
    places, bounds = (one.to_numpy().astype(np.intp) for one in (numbered.values, numbered.offsets))
    return Corpus(texts, questions.codes, len(predicted) + places, bounds, np.array([0, *changes, len(questions)]))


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
