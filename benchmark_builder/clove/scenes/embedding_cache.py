"""A model's embeddings on disk, saved as they are computed, so that an interrupted run resumes."""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from benchmark_builder.atomic import new_file
from benchmark_builder.folders import cache_folder

_VERSION = 1
_SAVE_EVERY = 10  # seconds


def _folder_of(model: str) -> Path:
    local = sorted(Path(model).resolve().glob("*.safetensors"))
    identity = [(str(weights), weights.stat().st_mtime_ns) for weights in local] or model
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
