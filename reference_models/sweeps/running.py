"""Trains a sweep's runs on Ray."""

from collections.abc import Sequence
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.console import progress
from benchmark_builder.runs.markup import MarkupError
from reference_models.devices import gpu
from reference_models.devices.runtime import log
from reference_models.predicting import predict
from reference_models.running import start_or_resume
from reference_models.runs.folder import DivergedError
from reference_models.sweeps.config import Cell
from reference_models.sweeps.planning import Run, lacks_control, request_of

_RETRIES = 3  # of a run whose worker is lost
_MOST_ERRORS = 5  # that the last message repeats


def train_all(runs: Sequence[Run], address: str | None, skip_missing: bool) -> None:
    """Train the runs. A run that fails does not stop the others, and a `CvbError` at the end says why it failed."""
    cluster = Cluster(address=address)
    is_local = cluster.is_local()
    with cluster.connect() as ray:
        nodes = cluster.nodes(ray)
        if is_local and not gpu.is_available():  # Ray counts a card even if this build of torch cannot use it
            nodes = [node._replace(gpus=0) for node in nodes]
        failures = _run_all(ray, runs, _resources(runs, nodes, is_local), skip_missing)
    if failures:
        count = sum(map(len, failures.values()))
        lines = [f"{count:,} of {len(runs):,} runs failed; the others are kept. The same command resumes."]
        for reason, folders in list(failures.items())[:_MOST_ERRORS]:
            others = f" and {len(folders) - 1:,} more" if len(folders) > 1 else ""
            lines.append(f"  {folders[0]}{others}: {reason}")
        raise cvb.CvbError("\n".join(lines))


def _resources(runs: Sequence[Run], nodes: Sequence[Any], is_local: bool) -> list[dict[str, Any]]:
    """Return Ray's options for each run: its share of a GPU, and its cores.

    A run gets no more cores than a node that can host it has. A cluster may start its GPU nodes on demand, so on a
    cluster a run at the paper's size waits for such a node.
    """
    has_gpus = any(node.gpus for node in nodes)
    options: list[dict[str, Any]] = []
    for run in runs:
        waits_for_gpu = not is_local and run.cell.preset not in ("small", "tiny")
        gpus = run.cell.gpus if has_gpus or waits_for_gpu else 0
        hosts = [node for node in nodes if node.gpus] if gpus else nodes
        host_cores = max((node.cores for node in hosts), default=0)
        cores = min(run.cell.cpus, host_cores) if host_cores else run.cell.cpus
        options.append(Cluster.worker_options(cores, gpus))

    on_gpus = sum(1 for run_options in options if run_options["num_gpus"])
    asking_for_gpus = sum(1 for run in runs if run.cell.gpus)
    on_cpus = asking_for_gpus - on_gpus
    if on_gpus and not has_gpus:
        most_cores = max(run_options["num_cpus"] for run_options in options)
        log.warning(
            f"The cluster has no GPU yet, so {on_gpus:,} runs wait for a node with a GPU and {most_cores} cores. "
            "--set gpus=0 trains on its CPUs."
        )
    elif not any(node.cores for node in nodes):
        log.warning("The cluster has no node with CPU cores yet, and the runs wait for one.")
    if on_cpus:
        log.info(f"There is no GPU that cvb can use, so {on_cpus:,} runs train on CPUs.")
    return options


def _run_all(
    ray: Any, runs: Sequence[Run], resources: Sequence[dict[str, Any]], skip_missing: bool
) -> dict[str, list[Path]]:
    """Train the runs on Ray, and return the folders of those that failed, by the reason.

    A run whose worker is lost is tried again, and resumes in its folder.
    """
    # A worker keeps the GPU's memory until it exits, so with GPUs each run gets a new worker.
    uses_gpus = any(options["num_gpus"] for options in resources)
    task = ray.remote(max_retries=_RETRIES, max_calls=1 if uses_gpus else 0)(_run)
    waiting = {}
    for run, options in zip(runs, resources, strict=True):
        arguments = (run.cell, run.manifest, run.folder, skip_missing, Path.cwd(), run.request.accepts_changed_code)
        future = task.options(**options).remote(*arguments)
        waiting[future] = run.folder

    failures: dict[str, list[Path]] = {}
    for _ in progress("Sweeping", " runs", range(len(waiting))):
        [ended], _ = ray.wait(list(waiting))
        folder = waiting.pop(ended)
        try:
            ray.get(ended)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            reason = str(cause) if isinstance(cause, cvb.CvbError) else f"{type(cause).__name__}: {cause}"
            if reason not in failures:
                log.warning(f"{folder}: {reason}")
            failures.setdefault(reason, []).append(folder)
    return failures


def _run(
    cell: Cell, manifest: cvb.Manifest, folder: Path, skip_missing: bool, directory: Path, accept_changed_code: bool
) -> None:
    """Train one run on a worker.

    The worker goes to the driver's working `directory`, so that a relative path or a module's name means the same.
    """
    gpu.share.set(cell.gpus or 1)
    with chdir(directory) if directory.is_dir() else nullcontext():
        request = request_of(cell, manifest, accept_changed_code)
        try:
            start_or_resume(request, folder, skip_missing, cell.stage_zero, cell.log)
        except MarkupError:
            pass  # the run is complete, and the end of the sweep says how to score it
        except DivergedError:
            if cell.may_diverge:
                return  # the run's record has the failure
            raise
        if lacks_control(cell, folder, manifest):
            predict(folder, manifest=manifest, skip_missing=skip_missing, shuffle_images=True)
