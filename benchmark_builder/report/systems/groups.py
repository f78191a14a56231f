"""Gathers comparable runs, with the blind baselines and the published figures that stand beside them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark_builder.core.errors import CvbError
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report.baselines.blind import blind_baselines
from benchmark_builder.report.systems import published
from benchmark_builder.report.systems.entries import Entry, Role, of_runs, of_score
from benchmark_builder.report.systems.labels import with_distinct_labels, with_labels
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.systems.scope import Scope
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.result import comparable_part, protocol_of
from benchmark_builder.scoring.scorer import evaluate


@dataclass(frozen=True)
class Group:
    """What one results table is made of."""

    runs: list[Run]
    entries: list[Entry]
    notes: list[str]

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].references.manifest

    @property
    def signature(self) -> str:
        return signature_of(self.runs[0])

    @property
    def scope(self) -> Scope:
        return Scope.of(self.runs[0])

    @property
    def trained(self) -> list[str]:
        """The tasks that its sequences were trained on, in the manifest's order."""
        tasks = {task for run in self.runs for task in run.score.order or ()}
        return [task for task in self.manifest.tasks if task in tasks]


def signature_of(run: Run) -> str:
    """The part of the run's signature that all runs of its table have. Different folds share a table."""
    return re.sub(r"\|novel:[^|]*", "|novel:by-fold", comparable_part(run.score))


def comparable_runs(runs: Sequence[Run], labels: Sequence[str] = ()) -> list[list[Run]]:
    """The runs, divided into those that can share a table; with `labels`, only those that have one of them.

    Such runs have one signature, were tested on the same tasks in the end, and were trained on the same tasks.
    """
    by_questions: dict[tuple[str, frozenset[str]], list[Run]] = {}
    for run in runs:
        by_questions.setdefault((signature_of(run), frozenset(run.tasks)), []).append(run)
    groups = [with_distinct_labels(its) for same in by_questions.values() for its in _by_tasks_trained(same)]
    if not labels:
        return groups
    labelled = [run for its in groups for run in its]
    for label in labels:
        if not with_labels(labelled, [label]):
            known = "".join(f"\n  {name}" for name in dict.fromkeys(run.label for run in labelled))
            raise CvbError(f"--label: no run is called {label!r}. The labels are:{known}")
    return [chosen for its in groups if (chosen := with_labels(its, labels))]


def complete(runs: list[Run], options: Options, with_paper: bool, table: Path | None) -> Group:
    """The blind baselines are scored on the runs' own questions. `table` has a user's published figures."""
    first = runs[0]
    scores = [run.score for run in runs]
    manifest, split = first.references.manifest, first.references.split
    is_whole = Scope.of(first).is_usual
    others = []
    if with_paper:
        others.append(published.of_the_paper(manifest, scores, is_whole))
    if table:
        others.append(published.of_a_table(table, manifest, scores, is_whole))

    entries = of_runs(runs)
    for fold, order in _folds_and_orders(runs):
        entries += blind_entries(manifest, replace(options, novel_group=fold), split, first.episodes, first.rows, order)
    entries += [entry for other in others for entry in other.entries]

    timed = (run.info.environment.get("device") for run in runs if run.info.cost.training_seconds)
    devices = sorted({"a CPU" if name == "cpu" else str(name) for name in timed if name})
    notes = [f"Training was on {' and '.join(devices)}."] if devices else []
    return Group(runs, entries, notes + [note for other in others for note in other.notes])


def blind_entries(
    manifest: Manifest,
    options: Options,
    split: str = "test",
    episodes: frozenset[int] | None = None,
    rows: frozenset[int] | None = None,
    order: Sequence[str] = (),
) -> list[Entry]:
    """Each blind baseline, scored by the runs' `options`; with an `order`, as the last stage of that order."""
    is_subset = episodes is not None or rows is not None
    options = replace(options, subset=is_subset, order=None, columns=None, pattern=None, first_stage=None, clean=False)
    first_task = order[0] if order else None
    entries = []
    for name, records in blind_baselines(manifest, split, episodes, options.novel_group, rows, first_task).items():
        staged = [record | {"trained_on": list(order)} for record in records] if order else records
        entries.append(of_score(f"{name} (blind)", Role.BLIND, evaluate(staged, manifest, split, options).score))
    return entries


def _by_tasks_trained(runs: Sequence[Run]) -> list[list[Run]]:
    """Sequences on other tasks stand apart. A single evaluation stands beside those with the most tasks."""
    most = max((frozenset(run.score.order or ()) for run in runs), key=len)
    groups: dict[frozenset[str], list[Run]] = {}
    for run in runs:
        groups.setdefault(frozenset(run.score.order or most), []).append(run)
    return list(groups.values())


def _folds_and_orders(runs: Sequence[Run]) -> list[tuple[str | None, tuple[str, ...]]]:
    """What blind baselines are needed for. An order matters only in a fold, since its first task has every group."""
    orders: dict[str | None, list[tuple[str, ...]]] = {}
    for run in runs:
        fold = protocol_of(run.score).get("novel")
        its = orders.setdefault(fold, [])
        if fold and run.score.order:
            its.append(tuple(run.score.order))
    return [(fold, order) for fold, its in orders.items() for order in dict.fromkeys(its or [()])]
