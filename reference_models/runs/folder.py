"""Opens a run's folder for writing, and writes its record, its losses and its scores."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from safetensors import safe_open

import benchmark_builder as cvb
from benchmark_builder import CvbError
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.files import LOSSES_FILE, PREDICTIONS_FILE, PROVENANCE, SCORES_FILE
from benchmark_builder.runs.locating import as_stored
from benchmark_builder.runs.markup import MarkupError
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import Record
from reference_models.runs.suitability import rules_of_begun_run
from reference_models.storage.json_files import write_json, write_lines

_LOCK = ".lock"
# A run has done some work if a file in its folder matches one of these patterns.
_WORK = ("stage-*/[!.]*", "training/[!.]*", ".predictions-*/[!.]*", PREDICTIONS_FILE)
_UNFINISHED_ANSWERS = "stage-*/.predictions-*/[!.]*"


class DivergedError(CvbError):
    """Training has ended with a loss that is not finite or has exploded. The run is marked as failed."""


@contextmanager
def open_run(folder: Path, record: Record, replaces: Record | None = None) -> Iterator[Callable[..., None]]:
    """Lock a folder, to start a run in it or continue the same run. Yield a function that changes `run.json`'s fields.

    A run that the folder holds must be the same as `record`, or as `replaces` if that is given. A new run that is
    refused before it has done any work is removed, so that the corrected command can use the folder. A stored run that
    fails before it has stored any new work gets its `run.json` back, byte for byte. A run that diverges keeps its
    `run.json`, with the `failure`, unless an edit that has stored no work made it diverge.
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
        write_json(folder / RUN_FILE, as_stored(record, folder))

    with ExitStack() as stack:
        stack.callback(lock.release)
        if has_begun(folder):
            stored = read_run(folder)
            require_same(folder, stored, replaces or record)
            stack.enter_context(_undone_without_work(folder, is_edited=stored.code_changes != record.code_changes))
        else:
            shutil.rmtree(folder / PROVENANCE, ignore_errors=True)  # of a run that has diverged without any work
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


def replace_record(folder: Path, stored: Record, record: Record) -> None:
    """Write `record` in place of the `stored` record of the run in `folder`."""
    with open_run(folder, record, replaces=stored):
        pass  # opening the run writes `run.json`


def _has_work(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WORK)


def _work_files(folder: Path) -> set[tuple[Path, int]]:
    """Return each file of the run's work, with the time at which it was written."""
    paths = [path for pattern in (*_WORK, _UNFINISHED_ANSWERS) for path in folder.glob(pattern)]
    return {(path, path.stat().st_mtime_ns) for path in paths if path.exists()}


@contextmanager
def _undone_without_work(folder: Path, is_edited: bool) -> Iterator[None]:
    """Put a stored run's `run.json` back if the block fails, or is interrupted, before it has stored any new work.

    Divergence is the run's own result and stays in the record, unless the run's code `is_edited`.
    """
    content = (folder / RUN_FILE).read_bytes()
    earlier_work = _work_files(folder)
    try:
        yield
    except BaseException as error:
        is_result = isinstance(error, DivergedError) and not is_edited
        if not is_result and _work_files(folder) <= earlier_work:
            with new_file(folder / RUN_FILE) as draft:
                draft.write_bytes(content)
        raise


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
    has_only_record = set(folder.glob("[!.]*")) <= {folder / RUN_FILE, folder / PROVENANCE}
    if has_only_record:
        return not read_run(folder).failure
    return True


def require_same(folder: Path, stored: Record, record: Record) -> None:
    """Raise a `CvbError` that names the differences, if the two records are not of the same run."""
    keys = differing_keys(stored, record)
    if keys:
        raise another_run(folder, stored, keys)


def differing_keys(stored: Record, record: Record) -> list[str]:
    """Return the keys in which two runs' identities differ. If their methods or models differ, return only those."""
    old = stored.identity()
    new = record.identity()
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    roles = [key for key in keys if key in ("method", "model")]
    return roles or keys


def another_run(folder: Path, stored: Record, keys: Sequence[str]) -> CvbError:
    """Return the error for a folder whose run differs from the requested run in these keys of its identity."""
    identity = stored.identity()
    identity.setdefault("keep_duplicates", False)
    differences = [f"{key} was {identity.get(key)}" for key in keys[:4]]
    return CvbError(f"{folder} holds another run: {'; '.join(differences)}. Choose another --out.")


def read_run(folder: Path) -> Record:
    """Return the record of a run that cvb has made. A record that a user has written for reports is not enough."""
    file = folder / RUN_FILE
    if not file.exists():
        raise CvbError(f"{folder} is not a run: it has no {RUN_FILE}.")
    record = read_record(folder)
    for name in ("method", "manifest", "fingerprint", "seed"):
        if getattr(record, name) in ("", None):
            raise CvbError(f"{file} is damaged, or cvb did not write it: it has no `{name}`.")
    return record


def without_paths(text: str) -> str:
    """Return a setting's value, or `key=value`, with only the last name of a path from the root or from a home."""
    return re.sub(r"(^|[=:])(?:~[^\\/]*|[A-Za-z]:)?[\\/](?:.*[\\/])?([^\\/]+)[\\/]*$", r"\1\2", text)


def write_losses(folder: Path) -> None:
    """Gather the checkpoints' logs into `losses.jsonl`, which needs no special reader."""
    lines = []
    for path in sorted(folder.glob("*/*.safetensors"), key=lambda path: (len(path.parent.name), path)):
        for update, loss in logged_losses(path):
            lines.append({"stage": path.parent.name, "model": path.stem, "update": update, "loss": loss})
    write_lines(folder / LOSSES_FILE, lines)


def logged_losses(checkpoint: Path) -> list[tuple[int, float]]:
    """Return a checkpoint's log: pairs of an update's number and the mean loss since the pair before."""
    with safe_open(checkpoint, "pt") as file:
        metadata = file.metadata() or {}
        return json.loads(metadata.get("losses", "[]"))


def write_scores(folder: Path, manifest: cvb.Manifest, split: str = "test") -> cvb.Score:
    """Score a run's predictions, and mark the run finished by writing the result."""
    try:
        result = cvb.score(folder, manifest, split=split, accuracy=rules_of_begun_run(manifest, split))
    except MarkupError as error:
        raise MarkupError(
            error.finding,
            f"The run is complete, and its predictions are kept. `cvb score {folder} --clean` scores them without "
            "those parts, and --no-clean scores them as they are written. `cvb compare` and `report` take both flags.",
        ) from None
    except CvbError as error:
        raise CvbError(f"{error}\nThe predictions are kept. Score them with `cvb score {folder}`.") from None
    write_json(folder / SCORES_FILE, result.to_dict())
    return result
