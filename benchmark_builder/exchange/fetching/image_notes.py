"""`cvb images` keeps these notes, so that it does not download an archive twice for nothing."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import data_folder
from benchmark_builder.manifest.metadata import ABSENT_FILE, IMAGES_FOLDER
from benchmark_builder.sources.catalogue import Download

_MARK = ".fetched"  # in a `photos/` that holds the publishers' images, as opposed to a later folder at the same path


def folders_with_fetched_images() -> list[Path]:
    """Return the `photos/` folders that images were fetched into on this machine, and that still exist."""
    folders = [Path(note.read_text(encoding="utf-8")) for note in sorted(_notes_folder().glob("*.path"))]
    return [folder for folder in folders if (folder / _MARK).exists()]


def note_fetched_images(manifest_folder: Path) -> None:
    """Note in cvb's data folder that this manifest's `photos/` holds images that other manifests can use."""
    folder = (manifest_folder / IMAGES_FOLDER).resolve()
    folder.mkdir(exist_ok=True)
    (folder / _MARK).touch()
    name = hashlib.sha256(str(folder).encode()).hexdigest()[:16]
    with new_file(_notes_folder() / f"{name}.path") as draft:
        draft.write_text(str(folder), encoding="utf-8")


def key_of(archive: Download) -> str:
    """Return the key of the archive's notes. That is its first address, since another mirror may serve another file."""
    return archive.addresses()[0]


def absent_from_archives(manifest_folder: Path) -> dict[str, set[str]]:
    """Return the manifest's images that an archive turned out to lack or to hold corrupt, by the archive's `key_of`."""
    note = manifest_folder / ABSENT_FILE
    if not note.exists():
        return {}
    try:
        return msgspec.json.decode(note.read_bytes(), type=dict[str, set[str]])
    except ValueError:
        raise CvbError(f"{note} is damaged. Delete it.") from None


def note_absent(manifest_folder: Path, archive: Download, image_paths: Iterable[str]) -> None:
    """Note in the manifest's folder that the archive has no readable copy of these images."""
    absent = absent_from_archives(manifest_folder)
    absent.setdefault(key_of(archive), set()).update(image_paths)
    with new_file(manifest_folder / ABSENT_FILE) as draft:
        draft.write_bytes(msgspec.json.encode(absent, order="sorted"))


def _notes_folder() -> Path:
    return data_folder() / "fetched-images"
