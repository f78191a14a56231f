"""Plans the validation runs of `cvb sweep --select`, and chooses each method's settings by their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

import benchmark_builder as cvb
from benchmark_builder.core.errors import a_few, unknown
from benchmark_builder.runs.files import SCORES_FILE
from benchmark_builder.runs.record import InSweep
from reference_models import own_settings
from reference_models.own_code import roles_with_new_code
from reference_models.runs.folder import read_run, without_paths
from reference_models.runs.suitability import require_validation
from reference_models.storage.json_files import read_json
from reference_models.sweeps.config import Cell, Select
from reference_models.sweeps.planning import Plan, Run, plan_variants, refuse_two_values, request_of

# The metrics that a run's `scores.json` can have, by the kind of its manifest.
METRICS = {
    "answering": [
        *("accuracy", "average_accuracy", "learning_accuracy", "average_incremental_accuracy"),
        *("forgetting", "forgetting_as_published", "backward_transfer", "backward_transfer_coin", "forward_transfer"),
        *(
            f"{part}_{name}"
            for part in ("six_task", "novel", "seen", "six_task_novel", "six_task_seen")
            for name in ("accuracy", "forgetting")
        ),
    ],
    "asking": ["bleu4", "meteor", "rouge_l", "cider"],
}

_MAIN_METRICS = {"answering": "average_accuracy", "asking": "cider"}
_FOLD = "training.novel_group"  # is averaged over, as the seed and the order are


class _Scores(msgspec.Struct):
    metrics: dict[str, float | None]


@dataclass(frozen=True)
class Candidate:
    """A candidate is one combination of a method's settings, with its runs under each seed and order."""

    values: dict[str, Any]  # of the settings in which the method's candidates differ
    validation_runs: list[Run]
    test_runs: list[Run]  # which are trained only if the candidate is chosen

    @property
    def description(self) -> str:
        return " ".join(without_paths(f"{key}={value}") for key, value in self.values.items())


@dataclass(frozen=True)
class Search:
    """A search has the candidates for one row of a table, in the file's order. A single one has no validation runs."""

    label: str
    manifest: cvb.Manifest
    metric: str
    candidates: list[Candidate]


@dataclass(frozen=True)
class Choice:
    """A choice is the outcome of a search."""

    search: Search
    means: list[float | None]  # of each candidate; None if it has diverged, or is the only one
    best: Candidate

    @property
    def scored_runs(self) -> list[Run]:
        """Return the validation runs of the candidates that have a mean."""
        pairs = zip(self.search.candidates, self.means, strict=True)
        return [run for candidate, mean in pairs if mean is not None for run in candidate.validation_runs]


def plan_searches(plan: Plan) -> list[Search]:
    """Return a search for each manifest, method, model and label of a plan whose runs are on the test split."""
    runs_by_row: dict[tuple[Any, ...], list[Run]] = {}
    for run in plan.runs_of_cells:
        cell = run.cell
        require_validation(run.manifest, run.record.order or None)
        row = (run.folder.parent, cell.name, cell.method, run.record.model, cell.preset, cell.keep_duplicates)
        runs_by_row.setdefault(row, []).append(run)

    searches: list[Search] = []
    for runs in runs_by_row.values():
        searches.append(_search(plan, runs, searches))
    return searches


def _search(plan: Plan, runs: Sequence[Run], earlier: Sequence[Search]) -> Search:
    """Return the search among these test runs of one row. Its runs take their positions after the `earlier` ones."""
    select = plan.select or Select()
    manifest = runs[0].manifest
    metric = select.metric.strip().lower() or _MAIN_METRICS[manifest.kind]
    runs_by_settings: dict[bytes, list[Run]] = {}
    for run in runs:
        key = msgspec.json.encode(run.request.record.system_settings(), order="sorted")
        runs_by_settings.setdefault(key, []).append(run)
    runs_of_candidates = list(runs_by_settings.values())
    if len(runs_of_candidates) > 1:
        _check_metric(metric, runs)
    tuned_keys = _tuned_keys(runs_of_candidates)
    first_test_position = sum(_most_test_runs(search) for search in earlier)
    position = len(validation_runs(earlier))

    candidates = []
    for candidate_runs in runs_of_candidates:
        on_validation: list[Run] = []
        if len(runs_of_candidates) > 1:
            cells = _validation_cells(candidate_runs, select, metric, InSweep(plan.file.name, position))
            on_validation = distinct_runs(plan_variants(plan, candidate_runs[0], cells))
            position += len(on_validation)
        on_test = []
        for offset, run in enumerate(distinct_runs(candidate_runs)):
            in_sweep = InSweep(plan.file.name, first_test_position + offset, len(runs_of_candidates), metric)
            on_test.append(_as_chosen(run, tuned_keys, in_sweep))
        values = own_settings.by_name(candidate_runs[0].request.record.settings)
        candidates.append(Candidate({key: values[key] for key in tuned_keys}, on_validation, on_test))

    search = Search(candidates[0].test_runs[0].cell.label, manifest, metric, candidates)
    _refuse_unlike_repetitions(search)
    first_runs: dict[Path, Run] = {}
    for candidate in candidates:
        for run in candidate.validation_runs:
            refuse_two_values(first_runs.setdefault(run.folder, run), run)
    return search


def _check_metric(metric: str, runs: Sequence[Run]) -> None:
    """Raise a `CvbError` if no run of this kind has the metric, or if the runs lack its stage zero."""
    names = METRICS[runs[0].manifest.kind]
    if metric not in names:
        raise unknown("select.metric", metric, names)
    if metric == "forward_transfer" and not all(run.cell.stage_zero for run in runs):
        raise cvb.CvbError("select.metric is 'forward_transfer', which needs `stage_zero = true` in the sweep's file.")


def _most_test_runs(search: Search) -> int:
    return max(len(candidate.test_runs) for candidate in search.candidates)


def distinct_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the first of the runs in each folder."""
    by_folder: dict[Path, Run] = {}
    for run in runs:
        by_folder.setdefault(run.folder, run)
    return list(by_folder.values())


def _tuned_keys(runs_of_candidates: Sequence[Sequence[Run]]) -> list[str]:
    """Return the settings that the file gives, and in which the candidates differ."""
    given_keys = dict.fromkeys(key for runs in runs_of_candidates for key in runs[0].cell.settings)
    values = [runs[0].request.record.system_settings() for runs in runs_of_candidates]
    return [key for key in given_keys if any(other.get(key) != values[0].get(key) for other in values)]


def _validation_cells(test_runs: Sequence[Run], select: Select, metric: str, first: InSweep) -> list[Cell]:
    """Return the cells that try a candidate on validation. They have only the extras that the metric needs."""
    cells: list[Cell] = []
    for run in test_runs:
        needs_stage_zero = run.cell.stage_zero and "forward_transfer" in metric
        cell = replace(run.cell, split="val", may_diverge=True, stage_zero=needs_stage_zero, shuffle_images=False)
        for seed in select.seed_list or [cell.seed]:
            cell_of_seed = replace(cell, seed=seed, in_sweep=None)
            if cell_of_seed not in cells:
                cells.append(cell_of_seed)
    return [replace(cell, in_sweep=InSweep(first.name, first.position + offset)) for offset, cell in enumerate(cells)]


def _as_chosen(run: Run, tuned_keys: Sequence[str], in_sweep: InSweep) -> Run:
    """Return a test run as it is trained if its candidate is chosen. Its label does not show the tuned settings."""
    cell = replace(run.cell, named=[key for key in run.cell.named if key not in tuned_keys], in_sweep=in_sweep)
    request = request_of(cell, run.manifest, run.request.accepts_changed_code)
    return Run(cell, request, run.folder, run.record if run.has_begun else request.record)


def _refuse_unlike_repetitions(search: Search) -> None:
    """Raise a `CvbError` unless all candidates are tried under the same seeds, orders and folds."""

    def repetitions(candidate: Candidate) -> set[tuple[Any, ...]]:
        return {(run.cell.seed, run.cell.settings.get(_FOLD), *run.record.order) for run in candidate.validation_runs}

    first, *others = search.candidates
    for candidate in others:
        if repetitions(candidate) != repetitions(first):
            raise cvb.CvbError(
                f"{search.label} has other seeds or orders with {candidate.description} than with {first.description}, "
                "so their means do not compare. Give both the same, or give each grid a label of its own."
            )


def validation_runs(searches: Sequence[Search]) -> list[Run]:
    """Return the searches' runs on validation. A run that two searches share is there once."""
    candidates = [candidate for search in searches for candidate in search.candidates]
    return distinct_runs([run for candidate in candidates for run in candidate.validation_runs])


def has_diverged(run: Run) -> bool:
    """Return whether the run has diverged with today's code, so that training it again would be of no use."""
    if not run.has_begun:
        return False
    stored = read_run(run.folder)
    return bool(stored.failure) and not roles_with_new_code(stored, run.request.setup)


def unfinished_runs(search: Search) -> list[Run]:
    """Return the validation runs that have neither finished nor diverged."""
    return [run for run in validation_runs([search]) if not run.is_finished and not has_diverged(run)]


def choose(search: Search) -> Choice:
    """Return the choice of the candidate with the best mean on validation, or of the first among equals.

    A candidate loses if any of its runs has diverged. An unfinished run is a `CvbError`.
    """
    if len(search.candidates) == 1:
        return Choice(search, [None], search.candidates[0])
    unfinished = [run.folder for run in unfinished_runs(search)]
    if unfinished:
        raise cvb.CvbError(
            f"No settings of {search.label} can be chosen, because {a_few(unfinished, 3)} has no score. "
            f"`cvb score {unfinished[0]} --split val` says why. Nothing has been run on test."
        )
    means = [_mean(candidate, search) for candidate in search.candidates]
    known_means = [mean for mean in means if mean is not None]
    if not known_means:
        raise cvb.CvbError(
            f"Every setting of {search.label} has diverged on {search.manifest.name}, so none can be chosen. "
            "Add other values to its grid, such as a lower training.lr."
        )
    best_mean = min(known_means) if is_lower_better(search.metric) else max(known_means)
    return Choice(search, means, search.candidates[means.index(best_mean)])


def is_lower_better(metric: str) -> bool:
    return "forgetting" in metric


def _mean(candidate: Candidate, search: Search) -> float | None:
    """Return the mean of the search's metric over the candidate's validation runs, or None if one has diverged."""
    if any(map(has_diverged, candidate.validation_runs)):
        return None
    values = []
    for run in candidate.validation_runs:
        metrics = read_json(run.folder / SCORES_FILE, _Scores).metrics
        value = metrics.get(search.metric)
        if value is None:
            names = ", ".join(name for name in metrics if metrics[name] is not None)
            raise cvb.CvbError(
                f"select.metric is {search.metric!r}, which the runs of {search.label} do not have. Choose from "
                f"{names}. The validation runs are kept."
            )
        values.append(value)
    return round(fmean(values), 9)  # so that rounding errors break no tie
