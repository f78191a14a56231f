"""Finds runs under a folder, and reads their records."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.locating import located
from benchmark_builder.runs.migration import migrated
from benchmark_builder.runs.record import FORMAT_VERSION, Record
from benchmark_builder.tables import STANDARD_INPUT

_STAGE_FOLDER = re.compile(r"stage-[0-9]+")


def read_record(folder: Path) -> Record:
    """Return the record of the run in this folder, in today's form. A folder without a run has an empty record."""
    file = folder / RUN_FILE
    if not file.exists():
        return Record()
    try:
        fields = read_fields(folder)
        if msgspec.convert(fields.get("format_version", FORMAT_VERSION), int) > FORMAT_VERSION:
            raise CvbError(f"{file} was written by a newer cvb. Upgrade cvb.")
        record = msgspec.convert(fields, Record)
    except (ValueError, RecursionError) as error:
        raise CvbError(f"{file} is damaged: {error}.") from None
    return located(migrated(record), folder)


def read_fields(folder: Path) -> dict[str, Any]:
    """Return the fields that the run's record states. A field that is null has its default, and is left out."""
    content = msgspec.json.decode(limits.read_within(folder / RUN_FILE, limits.DESCRIPTION), type=dict[str, Any])
    return {name: value for name, value in content.items() if value is not None}


def read_origin(predictions: Path) -> Record:
    """Return the record of the run that made this file on its own manifest, in training or by `cvb predict`.

    Any other file has an empty record. The record's `split` is the run's for the run's own predictions, and "test" for
    those of `cvb predict`.
    """
    folder = predictions.parent
    if predictions.name == PREDICTIONS_FILE:
        if _STAGE_FOLDER.fullmatch(folder.absolute().name) and not (folder / RUN_FILE).exists():
            return read_record(folder.absolute().parent)
        return read_record(folder)
    if not predictions.name.startswith("predictions-"):
        return Record()
    record = read_record(folder)
    # After another manifest's name, `cvb predict` writes its fingerprint.
    manifest = f"(?:{'|'.join(map(re.escape, record.manifest_names))})"
    if re.fullmatch(rf"predictions-{manifest}-(?:train|val|test)(?!-[0-9a-f]{{8}}-)(?:-.*)?\.jsonl", predictions.name):
        return msgspec.structs.replace(record, split="test")
    return Record()


def search(path: Path, unfinished: list[Path]) -> Iterator[Path]:
    """Yield the manifests and predictions files at or under `path`. Add runs without predictions to `unfinished`."""
    if path.is_file() or path.is_fifo() or path == STANDARD_INPUT or (path / METADATA_FILE).exists():
        yield path
    elif (path / PREDICTIONS_FILE).exists():
        yield path / PREDICTIONS_FILE
    elif (path / RUN_FILE).exists():
        unfinished.append(path)
    elif path.is_dir():
        for folder in sorted(path.glob("[!.]*/")):
            yield from search(folder, unfinished)


def in_table_order(paths: Sequence[Path]) -> list[Path]:
    """Return the paths that a search has found, folder by folder, in the order of a table's rows.

    A sweep's runs have the order of its file, and so have its folders. Other runs follow, in the order of their labels,
    in which numbers count by their size.
    """
    records = {path: read_origin(path) for path in paths}
    sweep_names = {record.sweep and record.sweep.name for record in records.values()}

    def key(path: Path) -> tuple[bool, str, int, list[str | float]]:
        record = records[path]
        label = record.system_label() or path.parent.name
        parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)", label.casefold())
        # `re.split` puts the numbers at the odd positions.
        texts_and_numbers: list[str | float] = [
            float(part) if position % 2 else part for position, part in enumerate(parts)
        ]
        if record.sweep is None:
            return True, "", 0, texts_and_numbers
        return False, record.sweep.name, record.sweep.position, texts_and_numbers

    ordered = sorted(paths, key=key)
    is_one_sweep = len(sweep_names) == 1 and None not in sweep_names
    folders = list(dict.fromkeys(path.parent.parent for path in (ordered if is_one_sweep else paths)))
    return sorted(ordered, key=lambda path: folders.index(path.parent.parent))
