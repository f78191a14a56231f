"""Finds a run's manifest, wherever the two have been moved or copied.

`run.json` has the manifest's path relative to the run. A `Record` in memory has the folder where the manifest is now.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import LooseFile
from benchmark_builder.core.folders import MANIFESTS, data_folder
from benchmark_builder.core.places import Place, path_from
from benchmark_builder.manifest.metadata import METADATA_FILE, Metadata, read_metadata
from benchmark_builder.runs.record import Record


def as_stored(record: Record, run: Path) -> Record:
    """Return the record as the `run.json` in the folder `run` has it."""
    if not record.manifest:
        return record
    place = Place.of(Path(record.manifest), run)
    return msgspec.structs.replace(record, manifest=place.relative, manifest_was_at=place.absolute)


def located(record: Record, run: Path) -> Record:
    """Return a stored record with the folder that holds its manifest now, or else the folder that should hold it.

    A record without a fingerprint was written by hand. Its `manifest` stays as it is, since nothing can be verified.
    """
    if not record.manifest or not record.fingerprint:
        return record
    recorded = path_from(run, record.manifest)
    folder = _search(record, run, recorded)
    if folder is None:
        is_from_cvb = bool(record.manifest_was_at)  # a user's relative path starts from the working directory
        return msgspec.structs.replace(record, manifest=str(recorded) if is_from_cvb else record.manifest)
    folder = folder.resolve()
    names = [name for name in dict.fromkeys([*record.earlier_manifest_names, recorded.name]) if name != folder.name]
    return msgspec.structs.replace(record, manifest=str(folder), earlier_manifest_names=names)


def _search(record: Record, run: Path, recorded: Path) -> Path | None:
    """Return the folder of the manifest with the run's fingerprint that lies nearest to the run, or None."""

    def metadata_if_own(folder: Path) -> Metadata | None:
        metadata = _metadata(folder)
        if metadata is None or metadata.fingerprint[:16] != record.fingerprint[:16]:
            return None
        return metadata

    if record.manifest_was_at:
        named = [recorded, path_from(run, record.manifest_was_at)]
    else:
        named = [path_from(Path(), record.manifest), path_from(MANIFESTS, record.manifest), recorded]
    original = next(filter(metadata_if_own, named), None)
    for folder in _nearer_folders(run, recorded, original):
        metadata = metadata_if_own(folder)
        # Manifests with one fingerprint can have other rules or prompts, so only an exact copy replaces the original.
        if metadata is not None and (original is None or metadata == _metadata(original)):
            return folder
    if original is not None:
        return original
    for parent in (*(folder.parent for folder in named), MANIFESTS, data_folder() / MANIFESTS):
        for folder in _manifests_in(parent):
            if metadata_if_own(folder):
                return folder
    return None


def _nearer_folders(run: Path, recorded: Path, original: Path | None) -> Iterator[Path]:
    """Yield the folders that may hold the run's manifest and are nearer to the run than `original`, nearest first."""
    endings = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
    as_typed = Path(os.path.normpath(run.absolute()))  # a link has other parents than its target
    for start in dict.fromkeys([as_typed, run.resolve()]):
        for parent in start.parents:
            if original is not None and original.is_relative_to(parent.resolve()):
                break
            yield from (parent / ending for ending in endings)
            yield parent / MANIFESTS / recorded.name
            if parent == recorded.parent:
                yield from _manifests_in(parent)
            yield from _manifests_in(parent / MANIFESTS)


def _manifests_in(parent: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        return [file.parent for file in sorted(parent.glob(f"[!.]*/{METADATA_FILE}"))]
    return []


def _metadata(folder: Path) -> Metadata | None:
    """Return the metadata of the manifest in `folder`, or None if the folder has no readable manifest."""
    file = folder / METADATA_FILE
    with suppress(CvbError, OSError, ValueError):
        if file.is_file():
            return _remembered_metadata(folder.absolute(), LooseFile(file).stamp)
    return None


@lru_cache(maxsize=256)
def _remembered_metadata(folder: Path, stamp: str) -> Metadata:
    return read_metadata(folder)
