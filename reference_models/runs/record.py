"""A run's folder, and its `run.json`."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from safetensors import safe_open

import benchmark_builder as cvb
from benchmark_builder import CvbError
from reference_models.presets import dotted
from reference_models.settings.memory import without_memory_settings
from reference_models.storage.json_files import read_json, write_json, write_lines

FORMAT_VERSION = 3
RUN_FILE = "run.json"
VOCABULARY_FILE = "vocabulary.json"
PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"  # written last
DEFAULT_MODEL = "univqa"
STAGE_ZERO = Path("stage-0", PREDICTIONS_FILE)  # of the model before training
OWN_LOOP = "own loop"  # in place of a model, in a run that `Recorder` wrote

_LOCK = ".lock"
# A run has done some work if a file in its folder matches one of these patterns.
_WORK = ("stage-*/[!.]*", "training/[!.]*", ".predictions-*/[!.]*", PREDICTIONS_FILE)


class DivergedError(CvbError):
    """Training has ended with a loss that is not finite or has exploded. The run is marked as failed."""


class _Versioned(msgspec.Struct):
    format_version: int


class Code(msgspec.Struct, frozen=True):
    """This describes a user's class, so that a run notices when the class has changed."""

    reference: str  # module:Class or /path/file.py:Class. It is only shown to the user, and never imported.
    sha256: str  # of its source, and since format version 3 of the user's modules that it imports
    builds_model: bool  # whether loading a checkpoint needs it


class Cost(msgspec.Struct):
    """This holds the time, the storage and the parameters that a run's training took."""

    training_seconds: float = 0.0  # without extracting features and without testing
    stored_bytes: int | None = None  # the most that the method had of earlier tasks, besides the model
    trained_parameters: int | None = None  # of the model, in the last stage


class MemoryChange(msgspec.Struct, frozen=True):
    """This notes that the user, on resuming, changed a setting that only spares memory."""

    setting: str
    before: Any
    after: Any
    finished_stages: int  # at that time


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A record is the content of `run.json`. Version 1 has only the fields without a default."""

    format_version: int = FORMAT_VERSION
    label: str
    manifest: str
    method: str
    model: str = ""  # "" in a few-shot run, whose method is its model
    preset: str
    seed: int
    order: list[str]
    fingerprint: str
    settings: dict[str, Any]
    overrides: list[str] | None = None  # the settings that are not the preset's
    memory_changes: list[MemoryChange] = []  # `settings` has the latest values
    split: str = "test"  # this and the limit are `cvb eval`'s
    limit: int = 0
    code: dict[str, Code] = {}  # for a "method" or "model" that cvb does not ship
    environment: dict[str, Any] = {}  # versions, device and precision, when it last did any work
    revisions: dict[str, str] = {}  # the commit of each model from the hub, and a checksum of each local one
    images: dict[str, str] = {}  # for each split, a digest of the image files of the run's questions, if it is known
    skipped_images: str = ""  # the number of blank images and a digest of their paths, as in "3-1a2b3c4d"
    failure: str = ""  # why the run cannot finish, if it has diverged
    notes: dict[str, Any] = {}  # what the model says of itself
    cost: Cost | msgspec.UnsetType = msgspec.UNSET  # a run that began before this field has none


@contextmanager
def open_run(folder: Path, record: Record) -> Iterator[Callable[..., None]]:
    """Lock a folder, to start a run in it or continue the same run. Yield a function that changes `run.json`'s fields.
    A new run that is refused before it has done any work is removed, so that the corrected command can use the folder.
    A run that diverges keeps its `run.json`, with the `failure`.
    """
    cvb.check_output(folder)
    is_new = not has_begun(folder)
    existed = folder.exists()
    if not (folder / RUN_FILE).exists() and any(folder.glob("[!.]*")):
        raise CvbError(f"{folder} exists and is not a run. Choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise CvbError(f"Another process is training in {folder}.") from None

    def update(**fields: Any) -> None:
        nonlocal record
        record = msgspec.structs.replace(record, **fields)
        write_json(folder / RUN_FILE, record)

    try:
        if has_begun(folder):
            stored = read_record(folder)
            if stored.format_version < 3:  # its hashes cover less. `Request.resuming` has compared and renewed them.
                stored = msgspec.structs.replace(stored, code=record.code)
            require_same(folder, stored, record)
        update()
        for draft in folder.glob("[!.]*/.*.draft"):  # of a checkpoint, left by a run that was killed
            draft.unlink()
        try:
            yield update
        except CvbError as error:
            if is_new and not _has_work(folder):
                _remove_run(folder, keep_folder=existed)
            if isinstance(error, DivergedError):
                update(failure=str(error))
            raise
    finally:
        lock.release()


def _has_work(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WORK)


def _remove_run(folder: Path, keep_folder: bool) -> None:
    """Delete a run's folder. With `keep_folder`, delete only the files and folders in it that are not hidden."""
    paths = list(folder.glob("[!.]*")) if keep_folder else [folder]
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def has_begun(folder: Path) -> bool:
    """Return whether a folder holds a run.

    A run that has diverged and has left only its record does not count, so that another run may take its place.
    """
    if not (folder / RUN_FILE).exists():
        return False
    has_only_record = list(folder.glob("[!.]*")) == [folder / RUN_FILE]
    if has_only_record:
        return not read_record(folder).failure
    return True


def require_same(folder: Path, stored: Record, record: Record) -> None:
    """Raise a `CvbError` that names the differences, if the two records are not of the same run."""
    old = identity(stored)
    new = identity(record)
    changed = []
    for key in new | old:
        is_dropped_setting = "." in key and key not in new
        if old.get(key) != new.get(key) and not is_dropped_setting:
            changed.append(key)
    if not changed:
        return

    changed_roles = [key for key in changed if key in ("method", "model")]
    edited_roles = [key.split()[0] for key in changed if key.endswith(" code")]
    if changed_roles:
        changed = changed_roles
    elif edited_roles:
        class_name = getattr(record, edited_roles[0])
        raise CvbError(
            f"The code of {class_name} has changed since the run in {folder} began. "
            "Choose another --out, or delete that folder to train again."
        )
    differences = []
    for key in changed[:4]:
        old_value = old.get(key, getattr(stored, key, None))
        differences.append(f"{key} was {old_value}")
    raise CvbError(f"{folder} holds another run: {'; '.join(differences)}. Choose another --out.")


def read_record(folder: Path) -> Record:
    """Return the record of the run in `folder`. A continual run that names no model gets the default model."""
    path = folder / RUN_FILE
    if not path.exists():
        raise CvbError(f"{folder} is not a run: it has no {RUN_FILE}.")
    if read_json(path, _Versioned).format_version > FORMAT_VERSION:
        raise CvbError(f"{path} was written by a newer cvb. Upgrade cvb.")
    record = read_json(path, Record)
    if record.order and not record.model:
        return msgspec.structs.replace(record, model=DEFAULT_MODEL)
    return record


def identity(record: Record) -> dict[str, Any]:
    """Return all the values that tell a run from another run, by dotted name.

    The settings that only spare memory are left out. So is a field that version 1 did not have, at its default.
    """
    values: dict[str, Any] = {key: getattr(record, key) for key in ("method", "seed", "order", "fingerprint")}
    later_fields = {"model": record.model, "split": record.split, "limit": record.limit}
    for key, value in later_fields.items():
        if value not in ("", DEFAULT_MODEL, "test", 0):
            values[key] = value
    for role, code in record.code.items():
        values[f"{role} code"] = code.sha256
    settings = without_memory_settings(record.settings, record.method)
    return values | dict(dotted(settings))


def without_paths(text: str) -> str:
    """Return a setting's value, or `key=value`, with only the last name of a path from the root or from a home."""
    return re.sub(r"(^|[=:])(?:~[^\\/]*|[A-Za-z]:)?[\\/](?:.*[\\/])?([^\\/]+)[\\/]*$", r"\1\2", text)


def write_losses(folder: Path) -> None:
    """Gather the checkpoints' logs into `losses.jsonl`, which needs no special reader."""
    lines = []
    for path in sorted(folder.glob("*/*.safetensors"), key=lambda path: (len(path.parent.name), path)):
        for update, loss in logged_losses(path):
            lines.append({"stage": path.parent.name, "model": path.stem, "update": update, "loss": loss})
    write_lines(folder / "losses.jsonl", lines)


def logged_losses(checkpoint: Path) -> list[tuple[int, float]]:
    """Return a checkpoint's log: pairs of an update's number and the mean loss since the pair before."""
    with safe_open(checkpoint, "pt") as file:
        metadata = file.metadata() or {}
        return json.loads(metadata.get("losses", "[]"))


def write_scores(folder: Path, manifest: cvb.Manifest, split: str = "test") -> cvb.Score:
    """Score a run's predictions, and mark the run finished by writing the result."""
    try:
        result = cvb.score(folder, manifest, split=split)
    except CvbError as error:
        raise CvbError(f"{error}\nThe predictions are kept. Score them with `cvb score {folder}`.") from None
    write_json(folder / SCORES_FILE, result.to_dict())
    return result
