"""Writes a folder that any static host can serve to `cvb download --from`."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
from filelock import FileLock

from benchmark_builder.atomic import new_file, new_folder
from benchmark_builder.errors import CvbError
from benchmark_builder.folders import PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.metadata import METADATA_FILE, is_plain_name
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.verifying import require_valid
from benchmark_builder.manifest.writing import own_files
from benchmark_builder.sharing.index import INDEX_FILE, Entry, Index, read_index


def publish(manifests: PathLike | Manifest | Iterable[PathLike | Manifest], to: PathLike) -> Path:
    """Copy verified manifests under `to`, add them to its index, and return the index's path.

    Images and local paths stay behind.
    """
    to = Path(to).expanduser()
    given = [manifests] if isinstance(manifests, str | os.PathLike | Manifest) else manifests
    chosen: dict[str, Manifest] = {}
    for manifest in map(load, given):
        if not is_plain_name(manifest.name) or manifest.name == INDEX_FILE:
            raise CvbError(f"The name {manifest.name!r} cannot be part of an address. Import it under a plainer one.")
        if chosen.setdefault(manifest.name, manifest).fingerprint != manifest.fingerprint:
            raise CvbError(f"{manifest.path} and {chosen[manifest.name].path} are both named {manifest.name}.")
        if (to / manifest.name).resolve() == manifest.path.resolve():
            raise CvbError(f"{manifest.path} cannot be published onto itself. Choose another folder for --to.")
        check_destination(to / manifest.name, manifest.name, manifest._metadata.origin, overwrite=True)
        require_valid(manifest)

    path = to / INDEX_FILE
    to.mkdir(parents=True, exist_ok=True)
    with FileLock(to / f".{INDEX_FILE}.lock"):
        index = read_index(path.read_bytes(), path) if path.exists() else Index()
        for name, manifest in chosen.items():
            if (
                name not in index.manifests
                and (to / name).exists()
                and load(to / name).fingerprint != manifest.fingerprint
            ):
                raise CvbError(f"{to / name} holds a manifest that was not published there. Choose another --to.")
            index.manifests[name] = _copy(manifest, to / name)
        with new_file(path) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(index, order="sorted")) + b"\n")
    return path


def _copy(manifest: Manifest, folder: Path) -> Entry:
    metadata = manifest._metadata
    with new_folder(folder, own_files) as draft:
        copies = [
            Path(shutil.copyfile(manifest.path / name, draft / name)) for name in (METADATA_FILE, *metadata.files)
        ]
        size, files = sum(copy.stat().st_size for copy in copies), {copy.name: checksum(copy) for copy in copies}
    return Entry(metadata.kind, metadata.origin, metadata.fingerprint, size, files)
