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
RUN_FILE, VOCABULARY_FILE, PREDICTIONS_FILE = "run.json", "vocabulary.json", "predictions.jsonl"
SCORES_FILE = "scores.json"  # written last
DEFAULT_MODEL = "univqa"
STAGE_ZERO = Path("stage-0", PREDICTIONS_FILE)  # of the model before training
OWN_LOOP = "own loop"  # in place of a model, in a run that `Recorder` wrote

_LOCK = ".lock"
_WORK = ("stage-*/[!.]*", "training/[!.]*", ".predictions-*/[!.]*", PREDICTIONS_FILE)


class DivergedError(CvbError):
    """Training has ended with a loss that is not finite or has exploded. The run is marked as failed."""


class _Versioned(msgspec.Struct):
    format_version: int


class Code(msgspec.Struct, frozen=True):
    """A user's class."""

    reference: str  # module:Class or /path/file.py:Class. It is only shown to the user, and never imported.
    sha256: str  # of its source, and since format version 3 of the user's modules that it imports
    builds_model: bool  # whether loading a checkpoint needs it


class Cost(msgspec.Struct):
    """What a run's training took."""

    training_seconds: float = 0.0  # without extracting features and without testing
    stored_bytes: int | None = None  # the most that the method had of earlier tasks, besides the model
    trained_parameters: int | None = None  # of the model, in the last stage


class MemoryChange(msgspec.Struct, frozen=True):
    """A setting that only spares memory, which the user changed on resuming."""

    setting: str
    before: Any
    after: Any
    finished_stages: int  # at that time


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """`run.json`. Version 1 has only the fields without a default."""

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
    """Lock a folder, to start a run in it or continue the same one. Yields a function that changes `run.json`'s fields.

    A new run that is refused before it has done any work is removed, so that the corrected command can use the folder.
    A run that diverges keeps its `run.json`, with the `failure`.
    """
    cvb.check_output(folder)
    is_new, existed = not has_begun(folder), folder.exists()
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
        write_json(folder / RUN_FILE, record := msgspec.structs.replace(record, **fields))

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
            if is_new and not any(any(folder.glob(pattern)) for pattern in _WORK):
                for path in folder.glob("[!.]*") if existed else [folder]:
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
            if isinstance(error, DivergedError):
                update(failure=str(error))
            raise
    finally:
        lock.release()


def has_begun(folder: Path) -> bool:
    """Whether a folder holds a run. A run that has diverged and has left only its record may give way to another."""
    if not (folder / RUN_FILE).exists():
        return False
    return list(folder.glob("[!.]*")) != [folder / RUN_FILE] or not read_record(folder).failure


def require_same(folder: Path, stored: Record, record: Record) -> None:
    """Raise a `CvbError` that names the differences, if the two records are not of the same run."""
    old, new = identity(stored), identity(record)
    changed = [key for key in new | old if old.get(key) != new.get(key) and (key in new or "." not in key)]
    if {"method", "model"} & set(changed):
        changed = [key for key in changed if key in ("method", "model")]
    elif edited := [key.split()[0] for key in changed if key.endswith(" code")]:
        raise CvbError(
            f"The code of {getattr(record, edited[0])} has changed since the run in {folder} began. "
            "Choose another --out, or delete that folder to train again."
        )
    if changed:
        was = [f"{key} was {old.get(key, getattr(stored, key, None))}" for key in changed]
        raise CvbError(f"{folder} holds another run: {'; '.join(was[:4])}. Choose another --out.")


def read_record(folder: Path) -> Record:
    if not (path := folder / RUN_FILE).exists():
        raise CvbError(f"{folder} is not a run: it has no {RUN_FILE}.")
    if read_json(path, _Versioned).format_version > FORMAT_VERSION:
        raise CvbError(f"{path} was written by a newer cvb. Upgrade cvb.")
    record = read_json(path, Record)
    return msgspec.structs.replace(record, model=DEFAULT_MODEL) if record.order and not record.model else record


def identity(record: Record) -> dict[str, Any]:
    """All that tells a run from another, by dotted name.

    The settings that only spare memory are left out. So is, at its default, what version 1 could not express.
    """
    later = {"model": record.model, "split": record.split, "limit": record.limit}
    return (
        {key: getattr(record, key) for key in ("method", "seed", "order", "fingerprint")}
        | {key: value for key, value in later.items() if value not in ("", DEFAULT_MODEL, "test", 0)}
        | {f"{role} code": code.sha256 for role, code in record.code.items()}
        | dict(dotted(without_memory_settings(record.settings, record.method)))
    )


def without_paths(text: str) -> str:
    """A setting's value, or `key=value`, in which a path from the root or from a home has only its last name."""
    return re.sub(r"(^|[=:])(?:~[^\\/]*|[A-Za-z]:)?[\\/](?:.*[\\/])?([^\\/]+)[\\/]*$", r"\1\2", text)


def write_losses(folder: Path) -> None:
    """Gather the checkpoints' logs into `losses.jsonl`, which needs no special reader."""
    lines = []
    for path in sorted(folder.glob("*/*.safetensors"), key=lambda path: (len(path.parent.name), path)):
        place = {"stage": path.parent.name, "model": path.stem}
        lines += [place | {"update": update, "loss": loss} for update, loss in logged_losses(path)]
    write_lines(folder / "losses.jsonl", lines)


def logged_losses(checkpoint: Path) -> list[tuple[int, float]]:
    """Pairs of an update's number and the mean loss since the pair before."""
    with safe_open(checkpoint, "pt") as file:
        return json.loads((file.metadata() or {}).get("losses", "[]"))


def write_scores(folder: Path, manifest: cvb.Manifest, split: str = "test") -> cvb.Score:
    """Score a run's predictions, and mark the run finished by writing the result."""
    try:
        result = cvb.score(folder, manifest, split=split)
    except CvbError as error:
        raise CvbError(f"{error}\nThe predictions are kept. Score them with `cvb score {folder}`.") from None
    write_json(folder / SCORES_FILE, result.to_dict())
    return result
