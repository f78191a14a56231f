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
    """The cache of a model from the hub, by its name; or of one in a folder, for as long as no file there changes."""
    folder = Path(model).resolve()
    files = sorted(file for file in folder.glob("[!.]*") if file.is_file())  # a configuration matters as weights do
    identity = [(str(file), LooseFile(file).stamp) for file in files] or model
    key = hashlib.sha256(f"{_VERSION}:{identity}".encode()).hexdigest()[:16]
    return cache_folder() / "vectors" / key


def pinned_revision(model: str, find: Callable[[bool], str]) -> str:
    """The commit of a model on the hub that its cached embeddings are of, and that all later ones must be of.

    `find` gives it the first time. Its argument says whether there are embeddings already, from an earlier cvb.
    """
    file = _folder_of(model) / "revision.txt"
    if not file.exists():
        revision = find(any(file.parent.glob("*/*.npz")))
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
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._save(unsaved)

    def _save(self, keys: list[str]) -> None:
        if keys:
            with new_file(self._folder / f"{uuid.uuid4().hex}.npz") as draft, draft.open("wb") as file:
                np.savez(file, keys=np.array(keys), vectors=np.stack([self._vectors[key] for key in keys]))


def image_keys(files: Mapping[str, SourceFile], cache: EmbeddingCache) -> dict[str, str]:
    """The key of each file's embedding. It follows the content, so a replaced file gets a new one and a moved one not.

    A zip lists a checksum of each file. A loose file is read for one, unless `cache` has its embedding from an earlier
    cvb, under its size and date.
    """
    keys = {name: file.cache_key for name, file in files.items()}
    loose = {name: file for name, file in files.items() if isinstance(file, LooseFile) and keys[name] not in cache}
    checksums = _remembered_checksums(loose)
    return keys | {name: f"{file.path.name}:{checksums[name]}" for name, file in loose.items()}


def _remembered_checksums(files: Mapping[str, LooseFile]) -> dict[str, str]:
    """The SHA-256 of each file. They are kept on disk, so that an unchanged file is read only once."""
    note = cache_folder() / "vectors" / "checksums.json"
    known: dict[str, str] = {}
    with suppress(FileNotFoundError, ValueError):
        known = msgspec.json.decode(note.read_bytes(), type=dict[str, str])
    stamps = {name: f"{file.path.name}:{file.stamp}" for name, file in files.items()}
    if new := {stamps[name]: file for name, file in files.items() if stamps[name] not in known}:
        known |= file_checksums(new)
        with new_file(note) as draft:
            draft.write_bytes(msgspec.json.encode(known))
    return {name: known[stamp] for name, stamp in stamps.items()}
