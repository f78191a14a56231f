"""A model's embeddings on disk, saved as they are computed, so that an interrupted run resumes."""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.files import LooseFile, SourceFile
from benchmark_builder.core.folders import cache_folder
from benchmark_builder.images.checksums import file_checksums

_VERSION = 1
_SAVE_EVERY = 10  # seconds


def _folder_of(model: str) -> Path:
    """Return the model's cache folder.

    A model from the hub is known by its name. A model in a folder keeps its cache until a file there changes.
    """
    folder = Path(model).resolve()
    files = sorted(file for file in folder.glob("[!.]*") if file.is_file())  # a configuration matters as weights do
    stamps = [(str(file), LooseFile(file).stamp) for file in files]
    identity = str(stamps) if stamps else model
    key = hashlib.sha256(f"{_VERSION}:{identity}".encode()).hexdigest()[:16]
    return cache_folder() / "vectors" / key


def pinned_revision(model: str, find: Callable[[bool], str]) -> str:
    """Return the commit of a model on the hub that made its cached embeddings, and that must make all later ones.

    The first time, `find` is called for the commit. Its argument says whether there are embeddings already, from an
    earlier release of cvb.
    """
    file = _folder_of(model) / "revision.txt"
    if not file.exists():
        has_embeddings = any(file.parent.glob("*/*.npz"))
        revision = find(has_embeddings)
        with new_file(file) as draft:
            draft.write_text(revision, encoding="utf-8")
    return file.read_text(encoding="utf-8").strip()


class EmbeddingCache:
    """The embeddings of one `model` by key, in float16. Each `kind` of input has its own folder."""

    def __init__(self, model: str, kind: str) -> None:
        self._folder = _folder_of(model) / kind
        self._vectors: dict[str, NDArray[np.float16]] = {}
        for shard in sorted(self._folder.glob("*.npz")):
            try:
                with shard.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                    self._vectors.update(zip(saved["keys"].tolist(), saved["vectors"], strict=True))
            except (BadZipFile, EOFError, ValueError):
                shard.unlink()

    def __contains__(self, key: str) -> bool:
        return key in self._vectors

    def get(self, keys: Sequence[str]) -> NDArray[np.float32]:
        """Return the embeddings of `keys`, with the shape (keys, dimensions)."""
        return np.stack([self._vectors[key] for key in keys], dtype=np.float32)

    def fill(self, batches: Iterable[tuple[list[str], NDArray[Any]]]) -> None:
        """Add batches of keys with their (keys, dimensions) embeddings, and save them every few seconds."""
        unsaved: list[str] = []
        saved_at = time.monotonic()
        try:
            for keys, vectors in batches:
                self._vectors.update(zip(keys, vectors.astype(np.float16), strict=True))
                unsaved += keys
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self._save(unsaved)
                    unsaved = []
                    saved_at = time.monotonic()
        finally:
            self._save(unsaved)

    def _save(self, keys: list[str]) -> None:
        if keys:
            with new_file(self._folder / f"{uuid.uuid4().hex}.npz") as draft, draft.open("wb") as file:
                np.savez(file, keys=np.array(keys), vectors=np.stack([self._vectors[key] for key in keys]))


def image_keys(files: Mapping[str, SourceFile], cache: EmbeddingCache) -> dict[str, str]:
    """Return the key of each file's embedding, under the same names as `files`.

    The key follows the content: a replaced file gets a new key, and a moved file keeps its key. A zip lists a checksum
    of each file. A loose file is read for its checksum, unless `cache` has its embedding from an earlier release of
    cvb, under its size and date.
    """
    keys = {name: file.cache_key for name, file in files.items()}
    loose = {name: file for name, file in files.items() if isinstance(file, LooseFile) and keys[name] not in cache}
    checksums = _remembered_checksums(loose)
    return keys | {name: f"{file.path.name}:{checksums[name]}" for name, file in loose.items()}


def _remembered_checksums(files: Mapping[str, LooseFile]) -> dict[str, str]:
    """Return the SHA-256 of each file. The checksums are kept on disk, so that an unchanged file is read only once."""
    note = cache_folder() / "vectors" / "checksums.json"
    known: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        known = msgspec.json.decode(note.read_bytes(), type=dict[str, str])
    stamps = {name: f"{file.path.name}:{file.stamp}" for name, file in files.items()}
    new_files = {stamps[name]: file for name, file in files.items() if stamps[name] not in known}
    if new_files:
        known |= file_checksums(new_files)
        with new_file(note) as draft:
            draft.write_bytes(msgspec.json.encode(known))
    return {name: known[stamp] for name, stamp in stamps.items()}
