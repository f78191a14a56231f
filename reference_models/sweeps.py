"""Runs a sweep on Ray."""

import hashlib
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from reference_models.grids import Cell, read_sweep
from reference_models.runs import SCORES_FILE, identity
from reference_models.runtime import log
from reference_models.training import PathLike, plan_run, train

_RETRIES = 3  # of a run whose worker is lost


def sweep(
    file: PathLike,
    *,
    out: PathLike | None = None,
    address: str | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
) -> Path:
    """Train every run of a sweep file that is not finished, and return the path of the results table, in Markdown."""
    file = Path(file).expanduser()
    out = (Path("runs", file.stem) if out is None else Path(out).expanduser()).absolute()
    runs = plan_sweep(file, out, sources)
    left = {folder: run for folder, run in runs.items() if not (folder / SCORES_FILE).exists()}
    log.info(f"{len(left):,} of {len(runs):,} runs are left.")
    if left:
        with cvb.Cluster(address=address).connect() as ray:
            if failures := _run_all(ray, left, skip_missing):
                raise cvb.CvbError(
                    f"{len(failures):,} of {len(runs):,} runs failed; the others are kept.{''.join(failures)}"
                )
    return cvb.write_report(list(runs), out / "results.md")


def plan_sweep(file: Path, out: Path, sources: PathLike | None) -> dict[Path, tuple[Cell, cvb.Manifest]]:
    """Every run is checked before any starts. A folder is named by what makes its run, so an edit spares the rest."""
    runs: dict[Path, tuple[Cell, cvb.Manifest]] = {}
    for cell in read_sweep(file):
        try:
            manifest = cvb.load(cell.manifest, sources=sources)
            record = plan_run(cell.method, manifest, cell.preset, cell.order, cell.seed, cell.label, cell.settings)
        except cvb.CvbError as error:
            raise cvb.CvbError(f"{file}, {cell.label}: {str(error).removeprefix('--set: ')}") from None
        digest = hashlib.sha256(repr(sorted(identity(record).items())).encode()).hexdigest()[:10]
        parts = [record.method, "".join(manifest.tasks[task] for task in record.order), str(record.seed), digest]
        runs.setdefault(out / manifest.path.resolve().name / "-".join(filter(None, parts)), (cell, manifest))
    return runs


def _run_all(ray: Any, runs: dict[Path, tuple[Cell, cvb.Manifest]], skip_missing: bool) -> list[str]:
    """A retry finds the lost run's folder, and resumes in it."""
    cores, gpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes()), ray.cluster_resources().get("GPU", 0)
    task, waiting, failures = ray.remote(max_retries=_RETRIES)(_run), {}, []
    for folder, (cell, manifest) in runs.items():
        needs = {"num_cpus": min(cell.cpus, cores or cell.cpus), "num_gpus": cell.gpus if gpus else 0}
        waiting[task.options(**needs).remote(cell, manifest, folder, skip_missing)] = folder
    for _ in cvb.progress("Sweeping", " runs", range(len(waiting))):
        [ended], _ = ray.wait(list(waiting))
        folder = waiting.pop(ended)
        try:
            ray.get(ended)
        except ray.exceptions.RayError as error:
            failures.append(f"\n  {folder}: {getattr(error, 'cause', error)}")
            log.warning(failures[-1].strip())
    return failures


def _run(cell: Cell, manifest: cvb.Manifest, folder: Path, skip_missing: bool) -> None:
    options: dict[str, Any] = {key: getattr(cell, key) for key in ("preset", "order", "seed", "label", "settings")}
    train(cell.method, manifest, folder, skip_missing=skip_missing, **options)
