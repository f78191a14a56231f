"""Writes the tables and curves that a sweep ends with."""

from pathlib import Path

import msgspec

import benchmark_builder as cvb
from reference_models import presets
from reference_models.devices.runtime import log
from reference_models.runs.record import RUN_FILE, open_run, read_record
from reference_models.sweeps.planning import Plan, Run

RESULTS_FILE = "results.md"
_FIGURES = "figures"


def write_results(plan: Plan) -> Path:
    """Write each manifest's table beside its runs, and all tables into one file in `out`. Return that file's path."""
    by_manifest: dict[Path, list[Run]] = {}
    for run in plan.runs:
        _keep_label(run)
        by_manifest.setdefault(run.folder.parent, []).append(run)

    parts = []
    for folder, runs in by_manifest.items():
        if len(by_manifest) > 1:
            parts.append(f"## {folder.name}\n")
        report = cvb.write_report([run.folder for run in runs], folder / RESULTS_FILE)
        parts.append(report.read_text(encoding="utf-8"))
        for setting in plan.over:
            parts += _curves(runs, setting, plan.out / _FIGURES)
    with cvb.new_file(plan.out / RESULTS_FILE) as draft:
        draft.write_text("\n".join(parts), encoding="utf-8")

    run_folders = {path.parent for path in plan.out.glob(f"*/*/{RUN_FILE}")}
    other_runs = run_folders - {run.folder for run in plan.runs}
    if other_runs:
        log.info(f"{plan.out} also holds {len(other_runs):,} other runs. `cvb report` on that folder includes them.")
    return plan.out / RESULTS_FILE


def _keep_label(run: Run) -> None:
    """Give a run that was finished earlier the label that the file has now."""
    record = read_record(run.folder)
    if record.label != run.cell.label:
        with open_run(run.folder, msgspec.structs.replace(record, label=run.cell.label)):
            pass


def _curves(runs: list[Run], setting: str, figures: Path) -> list[str]:
    """Draw the runs' curves over a setting, and return their table's text in a list. Without a curve it is empty."""
    key = _stored_key(runs, setting)
    table = runs[0].folder.with_name(f"results-over-{key}.md")
    try:
        cvb.write_report([run.folder for run in runs], table, over=key, figures=figures)
    except cvb.CvbError as error:  # the overrides may have left no curve, but the runs and their main table are valid
        reason = str(error).removeprefix("--over: ")
        log.warning(f"{table.parent.name} has no curve over {setting}. {reason}")
        return []
    return [table.read_text(encoding="utf-8")]


def _stored_key(runs: list[Run], setting: str) -> str:
    """Return the key under which the runs store a setting. It differs from `setting` if that is an alias in any run."""
    for run in runs:
        for key in presets.canonical({setting: None}, run.request.setup.settings_type):
            if key != setting:
                return key
    return setting
