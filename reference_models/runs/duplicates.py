"""Decides which rows a run leaves out as duplicates of its test images, and holds a stored run to those rows."""

from collections.abc import Mapping
from pathlib import Path

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.duplicates import RowKey, read_left_out
from benchmark_builder.runs.files import LEFT_OUT_FILE
from benchmark_builder.runs.record import Record
from reference_models.data.duplicates import DuplicateRows, find_duplicate_rows, refuse_emptied_tasks
from reference_models.runs.inputs import tasks_seen

KEEP_FLAG = "--keep-duplicates"


def covers_validation(record: Record) -> bool:
    """Return whether the run also leaves out the duplicates of validation images.

    A run that is scored on validation does. So does a run that a sweep has selected, which thus trains on the same
    rows as the runs by which it was selected.
    """
    if record.duplicates is not None:
        return record.duplicates.covers_val
    is_selected = record.sweep is not None and record.sweep.settings_tried > 0
    return record.split == "val" or is_selected


def check_new_run(
    record: Record, manifest: Manifest, stored_checksums: Mapping[str, str] | None = None, way_to_keep: str = KEEP_FLAG
) -> DuplicateRows:
    """Return the duplicates of a run that is about to begin. A task that loses all its training rows is refused.

    `stored_checksums` are those of the run's feature store, and `way_to_keep` is the option that the refusal names.
    """
    duplicates = _find(record, manifest, stored_checksums)
    refuse_emptied_tasks(manifest, duplicates.left_out, record.order or None, way_to_keep, duplicates.check.covers_val)
    return duplicates


def stored_left_out(
    folder: Path, record: Record, manifest: Manifest, stored_checksums: Mapping[str, str] | None = None
) -> frozenset[RowKey]:
    """Return the rows that the run in `folder` has left out since it began. `manifest` is the run's own.

    If the run's list of them is lost, the rows are looked for again, and any other rows are a `CvbError`.
    """
    rows = read_left_out(folder, record.left_out_digest)
    if rows is not None:
        return rows
    duplicates = _find(record, manifest, stored_checksums)
    if duplicates.check.digest != record.left_out_digest:
        raise CvbError(
            f"{folder / LEFT_OUT_FILE} is missing or damaged, and the images at hand do not give the rows that the run "
            "left out. Restore that file or the images, or start a new run in another --out."
        )
    return duplicates.left_out


def _find(record: Record, manifest: Manifest, stored_checksums: Mapping[str, str] | None) -> DuplicateRows:
    """Return the run's duplicates. Only a few-shot run uses validation rows, to choose a model."""
    return find_duplicate_rows(
        manifest,
        ["train", "val"] if manifest.kind == "asking" else ["train"],
        keep=record.keep_duplicates,
        covers_val=covers_validation(record),
        trained_tasks=tasks_seen(record),
        tested_tasks=record.order or None,
        stored_checksums=stored_checksums,
    )
