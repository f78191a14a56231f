"""The tables and curves that a sweep ends with."""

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
    """Write each manifest's table beside its runs, and all tables into one file in `out`. Returns that file's path."""
    by_manifest: dict[Path, list[Run]] = {}
    for run in plan.runs:
        _keep_label(run)
        by_manifest.setdefault(run.folder.parent, []).append(run)

    parts = []
    for folder, runs in by_manifest.items():
        if len(by_manifest) > 1:
            parts.append(f"## {folder.name}\n")
        parts.append(cvb.write_report([run.folder for run in runs], folder / RESULTS_FILE).read_text(encoding="utf-8"))
        for setting in plan.over:
            parts += _curves(runs, setting, plan.out / _FIGURES)
    with cvb.new_file(plan.out / RESULTS_FILE) as draft:
        draft.write_text("\n".join(parts), encoding="utf-8")

    others = {path.parent for path in plan.out.glob(f"*/*/{RUN_FILE}")} - {run.folder for run in plan.runs}
    if others:
        log.info(f"{plan.out} also holds {len(others):,} other runs. `cvb report` on that folder includes them.")
    return plan.out / RESULTS_FILE


def _keep_label(run: Run) -> None:
    """Give a run that was finished earlier the label that the file has now."""
    record = read_record(run.folder)
    if record.label != run.cell.label:
        with open_run(run.folder, msgspec.structs.replace(record, label=run.cell.label)):
            pass


def _curves(runs: list[Run], setting: str, figures: Path) -> list[str]:
    """Draw the runs' curves over a setting, and return their table's text; or nothing, if the runs have no curve."""
    spellings = (presets.canonical({setting: None}, run.request.setup.settings_type) for run in runs)
    key = min((key for spelling in spellings for key in spelling), key=lambda key: key == setting)
    table = runs[0].folder.with_name(f"results-over-{key}.md")
    try:
        cvb.write_report([run.folder for run in runs], table, over=key, figures=figures)
    except cvb.CvbError as error:  # the runs and their main table stand, whatever the overrides have left of a curve
        log.warning(f"{table.parent.name} has no curve over {setting}. {str(error).removeprefix('--over: ')}")
        return []
    return [table.read_text(encoding="utf-8")]
