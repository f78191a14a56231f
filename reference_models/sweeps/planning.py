"""Checks each run of a sweep against its manifest, model and method, and finds its folder."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from reference_models import presets
from reference_models.continual.run import OVERRULED_BY
from reference_models.devices.runtime import log
from reference_models.planning import FAMILIES, Request
from reference_models.runs.record import DEFAULT_MODEL, RUN_FILE, SCORES_FILE, STAGE_ZERO, Record, identity, read_record
from reference_models.settings.types import Settings
from reference_models.sweeps.config import Cell, Overrides, read_sweep


@dataclass(frozen=True)
class Run:
    """A run of a sweep that has been checked."""

    cell: Cell
    request: Request
    folder: Path
    record: Record  # the stored one, if the run has begun

    @property
    def manifest(self) -> cvb.Manifest:
        return self.request.manifest

    @property
    def settings(self) -> Settings:
        settings_type = self.request.setup.settings_type
        return msgspec.convert(presets.completed(self.record.settings, settings_type), settings_type)

    @property
    def has_begun(self) -> bool:
        return (self.folder / RUN_FILE).exists()

    @property
    def is_finished(self) -> bool:
        is_sequence = (self.folder / "stage-2").exists()
        lacks_stage_zero = self.cell.stage_zero and is_sequence and not (self.folder / STAGE_ZERO).exists()
        return (
            (self.folder / SCORES_FILE).exists() and not lacks_stage_zero and not lacks_control(self.cell, self.folder)
        )


@dataclass(frozen=True)
class Plan:
    out: Path
    runs: list[Run]
    unchecked: list[Cell]  # their manifests are missing
    missing: list[str]  # for each of those manifests, what is wrong and the remedy
    over: list[str]  # the settings to draw curves over


def lacks_control(cell: Cell, folder: Path) -> bool:
    return cell.shuffle_images and not any(folder.glob("predictions-*-test-shuffled.jsonl"))


def plan_sweep(file: Path, out: Path, overrides: Overrides, sources: Path | None = None) -> Plan:
    """Check every run of a sweep, before any starts. Cells that stand for the same run count once."""
    sweep = read_sweep(file, overrides)
    manifests = {}
    missing = []
    for name in dict.fromkeys(cell.manifest for cell in sweep.cells):
        try:
            manifests[name] = cvb.load(name, sources=sources)
        except cvb.CvbError as error:
            missing.append(_manifest_remedy(name, error))

    runs: dict[Path, Run] = {}
    read_once = cache(read_record)
    for cell in sweep.cells:
        if cell.manifest in manifests:
            try:
                run = _checked(cell, manifests[cell.manifest], overrides.settings, out, read_once)
            except cvb.CvbError as error:
                raise cvb.CvbError(f"{file}, {cell.label}: {str(error).removeprefix('--set: ')}") from None
            runs.setdefault(run.folder, run)
    if not missing:
        _refuse_unknown_settings(list(runs.values()), overrides.settings, "--set")
        _refuse_unknown_settings(list(runs.values()), dict.fromkeys(sweep.over), f"{file}, report.over")
    for name, manifest in manifests.items():
        absent = _absent_tasks(manifest)
        if absent and any(cell.order for cell in sweep.cells if cell.manifest == name):
            log.info(f"{name} was built without {', '.join(absent.values())}, so the task orders go without too.")
    unchecked = [cell for cell in sweep.cells if cell.manifest not in manifests]
    return Plan(out, list(runs.values()), unchecked, missing, sweep.over)


def _checked(
    cell: Cell, manifest: cvb.Manifest, changes: Mapping[str, Any], out: Path, read: Callable[[Path], Record]
) -> Run:
    """The run that a cell stands for. `read` gives the record of a run that has begun.

    A new folder is named by what decides the run, so an edit spares the other runs. A folder that exists keeps its
    name, whatever has happened to the presets since.
    """
    setup = FAMILIES[manifest.kind].set_up(cell.method, cell.model, manifest)
    cell = replace(_with_changes(cell, changes, setup.settings_type), order=_order_within(cell.order, manifest))
    _refuse_overruled(cell)
    if cell.stage_zero and manifest.kind != "answering":
        raise cvb.CvbError(f"stage_zero is for a sequence of tasks, and {manifest.name} has episodes.")
    request = Request(cell.method, cell.model, manifest, cell.preset, cell.order, cell.seed, cell.label, cell.settings)
    record = request.record

    model = "" if record.model == DEFAULT_MODEL else record.model
    letters = "".join(manifest.tasks[task] for task in record.order)
    start = "-".join(filter(None, [record.method, model, letters, str(record.seed)]))
    parent = out / manifest.path.resolve().name
    for path in sorted(parent.glob(f"{start}-*/{RUN_FILE}")):
        if request.made(read(path.parent)):
            return Run(cell, request, path.parent, read(path.parent))
    digest = hashlib.sha256(repr(sorted(identity(record).items())).encode()).hexdigest()[:10]
    return Run(cell, request, parent / f"{start}-{digest}", record)


def _with_changes(cell: Cell, changes: Mapping[str, Any], settings_type: type) -> Cell:
    """The cell with those of the command line's settings that its run has, in place of the file's."""
    known = presets.keys_of(settings_type)
    own = {key: value for key, value in presets.canonical(changes, settings_type).items() if key in known}
    replaced = {*own, *(OVERRULED_BY[key] for key in own if key in OVERRULED_BY)}

    def stored_key(key: str) -> str:
        return next(iter(presets.canonical({key: None}, settings_type)))

    kept = {key: value for key, value in cell.settings.items() if stored_key(key) not in replaced}
    # A label from the file would go on describing the file's value.
    contradicted = [stored_key(key) for key in cell.implied if stored_key(key) in own]
    return replace(cell, settings=kept | own, named=[key for key in cell.named if key in kept] + contradicted)


def _refuse_overruled(cell: Cell) -> None:
    """Raise a `CvbError` if the cell's label shows a share of samples, and a number of samples counts in its place."""
    for key in cell.named:
        other = OVERRULED_BY.get(key, "")
        if other.endswith(".samples") and cell.settings.get(other):
            raise cvb.CvbError(f"{key} has no effect while {other} is set. Leave out one of the two.")


def _refuse_unknown_settings(runs: list[Run], settings: Mapping[str, Any], origin: str) -> None:
    """Raise a `CvbError` for a setting that none of the runs has."""
    types: set[type] = {run.request.setup.settings_type for run in runs}
    for key in settings:
        if not any(presets.canonical({key: None}, one).keys() <= presets.keys_of(one) for one in types):
            every_setting = dict.fromkeys(sorted(name for one in types for name in presets.keys_of(one)))
            cvb.apply_settings(every_setting, {key: None}, origin, dict)  # for its error, which names the nearest


def _absent_tasks(manifest: cvb.Manifest) -> dict[str, str]:
    """The benchmark's tasks that `--tasks` left out of this build, by their letters."""
    letters = manifest.metadata["recipe"].get("letters", {})
    return {letter: task for task, letter in letters.items() if task not in manifest.tasks}


def _order_within(order: str | None, manifest: cvb.Manifest) -> str | None:
    """An order in letters, without those of the tasks that the manifest was built without."""
    absent = _absent_tasks(manifest)
    if order is None or not set(order) <= {*absent, *manifest.tasks.values()}:
        return order
    return "".join(letter for letter in order if letter not in absent) or order


def _manifest_remedy(name: str, error: cvb.CvbError) -> str:
    """The error for a manifest that does not open; or a hint, if its release or its miniature is at hand."""
    stand_ins = [one.path.name for one in cvb.list_manifests() if one.name in (f"{name}-release", f"{name}-sample")]
    if not stand_ins:
        return str(error)
    flags = " or ".join(f"--manifest {one}" for one in stand_ins)
    return f"There is no manifest {name}. Make it with `cvb build {name}`, or pass {flags}."
