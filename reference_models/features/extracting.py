"""Fills a feature store, batch by batch, so that an interrupted run resumes."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from benchmark_builder import Cluster, CvbError, Manifest, progress
from reference_models.features import backbone, grid
from reference_models.features.graphs import LABELLED, predict_graphs, training_graphs
from reference_models.features.own import OwnFeatures
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import FORMAT_VERSION, SUMMARY_FILE, Array, Regions
from reference_models.features.words import clean, describe_words, read_vectors
from reference_models.json_files import write_json
from reference_models.runtime import log

_PROGRESS_FILE = "progress.json"
_SAVE_EVERY = 20  # seconds

Reader = Callable[[pd.DataFrame], list[Regions]]


def extract(
    manifest: Manifest,
    settings: FeatureSettings,
    folder: Path,
    skip_missing: bool,
    own: Path | None,
    cluster: Cluster | None,
) -> None:
    photos = _photos(manifest)
    words = sorted({clean(token) for tokens in photos["ocr_tokens"] for token in tokens})
    vectors = read_vectors(Path(settings.word_vectors), set(words)) if settings.word_vectors else None
    given = None if own is None else OwnFeatures(own)

    progress_file, origin = folder / _PROGRESS_FILE, str(own and own.resolve())
    state = json.loads(progress_file.read_bytes()) if progress_file.exists() else {}
    state = state if state.get("origin") == origin else {"origin": origin, "done": 0, "skipped": []}
    left = photos["image_path"][state["done"] :]
    unusable = given.lacking(left) if given else manifest.unusable_photos(left)
    refuse_unusable(unusable, skip_missing and len(unusable) < len(photos))
    state["skipped"] = sorted(set(state["skipped"]) - set(left) | set(unusable))
    photos["usable"] = ~photos["image_path"].isin(state["skipped"])
    if state["skipped"]:
        log.warning(f"{len(state['skipped']):,} photos get no regions. {folder / SUMMARY_FILE} lists them.")

    def read(batches: list[pd.DataFrame]) -> Iterator[list[Regions]]:
        start = partial(_reader, manifest, settings)
        if given or cluster is None:
            return map(given.read if given else start(), batches)
        return cluster.map(start, batches)

    arrays = _fill(folder, photos, read, settings, state)
    graphs = given and given.graphs(photos["image_path"])
    if not graphs:
        known = training_graphs(manifest)
        rows = {path: row for row, path in enumerate(photos["image_path"])}
        labels = [[label.decode(errors="ignore") for label in row] for row in arrays["labels"]]
        if settings.detector == grid.NAME:
            labels = grid.tag(
                arrays["regions"], {rows[path]: graph for path, graph in known.items()}, settings.confidence
            )
        graphs = predict_graphs(labels, arrays["boxes"], known.values())
    np.save(folder / "words.npy", describe_words(words, vectors))
    pd.DataFrame({"word": pd.Series(words, dtype="str")}).to_parquet(folder / "words.parquet")
    photos[["image_path", "tokens"]].assign(graph=graphs).to_parquet(folder / "photos.parquet")
    summary = {"format_version": FORMAT_VERSION, "settings": msgspec.to_builtins(settings), "skipped": state["skipped"]}
    write_json(folder / SUMMARY_FILE, summary)
    progress_file.unlink(missing_ok=True)


def photo_paths(manifest: Manifest) -> list[str]:
    tables = (manifest.table(split, columns=["image_path"]) for split in ("train", "val", "test"))
    return pd.concat(tables)["image_path"].unique().tolist()


def refuse_unusable(image_paths: list[str], skip_missing: bool) -> None:
    if image_paths and not skip_missing:
        listing = "".join(f"\n  {path}" for path in image_paths)
        raise CvbError(
            f"Missing or unreadable: {len(image_paths):,} photos. Check --sources, or pass --skip-missing:{listing}"
        )


def _photos(manifest: Manifest) -> pd.DataFrame:
    columns = [name for name in ("image_path", "ocr_tokens", "ocr_boxes") if name in manifest.columns()]
    rows = pd.concat([manifest.table(split, columns=columns) for split in ("train", "val", "test")])
    if rows["image_path"].isna().any():
        raise CvbError(f"{manifest.name} has rows without an image_path. Import a table that has that column.")
    rows = rows.reindex(columns=["image_path", "ocr_tokens", "ocr_boxes"]).astype(
        {"ocr_tokens": object, "ocr_boxes": object}
    )
    photos = rows.groupby("image_path").first().reset_index()
    tokens = [list(cell) if isinstance(cell, np.ndarray) else [] for cell in photos["ocr_tokens"]]
    boxes = [
        np.array(list(cell) if isinstance(cell, np.ndarray) else [], np.float32).reshape(-1, 4)
        for cell in photos["ocr_boxes"]
    ]
    return photos.assign(ocr_tokens=tokens, ocr_boxes=pd.Series(boxes, dtype=object), tokens=list(map(len, tokens)))


def _reader(manifest: Manifest, settings: FeatureSettings) -> Reader:
    look: Any
    if settings.detector == grid.NAME:
        look = grid.Grid(settings)
    elif settings.detector.startswith(backbone.PREFIX):
        look = backbone.Cells(settings)
    else:
        from reference_models.features.detector import Detector

        look = Detector(settings)

    def read(photos: pd.DataFrame) -> list[Regions]:
        with ThreadPoolExecutor() as pool:
            return look(list(pool.map(manifest.photo, photos["image_path"])), photos["ocr_boxes"].tolist())

    return read


def _fill(
    folder: Path,
    photos: pd.DataFrame,
    read: Callable[[list[pd.DataFrame]], Iterator[list[Regions]]],
    settings: FeatureSettings,
    state: dict[str, Any],
) -> dict[str, Array]:
    begun = folder.glob("*.npy") if state["done"] else ()
    arrays = {file.stem: np.load(file, mmap_mode="r+") for file in begun if file.stem != "words"}
    left = photos[state["done"] :].query("usable")
    batches = [left[start : start + settings.batch_size] for start in range(0, len(left), settings.batch_size)]
    starts, saved_at = np.cumsum([0, *photos["tokens"]]), time.monotonic()

    def save() -> None:
        for array in arrays.values():
            array.flush()
        write_json(folder / _PROGRESS_FILE, state)

    with progress("Extracting features", " photos", initial=state["done"], total=len(photos)) as bar:
        try:
            for batch, found in zip(batches, read(batches), strict=True):
                arrays = arrays or _create(
                    folder, len(photos), settings.regions, starts[-1], found[0].features.shape[1]
                )
                for row, regions in zip(batch.index, found, strict=True):
                    _put(arrays, row, regions, slice(starts[row], starts[row + 1]))
                state["done"] = int(batch.index[-1]) + 1
                bar.update(len(batch))
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    save()
                    saved_at = time.monotonic()
        finally:
            save()
    return arrays


def _create(folder: Path, photos: int, regions: int, tokens: int, width: int) -> dict[str, Any]:
    shapes = {
        "regions": ((photos, regions, width), "f2"),
        "boxes": ((photos, regions, 4), "f2"),
        "counts": ((photos,), "i2"),
        "labels": ((photos, min(regions, LABELLED)), "S48"),
        "ocr": ((max(1, tokens), width), "f2"),
    }
    # A full disk would kill the process outright, in the middle of a write to mapped memory.
    needed = sum(np.prod(shape) * np.dtype(kind).itemsize for shape, kind in shapes.values())
    if needed > shutil.disk_usage(folder).free:
        raise CvbError(f"The features need {needed / 1e9:.1f} GB, and the disk of {folder} has less free.")
    return {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", kind, tuple(map(int, shape)))
        for name, (shape, kind) in shapes.items()
    }


def _put(arrays: dict[str, Array], row: int, found: Regions, tokens: slice) -> None:
    count = arrays["counts"][row] = min(len(found.boxes), arrays["boxes"].shape[1])
    arrays["regions"][row, :count], arrays["boxes"][row, :count] = found.features[:count], found.boxes[:count]
    labels = [label.encode() for label in found.labels[: min(count, LABELLED)]]
    arrays["labels"][row, : len(labels)] = labels
    ocr = found.ocr[: tokens.stop - tokens.start]
    arrays["ocr"][tokens][: len(ocr)] = ocr
