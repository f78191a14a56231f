"""The folders in which a manifest's images are looked for."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import SourceFile
from benchmark_builder.core.folders import data_folder
from benchmark_builder.core.places import read_places
from benchmark_builder.images.opening import is_readable
from benchmark_builder.manifest.fingerprint import has_checksum
from benchmark_builder.manifest.metadata import ADDED_FOLDERS_FILE, IMAGES_FOLDER, IMPORTED_FROM_FILE, SOURCES_FILE
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.miniatures import miniature_sources
from benchmark_builder.sources.wrong_level import wrong_level_advice


@dataclass(frozen=True)
class ImageFolders:
    """Sources folders, in the order in which they are searched. The first copy of an image that decodes is used."""

    sources: list[Sources]
    user_folder: Path | None = None  # the first folder as the user typed it, if its level can be checked

    @classmethod
    def of(cls, manifest_folder: Path, origin: str, user_folder: Path | None) -> "ImageFolders":
        """Return the folders for the manifest in `manifest_folder`. `user_folder` is the user's `--sources`, or None.

        `user_folder` comes first, and takes the place of the folder that the manifest was built from.
        """
        folders = [manifest_folder / IMAGES_FOLDER]
        built_from = build_folder(manifest_folder)
        if user_folder is not None:
            folders.insert(0, Sources.at(user_folder).root)
        elif built_from is not None:
            folders.append(built_from)
        elif origin == "sample":
            folders.append(miniature_sources())
        folders += _added_folders(manifest_folder)
        folders = [folder for folder in folders if folder.is_dir()]
        if origin != "sample":  # a miniature image has the name of a real one, which shows something else
            folders.append(data_folder())
        distinct = dict.fromkeys(folder.resolve() for folder in folders)
        sources = [Sources(folder, by_name=origin != "user") for folder in distinct]
        if user_folder is None or origin == "sample":  # a sample must not be sent to real images of the same names
            return cls(sources)
        return cls(sources, user_folder.expanduser())

    @property
    def roots(self) -> list[Path]:
        return [sources.root for sources in self.sources]

    def copies(self, image_path: str) -> Iterator[SourceFile]:
        """Yield the image's file in each folder that has one. A folder is searched only when its turn comes."""
        for sources in self.sources:
            file = sources.find(image_path)
            if file is not None:
                yield file

    def has(self, image_path: str) -> bool:
        return next(self.copies(image_path), None) is not None

    def wrong_level_advice(self, image_paths: Collection[str], lacking: Collection[str]) -> list[str]:
        """Return sentences that name the right folder, if `--sources` has none of the manifest's `image_paths`.

        The list is empty unless a folder above or directly below `--sources` has some of the `lacking` images.
        """
        if self.user_folder is None:
            return []
        user_sources = Sources(self.user_folder, by_name=self.sources[0].by_name)
        return wrong_level_advice(user_sources, image_paths, lacking)

    def find(self, image_path: str) -> SourceFile | None:
        """Return the image's file, or None. A file is decoded only where there are several copies to choose from."""
        copies = list(self.copies(image_path))
        if len(copies) > 1:
            for file in copies:
                if is_readable(file):
                    return file
        return copies[0] if copies else None


def build_folder(manifest_folder: Path) -> Path | None:
    """Return the sources folder that the manifest was built from, or None if that folder is unknown or gone.

    If the folder has been moved or copied together with the manifest, the result is its new place.
    """
    places = read_places(manifest_folder)
    place = places.paths.get(SOURCES_FILE)
    original = _noted_path(manifest_folder / SOURCES_FILE)
    if place is not None:
        moved, earlier = place.candidates(manifest_folder)
        original = original or earlier
        may_be_copy = moved != original and (bool(places.images) or not os.path.isdir(original))  # noqa: PTH112
        if may_be_copy and _has_images(moved, places.images):
            return moved
    return original if original is not None and os.path.isdir(original) else None  # noqa: PTH112


def local_inputs(manifest_folder: Path) -> dict[str, Path]:
    """Return the files and folders that the manifest was made from, as far as they exist, by the keys of its places."""
    inputs = read_places(manifest_folder).existing(manifest_folder)
    table = _noted_path(manifest_folder / IMPORTED_FROM_FILE)
    if table is not None and os.path.isfile(table):  # noqa: PTH113
        inputs.setdefault(IMPORTED_FROM_FILE, table)
    inputs.pop(SOURCES_FILE, None)
    sources = build_folder(manifest_folder)
    if sources is not None:
        inputs[SOURCES_FILE] = sources
    return inputs


def _noted_path(note: Path) -> Path | None:
    return Path(note.read_text(encoding="utf-8")) if note.is_file() else None


def _has_images(folder: Path, checksums: Mapping[str, str]) -> bool:
    """Return whether the folder exists and has these very images, and not merely files with their names."""
    with suppress(OSError):
        files = {folder / path: checksum for path, checksum in checksums.items()}
        return folder.is_dir() and all(file.is_file() and has_checksum(file, files[file]) for file in files)
    return False


def add_folder(manifest_folder: Path, folder: Path) -> None:
    """Note in the manifest's folder that `folder` has images, so that later commands search it without a flag."""
    folders = dict.fromkeys([*_added_folders(manifest_folder), folder.resolve()])
    with new_file(manifest_folder / ADDED_FOLDERS_FILE) as draft:
        draft.write_bytes(msgspec.json.encode([str(path) for path in folders]))


def _added_folders(manifest_folder: Path) -> list[Path]:
    note = manifest_folder / ADDED_FOLDERS_FILE
    if not note.exists():
        return []
    try:
        return [Path(folder) for folder in msgspec.json.decode(note.read_bytes(), type=list[str])]
    except ValueError:
        raise CvbError(f"{note} is damaged. Delete it, and run `cvb images` again.") from None
