"""`cvb sweep --dry-run`: a sweep's runs, what they lack, and the disk space that they will take."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from reference_models.features import OWN
from reference_models.sweeps.disk import Estimator
from reference_models.sweeps.needs import models_to_download, obstacles, stores_to_extract
from reference_models.sweeps.planning import Plan, Run


def describe(plan: Plan, skip_missing: bool) -> str:
    """The text that a dry run prints. Making it changes nothing on disk."""
    estimator = Estimator()
    left = [run for run in plan.runs if not run.is_finished]
    sizes = {run.folder: estimator.run(run) for run in left}
    rows = [["Manifest", "Run", "Order", "Seed", "State", "Disk"]]
    for run in plan.runs:
        size = _used(run.folder) if run.is_finished else sizes[run.folder]
        rows.append([run.cell.manifest, run.cell.label, _order(run), str(run.cell.seed), _state(run), _size(size)])
    for cell in plan.unchecked:
        rows.append([cell.manifest, cell.label, cell.order or "", str(cell.seed), "no manifest", _size(None)])
    lines = [*_aligned(rows), "", f"{len(left) + len(plan.unchecked):,} of {len(rows) - 1:,} runs are left."]

    missing = [*plan.missing, *obstacles(left, skip_missing)]
    if left and find_spec("ray") is None:
        missing.append("Sweeps need the `ray` extra: pip install 'cvb[ray]'")
    if missing:
        lines += ["", "The sweep cannot start yet:", *(f"  {line}" for text in missing for line in text.splitlines())]

    preparations = [f"  download {name}" for name in models_to_download(left)]
    features = 0
    for folder, (manifest, settings) in stores_to_extract(left).items():
        if settings.detector != OWN:
            size = estimator.store(manifest, settings)
            features += max(0, size - _used(folder))
            preparations.append(f"  extract features into {folder} ({_size(size)})")
    if preparations:
        lines += ["", "The sweep will first:", *preparations]

    runs = sum(max(0, size - _used(folder)) for folder, size in sizes.items() if size is not None)
    unknown = len(plan.unchecked) + sum(size is None for size in sizes.values())
    return "\n".join([*lines, "", *_disk_lines(plan.out, runs, features, unknown)])


def _disk_lines(out: Path, runs: int, features: int, unknown: int) -> list[str]:
    """Sentences on the bytes that the `runs` and the `features` will add, and on the runs of `unknown` size."""
    free = shutil.disk_usage(next(folder for folder in (out, *out.parents) if folder.exists())).free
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
    letters = [run.manifest.tasks[task] for task in run.record.order]
    return "".join(letters) if all(letters) else ",".join(run.record.order)


def _state(run: Run) -> str:
    if run.is_finished:
        return "finished"
    return "begun" if run.has_begun else "new"


def _used(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _size(size: int | None) -> str:
    if size is None:
        return "unknown"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
