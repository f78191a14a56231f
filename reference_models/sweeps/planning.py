"""Checks each run of a sweep against its manifest, model and method, and finds its folder."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from benchmark_builder.core.errors import a_few
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.files import SCORES_FILE, STAGE_ZERO
from benchmark_builder.runs.record import DEFAULT_MODEL, InSweep, Record
from benchmark_builder.runs.settings import section_of
from reference_models import own_settings, presets
from reference_models.continual.settings import OVERRULED_BY
from reference_models.devices.runtime import log
from reference_models.families import family_of
from reference_models.own_code import edited_roles, roles_that_may_differ, roles_with_new_code
from reference_models.planning import Request
from reference_models.plugins.components import Setup
from reference_models.runs.folder import read_run
from reference_models.settings.continual import Memory
from reference_models.settings.types import Settings
from reference_models.sweeps.config import Cell, Overrides, Select, read_sweep

VALIDATION = "validation"  # the folder of the runs on that split, within the sweep's folder

_RUNS = "The sweep's runs"
# Every continual run has the section `memory`, but these methods never read it.
_WITHOUT_MEMORY = (
    *("finetune", "offline", "ewc", "mas", "si", "lwf", "ridge", "sgp", "lamol-m"),
    *("o-lora", "reg-lora", "moe-lora", "routed-lora"),
)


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
        return own_settings.restored(self.record, self.request.setup)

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
    file: Path
    select: Select | None
    runs_of_cells: list[Run]  # unlike in `runs`, a run that several cells stand for is here once for each


def lacks_control(cell: Cell, folder: Path, manifest: cvb.Manifest) -> bool:
    """Return whether the cell asks for predictions on the manifest's shuffled images, and the run has none yet."""
    if not cell.shuffle_images:
        return False
    ending = f"-{cell.split}-shuffled.jsonl"
    for file in folder.glob(f"predictions-*{ending}"):
        name = file.name.removeprefix("predictions-").removesuffix(ending)
        has_other_fingerprint = re.search("-[0-9a-f]{8}$", name) and name != manifest.path.resolve().name
        if not has_other_fingerprint:  # the manifest's folder may have had another name then
            return False
    return True


def plan_sweep(
    file: Path, out: Path, overrides: Overrides, sources: Path | None = None, accept_changed_code: bool = False
) -> Plan:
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
    runs_of_cells = []
    read_once = cache(read_run)
    for cell in sweep.cells:
        if cell.manifest in manifests:
            manifest = manifests[cell.manifest]
            with _errors_named(file, cell):
                checked_cell = _checked(cell, manifest, overrides.settings)
                checked_cell = replace(checked_cell, in_sweep=InSweep(sweep.file.name, position=len(runs)))
                run = _with_folder(
                    checked_cell, request_of(checked_cell, manifest, accept_changed_code), out, read_once
                )
            refuse_two_values(runs.setdefault(run.folder, run), run)
            runs_of_cells.append(run)
    if not missing:
        settings_types: set[type] = {run.request.setup.settings_type for run in runs.values()}
        known_keys = {key for settings_type in settings_types for key in presets.keys_of(settings_type)}
        presets.refuse_unknown(overrides.settings, known_keys, "--set", _RUNS)
        presets.refuse_unknown((key for cell in sweep.cells for key in cell.settings), known_keys, str(file), _RUNS)
        presets.refuse_unknown(sweep.over, known_keys, f"{file}, report.over", _RUNS)
    for name, manifest in manifests.items():
        absent = _absent_tasks(manifest)
        if absent and any(cell.order for cell in sweep.cells if cell.manifest == name):
            log.info(f"{name} was built without {', '.join(absent.values())}, so the task orders go without too.")
    unchecked = [cell for cell in sweep.cells if cell.manifest not in manifests]
    return Plan(out, list(runs.values()), unchecked, missing, sweep.over, sweep.file, sweep.select, runs_of_cells)


def plan_variants(plan: Plan, run: Run, cells: Sequence[Cell]) -> list[Run]:
    """Return the runs of cells that are made from the cell of one of the plan's runs, such as with another split."""
    variants = []
    for cell in cells:
        with _errors_named(plan.file, cell):
            request = request_of(cell, run.manifest, run.request.accepts_changed_code)
            variants.append(_with_folder(cell, request, plan.out, read_run))
    return variants


def request_of(cell: Cell, manifest: cvb.Manifest, accept_changed_code: bool) -> Request:
    """Return the request that a checked cell stands for."""
    return Request(
        cell.method,
        cell.model,
        manifest,
        cell.preset,
        cell.order,
        cell.seed,
        cell.label,
        cell.settings,
        cell.split,
        accepts_changed_code=accept_changed_code,
        keeps_duplicates=cell.keep_duplicates,
        sweep=cell.in_sweep,
    )


@contextmanager
def _errors_named(file: Path, cell: Cell) -> Iterator[None]:
    """Begin the message of a `CvbError` from the block with the sweep's file and the cell's label."""
    try:
        yield
    except cvb.CvbError as error:
        reason = str(error).removeprefix("--set: ")
        raise cvb.CvbError(f"{file}, {cell.label}: {reason}") from None


def refuse_two_values(first: Run, run: Run) -> None:
    """Raise a `CvbError` if two cells would give one stored run different values of a field that an edit has added."""
    setup = run.request.setup
    values = own_settings.by_name(run.request.record.settings)
    first_values = own_settings.by_name(first.request.record.settings)
    for name in own_settings.new_fields(run.record, setup, roles_that_may_differ(run.record, setup)):
        if values[name] != first_values.get(name):
            raise cvb.CvbError(
                f"The run in {run.folder} began before your class had {name}, and the sweep has several values of it. "
                f"Run the sweep once with --accept-changed-code --set {name}=VALUE, with the value that gives the "
                "earlier behaviour. Then run the whole sweep."
            )


def _checked(cell: Cell, manifest: cvb.Manifest, changes: Mapping[str, Any]) -> Cell:
    """Return the cell as it applies to its manifest and classes."""
    setup = family_of(manifest).set_up(cell.method, cell.model, manifest)
    cell = _without_idle_memory(cell, setup)
    cell = _with_changes(cell, changes, setup.settings_type)
    cell = replace(cell, order=_order_within(cell.order, manifest))
    _refuse_overruled(cell)
    if cell.stage_zero and manifest.kind != "answering":
        raise cvb.CvbError(f"stage_zero is for a sequence of tasks, and {manifest.name} has episodes.")
    return cell


def _without_idle_memory(cell: Cell, setup: Setup) -> Cell:
    """Return the cell without the settings of `memory` that tell it from other cells, if its method has no memory."""
    if not setup.method.shipped or setup.method.name not in _WITHOUT_MEMORY:
        return cell
    memory_keys = [f"memory.{name}" for name in Memory.__struct_fields__]
    idle_keys = [key for key in cell.named if key in memory_keys]
    return replace(cell, settings={key: value for key, value in cell.settings.items() if key not in idle_keys})


def _with_folder(cell: Cell, request: Request, out: Path, read: Callable[[Path], Record]) -> Run:
    """Return the cell's run, in the folder in which it has begun or else in a new one. `read` gives a folder's record.

    A run that has begun is found by its record. The hash in a new folder's name only keeps the folders apart, and may
    change between releases.
    """
    record = request.record
    model = "" if record.model == DEFAULT_MODEL else record.model
    letters = "".join(request.manifest.tasks[task] for task in record.order)
    name_parts = [record.method, model, letters, str(record.seed)]
    prefix = "-".join(part for part in name_parts if part)
    split_folder = out / VALIDATION if cell.split == "val" else out
    parent = split_folder / request.manifest.path.resolve().name
    taken = {path.parent: read(path.parent) for path in sorted(parent.glob(f"{prefix}-*/{RUN_FILE}"))}
    folder = _begun_folder(request, taken)
    if folder is not None:
        return Run(cell, request, folder, taken[folder])

    digest = repr(sorted(record.identity().items()))
    while folder is None or folder in taken:  # a run that has accepted other code has kept its folder's name
        digest = hashlib.sha256(digest.encode()).hexdigest()[:10]
        folder = parent / f"{prefix}-{digest}"
    return Run(cell, request, folder, record)


def _begun_folder(request: Request, records: Mapping[Path, Record]) -> Path | None:
    """Return the folder of the request's run among these folders, or None if the run has not begun."""
    with_earlier_code = []
    with_other_code = []
    for folder, stored in records.items():
        if request.conflicts(stored) or _may_be_another(request, stored):
            continue
        if not edited_roles(stored, request.setup):
            return folder
        if roles_with_new_code(stored, request.setup):
            with_other_code.append(folder)
        else:
            with_earlier_code.append(folder)
    if with_earlier_code:
        return with_earlier_code[0]
    if not with_other_code:
        return None
    if not request.accepts_changed_code:
        log.warning(
            f"Your code has changed since the run in {with_other_code[0]} began, so a new run takes its place. "
            "Pass --accept-changed-code to keep the run."
        )
        return None
    if len(with_other_code) > 1:
        raise cvb.CvbError(
            f"{a_few(with_other_code)} hold this run with different earlier code. Move all but one out of the sweep."
        )
    return with_other_code[0]


def _may_be_another(request: Request, stored: Record) -> bool:
    """Return whether a stored run may have settings that neither its record's `overrides` nor its label names.

    A label from the sweep's file stands for such settings, so the request must have that label too.
    """
    if stored.overrides is not None:
        return False
    name = " ".join(word for word in stored.label.split() if word.partition("=")[0] not in stored.settings_in_label())
    label = request.record.label
    return name != stored.method and stored.label not in (label, label.removeprefix(f"{stored.method} "))


def _with_changes(cell: Cell, changes: Mapping[str, Any], settings_type: type) -> Cell:
    """Return the cell with those of the command line's settings that its run has, in place of the file's.

    The file's settings in a section that the run lacks, such as another method's section, are left out.
    """
    known_keys = presets.keys_of(settings_type)
    sections = {section_of(key) for key in known_keys}
    applied = {key: value for key, value in changes.items() if key in known_keys}
    replaced_keys = set(applied) | {OVERRULED_BY[key] for key in applied if key in OVERRULED_BY}
    kept = {
        key: value for key, value in cell.settings.items() if section_of(key) in sections and key not in replaced_keys
    }
    still_named = [key for key in cell.named if key in kept]
    # The label must show these settings, or a label from the file would go on describing the file's value.
    contradicted = [key for key in cell.implied if key in applied]
    return replace(cell, settings=kept | applied, named=still_named + contradicted)


def _refuse_overruled(cell: Cell) -> None:
    """Raise a `CvbError` if the cell's label shows a share of samples, and a number of samples counts in its place."""
    for key in cell.named:
        other = OVERRULED_BY.get(key, "")
        if other.endswith(".samples") and cell.settings.get(other):
            raise cvb.CvbError(f"{key} has no effect while {other} is set. Leave out one of the two.")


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
    folder_names = []
    for manifest in cvb.list_manifests():
        if manifest.protocol == name and manifest.origin in ("release", "sample"):
            folder_names.append(manifest.path.name)
    if not folder_names:
        return str(error)
    flags = " or ".join(f"--manifest {folder_name}" for folder_name in folder_names)
    return f"There is no manifest {name}. Make it with `cvb build {name}`, or pass {flags}."
