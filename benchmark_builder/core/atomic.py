"""Atomic writes: after a crash, a file or folder has its old content or its new content, never a part of either."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block succeeds, and is deleted otherwise."""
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
    draft = _beside(path, "draft")
    old = _beside(path, "old")
    lock = _beside(path, "lock")
    lock.touch()  # where no file can be made, as in /proc, FileLock would try for ever
    with FileLock(lock):
        _finish_swap(old, path, own_files)  # an earlier run may have been killed in the middle of a swap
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
    """Create the cache folder `path` with `fill`, unless `is_whole(path)`. Other processes wait for the first."""
    if not is_whole(path):
        with FileLock(_beside(path, "making")):
            if not is_whole(path):
                with new_folder(path) as draft:
                    fill(draft)


def _finish_swap(old: Path, path: Path, own_files: Callable[[Path], Collection[str]]) -> None:
    """Clean up after `new_folder`: restore `old` if `path` is gone, else move the user's files over and delete it."""
    if not old.exists():
        return
    if not path.exists():
        old.rename(path)
        return
    user_files = set(os.listdir(old)) - set(own_files(old))  # noqa: PTH208
    for name in user_files - set(os.listdir(path)):  # noqa: PTH208
        (old / name).rename(path / name)
    shutil.rmtree(old)


def _name(error: OSError, path: Path) -> None:
    """Add `path` to an error that names no file, such as the error for a full disk."""
    if error.errno and error.filename is None:
        error.filename = str(path)


def _beside(path: Path, suffix: str) -> Path:
    """Return a hidden path in the same folder as `path`, such as `.name.draft` for `name`."""
    return path.with_name(f".{path.name}.{suffix}")


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
