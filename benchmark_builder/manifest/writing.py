"""Turns a pipeline's result into a manifest folder."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmark_builder import __version__
from benchmark_builder.core.atomic import new_folder
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.files import stays_inside
from benchmark_builder.core.places import PLACES_FILE, Place, Places, write_places
from benchmark_builder.manifest.card import data_card
from benchmark_builder.manifest.fingerprint import checksum, fingerprint
from benchmark_builder.manifest.metadata import (
    IMPORTED_FROM_FILE,
    METADATA_FILE,
    SOURCES_FILE,
    VQA_RULES,
    Card,
    Kind,
    Metadata,
    Options,
    Origin,
    Prompting,
    Scoring,
    Task,
    read_metadata,
    write_metadata,
)
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.manifest.replacing import after_replacing, check_replacement
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.overlap import Overlap
from benchmark_builder.questions.schema import ADDED_IN_FORMAT_2, COLUMNS, SPLITS, other_table, question_table

_RECOGNISED_IMAGES = 5  # by which the sources folder is recognised after a move


@dataclass(frozen=True)
class Content:
    """The result of a pipeline or an import, which `write_manifest` saves."""

    kind: Kind
    rows: pd.DataFrame  # the schema's columns, and `split`
    letters: Mapping[str, str]  # the tasks in order, each with its letter or ""
    funnel: Funnel
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # other than the splits, such as `episodes`
    warnings: list[str] = field(default_factory=list)
    statistics: Mapping[str, Any] = field(default_factory=dict)
    scoring: Scoring = field(default_factory=Scoring)
    descriptive: Sequence[str] = ()  # the other columns of `rows`, which are text
    protocol: str = ""  # see `Metadata`
    card: Card = field(default_factory=Card)
    overlap: Overlap = field(default_factory=Overlap)
    prompting: Prompting = field(default_factory=Prompting)


def write_manifest(
    out: Path,
    name: str,
    origin: Origin,
    content: Content,
    *,
    checksums: Mapping[str, str],
    recipe: Mapping[str, Any] | None = None,
    sources: Path | None = None,
    imported_from: Path | None = None,
    overwrite: bool = False,
    may_change_scoring: bool = False,
    options: Options | None = None,
    other_inputs: Mapping[str, Path] | None = None,
) -> Manifest:
    """Write the tables, the data card and `manifest.json` to `out`, atomically, and open the result.

    `checksums` are the SHA-256 of the source files that were read, and `sources` is the folder with the images.
    `imported_from` is a user's table, which later commands then never write over. With `may_change_scoring`, a
    manifest that differs only in its rules is replaced without `overwrite`. `options`, and the local paths in
    `other_inputs`, are kept for building the manifest again.
    """
    _refuse_unknown(content)
    pa.default_memory_pool().release_unused()  # what the build has freed would otherwise add to the peak
    rows = content.rows
    tables = _tables(content)
    metadata = Metadata(
        format_version=_lowest_format(content),
        name=name,
        kind=content.kind,
        origin=origin,
        protocol=content.protocol,
        fingerprint="",
        cvb_version=__version__,
        tasks=_tasks(rows, content.letters),
        recipe=dict(recipe or {}),
        options=options or Options(),
        sources=dict(sorted(checksums.items())),
        funnel=content.funnel,
        statistics=dict(content.statistics),
        scoring=content.scoring,
        prompting=content.prompting,
        warnings=content.warnings,
        card=content.card,
        overlap=content.overlap,
        files={},
    )
    pa.default_memory_pool().release_unused()
    with new_folder(out, own_files) as draft:
        with ThreadPoolExecutor() as pool:
            hashing = pool.submit(fingerprint, tables)
            paths = [draft / f"{table_name}.parquet" for table_name in tables]
            list(pool.map(write_table, tables.values(), paths))  # taking the results raises a thread's error here
        metadata = msgspec.structs.replace(metadata, fingerprint=hashing.result())
        card = data_card(metadata, sorted(rows["source"].unique()), list(content.tables))
        (draft / "README.md").write_text(card, encoding="utf-8")
        files = {file.name: checksum(file) for file in sorted(draft.iterdir())}
        write_metadata(draft, msgspec.structs.replace(metadata, files=files))
        old = check_replacement(out, load(draft), overwrite, may_change_scoring=may_change_scoring)
        inputs = dict(other_inputs or {})
        for note, path in ((SOURCES_FILE, sources), (IMPORTED_FROM_FILE, imported_from)):
            if path is not None:
                (draft / note).write_text(str(path.resolve()), encoding="utf-8")
                inputs[note] = path
        if inputs:
            places = {key: Place.of(path, out) for key, path in inputs.items()}
            write_places(draft, Places(places, _some_checksums(rows, sources)))
    after_replacing(out, old, metadata)
    for warning in content.warnings:
        log.warning(warning)
    if content.overlap.sharing_note:
        log.warning(content.overlap.sharing_note)
    return load(out)


def write_table(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def own_files(folder: Path) -> list[str]:
    """Return the names of the files that belong to the manifest in `folder`, and not those that the user added."""
    listed = read_metadata(folder).files if (folder / METADATA_FILE).exists() else {}
    return [METADATA_FILE, SOURCES_FILE, IMPORTED_FROM_FILE, PLACES_FILE, *listed]


def _some_checksums(rows: pd.DataFrame, sources: Path | None) -> dict[str, str]:
    """Return the SHA-256 of a few of the rows' images that are loose files in `sources`, by their paths."""
    checksums: dict[str, str] = {}
    if sources is None or "image_path" not in rows:
        return checksums
    step = len(rows) // _RECOGNISED_IMAGES + 1
    for path in rows["image_path"].iloc[::step].dropna():
        with suppress(OSError, ValueError):
            if stays_inside(path) and (sources / path).is_file():
                checksums[path] = checksum(sources / path)
    return checksums


def _lowest_format(content: Content) -> int:
    """Return 2 if a cvb that reads only format 1 would prompt or score this content wrongly, and otherwise 1."""
    has_new_columns = any(name in content.rows and name not in content.descriptive for name in ADDED_IN_FORMAT_2)
    has_new_rules = bool(content.scoring.tasks) or content.scoring.accuracy not in VQA_RULES
    if has_new_columns or has_new_rules or content.prompting != Prompting():
        return 2
    return 1


def _refuse_unknown(content: Content) -> None:
    """Refuse rows and columns that the manifest has no place for, rather than lose them."""
    rows = content.rows
    for what, values, known in (
        ("columns", rows.columns, [*COLUMNS.names, *content.descriptive, "split"]),
        ("splits", rows["split"].unique(), SPLITS),
        ("tasks", rows["task"].unique(), content.letters),
    ):
        unexpected = [value for value in values if value not in known]
        if unexpected:
            raise CvbError(f"A manifest cannot hold the {what} {a_few(unexpected)}. It has {a_few(known, 30)}.")


def _tables(content: Content) -> dict[str, pa.Table]:
    whole = question_table(content.rows, content.descriptive)
    splits = {split: whole.filter((content.rows["split"] == split).to_numpy()) for split in SPLITS}
    return splits | {key: other_table(table) for key, table in content.tables.items()}


def _tasks(rows: pd.DataFrame, letters: Mapping[str, str]) -> list[Task]:
    """Return each task with its number of rows per split, and the share of those rows whose answer is unique."""
    sizes = rows.groupby(["task", "split"]).size()
    shares: Any = {}
    if "answer_scope" in rows:
        is_unique = rows["answer_scope"] == "unique"
        shares = is_unique.groupby([rows["task"], rows["split"]]).mean()
    tasks: list[Task] = []
    for task, letter in letters.items():
        split_sizes = {split: int(sizes.get((task, split), 0)) for split in SPLITS}
        unique_share = {split: float(shares[task, split]) for split in SPLITS if (task, split) in shares}
        tasks.append(Task(task, letter, rows=split_sizes, unique_share=unique_share))
    return tasks
