"""Scores generated questions (VQG): per episode and then averaged, or as one corpus."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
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
    """This holds the generated questions that were scored."""

    queries: Queries
    corpus: Corpus
    statistics: dict[str, Floats]  # by metric: (queries, statistics)

    @property
    def rows(self) -> np.ndarray:
        return self.queries.rows

    def tokenised(self) -> list[str]:
        """Return each generated question as its tokens, joined by spaces."""
        return self.corpus.texts.take(self.corpus.hypotheses).to_pylist()

    def by_sentence(self) -> dict[str, Floats]:
        """Return each question's own metrics. Only CIDEr's and ROUGE-L's average to those of the corpus."""
        return {name: 100 * METRICS[name].value(rows.astype(float)) for name, rows in self.statistics.items()}

    def by_value(self, values: np.ndarray) -> list[dict[str, Any]]:
        """Return, for each value, its number of `questions` and its metrics' means over the episodes.

        `values` has a number for each question, counted from 0.
        """
        episodes = self.queries.episodes
        value_count = values.max() + 1
        # A cell holds the questions of one episode that have one value.
        cell_keys = values if episodes is None else episodes.astype(int) * value_count + values
        cells, cell_of = np.unique(cell_keys, return_inverse=True)
        value_of_cell = cells % value_count
        columns: dict[str, Any] = {"questions": np.bincount(values)}
        for name, rows in self.statistics.items():
            sums = np.column_stack([np.bincount(cell_of, column) for column in rows.T])
            scores = 100 * METRICS[name].value(sums)
            columns[name] = np.bincount(value_of_cell, scores) / np.bincount(value_of_cell)
        return pd.DataFrame(columns).to_dict("records")


def score_questions(
    predictions: Matched, references: References, options: Options
) -> tuple[Score, Statistics, Questions]:
    """Return the score, its statistics per episode or image, and the statistics of each question."""
    manifest = references.manifest
    queries = match_queries(predictions, references, options)
    vocabulary = None
    if options.references_as_published is not None:
        vocabulary = read_vocabulary(Path(options.references_as_published))
    distinct_rows, places = np.unique(queries.rows, return_inverse=True)
    truths = Coded(places, [references.truths[row] for row in distinct_rows.tolist()])

    def name_of(position: int) -> str:
        return references.ids[queries.rows[position]]

    corpus = _corpus(queries.texts, truths, queries.episodes, options.tokens, vocabulary, name_of)
    per_prediction, notes = _measure(corpus, queries.texts, truths)
    metric_names = list(per_prediction)

    task_of = pd.Index(list(manifest.tasks)).get_indexer(references.tasks)[queries.rows]
    if queries.episodes is None:
        statistics = _over_images(per_prediction, references.images[queries.rows], task_of)
    else:
        statistics = _over_episodes(per_prediction, queries.episodes, task_of)
    values = statistics.values()
    intervals = statistics.intervals(metric_names)
    tasks: dict[str, dict[str, Any]] = {}
    for number, (task, count) in enumerate(zip(manifest.tasks, np.bincount(task_of), strict=False)):
        if count:
            task_metrics = {name: values[f"{name} {number}"] for name in metric_names}
            tasks[task] = {"questions": int(count), **task_metrics}
    score = Score(
        signature=_signature(queries, vocabulary, predictions, references, options),
        manifest=manifest.name,
        origin=manifest.origin,
        metrics={name: values[name] for name in metric_names},
        intervals={name: intervals[name] for name in metric_names if name in intervals},
        tasks=tasks,
        notes=queries.notes + notes,
    )
    return score, statistics, Questions(queries, corpus, per_prediction)


def _measure(corpus: Corpus, questions: Coded[str], truths: Coded[list[str]]) -> tuple[dict[str, Floats], list[str]]:
    """Return each metric's statistics for each prediction, and the warnings, which are found meanwhile."""
    metrics = dict(METRICS)
    notes: list[str] = []
    if np.diff(corpus.episodes).min() < 2:
        notes.append("CIDEr is left out: it needs a corpus, and on one sentence it is always 0.")
        del metrics["cider"]
    with ThreadPoolExecutor() as pool:  # the compiled loops release the GIL
        results = pool.map(lambda metric: metric.statistics(corpus), metrics.values())
        distinct_truths = set(chain.from_iterable(truths.values))
        all_equal = all(question in texts for question, texts in zip(questions, truths, strict=True))
        notes += question_notes(questions, distinct_truths, all_equal)
        return dict(zip(metrics, results, strict=True)), notes


def _signature(
    queries: Queries, vocabulary: set[str] | None, predictions: Matched, references: References, options: Options
) -> str:
    return signature(
        references.manifest,
        split=references.split,
        tasks=_name_tasks(queries, references, options),
        episodes=queries.protocol,
        questions=name_subset(queries.rows, references) if queries.episodes is None else None,
        references="whole" if vocabulary is None else f"as-published-{digest(sorted(vocabulary))}",
        tokens=None if options.tokens == "paper" else options.tokens,
        **options.of_reading(),
        skipped=skipped_images(predictions.files),
        selection=queries.selection,
        images=image_control(predictions.files),
    )


def _name_tasks(queries: Queries, references: References, options: Options) -> str | None:
    """Return the scored tasks for a signature, or None if they are all. Episodes have only some of a task's rows."""
    if queries.episodes is None:
        return name_tasks(queries.rows, references)
    return name_tasks(references.rows_in(options.tasks), references)


def cider(questions: Sequence[str], references: Sequence[str | Sequence[str]], *, tokens: str | None = None) -> float:
    """Return the CIDEr-D of one episode's `questions`, from 0 to 1,000.

    Each question has one reference or a list of them. `tokens` is as in `score`. This function reads no file.
    """
    if isinstance(questions, str) or isinstance(references, str):
        raise TypeError("cider takes two lists of texts. For files, use score.")
    truths: list[list[str]] = []
    for reference in references:
        if isinstance(reference, str):
            truths.append([reference])
        else:
            truths.append([text for text in reference if text.strip()])
    if len(questions) != len(truths) or len(truths) < 2 or not all(truths):
        raise CvbError("CIDEr needs a corpus: two questions or more, and a reference for each.")
    corpus = _corpus(
        Coded.of(questions),
        Coded(np.arange(len(truths)), truths),
        episodes=None,
        tokens=tokens,
        vocabulary=None,
        name_of=lambda position: f"number {position + 1}",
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
    """Return the tokenised questions and their references. Each distinct text is tokenised once.

    With a `vocabulary`, references are cut as published. `name_of` names a question, by its position, in an error.
    """
    tokeniser = tokens or "paper"
    if tokeniser not in TOKENISERS:
        raise unknown("tokens", str(tokens), TOKENISERS)
    if tokens is None:
        refuse_unspaced(questions.values, chain.from_iterable(truths.values))
    truth_lists = pa.array(truths.values, pa.list_(pa.large_string()))
    encoded_truths = truth_lists.values.dictionary_encode()
    truth_numbers = pa.ListArray.from_arrays(truth_lists.offsets, encoded_truths.indices).take(truths.codes)

    def split(text: str) -> list[str]:
        if len(text) <= 50 * _MAX_TOKENS:
            words = TOKENISERS[tokeniser](text)
            if len(words) <= _MAX_TOKENS:
                return words
        raise _too_long_error(text, questions, truths, name_of)

    predicted = _tokenised(pa.array(questions.values, pa.large_string()), tokeniser, split, None)
    texts = pa.concat_arrays([predicted, _tokenised(encoded_truths.dictionary, tokeniser, split, vocabulary)])
    references = len(predicted) + truth_numbers.values.to_numpy().astype(np.intp)
    bounds = truth_numbers.offsets.to_numpy().astype(np.intp)
    if episodes is None:
        episode_bounds = np.array([0, len(questions)])
    else:
        changes = np.flatnonzero(np.diff(episodes)) + 1
        episode_bounds = np.array([0, *changes, len(questions)])
    return Corpus(texts, questions.codes, references, bounds, episode_bounds)


def _tokenised(
    texts: pa.Array, tokeniser: str, split: Callable[[str], list[str]], vocabulary: set[str] | None
) -> pa.Array:
    """Return each text's tokens, joined by spaces. With a `vocabulary`, they are cut as published.

    `split` runs the named tokeniser on one text. The paper's tokeniser takes all short and plain texts at once instead.
    """
    if vocabulary is not None:
        return pa.array((" ".join(as_published(split(text), vocabulary)) for text in texts.to_pylist()), texts.type)
    is_usual = pc.and_(pc.less(pc.binary_length(texts), _MAX_TOKENS), tokeniser == "paper")
    plain_texts = tokenise_plain(pc.if_else(is_usual, texts, None))
    return completed(plain_texts, texts, lambda text: " ".join(split(text)))


def _too_long_error(
    text: str, questions: Coded[str], truths: Coded[list[str]], name_of: Callable[[int], str]
) -> CvbError:
    """Return the error for a text with too many tokens. It names the first question that has this text."""
    position = next(number for number, question in enumerate(questions) if text == question or text in truths[number])
    kind = "prediction" if text == questions[position] else "reference"
    return CvbError(
        f"The {kind} for question {name_of(position)} has more than "
        f"{counted(_MAX_TOKENS, 'token')}: {text[:60]!r}... Cut it short."
    )


def _sums(rows: Floats, units: np.ndarray, tasks: np.ndarray) -> Floats:
    """Sum (predictions, statistics) `rows` by each prediction's unit and task, into (units, tasks, statistics)."""
    shape = (units.max() + 1, tasks.max() + 1)
    cells = np.ravel_multi_index((units, tasks), shape)
    return np.stack([np.bincount(cells, column, np.prod(shape)).reshape(shape) for column in rows.T], axis=-1)


def _values(name: str, sums: Floats) -> dict[str, Floats]:
    """Return the metric `name` times 100, over all tasks and for each task, from (..., tasks, statistics) sums."""
    with np.errstate(invalid="ignore"):
        by_task = 100 * METRICS[name].value(sums)
    overall = 100 * METRICS[name].value(sums.sum(axis=-2))
    return {name: overall} | {f"{name} {task}": by_task[..., task] for task in range(sums.shape[-2])}


def _over_episodes(per_prediction: dict[str, Floats], episodes: np.ndarray, tasks: np.ndarray) -> Statistics:
    """Return the statistics per episode.

    A metric is the mean of its values on the episodes. A task's metric is the mean on the episodes with that task.
    """
    units = np.unique(episodes, return_inverse=True)[1]
    has_task = _sums(np.ones((len(units), 1)), units, tasks)[..., 0] > 0
    values: dict[str, Floats] = {}
    for name, rows in per_prediction.items():
        values |= _values(name, _sums(rows, units, tasks))
    # An episode's row holds each of its values, and then for each value whether the episode counts in that mean.
    counts = np.tile(np.column_stack([has_task.any(axis=1), has_task]), len(per_prediction))
    counted_values = np.where(counts, np.column_stack(list(values.values())), 0)

    def aggregate(sums: Floats) -> dict[str, Floats]:
        return {key: sums[..., column] / sums[..., len(values) + column] for column, key in enumerate(values)}

    return Statistics(np.hstack([counted_values, counts]), aggregate)


def _over_images(per_prediction: dict[str, Floats], images: np.ndarray, tasks: np.ndarray) -> Statistics:
    """Return the statistics per image, for one corpus.

    Only the overall values get an interval, so the tasks' values are constants.
    """
    units = np.unique(images, return_inverse=True)[1]
    zeros = np.zeros_like(tasks)
    by_task: dict[str, Floats] = {}
    for name, rows in per_prediction.items():
        by_task |= _values(name, _sums(rows, zeros, tasks)[0])
    by_image = [_sums(rows, units, zeros)[:, 0] for rows in per_prediction.values()]
    cuts = np.cumsum([part.shape[1] for part in by_image])[:-1]

    def aggregate(sums: Floats) -> dict[str, Floats]:
        parts = zip(per_prediction, np.split(sums, cuts, axis=-1), strict=True)
        return by_task | {name: 100 * METRICS[name].value(part) for name, part in parts}

    return Statistics(np.hstack(by_image), aggregate)
