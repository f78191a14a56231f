"""Checks each run of a sweep against its manifest, model and method, and finds its folder."""

import hashlib
import re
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
        """Whether the run has its scores, and also the stage zero and the control that its cell asks for."""
        is_sequence = (self.folder / "stage-2").exists()
        if self.cell.stage_zero and is_sequence and not (self.folder / STAGE_ZERO).exists():
            return False
        return (self.folder / SCORES_FILE).exists() and not lacks_control(self.cell, self.folder, self.manifest)


@dataclass(frozen=True)
class Plan:
    """A plan holds the checked runs of a sweep, and the cells that could not be checked."""

    out: Path
    runs: list[Run]
    unchecked: list[Cell]  # their manifests are missing
    missing: list[str]  # for each of those manifests, what is wrong and the remedy
    over: list[str]  # the settings to draw curves over


def lacks_control(cell: Cell, folder: Path, manifest: cvb.Manifest) -> bool:
    """Return whether the cell asks for predictions on the manifest's shuffled images, and the run has none yet."""
    if not cell.shuffle_images:
        return False
    for file in folder.glob("predictions-*-test-shuffled.jsonl"):
        name = file.name.removeprefix("predictions-").removesuffix("-test-shuffled.jsonl")
        has_other_fingerprint = re.search("-[0-9a-f]{8}$", name) and name != manifest.path.resolve().name
        if not has_other_fingerprint:  # the manifest's folder may have had another name then
            return False
    return True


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
                reason = str(error).removeprefix("--set: ")
                raise cvb.CvbError(f"{file}, {cell.label}: {reason}") from None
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
    """Return the run that a cell stands for. `read` gives the record of a run that has begun.

    A new folder is named by what decides the run, so an edit of the file spares the other runs. A folder that exists
    keeps its name, whatever has happened to the presets since.
    """
    setup = FAMILIES[manifest.kind].set_up(cell.method, cell.model, manifest)
    cell = _with_changes(cell, changes, setup.settings_type)
    cell = replace(cell, order=_order_within(cell.order, manifest))
    _refuse_overruled(cell)
    if cell.stage_zero and manifest.kind != "answering":
        raise cvb.CvbError(f"stage_zero is for a sequence of tasks, and {manifest.name} has episodes.")
    request = Request(cell.method, cell.model, manifest, cell.preset, cell.order, cell.seed, cell.label, cell.settings)
    record = request.record

    model = "" if record.model == DEFAULT_MODEL else record.model
    letters = "".join(manifest.tasks[task] for task in record.order)
    name_parts = [record.method, model, letters, str(record.seed)]
    prefix = "-".join(part for part in name_parts if part)
    parent = out / manifest.path.resolve().name
    for path in sorted(parent.glob(f"{prefix}-*/{RUN_FILE}")):
        if request.made(read(path.parent)):
            return Run(cell, request, path.parent, read(path.parent))
    identity_text = repr(sorted(identity(record).items()))
    digest = hashlib.sha256(identity_text.encode()).hexdigest()[:10]
    return Run(cell, request, parent / f"{prefix}-{digest}", record)


def _with_changes(cell: Cell, changes: Mapping[str, Any], settings_type: type) -> Cell:
    """Return the cell with those of the command line's settings that its run has, in place of the file's."""
    known_keys = presets.keys_of(settings_type)
    applied = {key: value for key, value in presets.canonical(changes, settings_type).items() if key in known_keys}
    replaced_keys = set(applied) | {OVERRULED_BY[key] for key in applied if key in OVERRULED_BY}

    def stored_key(key: str) -> str:
        return next(iter(presets.canonical({key: None}, settings_type)))

    kept = {key: value for key, value in cell.settings.items() if stored_key(key) not in replaced_keys}
    still_named = [key for key in cell.named if key in kept]
    # The label must show these settings, or a label from the file would go on describing the file's value.
    contradicted = [stored_key(key) for key in cell.implied if stored_key(key) in applied]
    return replace(cell, settings=kept | applied, named=still_named + contradicted)


def _refuse_overruled(cell: Cell) -> None:
    """Raise a `CvbError` if the cell's label shows a share of samples, and a number of samples counts in its place."""
    for key in cell.named:
        other = OVERRULED_BY.get(key, "")
        if other.endswith(".samples") and cell.settings.get(other):
            raise cvb.CvbError(f"{key} has no effect while {other} is set. Leave out one of the two.")


def _refuse_unknown_settings(runs: list[Run], settings: Mapping[str, Any], origin: str) -> None:
    """Raise a `CvbError` for a setting that none of the runs has."""
    settings_types: set[type] = {run.request.setup.settings_type for run in runs}
    for key in settings:
        if any(_has_setting(settings_type, key) for settings_type in settings_types):
            continue
        known_keys: set[str] = set()
        for settings_type in settings_types:
            known_keys.update(presets.keys_of(settings_type))
        # This call is made for its error, which names the nearest setting.
        cvb.apply_settings(dict.fromkeys(sorted(known_keys)), {key: None}, origin, dict)


def _has_setting(settings_type: type, key: str) -> bool:
    """Return whether the type has the setting `key`, which may be an alias."""
    return presets.canonical({key: None}, settings_type).keys() <= presets.keys_of(settings_type)


def _absent_tasks(manifest: cvb.Manifest) -> dict[str, str]:
    """Return the benchmark's tasks that `--tasks` left out of this build, by their letters."""
    letters = manifest.metadata["recipe"].get("letters", {})
    return {letter: task for task, letter in letters.items() if task not in manifest.tasks}


def _order_within(order: str | None, manifest: cvb.Manifest) -> str | None:
    """Return an order in letters without the tasks that the manifest was built without.

    An order stays as it is if it is not in letters, or if none of its tasks would be left.
    """
    absent = _absent_tasks(manifest)
    known_letters = {*absent, *manifest.tasks.values()}
    if order is None or not set(order) <= known_letters:
        return order
    remaining = "".join(letter for letter in order if letter not in absent)
    return remaining or order


def _manifest_remedy(name: str, error: cvb.CvbError) -> str:
    """Return the error for a manifest that does not open; or a hint, if its release or its miniature is at hand."""
    stand_in_names = (f"{name}-release", f"{name}-sample")
    folder_names = [manifest.path.name for manifest in cvb.list_manifests() if manifest.name in stand_in_names]
    if not folder_names:
        return str(error)
    flags = " or ".join(f"--manifest {folder_name}" for folder_name in folder_names)
    return f"There is no manifest {name}. Make it with `cvb build {name}`, or pass {flags}."
