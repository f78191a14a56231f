"""`compare`: scores the runs of two systems on the same resampled images, and tests their difference."""

import glob
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.core.folders import RUN_FILE, PathLike
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import PREDICTIONS_FILE, PredictionsInput
from benchmark_builder.scoring.reading.run_folders import read_info, read_origin, read_run, search
from benchmark_builder.scoring.repetitions import Repetition, without_copies
from benchmark_builder.scoring.result import Score, comparable_part, protocol_of
from benchmark_builder.scoring.scorer import Evaluation, evaluate
from benchmark_builder.scoring.statistics.bootstrap import Floats
from benchmark_builder.scoring.statistics.significance import Runs, difference

_Side = list[tuple[Score, dict[str, Floats]]]  # each run's score, and its metrics' bootstrap samples


@dataclass(frozen=True)
class Comparison:
    """For each metric that all runs have: the `difference` B - A, its 95% `interval`, and the two-sided `p`.

    `runs` has the scores of each side, under "a" and "b". Of several, the Score `a` or `b` has only the mean `metrics`.
    """

    a: Score
    b: Score
    metrics: dict[str, dict[str, Any]]
    runs: dict[str, list[Score]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        runs = {side: [score.to_dict() for score in scores] for side, scores in self.runs.items()}
        return {
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
            "metrics": msgspec.to_builtins(self.metrics),
            "runs": runs,
        }


def compare(
    a: PredictionsInput | list[PredictionsInput],
    b: PredictionsInput | list[PredictionsInput],
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    **options: Any,
) -> Comparison:
    """Score both systems, with the `options` of `score`, on the same resampled images or episodes.

    A side is one run, as `score` takes it. Or it is several seeds or orders: a folder of runs, a glob, a list of runs'
    folders, or a list of lists such as `[["seed1.jsonl"], ["seed2.jsonl"]]`. A flat list of files is one run's parts.
    A copy of a run counts once.
    """
    manifest, chosen = None if manifest is None else load(manifest), Options(**options)
    evaluations = [[evaluate(run, manifest, split, chosen) for run in _runs(side, chosen)] for side in (a, b)]
    scores = [one.score for side in evaluations for one in side]
    for note in dict.fromkeys(note for score in scores for note in score.notes):
        log.warning(note)
    _refuse_unlike(scores)
    if len(evaluations[0][0].statistics.rows) < 2:
        raise CvbError("A comparison needs two images or episodes at least.")
    evaluations = [_repetitions(name, side) for name, side in zip("AB", evaluations, strict=True)]
    sides = [[(one.score, one.statistics.samples()) for one in side] for side in evaluations]
    for name, side in zip("AB", sides, strict=True):
        if len(side) == 1 and max(map(len, sides)) > 1:
            log.warning(f"{name} has one run, so the interval does not count how its runs would vary.")
    metrics = {
        name: dict(zip(("difference", "interval", "p"), difference(*(_of(side, name) for side in sides)), strict=True))
        for name in _shared_metrics(scores)
    }
    runs = {name: [score for score, _ in side] for name, side in zip("ab", sides, strict=True)}
    return Comparison(_mean(sides[0]), _mean(sides[1]), metrics, runs)


def _refuse_unlike(scores: list[Score]) -> None:
    """Refuse scores that differ in their tasks, their questions or their protocol, or that have no metric in common."""
    sequences = [score.order for score in scores if score.order]
    for order in sequences:
        if set(order) != set(sequences[0]):
            raise CvbError(
                f"The runs were trained on different tasks: one on {', '.join(sequences[0])}, and one on "
                f"{', '.join(order)}. If a run has stopped early, finish it."
            )
    for score in scores:
        if comparable_part(score) != comparable_part(scores[0]):
            raise CvbError(
                "The runs were scored on different questions or tasks, or under different protocols:"
                f"\n  {scores[0].signature}\n  {score.signature}"
            )
    if not _shared_metrics(scores):
        raise CvbError("The runs have no metric in common. If a run lacks its last stage, finish it.")


def _repetitions(name: str, side: list[Evaluation]) -> list[Evaluation]:
    """The runs of the side `name` without copies. They must all be the same kind of evaluation."""
    protocols = [protocol_of(one.score) for one in side]
    if len({("order" in one, one.get("images"), one.get("selection")) for one in protocols}) > 1:
        raise CvbError(
            f"The runs of {name} are not of one system: only some are sequences of tasks, or they differ in shuffled "
            "images or in their model selection."
        )
    repetitions = []
    for evaluation in side:
        path = evaluation.predictions.files[0].table.path
        repetitions.append(Repetition.of(str(path), evaluation, read_origin(path)))
    return [side[at] for at in without_copies(repetitions)]


def _runs(side: Any, options: Options) -> list[Any]:
    """Each run of a side, as `score` takes it."""
    if isinstance(side, str | os.PathLike):
        return _one_system(_found(Path(side).expanduser(), bool(options.pattern)))
    if isinstance(side, pd.DataFrame | dict) or not (side := list(side)):
        return [side]
    if all(isinstance(one, str | os.PathLike) and Path(one, RUN_FILE).exists() for one in side) and not options.order:
        side = [[one] for one in side]
    if not all(isinstance(one, list | tuple | pd.DataFrame) for one in side):
        return [side]
    is_path = [not isinstance(one, pd.DataFrame) and len(one) == 1 and not isinstance(one[0], dict) for one in side]
    if not all(is_path):
        return side
    return _one_system([run for [one] in side for run in _found(Path(one).expanduser(), bool(options.pattern))])


def _found(path: Path, has_pattern: bool) -> list[Path]:
    """The runs that a path or a glob stands for. With a pattern, a folder is one run."""
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    unfinished: list[Path] = []
    found = paths if has_pattern else [file for one in paths for file in search(one, unfinished)]
    for folder in unfinished:
        if failure := read_run(folder).failure:
            raise CvbError(f"The run in {folder} has failed, and has no score to compare. {failure}")
    if unfinished:
        raise CvbError(
            f"{counted(len(unfinished), 'unfinished run')}: {a_few(unfinished)}. The same command resumes one."
        )
    return found or [path]


def _one_system(paths: list[Path]) -> list[Path]:
    """The distinct paths. Runs of cvb must have the same method, model and settings."""
    systems = {
        info.system(): path for path in paths if path.name == PREDICTIONS_FILE if (info := read_info(path)).label
    }
    if len(systems) > 1:
        raise CvbError(
            f"One side has runs of {len(systems)} systems: {a_few([path.parent for path in systems.values()], 3)}. "
            "Name one system's seeds or orders, as in 'runs/ewc-*'."
        )
    return list({path.resolve(): path for path in paths}.values())


def _shared_metrics(scores: list[Score]) -> list[str]:
    return [name for name in scores[0].metrics if all(name in score.metrics for score in scores)]


def _of(side: _Side, metric: str) -> Runs:
    values, samples = zip(*((score.metrics[metric], drawn[metric]) for score, drawn in side), strict=True)
    return Runs(np.array(values), np.array(samples), [protocol_of(score).get("order", "") for score, _ in side])


def _mean(side: _Side) -> Score:
    """Each order counts once, however many seeds it has."""
    if len(scores := [score for score, _ in side]) == 1:
        return scores[0]
    means = {name: float(_of(side, name).independent().values.mean()) for name in _shared_metrics(scores)}
    blank: dict[str, Any] = {"intervals": {}, "tasks": {}, "order": None, "matrix": None, "untrained": None}
    return replace(scores[0], signature=comparable_part(scores[0]), metrics=means, **blank)
