"""Writes the text of `cvb sweep --dry-run`: a sweep's runs, what they lack, and the disk space that they will take."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from reference_models.features import OWN
from reference_models.sweeps.choices import aligned, choices_text, tuning_on_test_warning
from reference_models.sweeps.disk import Estimator
from reference_models.sweeps.needs import models_to_download, obstacles, stores_to_extract
from reference_models.sweeps.planning import Plan, Run
from reference_models.sweeps.selection import choose, has_diverged, plan_searches, unfinished_runs, validation_runs


def describe(plan: Plan, skip_missing: bool) -> str:
    """Return the text that a dry run prints. Making it changes nothing on disk."""
    return _description(plan, [], tuning_on_test_warning(plan), skip_missing)


def describe_selection(plan: Plan, skip_missing: bool) -> str:
    """Return the text of a dry run with --select, which has the choices that the finished runs already give."""
    searches = plan_searches(plan)
    choices = []
    waiting: list[Run] = []
    for search in searches:
        if unfinished_runs(search):
            waiting += search.candidates[0].test_runs
        else:
            choices.append(choose(search))
    runs = validation_runs(searches) + [run for choice in choices for run in choice.best.test_runs]
    tuned = [choice for choice in choices if len(choice.search.candidates) > 1]
    unchecked = [replace(cell, split="unknown") for cell in plan.unchecked]
    remark = choices_text(tuned) if tuned else ""
    return _description(replace(plan, runs=runs, unchecked=unchecked), waiting, remark, skip_missing)


def _description(plan: Plan, waiting: Sequence[Run], remark: str, skip_missing: bool) -> str:
    """Return a dry run's text. The `waiting` runs stand for the test runs whose settings are yet to be chosen."""
    estimator = Estimator()
    unfinished = [run for run in plan.runs if _state(run) in ("new", "begun")] + list(waiting)
    estimates = {run.folder: estimator.run(run) for run in unfinished}
    lines = aligned(_table_rows(plan, waiting, estimates))
    runs_left = len(unfinished) + len(plan.unchecked)
    runs_in_all = len(plan.runs) + len(waiting) + len(plan.unchecked)
    if remark:
        lines += ["", remark]
    lines += ["", f"{runs_left:,} of {runs_in_all:,} runs are left."]
    lines += _obstacle_lines(plan, unfinished, skip_missing)

    preparations, feature_bytes = _preparations(unfinished, estimator)
    if preparations:
        lines += ["", "The sweep will first:", *preparations]

    run_bytes = 0
    unknown_runs = len(plan.unchecked)
    for folder, size in estimates.items():
        if size is None:
            unknown_runs += 1
        else:
            run_bytes += max(0, size - _used(folder))
    lines += ["", *_disk_lines(plan.out, run_bytes, feature_bytes, unknown_runs)]
    return "\n".join(lines)


def _table_rows(plan: Plan, waiting: Sequence[Run], estimates: dict[Path, int | None]) -> list[list[str]]:
    """Return a header and a row for each run. `estimates` has the size of each unfinished run, by its folder."""
    rows = [["Manifest", "Run", "Split", "Order", "Seed", "State", "Disk"]]
    states = [_state(run) for run in plan.runs] + ["awaits the choice"] * len(waiting)
    for run, state in zip([*plan.runs, *waiting], states, strict=True):
        cell = run.cell
        size = estimates[run.folder] if run.folder in estimates else _used(run.folder)
        rows.append([cell.manifest, cell.label, cell.split, _order(run), str(cell.seed), state, _size(size)])
    for cell in plan.unchecked:
        rows.append(
            [cell.manifest, cell.label, cell.split, cell.order or "", str(cell.seed), "no manifest", _size(None)]
        )
    return rows


def _obstacle_lines(plan: Plan, unfinished: list[Run], skip_missing: bool) -> list[str]:
    """Return the lines that say why the sweep cannot start, or no lines if it can."""
    messages = [*plan.missing, *obstacles(unfinished, skip_missing)]
    if unfinished and find_spec("ray") is None:
        messages.append("Sweeps need the `ray` extra: pip install 'cvb[ray]'")
    if not messages:
        return []
    lines = ["", "The sweep cannot start yet:"]
    for message in messages:
        lines += [f"  {line}" for line in message.splitlines()]
    return lines


def _preparations(runs: list[Run], estimator: Estimator) -> tuple[list[str], int]:
    """Return a line for each download and extraction that the runs need, and the bytes that the features will add."""
    lines = [f"  download {name}" for name in models_to_download(runs)]
    feature_bytes = 0
    for folder, (manifest, settings) in stores_to_extract(runs).items():
        if settings.detector != OWN:
            size = estimator.store(manifest, settings)
            feature_bytes += max(0, size - _used(folder))
            lines.append(f"  extract features into {folder} ({_size(size)})")
    return lines, feature_bytes


def _disk_lines(out: Path, runs: int, features: int, unknown: int) -> list[str]:
    """Return sentences on the bytes that the `runs` and the `features` will add, and on the runs of `unknown` size."""
    existing_folder = next(folder for folder in (out, *out.parents) if folder.exists())
    free = shutil.disk_usage(existing_folder).free
    lines = [
        f"Disk: about {_size(runs + features)} more, of which {_size(runs)} for runs and {_size(features)} for "
        f"features, besides any downloads. {out} has {_size(free)} free."
    ]
    if runs > free:
        lines.append("The runs will not fit there. Choose another --out.")
    if unknown:
        lines.append(f"That leaves out {unknown:,} runs, whose manifest or model is not at hand or is your own class.")
    return lines


def _order(run: Run) -> str:
    """Return the run's task order in letters, or in names if a task has no letter."""
    letters = [run.manifest.tasks[task] for task in run.record.order]
    return "".join(letters) if all(letters) else ",".join(run.record.order)


def _state(run: Run) -> str:
    if run.is_finished:
        return "finished"
    if run.cell.may_diverge and has_diverged(run):
        return "diverged"
    return "begun" if run.has_begun else "new"


def _used(folder: Path) -> int:
    """Return the bytes that the files in the folder take now."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _size(size: int | None) -> str:
    if size is None:
        return "unknown"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
