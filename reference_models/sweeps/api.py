"""The public functions `sweep` and `describe_sweep`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from benchmark_builder.core.atomic import new_file
from benchmark_builder.runs.markup import MarkupError
from reference_models.api import PathLike
from reference_models.devices.runtime import log
from reference_models.own_code import edited_model_classes, roles_with_new_code
from reference_models.plugins.code_copies import keep_code
from reference_models.provenance import note_sweep
from reference_models.running import start_or_resume
from reference_models.runs.folder import replace_record
from reference_models.runs.inputs import check_finished
from reference_models.sweeps.choices import (
    SELECTION_FILE,
    choices_text,
    edge_warnings,
    mark_earlier_code,
    mark_runs_not_chosen,
    shared_run_warnings,
    tuning_on_test_warning,
)
from reference_models.sweeps.config import Overrides
from reference_models.sweeps.dry_run import describe, describe_selection
from reference_models.sweeps.needs import check_duplicates, feature_settings, obstacles
from reference_models.sweeps.planning import Plan, Run, plan_sweep
from reference_models.sweeps.results import RESULTS_FILE, write_results
from reference_models.sweeps.running import train_all
from reference_models.sweeps.selection import (
    Search,
    choose,
    distinct_runs,
    has_diverged,
    plan_searches,
    validation_runs,
)

Manifests = PathLike | cvb.Manifest | Sequence[PathLike | cvb.Manifest]


def sweep(
    file: PathLike,
    *,
    out: PathLike | None = None,
    manifests: Manifests = (),
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    accept_changed_code: bool = False,
    select: bool = False,
) -> Path:
    """Train every unfinished run of a sweep, and return the path of a Markdown file with each manifest's table.

    `manifests`, `preset` and `settings` override the file. A setting applies to each run that has it, and a name
    without a dot, such as `seed`, is one of the file's keys. After you have edited a class of your own, its runs begin
    anew in other folders, unless `accept_changed_code` is set.

    With `select`, the grid runs on validation, and only each method's best settings run on test.
    """
    plan = _plan(file, out, manifests, preset, settings, sources, accept_changed_code, select)
    options: dict[str, Any] = {"out": out, "manifests": manifests, "preset": preset, "settings": settings}
    options |= {"address": address, "sources": sources, "skip_missing": skip_missing}
    options |= {"accept_changed_code": accept_changed_code, "select": select}
    note = partial(note_sweep, file=plan.file, options=options)
    if select:
        return _select_and_test(plan, address, skip_missing, note)
    _refuse_obstacles(plan, [run for run in plan.runs if not run.is_finished], skip_missing)
    warning = tuning_on_test_warning(plan)
    if warning:
        log.warning(warning)
    _finish(plan.runs, "runs", address, skip_missing, note)
    return write_results(plan)


def _select_and_test(plan: Plan, address: str | None, skip_missing: bool, note: Callable[[Path], None]) -> Path:
    """Try the plan's settings on validation, test the best of each method, and return the path of the tables."""
    searches = plan_searches(plan)
    tried_runs = [run for run in validation_runs(searches) if not has_diverged(run)]
    _refuse_obstacles(
        plan, [run for run in [*tried_runs, *_likely_test_runs(searches)] if not run.is_finished], skip_missing
    )
    if tried_runs:
        _finish(tried_runs, "validation runs", address, skip_missing, note)

    choices = [choose(search) for search in searches]
    warnings = [warning for choice in choices for warning in edge_warnings(choice)]
    warnings += shared_run_warnings(choices)
    warnings += mark_runs_not_chosen(choices)
    mark_earlier_code(choices, plan.out)
    selection = "\n\n".join([choices_text(choices), *warnings])
    with new_file(plan.out / SELECTION_FILE) as draft:
        draft.write_text(selection + "\n", encoding="utf-8")
    log.info(f"The choices are in {plan.out / SELECTION_FILE}.")

    test_runs = distinct_runs([run for choice in choices for run in choice.best.test_runs])
    _finish(test_runs, "test runs", address, skip_missing, note)
    scored_runs = [run for choice in choices for run in choice.scored_runs]
    return write_results(replace(plan, runs=test_runs + distinct_runs(scored_runs)), selection)


def _likely_test_runs(searches: Sequence[Search]) -> list[Run]:
    """Return the test runs of each search's first candidate. What they need, any other candidate's runs need too."""
    return [run for search in searches for run in search.candidates[0].test_runs]


def _refuse_obstacles(plan: Plan, unfinished: Sequence[Run], skip_missing: bool) -> None:
    """Raise a `CvbError` that names the plan's missing manifests, and all that the unfinished runs lack."""
    missing = [*plan.missing, *obstacles(unfinished, skip_missing)]
    if missing:
        raise cvb.CvbError("\n".join([f"The sweep {plan.file} cannot start.", *missing]))


def _finish(
    runs: Sequence[Run], noun: str, address: str | None, skip_missing: bool, note: Callable[[Path], None]
) -> None:
    """Check the finished runs' inputs, and train the other runs. `noun` names the runs in a message.

    `note` puts the sweep's file and command into a run's folder.
    """
    unfinished = [run for run in runs if not run.is_finished]
    finished = [(run.folder, run.manifest, feature_settings(run)) for run in runs if run.is_finished]
    check_finished(finished, skip_missing)
    check_duplicates(unfinished)
    for run in runs:
        if run.is_finished and roles_with_new_code(run.record, run.request.setup):
            _accept_edit(run, skip_missing)
    log.info(f"{len(unfinished):,} of {len(runs):,} {noun} are left.")
    try:
        if unfinished:
            train_all(unfinished, address, skip_missing)
    finally:
        for run in runs:  # also the finished ones, whose sweep may have been killed before this point
            note(run.folder)


def _accept_edit(run: Run, skip_missing: bool) -> None:
    """Have a finished run accept edited code, as `train` would. Only an edited model needs the images for that."""
    if edited_model_classes(run.record, run.request.setup):
        with suppress(MarkupError):  # the end of the sweep says how to score the run
            start_or_resume(run.request, run.folder, skip_missing)
    else:
        replace_record(run.folder, run.record, run.request.resuming(run.folder, run.record))
        keep_code(run.folder, run.request.setup)


def describe_sweep(
    file: PathLike,
    *,
    out: PathLike | None = None,
    manifests: Manifests = (),
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    accept_changed_code: bool = False,
    select: bool = False,
) -> str:
    """Return a text on the runs that `sweep` would train, what they lack, and the disk space that they would take."""
    plan = _plan(file, out, manifests, preset, settings, sources, accept_changed_code, select)
    return describe_selection(plan, skip_missing) if select else describe(plan, skip_missing)


def _plan(
    file: PathLike,
    out: PathLike | None,
    manifests: Manifests,
    preset: str | None,
    settings: Mapping[str, Any] | None,
    sources: PathLike | None,
    accept_changed_code: bool,
    select: bool,
) -> Plan:
    """Return the sweep's plan. With `select`, it has the test runs of all settings, of which the best will be run."""
    file = Path(file).expanduser()
    folder = Path("runs", file.stem) if out is None else Path(out).expanduser()
    cvb.check_output(folder / RESULTS_FILE, [file])
    overrides = Overrides.of(_manifest_names(manifests), preset, settings or {})
    if select:
        cvb.check_output(folder / SELECTION_FILE, [file])
        overrides = replace(overrides, keys={**overrides.keys, "split": "test"})
    sources_folder = None if sources is None else Path(sources).expanduser()
    plan = plan_sweep(file, folder.absolute(), overrides, sources_folder, accept_changed_code)
    if plan.select is not None and not select and any(run.cell.split == "test" for run in plan.runs):
        raise cvb.CvbError(
            f"The sweep {file} has keys of [select], but without --select it would score every setting on test. "
            "Pass --select; or --set split=val, to run only on validation."
        )
    return plan


def _manifest_names(manifests: Manifests) -> list[str]:
    """Return the name or path of each manifest as a string. `manifests` may also be a single manifest."""
    sequence = [manifests] if isinstance(manifests, str | os.PathLike | cvb.Manifest) else manifests
    return [str(manifest.path) if isinstance(manifest, cvb.Manifest) else os.fspath(manifest) for manifest in sequence]
