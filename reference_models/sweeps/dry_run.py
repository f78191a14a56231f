"""Writes the text of `cvb sweep --dry-run`: a sweep's runs, what they lack, and the disk space that they will take."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from reference_models.features import OWN
from reference_models.sweeps.disk import Estimator
from reference_models.sweeps.needs import models_to_download, obstacles, stores_to_extract
from reference_models.sweeps.planning import Plan, Run


def describe(plan: Plan, skip_missing: bool) -> str:
    """Return the text that a dry run prints. Making it changes nothing on disk."""
    estimator = Estimator()
    unfinished = [run for run in plan.runs if not run.is_finished]
    estimates = {run.folder: estimator.run(run) for run in unfinished}
    lines = _aligned(_table_rows(plan, estimates))
    runs_left = len(unfinished) + len(plan.unchecked)
    runs_in_all = len(plan.runs) + len(plan.unchecked)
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


def _table_rows(plan: Plan, estimates: dict[Path, int | None]) -> list[list[str]]:
    """Return a header and a row for each run. `estimates` has the size of each unfinished run, by its folder."""
    rows = [["Manifest", "Run", "Order", "Seed", "State", "Disk"]]
    for run in plan.runs:
        size = _used(run.folder) if run.is_finished else estimates[run.folder]
        rows.append([run.cell.manifest, run.cell.label, _order(run), str(run.cell.seed), _state(run), _size(size)])
    for cell in plan.unchecked:
        rows.append([cell.manifest, cell.label, cell.order or "", str(cell.seed), "no manifest", _size(None)])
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
    return "begun" if run.has_begun else "new"


def _used(folder: Path) -> int:
    """Return the bytes that the files in the folder take now."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _size(size: int | None) -> str:
    if size is None:
        return "unknown"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _aligned(rows: list[list[str]]) -> list[str]:
    """Return the rows as lines of text, in which the columns are aligned on the left."""
    columns = zip(*rows, strict=True)
    widths = [max(map(len, column)) for column in columns]
    lines: list[str] = []
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines
