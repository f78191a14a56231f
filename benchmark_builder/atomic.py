"""Writes that leave the old content or the new, never a part."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _beside(path, f"{os.getpid()}.draft")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        _name(error, path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, own_files: Callable[[Path], Collection[str]] = os.listdir) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `path` if the block succeeds.

    Of the old folder, only the entries that `own_files` names are deleted. The rest are the user's, and move over.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = _beside(path, "draft"), _beside(path, "old")
    with FileLock(_beside(path, "lock")):
        _finish_swap(old, path, own_files)  # of a run that was killed in the middle of one
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            for file in draft.iterdir():
                _flush(file)
            if path.exists():
                path.rename(old)
            draft.rename(path)
        except OSError as error:
            _name(error, path)
            raise
        finally:
            _finish_swap(old, path, own_files)
            shutil.rmtree(draft, ignore_errors=True)


def make_once(path: Path, is_whole: Callable[[Path], bool], fill: Callable[[Path], None]) -> None:
    """For a folder in the cache. Of the processes that find it lacking, one makes it and the others wait."""
    if not is_whole(path):
        with FileLock(_beside(path, "making")):
            if not is_whole(path):
                with new_folder(path) as draft:
                    fill(draft)


def _finish_swap(old: Path, path: Path, own_files: Callable[[Path], Collection[str]]) -> None:
    if not old.exists():
        return
    if not path.exists():
        old.rename(path)
        return
    for name in set(os.listdir(old)) - set(own_files(old)) - set(os.listdir(path)):  # noqa: PTH208
        (old / name).rename(path / name)
    shutil.rmtree(old)


def _name(error: OSError, path: Path) -> None:
    """A write that fails, as on a full disk, does not say where it went."""
    if error.errno and error.filename is None:
        error.filename = str(path)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
