"""What a run's numbers depend on besides its command: the image files, the pretrained weights, and its features."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from benchmark_builder import CvbError, Manifest
from reference_models.data.samples import SampleReader
from reference_models.features import Features, FeatureSettings, store_folder
from reference_models.features.store import is_complete
from reference_models.runs.record import Record, read_record
from reference_models.storage.file_checksums import changed_files
from reference_models.storage.image_checksums import MISSING, image_checksums

_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Inputs:
    """The inputs of one command. The fields are those of a run's record."""

    images: dict[str, str]
    skipped_images: str
    revisions: dict[str, str]  # of the feature store, if the model has one

    @property
    def digest(self) -> str:
        """Text that tells unfinished predictions on these inputs from those on any others."""
        return _digest([msgspec.json.encode([self.images, self.skipped_images, self.revisions]).decode()])


def inputs_of(reader: SampleReader, record: Record, split: str, needed: Collection[str] | None) -> Inputs:
    """The inputs of a command that opens the `needed` images of `split`; or, for None, the images of all splits."""
    manifest, features = reader.manifest, reader.features
    tables = _questions(manifest, record, _SPLITS if needed is None else [split])
    if needed is not None and (record.limit or manifest.fingerprint != record.fingerprint):
        tables = {name: rows[rows["image_path"].isin(set(needed))] for name, rows in tables.items()}
    paths = {path for rows in tables.values() for path in rows["image_path"].unique()}
    if features is None:
        checksums = dict.fromkeys(paths, MISSING) | image_checksums(manifest, paths)
        return Inputs(_digests(tables, checksums), _skipped_label(paths & reader.unusable), {})
    skipped = _skipped_label(paths.intersection(features.skipped))
    return Inputs(_digests(tables, features.image_checksums), skipped, features.origins())


def inputs_on_disk(manifest: Manifest, record: Record, features: Features | None = None) -> Inputs:
    """The inputs that a trained run would get now, as far as they are at hand. No image is decoded."""
    tables = _questions(manifest, record, _SPLITS)
    paths = {path for rows in tables.values() for path in rows["image_path"].unique()}
    checksums = {}
    if features is not None:
        checksums = features.image_checksums
    elif record.skipped_images:
        checksums = dict.fromkeys(paths, MISSING)
    images = _digests(tables, checksums | image_checksums(manifest, paths))
    return Inputs(images, record.skipped_images, {} if features is None else features.origins())


def with_inputs(folder: Path, record: Record, inputs: Inputs) -> Record:
    """The record with these inputs. If it has recorded other inputs, that is a `CvbError`.

    A run of an earlier format version has recorded none, so it is held to these from now on.
    """
    require_same_features(folder, record, inputs)
    splits = other_images(record, inputs)
    if splits or record.skipped_images not in ("", inputs.skipped_images):
        cause = " Some were skipped then." if record.skipped_images else ""
        raise CvbError(
            f"The {' and '.join(splits) or 'skipped'} images are not those that the run in {folder} began on.{cause} "
            "Restore them, or choose another --out."
        )
    return msgspec.structs.replace(
        record,
        images=record.images | inputs.images,
        skipped_images=inputs.skipped_images,
        revisions=inputs.revisions | record.revisions,
    )


def other_images(record: Record, inputs: Inputs) -> list[str]:
    """The splits whose images are known to differ from the run's."""
    return [split for split, digest in inputs.images.items() if record.images.get(split, digest) != digest]


def require_same_weights(folder: Path, record: Record) -> None:
    """Raise a `CvbError` if a model's folder, or a file of word vectors, has changed since the run began."""
    for name in changed_files(record.revisions):
        raise CvbError(
            f"The content of {name} has changed since the run in {folder} began. "
            "Restore it, or start a new run in another --out."
        )


def require_same_features(folder: Path, record: Record, inputs: Inputs) -> None:
    """Raise a `CvbError` if the feature store has been made again, from something else than the run's was."""
    for name, revision in inputs.revisions.items():
        if record.revisions.get(name, revision) != revision:
            raise CvbError(
                f"The features are not those that the run in {folder} began on: {name} was {record.revisions[name]}, "
                f"and is {revision} in the store. Delete the store from the manifest's features/, so that it can be "
                "made as it was; or start a new run in another --out."
            )


def marks_of_predictions(record: Record, inputs: Inputs, is_runs_own: bool) -> dict[str, Any]:
    """What each prediction says of skipped images. `is_runs_own` says that the record has counted these inputs'."""
    label = record.skipped_images or inputs.skipped_images
    if record.skipped_images and inputs.skipped_images and not is_runs_own:
        both = [record.skipped_images, inputs.skipped_images]
        label = f"{sum(int(one.partition('-')[0]) for one in both)}-{_digest(both)[:8]}"
    return {"skipped_images": label} if label else {}


def check_finished(runs: Iterable[tuple[Path, Manifest, FeatureSettings | None]], skip_missing: bool) -> None:
    """Raise the `CvbError` that `train` would for any of these finished runs' inputs. Nothing is extracted.

    Each run is given as its folder, its manifest, and the settings of its features if it reads any.
    """
    found: dict[object, Inputs] = {}
    for folder, manifest, settings in runs:
        record = read_record(folder)
        if record.skipped_images and not skip_missing:
            raise CvbError(f"{folder} was made without some images. Pass --skip-missing, or choose another --out.")
        require_same_weights(folder, record)
        store = None if settings is None else store_folder(manifest, settings)
        key = manifest.path, store, frozenset(record.order), record.skipped_images
        if key not in found:
            features = Features(store) if store is not None and is_complete(store) else None
            found[key] = inputs_on_disk(manifest, record, features)
        with_inputs(folder, record, found[key])


def _questions(manifest: Manifest, record: Record, splits: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Each split's questions that have an image. In the run's own manifest, only those of the run's tasks."""
    tasks = record.order if record.order and manifest.fingerprint == record.fingerprint else None
    columns = ["task", "question_id", "image_path"]
    return {split: manifest.table(split, tasks=tasks, columns=columns).dropna() for split in splits}


def _digests(tables: Mapping[str, pd.DataFrame], checksums: Mapping[str, str]) -> dict[str, str]:
    """For each split, a digest of which question has which image. A split with an unknown image has none."""
    digests = {}
    for split, rows in tables.items():
        of_rows = rows["image_path"].map(checksums)
        if len(rows) and of_rows.notna().all():
            digests[split] = _digest((rows["task"] + "\t" + rows["question_id"] + "\t" + of_rows).tolist())
    return digests


def _skipped_label(image_paths: Collection[str]) -> str:
    """The number of these images and a digest of their paths, such as "3-1a2b3c4d"; or "" if there is none."""
    return f"{len(image_paths)}-{_digest(image_paths)[:8]}" if image_paths else ""


def _digest(lines: Iterable[str]) -> str:
    """The order of the lines does not count."""
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]
