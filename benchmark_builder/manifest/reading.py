"""Opens manifests."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.files import SourceFile, content_checksum
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.images.missing import SKIP_ADVICE, missing_images_error
from benchmark_builder.images.opening import is_readable, open_image, unreadable
from benchmark_builder.manifest.episodes import Episode, iterate_episodes
from benchmark_builder.manifest.fingerprint import has_checksum
from benchmark_builder.manifest.image_folders import ImageFolders
from benchmark_builder.manifest.limiting import limited_episodes, limited_rows
from benchmark_builder.manifest.metadata import METADATA_FILE, Metadata, read_metadata
from benchmark_builder.questions.schema import EPISODE_TABLES, SPLITS
from benchmark_builder.questions.tasks import parse_tasks
from benchmark_builder.sources.catalogue import image_archives


@dataclass(frozen=True)
class Manifest:
    """A benchmark on disk. Get one from `load` or `build`."""

    path: Path
    _metadata: Metadata = field(repr=False)
    _sources_folder: Path | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with absolute paths and without open archives, for a Ray worker."""
        sources = None if self._sources_folder is None else self._sources_folder.absolute()
        return Manifest, (self.path.absolute(), self._metadata, sources)

    @property
    def name(self) -> str:
        return self._metadata.name

    @property
    def kind(self) -> str:
        """The task: "answering" for VQA, or "asking" for VQG."""
        return self._metadata.kind

    @property
    def origin(self) -> str:
        """Where the rows came from: "rebuilt", "release", "sample" or "user"."""
        return self._metadata.origin

    @property
    def fingerprint(self) -> str:
        return self._metadata.fingerprint

    @property
    def tasks(self) -> dict[str, str]:
        """Task names in their default order, each with its letter, or "" if it has none."""
        return {task.name: task.letter for task in self._metadata.tasks}

    @property
    def metadata(self) -> dict[str, Any]:
        """The content of `manifest.json`."""
        return msgspec.to_builtins(self._metadata)

    def order(self, tasks: str | Sequence[str]) -> list[str]:
        """Return the task names that letters such as `"oar"`, or a list of names, stand for."""
        return parse_tasks(tasks, self.tasks)

    def table(
        self,
        name: str,
        *,
        tasks: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> pd.DataFrame:
        """Return one of the manifest's tables: `train`, `val`, `test`, or another that it has, such as `images`.

        `tasks` and `columns` keep only those tasks and columns. `limit` keeps a fixed draw of that many questions,
        shared evenly among the tasks.
        """
        order = list(self.tasks) if tasks is None else self.order(tasks)
        filters = None if tasks is None else [("task", "in", order)]
        table = self._arrow(name, columns, filters)
        if limit is not None:
            keys = self._arrow(name, ["question_id", "task"], filters).to_pydict()
            kept_rows = limited_rows(keys["question_id"], keys["task"], order, _checked(limit))
            table = table.take(pa.array(kept_rows, pa.int64()))
        return table.to_pandas()

    def episodes(self, split: str = "test", *, limit: int | None = None) -> Iterator[Episode]:
        """Return the few-shot episodes of `test` or `val`, in order. `limit` keeps that many, evenly spread."""
        name = EPISODE_TABLES.get(split, "")
        if not self._has(name):
            raise CvbError(f"{self.name} has no {split} episodes.")
        members = self.table(name)
        if limit is not None:
            kept = limited_episodes(sorted(members["episode"].unique()), _checked(limit))
            members = members[members["episode"].isin(kept)].reset_index(drop=True)
        return iterate_episodes(members, self.table(split))

    def columns(self, name: str = "test") -> list[str]:
        """Return the names of a table's columns."""
        self._arrow(name, columns=[])  # raises an error if the table is unknown or damaged
        return pq.read_schema(self.path / f"{name}.parquet").names

    def image(self, image_path: str) -> Image.Image:
        """Return the image at a row's `image_path`, upright and in RGB, whether it is a loose file or in a zip."""
        faults = []
        for file in self._image_folders.copies(self._checked_path(image_path)):
            try:
                return open_image(file)
            except CvbError as fault:
                faults.append(fault)
        if faults:
            raise CvbError("\n".join([str(faults[0]), *self._image_remedies([image_path])]))
        raise self._missing_images_error([image_path])

    def image_file_size(self, image_path: str) -> int:
        """Return the size in bytes of the file that `image` opens."""
        return self._image_file(image_path).size

    def image_stamp(self, image_path: str) -> str:
        """Return text that changes when the file that `image` opens is changed or replaced. The file is not read.

        The text also changes when the file is copied or moved. `image_checksum` then tells whether the image is the
        same.
        """
        return self._image_file(image_path).stamp

    def image_checksum(self, image_path: str) -> str:
        """Return the SHA-256 of the file that `image` opens. It is the same on any machine, and in or out of a zip."""
        return content_checksum(self._image_file(image_path))

    def missing_images(self, image_paths: Iterable[str] | None = None) -> list[str]:
        """Return the distinct `image_paths` that have no file. By default, all the manifest's images are checked.

        No image is decoded, so this is quick. A row without an `image_path` lacks nothing.
        """
        paths = self._image_paths() if image_paths is None else dict.fromkeys(image_paths)
        return [path for path in paths if isinstance(path, str) and not self._image_folders.has(path)]

    def unusable_images(self, image_paths: Iterable[str]) -> list[str]:
        """Return the distinct paths whose image is missing or corrupt. Every image that is present is decoded."""
        folders = self._image_folders
        first_copies: dict[str, SourceFile | None] = {}
        for path in dict.fromkeys(image_paths):
            first_copies[path] = next(folders.copies(self._checked_path(path)), None)
        suspects = unreadable({path: file for path, file in first_copies.items() if file is not None})
        corrupt: set[str] = set()
        for path in suspects:
            if not any(is_readable(file) for file in folders.copies(path)):
                corrupt.add(path)
        return [path for path, file in first_copies.items() if file is None or path in corrupt]

    def require_images(
        self, image_paths: Iterable[str] | None = None, *, can_skip: bool = False, decode: bool = False
    ) -> None:
        """Raise a short `CvbError` that names `cvb images`, if any of these images (by default, all) is missing.

        `can_skip` adds the advice to pass `--skip-missing`. `decode` also finds corrupt images, which takes longer.
        """
        paths = self._image_paths() if image_paths is None else image_paths
        lacking = self.unusable_images(paths) if decode else self.missing_images(paths)
        if lacking:
            raise self._missing_images_error(lacking, can_skip)

    # The names under which these two were released.
    photo = image
    unusable_photos = unusable_images

    @cached_property
    def _references(self) -> dict[str, Any]:
        """What the scorer has read, by split."""
        return {}

    @cached_property
    def _image_folders(self) -> ImageFolders:
        return ImageFolders.of(self.path, self.origin, self._sources_folder)

    @cached_property
    def _wrong_level_advice(self) -> list[str]:
        """The sentences that name the right folder, if `--sources` is too deep or too high."""
        if self._sources_folder is None:
            return []
        return self._image_folders.wrong_level_advice(self._image_paths(), self.missing_images())

    def _forget_image_folders(self) -> None:
        """Search the folders anew on next use, because their content has changed."""
        vars(self).pop("_image_folders", None)
        vars(self).pop("_wrong_level_advice", None)

    def _image_file(self, image_path: str) -> SourceFile:
        file = self._image_folders.find(self._checked_path(image_path))
        if file is None:
            raise self._missing_images_error([image_path])
        return file

    def _checked_path(self, image_path: str) -> str:
        if not isinstance(image_path, str):
            raise CvbError(f"A row of {self.name} has no image_path.")
        return image_path

    def _missing_images_error(self, image_paths: list[str], can_skip: bool = False) -> CvbError:
        remedies = self._image_remedies(image_paths)
        if can_skip:
            remedies.append(SKIP_ADVICE)
        return missing_images_error(image_paths, self._image_folders.roots, remedies)

    def _image_remedies(self, image_paths: Iterable[str]) -> list[str]:
        """Return the sentences that tell a user how to get these images."""
        if self._wrong_level_advice:
            return list(self._wrong_level_advice)
        command = ["cvb", "images", str(self.path)]
        if self.origin == "user" and not any(image_archives(path, self.origin) for path in image_paths):
            return [
                f"{self.name} is an imported table, so no download has its images.",
                "Name the folder that image_path starts from with --sources DIR, "
                f"or once for all commands with `{shlex.join(command)} --sources DIR`.",
            ]
        if self._sources_folder is not None:
            command += ["--sources", str(self._sources_folder)]
        return [
            f"To fetch the images, run `{shlex.join(command)}`.",
            "If you have them already, name their folder with --sources.",
        ]

    def _image_paths(self) -> list[str]:
        """Return the distinct image paths of all splits, sorted."""
        paths: set[str] = set()
        for split in SPLITS:
            paths.update(self._arrow(split, ["image_path"])["image_path"].unique().to_pylist())
        return sorted(path for path in paths if path)

    def _has(self, table: str) -> bool:
        return f"{table}.parquet" in self._metadata.files

    def _arrow(self, name: str, columns: Sequence[str] | None = None, filters: Any = None) -> pa.Table:
        """Return the table `name` as an Arrow table, after checking its file's checksum. `filters` select tasks."""
        path = self.path / f"{name}.parquet"
        if not self._has(name):
            table_names = [Path(file).stem for file in self._metadata.files if file != "README.md"]
            raise unknown("table", name, table_names)
        try:
            if not has_checksum(path, self._metadata.files[path.name]):
                raise CvbError(
                    f"{path} has been edited or damaged: it does not have the checksum in {METADATA_FILE}. Build or "
                    "fetch the manifest again. To use an edited table, make a new manifest of it with `cvb import`."
                )
            known = pq.read_schema(path).names
            needed = list(columns or ())
            if filters:
                needed.append("task")
            for column in needed:
                if column not in known:
                    raise unknown("column", column, known)
            return pq.read_table(
                path,
                columns=None if columns is None else list(columns),
                filters=filters,
                partitioning=None,  # otherwise a folder named like `seed=1` would become a column
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise CvbError(f"{path} is missing or damaged ({error}). Build or fetch the manifest again.") from None


def load(manifest: PathLike | Manifest, *, sources: PathLike | None = None, fingerprint: str | None = None) -> Manifest:
    """Open a manifest by its folder, or by its name under `manifests/`.

    `sources` is where its images are, by default the folder it was built from. Its own `photos/` and cvb's data folder
    are searched too. With a `fingerprint`, a manifest that has moved or changed is looked for under `manifests/`.
    """
    opened = _open(manifest) if fingerprint is None else _with_fingerprint(fingerprint, manifest)
    if sources is None:
        return opened
    return Manifest(opened.path, opened._metadata, Path(sources))


def list_manifests(folder: PathLike = MANIFESTS) -> list[Manifest]:
    """Return the manifests directly under `folder`. A manifest that cannot be read is left out, with a warning."""
    manifests = []
    for path in sorted(Path(folder).glob(f"[!.]*/{METADATA_FILE}")):
        try:
            manifests.append(Manifest(path.parent, read_metadata(path.parent)))
        except CvbError as error:
            log.warning(str(error))
    return manifests


def _checked(limit: int) -> int:
    if limit < 1:
        raise CvbError(f"The limit must be 1 or more, and is {limit}.")
    return limit


def _open(manifest: PathLike | Manifest) -> Manifest:
    """Open a manifest by its folder, by its name under `manifests/`, or by the path of its `manifest.json`."""
    if isinstance(manifest, Manifest):
        return manifest
    path = Path(manifest).expanduser()
    candidates = [path, MANIFESTS / path]
    if path.name == METADATA_FILE:
        candidates.append(path.parent)
    for folder in candidates:
        if (folder / METADATA_FILE).is_file():
            return Manifest(folder, read_metadata(folder))
    names = ", ".join(other.path.name for other in list_manifests())
    hint = f"Under {MANIFESTS}/ there are: {names}." if names else "Make one with `cvb build` or `cvb import`."
    raise CvbError(f"{path} is not a manifest folder: it has no {METADATA_FILE}. {hint}")


def _with_fingerprint(fingerprint: str, manifest: PathLike | Manifest) -> Manifest:
    """Open `manifest` if it has this fingerprint, else one under `manifests/` that does. 16 digits are compared."""
    wanted = fingerprint[:16]
    try:
        opened = _open(manifest)
        if opened.fingerprint[:16] == wanted:
            return opened
        problem = f"{opened.path} now has {opened.fingerprint[:16]}."
    except CvbError as error:
        problem = str(error)
    for other in list_manifests():
        if other.fingerprint[:16] == wanted:
            return other
    raise CvbError(f"Found no manifest with the fingerprint {wanted}; name one with --manifest. {problem}")
