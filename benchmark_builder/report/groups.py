"""Gathers comparable runs, with the blind baselines and the published figures that stand beside them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark_builder.errors import CvbError
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report import published
from benchmark_builder.report.baselines import blind_baselines
from benchmark_builder.report.entries import Entry, Role, of_runs, of_score
from benchmark_builder.report.labels import with_distinct_labels, with_labels
from benchmark_builder.report.runs import Run
from benchmark_builder.scoring.options import Options
from benchmark_builder.scoring.result import comparable_part, protocol_of
from benchmark_builder.scoring.scorer import evaluate


@dataclass(frozen=True)
class Group:
    """What one results table is made of."""

    signature: str
    runs: list[Run]
    entries: list[Entry]
    notes: list[str]

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].references.manifest


def by_signature(runs: Sequence[Run], labels: Sequence[str] = ()) -> dict[str, list[Run]]:
    """The runs that can share a table; with `labels`, only those that have one of them. Different folds can share."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(re.sub(r"\|novel:[^|]*", "|novel:by-fold", comparable_part(run.score)), []).append(run)
    groups = {signature: with_distinct_labels(its) for signature, its in groups.items()}
    if not labels:
        return groups
    labelled = [run for its in groups.values() for run in its]
    for label in labels:
        if not with_labels(labelled, [label]):
            known = "".join(f"\n  {name}" for name in dict.fromkeys(run.label for run in labelled))
            raise CvbError(f"--label: no run is called {label!r}. The labels are:{known}")
    chosen = {signature: with_labels(its, labels) for signature, its in groups.items()}
    return {signature: its for signature, its in chosen.items() if its}


def complete(signature: str, runs: list[Run], options: Options, with_paper: bool, table: Path | None) -> Group:
    """The blind baselines are scored on the runs' own questions. `table` has a user's published figures."""
    first, scores, entries = runs[0], [run.score for run in runs], of_runs(runs)
    manifest, split = first.references.manifest, first.references.split
    others = [published.of_the_paper(manifest, scores)] if with_paper else []
    others += [published.of_a_table(table, manifest, scores)] if table else []
    for fold in dict.fromkeys(protocol_of(score).get("novel") for score in scores):
        entries += blind_entries(manifest, replace(options, novel_group=fold), split, first.episodes, first.rows)
    timed = (run.info.environment.get("device") for run in runs if run.info.cost.training_seconds)
    devices = sorted({"a CPU" if name == "cpu" else str(name) for name in timed if name})
    notes = [f"Training was on {' and '.join(devices)}."] * bool(devices)
    entries += [entry for other in others for entry in other.entries]
    return Group(signature, runs, entries, notes + [note for other in others for note in other.notes])


def blind_entries(
    manifest: Manifest,
    options: Options,
    split: str = "test",
    episodes: frozenset[int] | None = None,
    rows: frozenset[int] | None = None,
) -> list[Entry]:
    """Each blind baseline, scored by the runs' `options`."""
    options = replace(options, subset=episodes is not None or rows is not None, order=None, columns=None, pattern=None)
    return [
        of_score(f"{name} (blind)", Role.BLIND, evaluate(records, manifest, split, options).score)
        for name, records in blind_baselines(manifest, split, episodes, options.novel_group, rows).items()
    ]
