"""Gathers comparable runs, with the blind baselines and the published figures that stand beside them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmark_builder.core.errors import CvbError
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.report.baselines.blind import blind_baselines
from benchmark_builder.report.systems import published
from benchmark_builder.report.systems.duplicates import duplicate_cautions, duplicate_notes, rows_for_baselines
from benchmark_builder.report.systems.entries import OVERLAP, Entry, Role, of_runs, of_score, shown_entries
from benchmark_builder.report.systems.labels import CODE_CHANGED, namesake_notes, with_distinct_labels, with_labels
from benchmark_builder.report.systems.layout import AS_IT_IS, Layout
from benchmark_builder.report.systems.lookahead import LOOKAHEAD_NOTE, with_lookahead
from benchmark_builder.report.systems.runs import Run
from benchmark_builder.report.systems.scope import Scope
from benchmark_builder.runs.duplicates import RowKey
from benchmark_builder.runs.naming import listing
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.repetitions import refuse_other_images
from benchmark_builder.scoring.scorer import evaluate
from benchmark_builder.scoring.signature import Signature


@dataclass(frozen=True)
class Group:
    """A group holds the runs, entries and notes of one results table."""

    runs: list[Run]
    entries: list[Entry]
    notes: list[str]
    cautions: list[str] = field(default_factory=list)  # on duplicate images, in a few words each
    layout: Layout = AS_IT_IS  # `runs` and `entries` are as they were before it

    @property
    def shown_runs(self) -> list[Run]:
        return _shown_runs(self.runs, self.layout)

    @property
    def shown_entries(self) -> list[Entry]:
        return shown_entries(self.entries, self.layout)

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].references.manifest

    @property
    def signature(self) -> Signature:
        return signature_of(self.runs[0])

    @property
    def scope(self) -> Scope:
        return Scope.of(self.runs[0])

    @property
    def trained(self) -> list[str]:
        """Return the tasks that the group's sequences were trained on, in the manifest's order."""
        tasks: set[str] = set()
        for run in self.runs:
            tasks.update(run.score.order or ())
        return [task for task in self.manifest.tasks if task in tasks]


def signature_of(run: Run) -> Signature:
    """Return the part of the run's signature that all runs of its table have. Different folds share a table."""
    signature = run.score.signature_parts.comparable()
    return replace(signature, novel="by-fold") if signature.novel else signature


def comparable_runs(runs: Sequence[Run], labels: Sequence[str] = ()) -> list[list[Run]]:
    """Divide the runs into groups that can share a table. With `labels`, keep only the runs that have such a label.

    The runs of a group have one signature, were tested on the same tasks in the end, and were trained on the same
    tasks.
    """
    by_questions: dict[tuple[Signature, frozenset[str]], list[Run]] = {}
    for run in runs:
        by_questions.setdefault((signature_of(run), frozenset(run.tasks)), []).append(run)
    groups: list[list[Run]] = []
    for runs_on_same_questions in by_questions.values():
        groups += [with_distinct_labels(with_lookahead(group)) for group in _by_tasks_trained(runs_on_same_questions)]
    if not labels:
        return groups
    labelled = [run for group in groups for run in group]
    for label in labels:
        if not with_labels(labelled, [label]):
            known_labels = listing(run.label for run in labelled)
            raise CvbError(f"--label: no run is called {label!r}. The labels are:{known_labels}")
    chosen_groups = [with_labels(group, labels) for group in groups]
    return [group for group in chosen_groups if group]


def complete(
    runs: list[Run], options: Options, with_paper: bool, table: Path | None, layout: Layout = AS_IT_IS
) -> Group:
    """Return the group of these runs, completed with the blind baselines and any published figures.

    The blind baselines are scored on the runs' own questions. `table` is a user's file of published figures.
    """
    refuse_other_images([(run.repetition.name, run.record) for run in runs])
    first = runs[0]
    scores = [run.score for run in runs]
    manifest = first.references.manifest
    split = first.references.split
    is_whole = Scope.of(first).is_usual
    publications: list[published.Published] = []
    if with_paper:
        publications.append(published.of_the_paper(manifest, scores, is_whole))
    if table:
        publications.append(published.of_a_table(table, manifest, scores, is_whole))

    entries = of_runs(runs)
    left_out, baseline_notes = rows_for_baselines(
        [replace(run, label=layout.row_name(run.label).label) for run in runs]
    )
    for fold, order in _folds_and_orders(runs):
        fold_options = replace(options, novel_group=fold)
        entries += blind_entries(manifest, fold_options, split, first.episodes, first.rows, order, left_out)
    shown_runs = _shown_runs(runs, layout) or runs
    notes = [*tuning_notes(shown_runs), *duplicate_notes(shown_runs), *baseline_notes, *_device_notes(shown_runs)]
    if any(run.record.code_changes for run in shown_runs):
        notes.append(f"{CODE_CHANGED} marks runs whose method or model was edited after they had begun.")
    if any(run.has_lookahead for run in shown_runs):
        notes.append(LOOKAHEAD_NOTE)
    notes += namesake_notes(shown_runs)
    if any(run.allows_overlap for run in shown_runs):
        notes.append(f"{OVERLAP} marks runs that may have been trained on these questions.")
    for publication in publications:
        entries += publication.entries
        if shown_entries(publication.entries, layout):
            notes += publication.notes
    return Group(runs, entries, notes, duplicate_cautions(runs), layout)


def _shown_runs(runs: Sequence[Run], layout: Layout) -> list[Run]:
    """Return the runs whose rows the layout shows, in the rows' order and under the rows' new names."""
    entries = of_runs(runs)
    runs_by_score = {id(run.score): run for run in runs}
    shown = []
    for entry in shown_entries(entries, layout):
        run = runs_by_score[id(entry.score)]
        if entry.new_name:
            label = entry.label.removesuffix(f" ({entry.role})")
            run = replace(run, label=label)
        shown.append(run)
    return shown


def tuning_notes(runs: Sequence[Run]) -> list[str]:
    """Return a sentence for each metric that has chosen settings on validation, with each method's number of them."""
    counts_by_metric: dict[str, dict[str, set[int]]] = {}
    for run in runs:
        sweep = run.record.sweep
        if sweep and sweep.settings_tried and not run.score.signature_parts.images:
            counts_by_label = counts_by_metric.setdefault(sweep.selected_by, {})
            counts_by_label.setdefault(run.label, set()).add(sweep.settings_tried)
    notes = []
    for metric, counts_by_label in counts_by_metric.items():
        parts = [f"{' or '.join(map(str, sorted(counts)))} for {label}" for label, counts in counts_by_label.items()]
        choice = f", of which the best by {metric.replace('_', ' ')} is shown" if metric else ""
        notes.append(f"Settings tried on validation{choice}: {'; '.join(parts)}.")
    return notes


def _device_notes(runs: Sequence[Run]) -> list[str]:
    """Return the sentence that names the devices of the runs that have a training time, if any device is known."""
    devices: set[str] = set()
    for run in runs:
        device = run.record.environment.get("device")
        if device and run.record.cost and run.record.cost.training_seconds:
            devices.add("a CPU" if device == "cpu" else str(device))
    if not devices:
        return []
    return [f"Training was on {' and '.join(sorted(devices))}."]


def blind_entries(
    manifest: Manifest,
    options: Options,
    split: str = "test",
    episodes: frozenset[int] | None = None,
    rows: frozenset[int] | None = None,
    order: Sequence[str] = (),
    left_out: Collection[RowKey] = frozenset(),
) -> list[Entry]:
    """Return an entry for each blind baseline, which is scored with the runs' `options`.

    With an `order`, a baseline is scored as the last stage of that order. It does not learn the rows `left_out`.
    """
    is_subset = episodes is not None or rows is not None
    options = replace(options, subset=is_subset, order=None, columns=None, pattern=None, first_stage=None, clean=False)
    first_task = order[0] if order else None
    entries = []
    baselines = blind_baselines(manifest, split, episodes, options.novel_group, rows, first_task, left_out)
    for name, records in baselines.items():
        staged = [record | {"trained_on": list(order)} for record in records] if order else records
        score = evaluate(staged, manifest, split, options).score
        entries.append(of_score(f"{name} (blind)", Role.BLIND, score))
    return entries


def _by_tasks_trained(runs: Sequence[Run]) -> list[list[Run]]:
    """Divide the runs by the tasks that they were trained on. A single evaluation joins those with the most tasks."""
    most_tasks = max((frozenset(run.score.order or ()) for run in runs), key=len)
    groups: dict[frozenset[str], list[Run]] = {}
    for run in runs:
        groups.setdefault(frozenset(run.score.order or most_tasks), []).append(run)
    return list(groups.values())


def _folds_and_orders(runs: Sequence[Run]) -> list[tuple[str | None, tuple[str, ...]]]:
    """Return the pairs of fold and order that need blind baselines.

    An order matters only in a fold, since the first task of the order has every group.
    """
    orders_by_fold: dict[str | None, list[tuple[str, ...]]] = {}
    for run in runs:
        fold = run.score.signature_parts.novel
        orders = orders_by_fold.setdefault(fold, [])
        if fold and run.score.order:
            orders.append(tuple(run.score.order))
    pairs: list[tuple[str | None, tuple[str, ...]]] = []
    for fold, orders in orders_by_fold.items():
        if orders:
            pairs += [(fold, order) for order in dict.fromkeys(orders)]
        else:
            pairs.append((fold, ()))
    return pairs
