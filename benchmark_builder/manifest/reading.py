"""Opens manifests."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.episodes import Episode, iterate_episodes
from benchmark_builder.manifest.fingerprint import has_checksum
from benchmark_builder.manifest.images import ManifestImages
from benchmark_builder.manifest.limiting import limited_episodes, limited_rows
from benchmark_builder.manifest.metadata import METADATA_FILE, Card, Metadata, read_metadata
from benchmark_builder.questions.overlap import Overlap
from benchmark_builder.questions.schema import EPISODE_TABLES, columns_of_format
from benchmark_builder.questions.tasks import parse_tasks


@dataclass(frozen=True, eq=False)
class Manifest:
    """A benchmark on disk. Get one from `load` or `build`."""

    path: Path
    info: Metadata = field(repr=False)  # `manifest.json`, with its types
    _sources: Path | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with absolute paths and without open archives, for a Ray worker."""
        sources = None if self._sources is None else self._sources.absolute()
        return Manifest, (self.path.absolute(), self.info, sources)

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def kind(self) -> str:
        """The task: "answering" for VQA, or "asking" for VQG."""
        return self.info.kind

    @property
    def origin(self) -> str:
        """Where the rows came from: "rebuilt", "release", "sample" or "user"."""
        return self.info.origin

    @property
    def protocol(self) -> str:
        """The benchmark whose way of training and scoring applies, such as "clove-scene", or "" for none."""
        return self.info.protocol

    @property
    def fingerprint(self) -> str:
        return self.info.fingerprint

    @property
    def card(self) -> Card:
        """The `description`, `licence` and `citation` from a user's recipe. They are empty for other manifests."""
        return self.info.card

    @property
    def overlap(self) -> Overlap:
        """Whether the splits share images, and what was done about near-duplicates."""
        return self.info.overlap

    @property
    def tasks(self) -> dict[str, str]:
        """Task names in their default order, each with its letter, or "" if it has none."""
        return {task.name: task.letter for task in self.info.tasks}

    @property
    def metadata(self) -> dict[str, Any]:
        """The content of `manifest.json`."""
        return msgspec.to_builtins(self.info)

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
        table = self.arrow_table(name, columns, filters)
        if limit is not None:
            keys = self.arrow_table(name, ["question_id", "task"], filters).to_pydict()
            kept_rows = limited_rows(keys["question_id"], keys["task"], order, _checked(limit))
            table = table.take(pa.array(kept_rows, pa.int64()))
        return table.to_pandas()

    def episodes(self, split: str = "test", *, limit: int | None = None) -> Iterator[Episode]:
        """Return the few-shot episodes of `test` or `val`, in order. `limit` keeps that many, evenly spread."""
        name = EPISODE_TABLES.get(split, "")
        if not self.has_table(name):
            raise CvbError(f"{self.name} has no {split} episodes.")
        members = self.table(name)
        if limit is not None:
            kept = limited_episodes(sorted(members["episode"].unique()), _checked(limit))
            members = members[members["episode"].isin(kept)].reset_index(drop=True)
        return iterate_episodes(members, self.table(split))

    def columns(self, name: str = "test") -> list[str]:
        """Return the names of a table's columns."""
        with self._checked_file(name) as path:
            return list(_column_names(path, self.info.files[path.name]))

    @property
    def schema(self) -> pa.Schema:
        """The columns that have a meaning to cvb in this manifest's format. Any other column describes a question."""
        return columns_of_format(self.info.format_version)

    def has_column(self, name: str, split: str = "test") -> bool:
        """Return whether the split has this column of cvb's, rather than none or a descriptive one of that name."""
        return name in self.schema.names and name in self.columns(split)

    @cached_property
    def images(self) -> ManifestImages:
        """The manifest's image files."""
        return ManifestImages(self, self._sources)

    def image(self, image_path: str) -> Image.Image:
        """Return the image at a row's `image_path`, upright and in RGB, whether it is a loose file or in a zip."""
        return self.images.open(image_path)

    def image_file_size(self, image_path: str) -> int:
        """Return the size in bytes of the file that `image` opens."""
        return self.images.file(image_path).size

    def unusable_images(self, image_paths: Iterable[str]) -> list[str]:
        """Return the distinct paths whose image is missing or corrupt. Every image that is present is decoded."""
        return self.images.unusable(image_paths)

    def has_table(self, table: str) -> bool:
        return f"{table}.parquet" in self.info.files

    def arrow_table(self, name: str, columns: Sequence[str] | None = None, filters: Any = None) -> pa.Table:
        """Return the table `name` as an Arrow table, after checking its file's checksum. `filters` select tasks."""
        with self._checked_file(name) as path:
            known = _column_names(path, self.info.files[path.name])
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

    @contextmanager
    def _checked_file(self, name: str) -> Iterator[Path]:
        """Yield the file of the table `name`. An unknown, edited or unreadable table raises a `CvbError`."""
        path = self.path / f"{name}.parquet"
        if not self.has_table(name):
            table_names = [Path(file).stem for file in self.info.files if file != "README.md"]
            raise unknown("table", name, table_names)
        try:
            if not has_checksum(path, self.info.files[path.name]):
                raise CvbError(
                    f"{path} has been edited or damaged: it does not have the checksum in {METADATA_FILE}. Build or "
                    "fetch the manifest again. To use an edited table, make a new manifest of it with `cvb import`."
                )
            yield path
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise CvbError(f"{path} is missing or damaged ({error}). Build or fetch the manifest again.") from None


@lru_cache(maxsize=1024)
def _column_names(path: Path, checksum: str) -> tuple[str, ...]:
    """Return the column names of a Parquet file that has this checksum. A process reads the names once."""
    return tuple(pq.read_schema(path).names)


def load(manifest: PathLike | Manifest, *, sources: PathLike | None = None, fingerprint: str | None = None) -> Manifest:
    """Open a manifest by its folder, or by its name under `manifests/`.

    `sources` is where its images are, by default the folder it was built from. Its own `photos/` and cvb's data folder
    are searched too. With a `fingerprint`, a manifest that has moved or changed is looked for under `manifests/`.
    """
    opened = _open(manifest) if fingerprint is None else _with_fingerprint(fingerprint, manifest)
    if sources is None:
        return opened
    return Manifest(opened.path, opened.info, Path(sources))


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
    raise CvbError(
        f"Found no manifest with the fingerprint {wanted}; name one with --manifest. {problem}\n"
        f"A run also finds its manifest under {MANIFESTS}/, in the working directory or in a folder above the run. "
        "If the manifest is lost, `cvb build RUN` builds it again from the run's copy of the recipe."
    )
