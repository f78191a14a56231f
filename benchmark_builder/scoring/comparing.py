"""`compare`: scores the runs of two systems on the same resampled images, and tests their difference."""

import glob
import os
import re
from collections.abc import Sequence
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
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.naming import listing, matches, with_place, with_seeds
from benchmark_builder.runs.reading import in_table_order, read_origin, search
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.splits import how_to_predict, on_split, own_split, without_validation
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.reading.predictions import PredictionsInput
from benchmark_builder.scoring.repetitions import Repetition, refuse_other_images, without_copies
from benchmark_builder.scoring.result import Score
from benchmark_builder.scoring.scorer import Evaluation, evaluate, evaluate_last_stage
from benchmark_builder.scoring.statistics.bootstrap import Floats
from benchmark_builder.scoring.statistics.significance import Runs, difference

_Side = list[tuple[Score, dict[str, Floats]]]  # each run's score, and its metrics' bootstrap samples


@dataclass(frozen=True)
class Comparison:
    """This holds, for each metric that all runs have, the `difference` B - A, its 95% `interval` and the two-sided `p`.

    `runs` has the scores of each side, under "a" and "b". If a side has several runs, its Score `a` or `b` has only
    their mean `metrics`. `names` has the label and the seeds of each side whose runs have a label.
    """

    a: Score
    b: Score
    metrics: dict[str, dict[str, Any]]
    runs: dict[str, list[Score]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain values that JSON can hold."""
        runs = {side: [score.to_dict() for score in scores] for side, scores in self.runs.items()}
        return {
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
            "metrics": msgspec.to_builtins(self.metrics),
            "runs": runs,
            "names": self.names,
        }


def compare(
    a: PredictionsInput | list[PredictionsInput],
    b: PredictionsInput | list[PredictionsInput] | None = None,
    manifest: PathLike | Manifest | None = None,
    *,
    split: str | None = None,
    labels: Sequence[str] = (),
    **options: Any,
) -> Comparison:
    """Score both systems, with the `options` of `score`, on the same resampled images or episodes.

    A side is one run, as `score` takes it. Or it is several seeds or orders: a folder of runs, a glob, a list of runs'
    folders, or a list of lists such as `[["seed1.jsonl"], ["seed2.jsonl"]]`. A flat list of files is one run's parts.
    A copy of a run counts once.

    Two `labels`, in which `*` stands for any text, choose the runs of A and of B. Without `b`, both are sought in `a`.
    Validation runs count only with `split="val"`, or where there is no test run.
    """
    if labels and (isinstance(labels, str) or len(labels) != 2):
        raise CvbError("A comparison takes --label twice: first for A, and then for B.")
    if b is None and not labels:
        raise CvbError("A comparison needs two sides. Give A and B, or a folder of runs and two labels.")
    loaded_manifest = None if manifest is None else load(manifest)
    chosen = Options(**options)
    label_a, label_b = labels or (None, None)
    runs_a = _runs(a, chosen)
    runs_b = runs_a if b is None else _runs(b, chosen)
    if split is None:
        runs_a = _without_validation(runs_a)
        runs_b = runs_a if b is None else _without_validation(runs_b)
    evaluations_a = _evaluations(runs_a, label_a, loaded_manifest, split, chosen)
    evaluations_b = _evaluations(runs_b, label_b, loaded_manifest, split, chosen)
    scores = [evaluation.score for evaluation in evaluations_a + evaluations_b]
    for note in dict.fromkeys(note for score in scores for note in score.notes):
        log.warning(note)
    _refuse_unlike(evaluations_a + evaluations_b)
    if len(evaluations_a[0].statistics.rows) < 2:
        raise CvbError("A comparison needs two images or episodes at least.")

    evaluations_a = _repetitions("A", evaluations_a)
    evaluations_b = _repetitions("B", evaluations_b)
    origins = [_origin(evaluation) for evaluation in evaluations_a + evaluations_b]
    refuse_other_images([(with_place(path, record), record) for path, record in origins])
    side_a = [(evaluation.score, evaluation.statistics.samples()) for evaluation in evaluations_a]
    side_b = [(evaluation.score, evaluation.statistics.samples()) for evaluation in evaluations_b]
    most_runs = max(len(side_a), len(side_b))
    for name, side in (("A", side_a), ("B", side_b)):
        if len(side) == 1 and most_runs > 1:
            log.warning(f"{name} has one run, so the interval does not count how its runs would vary.")

    metrics: dict[str, dict[str, Any]] = {}
    for metric in _shared_metrics(scores):
        estimate, interval, p = difference(_of(side_a, metric), _of(side_b, metric))
        metrics[metric] = {"difference": estimate, "interval": interval, "p": p}
    runs = {"a": [score for score, _ in side_a], "b": [score for score, _ in side_b]}
    names: dict[str, str] = {}
    for name, evaluations in (("a", evaluations_a), ("b", evaluations_b)):
        if any(_origin(evaluation)[1].label for evaluation in evaluations):
            names[name] = ", ".join(with_seeds(map(_origin, evaluations)))
    return Comparison(_mean(side_a), _mean(side_b), metrics, runs, names)


def _origin(evaluation: Evaluation) -> tuple[Path, Record]:
    """Return the path of the evaluation's first file, and the record of that file's run."""
    path = evaluation.predictions.files[0].table.path
    return path, read_origin(path)


def _refuse_unlike(evaluations: list[Evaluation]) -> None:
    """Refuse scores that differ in their tasks, their questions or their protocol, or that have no metric in common."""
    scores = [evaluation.score for evaluation in evaluations]
    names = [with_seeds([_origin(evaluation)])[0] for evaluation in evaluations]
    sequences = [(name, score.order) for name, score in zip(names, scores, strict=True) if score.order]
    for name, order in sequences:
        first_name, first_order = sequences[0]
        if set(order) != set(first_order):
            raise CvbError(
                f"The runs were trained on different tasks: {first_name} on {', '.join(first_order)}, and {name} on "
                f"{', '.join(order)}. If a run has stopped early, finish it."
            )
    for name, score in zip(names, scores, strict=True):
        if score.split != scores[0].split:
            raise CvbError(
                f"{names[0]} is scored on the {scores[0].split} split, and {name} on the {score.split} split, so they "
                "do not compare. Choose one split with --split."
            )
        if score.signature_parts.comparable() != scores[0].signature_parts.comparable():
            remedy = ""
            if score.signature_parts.fingerprint != scores[0].signature_parts.fingerprint:
                remedy = "\nWith --label, --manifest chooses the runs on one manifest."
            raise CvbError(
                "The runs were scored on different questions or tasks, or under different protocols:"
                f"\n  {names[0]}: {scores[0].signature}\n  {name}: {score.signature}{remedy}"
            )
    if not _shared_metrics(scores):
        raise CvbError("The runs have no metric in common. If a run lacks its last stage, finish it.")


def _repetitions(name: str, side: list[Evaluation]) -> list[Evaluation]:
    """Return the runs of the side `name` without copies. The runs must all be the same kind of evaluation."""
    signatures = [evaluation.score.signature_parts for evaluation in side]
    kinds = {(bool(signature.order), signature.images, signature.selection) for signature in signatures}
    if len(kinds) > 1:
        raise CvbError(
            f"The runs of {name} are not of one system: only some are sequences of tasks, or they differ in shuffled "
            "images or in their model selection."
        )
    repetitions = []
    for evaluation in side:
        path, record = _origin(evaluation)
        repetitions.append(Repetition.of(with_place(path, record), evaluation, record))
    return [side[position] for position in without_copies(repetitions)]


def _runs(side: Any, options: Options) -> list[Any]:
    """Return each run of a side, in the form that `score` takes."""
    has_pattern = bool(options.pattern)
    if isinstance(side, str | os.PathLike):
        return _found(Path(side).expanduser(), has_pattern)
    if isinstance(side, pd.DataFrame | dict):
        return [side]
    items = list(side)
    if not items:
        return [items]
    if all(_is_run_folder(item) for item in items) and not options.order:
        items = [[folder] for folder in items]
    if not all(isinstance(item, list | tuple | pd.DataFrame) for item in items):
        return [items]  # the items are the files or the records of one run
    if not all(_is_single_path(run) for run in items):
        return items
    paths: list[Path] = []
    for [path] in items:
        paths += _found(Path(path).expanduser(), has_pattern)
    return list({path.resolve(): path for path in paths}.values())


def _is_run_folder(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and Path(item, RUN_FILE).exists()


def _is_single_path(run: Any) -> bool:
    """Return whether a run, which is a list, a tuple or a DataFrame, holds nothing but one path."""
    return not isinstance(run, pd.DataFrame) and len(run) == 1 and not isinstance(run[0], dict)


def _found(path: Path, has_pattern: bool) -> list[Path]:
    """Return the runs that a path or a glob stands for. With a pattern, a folder is one run.

    An unfinished run is given by the path that its predictions will have.
    """
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if has_pattern:
        return paths or [path]
    runs: list[Path] = []
    unfinished: list[Path] = []
    for match in paths:
        runs.extend(search(match, unfinished))
    runs = [run for run in runs if not run.is_dir()]  # a manifest may lie beside the runs
    return runs + [folder / PREDICTIONS_FILE for folder in unfinished] or [path]


def _are_paths(runs: list[Any]) -> bool:
    return all(isinstance(run, Path) for run in runs)


def _without_validation(runs: list[Any]) -> list[Any]:
    return without_validation(runs) if _are_paths(runs) else runs


def _evaluations(
    runs: list[Any], label: str | None, manifest: Manifest | None, split: str | None, options: Options
) -> list[Evaluation]:
    """Score those of a side's runs that have the label, if one is given, and that are on the split."""
    if not _are_paths(runs):
        if label is not None:
            raise CvbError("Labels choose among the runs in folders, and these predictions are no such runs.")
        return [evaluate(run, manifest, split, options) for run in runs]
    paths = runs if label is None else _with_label(runs, label, manifest)
    files = paths if split is None else _on_split(paths, split)
    _refuse_unfinished(files)
    _refuse_several_systems(files, label)
    evaluations = []
    for file in files:
        if file in paths:
            evaluations.append(evaluate(file, manifest, split, options))
        else:
            evaluations.append(evaluate_last_stage(file, read_origin(file), manifest, split, options))
    return evaluations


def _label(path: Path) -> str:
    """Return the label of a file's run, without its fold. A run without a label is named after its folder or file."""
    label = re.sub(r" training\.novel_group=\S*", "", read_origin(path).system_label())
    return label or (path.resolve().parent.name if path.name == PREDICTIONS_FILE else path.stem)


def _with_label(paths: list[Path], pattern: str, manifest: Manifest | None) -> list[Path]:
    """Return the runs whose label matches the pattern. With a `manifest`, runs on other manifests do not count.

    Runs that a sweep has replaced count only if no other run matches.
    """
    if len(paths) == 1 and not paths[0].exists() and not paths[0].with_name(RUN_FILE).exists():
        raise CvbError(f"{paths[0]} does not exist.")
    if manifest is not None:
        paths = [path for path in paths if manifest.fingerprint.startswith(read_origin(path).fingerprint)] or paths
    chosen = [
        path for path in paths if matches(_label(path), pattern) or matches(read_origin(path).system_label(), pattern)
    ]
    if not chosen:
        labels = listing(map(_label, in_table_order(paths)))
        raise CvbError(f"--label: no run is called {pattern!r}. The labels are:{labels}")
    return [path for path in chosen if not read_origin(path).is_replaced] or chosen


def _on_split(paths: list[Path], split: str) -> list[Path]:
    """Return the runs' files on the split. A run may lack one only beside runs that were made on that split."""
    files, lacking = on_split(paths, split)
    if lacking and not any(own_split(file) == split for file in files):
        raise CvbError(how_to_predict(lacking, split))
    if lacking:
        log.warning(how_to_predict(lacking, split))
    return files


def _refuse_unfinished(files: list[Path]) -> None:
    """Refuse the runs that have failed, or that have no predictions yet."""
    unfinished = [
        (file.parent, read_origin(file))
        for file in files
        if file.name == PREDICTIONS_FILE and not file.exists() and file.with_name(RUN_FILE).exists()
    ]
    for folder, record in unfinished:
        if record.failure:
            name = with_place(folder, record)
            raise CvbError(f"The run {name} has failed, and has no score to compare. {record.failure}")
    if unfinished:
        count = counted(len(unfinished), "unfinished run")
        raise CvbError(f"{count}: {a_few(with_seeds(unfinished))}. The same command resumes one.")


def _refuse_several_systems(files: list[Path], pattern: str | None) -> None:
    """Refuse runs of cvb that differ in their method, model, settings, code or rows. `pattern` has chosen the runs."""
    runs_by_system: dict[str | None, list[tuple[Path, Record]]] = {}
    for file in in_table_order(files):
        record = read_origin(file)
        if record.label:
            runs_by_system.setdefault(record.system(), []).append((file.parent, record))
        elif pattern is not None:
            runs_by_system.setdefault(_label(file), []).append((file.parent, record))
    if len(runs_by_system) < 2:
        return
    systems = list(runs_by_system.values())
    names = [", ".join(with_seeds(runs)) for runs in systems]
    remedy = "Choose one system for each side, with --label A --label B."
    if len({runs[0][1].system_label() for runs in systems}) < len(systems):
        names = [f"{name}, as in {runs[0][0]}" for name, runs in zip(names, systems, strict=True)]
        remedy = "Some have the same label, but other settings, code or rows. Name the folders of one system's runs."
    subject = "One side has" if pattern is None else f"--label {pattern!r} matches"
    raise CvbError(f"{subject} runs of {len(systems)} systems:{listing(names)}\n{remedy}")


def _shared_metrics(scores: list[Score]) -> list[str]:
    return [name for name in scores[0].metrics if all(name in score.metrics for score in scores)]


def _of(side: _Side, metric: str) -> Runs:
    """Return one metric's value and bootstrap samples in each run of a side."""
    values = np.array([score.metrics[metric] for score, _ in side])
    samples = np.array([samples_by_metric[metric] for _, samples_by_metric in side])
    orders = [score.signature_parts.order or "" for score, _ in side]
    return Runs(values, samples, orders)


def _mean(side: _Side) -> Score:
    """Return the mean score of a side's runs. Each order counts once, however many seeds it has."""
    scores = [score for score, _ in side]
    if len(scores) == 1:
        return scores[0]
    means = {name: float(_of(side, name).independent().values.mean()) for name in _shared_metrics(scores)}
    return replace(
        scores[0],
        signature_parts=scores[0].signature_parts.comparable(),
        metrics=means,
        intervals={},
        tasks={},
        order=None,
        matrix=None,
        untrained=None,
    )
