"""Scores a report's runs."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from benchmark_builder.core.console import progress
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.report.systems.later_predictions import is_control, later_info
from benchmark_builder.report.systems.left_out import LeftOut, Reason
from benchmark_builder.scoring.answers import Answers
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import PREDICTIONS_FILE, Predictions, read_predictions
from benchmark_builder.scoring.reading.references import References
from benchmark_builder.scoring.reading.run_folders import RunInfo, read_info
from benchmark_builder.scoring.repetitions import Repetition
from benchmark_builder.scoring.result import Score, protocol_of
from benchmark_builder.scoring.scorer import Evaluation, evaluate
from benchmark_builder.tables import bare_name

_EXAMPLES = 8


@dataclass(frozen=True)
class Run:
    label: str
    info: RunInfo
    path: Path
    references: References
    score: Score
    repetition: Repetition
    episodes: frozenset[int] | None  # if the run covers only some
    rows: frozenset[int] | None  # of the split, likewise
    answers: Answers | None
    examples: list[tuple[int, str]]  # a row of the split, and the question generated for it

    @property
    def system(self) -> str | None:
        """None for a file that is not a run of cvb's."""
        return self.info.system()

    @property
    def tasks(self) -> list[str]:
        """The tasks that have a score in the end. Those that a sequence was not trained on do not count."""
        return [task for task in self.score.tasks if self.score.order is None or task in self.score.order]


def read_runs(
    paths: Sequence[Path], manifest: Manifest | None, candidates: list[Manifest], split: str | None, options: Options
) -> list[Run]:
    """Score each predictions file, or with a pattern each folder.

    Its manifest is `manifest`, else the one that `run.json` names, else the one of `candidates` that holds its ids.
    """

    @cache  # runs that share a Manifest share the work of reading it
    def named(folder: str, fingerprint: str | None) -> Manifest:
        return load(
            next((one for one in candidates if one.fingerprint == fingerprint), folder), fingerprint=fingerprint
        )

    runs: list[Run] = []
    with ThreadPoolExecutor(1) as thread:  # reads the next file while this one is scored
        reading = (thread.submit(read_predictions, path, options.columns, options.pattern) for path in paths)
        for path, (read, _) in zip(
            progress("Scoring", " runs", paths), pairwise(chain(reading, [Future()])), strict=True
        ):
            later = later_info(path)
            info = read_info(path) if path.name == PREDICTIONS_FILE else later or RunInfo()
            its_split = later.split if later and split is None else split
            its = manifest
            if its is None and info.manifest:
                its = named(info.manifest, info.fingerprint)
            if its is not None and is_control(path) and _is_of_a_sequence(info, its):
                evaluation = _as_last_stage(read.result(), info.order, its, its_split, options)
            else:
                evaluation = evaluate(path, its, its_split, options, candidates, read.result())
            runs.append(_run(path, info, evaluation))
    return runs


def _is_of_a_sequence(info: RunInfo, manifest: Manifest) -> bool:
    """Whether the run's own predictions have a task order. `offline` on all of the manifest's tasks has none."""
    if not info.order or info.method == "untrained":
        return False
    return info.method != "offline" or info.order != list(manifest.tasks)


def _as_last_stage(
    files: Sequence[Predictions], order: list[str], manifest: Manifest, split: str | None, options: Options
) -> Evaluation:
    """Score a run's control on the run's tasks and under its order, whatever else the file answers."""
    staged = [file if "trained_on" in file.table else replace(file, stage=order[-1]) for file in files]
    evaluation = evaluate(None, manifest, split, replace(options, order=order), read=staged)
    notes = [note for note in evaluation.score.notes if "cells without predictions" not in note]
    return replace(evaluation, score=replace(evaluation.score, notes=notes))


def without_incomplete(runs: Sequence[Run]) -> tuple[list[Run], list[LeftOut]]:
    """The runs that count, and those whose predictions end before their last task. A control goes with its run."""
    left_out = [
        LeftOut(run.path, run.info, Reason.INCOMPLETE)
        for run in runs
        if run.score.order and (not run.tasks or len(run.score.order) < len(run.info.order))
    ]
    paths = {one.path for one in left_out}
    paths |= {run.path for run in runs if is_control(run.path) and run.path.with_name(PREDICTIONS_FILE) in paths}
    return [run for run in runs if run.path not in paths], left_out


def _run(path: Path, info: RunInfo, evaluation: Evaluation) -> Run:
    scored, score, references = evaluation.scored, evaluation.score, evaluation.references
    name = path.resolve().parent.name if path.name == PREDICTIONS_FILE else bare_name(path)
    label = info.label or (path.resolve().name if path.is_dir() else name)
    repetition = Repetition.of(str(path), evaluation, info)
    if isinstance(scored, Answers):
        is_scored = ~np.isnan(scored.scores[scored.stages - 1])
        rows = _part(np.intersect1d(evaluation.rows, scored.rows[is_scored], assume_unique=True), references)
        return Run(label, info, path, references, score, repetition, None, rows, scored, [])
    examples = _examples(dict(zip(scored.rows.tolist(), scored.queries.texts, strict=True)))
    numbers = scored.queries.episodes
    if numbers is None:
        return Run(
            label, info, path, references, score, repetition, None, _part(scored.rows, references), None, examples
        )
    episodes = frozenset(numbers.tolist()) if "-of-" in protocol_of(score)["episodes"] else None
    return Run(label, info, path, references, score, repetition, episodes, None, None, examples)


def _part(rows: np.ndarray, references: References) -> frozenset[int] | None:
    """The rows, or None if they are the whole split."""
    return frozenset(rows.tolist()) if len(rows) < len(references.ids) else None


def _examples(questions: dict[int, str]) -> list[tuple[int, str]]:
    """A few (row, generated question) pairs at even intervals, so that runs on the same episodes show the same rows."""
    pairs = sorted(questions.items())
    return pairs[:: max(1, len(pairs) // _EXAMPLES)][:_EXAMPLES]
