"""A run's folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from safetensors import safe_open

from benchmark_builder import CvbError
from reference_models.json_files import read_json, write_json, write_lines
from reference_models.presets import dotted

FORMAT_VERSION = 2
RUN_FILE, VOCABULARY_FILE, PREDICTIONS_FILE = "run.json", "vocabulary.json", "predictions.jsonl"
SCORES_FILE = "scores.json"  # written last
_LOCK = ".lock"


class _Versioned(msgspec.Struct):
    format_version: int


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """`run.json`."""

    format_version: int = FORMAT_VERSION
    label: str
    manifest: str
    method: str
    preset: str
    seed: int
    order: list[str]
    fingerprint: str
    settings: dict[str, Any]
    overrides: list[str] | None = None  # the settings that are not the preset's; version 1 does not have it


@contextmanager
def open_run(folder: Path, record: Record) -> Iterator[None]:
    """Start a run, or continue the same one."""
    if folder.exists() and not (folder / RUN_FILE).exists() and any(folder.glob("[!.]*")):
        raise CvbError(f"{folder} exists and is not a run. Choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise CvbError(f"Another process is training in {folder}.") from None
    try:
        if (folder / RUN_FILE).exists():
            require_same(folder, read_record(folder), record)
        write_json(folder / RUN_FILE, record)
        for draft in folder.glob("[!.]*/.*.draft"):  # of a checkpoint, left by a run that was killed
            draft.unlink()
        yield
    finally:
        lock.release()


def require_same(folder: Path, stored: Record, record: Record) -> None:
    old, new = identity(stored), identity(record)
    if changed := [f"{key} was {old.get(key)}" for key in new if old.get(key) != new[key]]:
        raise CvbError(f"{folder} holds another run: {'; '.join(changed[:4])}. Choose another --out.")


def read_record(folder: Path) -> Record:
    if not (path := folder / RUN_FILE).exists():
        raise CvbError(f"{folder} is not a run: it has no {RUN_FILE}.")
    if read_json(path, _Versioned).format_version > FORMAT_VERSION:
        raise CvbError(f"{path} was written by a newer cvb. Upgrade cvb.")
    return read_json(path, Record)


def write_losses(folder: Path) -> None:
    """Gather the checkpoints' logs into one that needs no special reader."""
    lines = []
    for path in sorted(folder.glob("*/*.safetensors"), key=lambda path: (len(path.parent.name), path)):
        with safe_open(path, "pt") as file:
            losses = json.loads(file.metadata().get("losses", "[]"))
        lines += [{"stage": path.parent.name, "model": path.stem, "update": at, "loss": loss} for at, loss in losses]
    write_lines(folder / "losses.jsonl", lines)


def identity(record: Record) -> dict[str, Any]:
    """All that decides a run's outcome, by dotted name."""
    return {key: getattr(record, key) for key in ("method", "seed", "order", "fingerprint")} | dict(
        dotted(record.settings)
    )
