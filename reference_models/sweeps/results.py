"""Writes the tables and curves that a sweep ends with."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import msgspec

import benchmark_builder as cvb
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.duplicates import with_kept_mark
from benchmark_builder.runs.markup import MarkupError
from benchmark_builder.runs.reading import read_record
from reference_models.devices.runtime import log
from reference_models.own_settings import label_with_stranded
from reference_models.runs.folder import read_run, replace_record
from reference_models.runs.suitability import rules_of_begun_run
from reference_models.sweeps.planning import VALIDATION, Plan, Run

RESULTS_FILE = "results.md"
_FIGURES = "figures"


def write_results(plan: Plan, selection: str = "") -> Path:
    """Write each manifest's table beside its runs, and all tables into one file in `out`. Return that file's path.

    `selection` is the text on the settings that the sweep has chosen. It then takes the place of the tables on
    validation, and the curves are drawn from the validation runs alone.
    """
    by_manifest: dict[Path, list[Run]] = {}
    for run in plan.runs:
        _update_record(run)
        by_manifest.setdefault(run.folder.parent, []).append(run)

    parts = []
    if selection:
        parts += ["## Chosen on validation\n", textwrap.indent(selection, "    ") + "\n"]
    remedies = []
    for folder, runs in by_manifest.items():
        is_validation = runs[0].cell.split == "val"
        try:
            table = _report(runs, folder / RESULTS_FILE)
        except MarkupError as error:
            remedies.append(
                f"{error.finding}\nAll runs are trained and kept. For their table, run "
                f"`cvb report {folder} --clean --out {folder / RESULTS_FILE}`, which scores the outputs without those "
                "parts. With --no-clean instead, each output is scored as it is written."
            )
            continue
        tables = [] if selection and is_validation else [table]
        if is_validation or not selection:
            for setting in plan.over:
                tables += _curves(runs, setting, folder.parent / _FIGURES)
        if tables and is_validation:
            parts.append(f"## {folder.name}, on validation\n")
        elif tables and (selection or len(by_manifest) > 1):
            parts.append(f"## {folder.name}\n")
        parts += tables
    if remedies:
        raise cvb.CvbError("\n".join(remedies))
    with new_file(plan.out / RESULTS_FILE) as draft:
        draft.write_text("\n".join(parts), encoding="utf-8")

    run_files = [*plan.out.glob(f"*/*/{RUN_FILE}"), *plan.out.glob(f"{VALIDATION}/*/*/{RUN_FILE}")]
    other_folders = {path.parent for path in run_files} - {run.folder for run in plan.runs}
    other_runs = [record for record in map(read_record, other_folders) if not record.failure and not record.is_replaced]
    if other_runs:
        log.info(f"{plan.out} also holds {len(other_runs):,} other runs. `cvb report` on that folder includes them.")
    return plan.out / RESULTS_FILE


def _report(runs: Sequence[Run], file: Path, over: str | None = None, figures: Path | None = None) -> str:
    """Write the table of these runs on one split of one manifest to `file`, and return its text."""
    split = runs[0].cell.split
    accuracy = rules_of_begun_run(runs[0].manifest, split)
    folders = [run.folder for run in runs]
    cvb.write_report(folders, file, split=split, over=over, figures=figures, accuracy=accuracy)
    return file.read_text(encoding="utf-8")


def _update_record(run: Run) -> None:
    """Give a run that was finished earlier the label and the place in the sweep that it has now."""
    stored = read_run(run.folder)
    label = with_kept_mark(run.cell.label) if stored.keep_duplicates else run.cell.label
    label = label_with_stranded(label, stored, run.request.setup)
    record = msgspec.structs.replace(stored, label=label, sweep=run.cell.in_sweep)
    if record != stored:
        replace_record(run.folder, stored, record)


def _curves(runs: list[Run], setting: str, figures: Path) -> list[str]:
    """Draw the runs' curves over a setting, and return their table's text in a list. Without a curve it is empty."""
    table = runs[0].folder.with_name(f"results-over-{setting}.md")
    try:
        return [_report(runs, table, setting, figures)]
    except cvb.CvbError as error:  # the overrides may have left no curve, but the runs and their main table are valid
        reason = str(error).removeprefix("--over: ")
        log.warning(f"{table.parent.name} has no curve over {setting}. {reason}")
        return []
