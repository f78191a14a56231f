"""Fills a store's arrays batch by batch, and notes how far it got, so that an interrupted run resumes."""

import shutil
import time
from collections.abc import Callable, Iterator
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark_builder import CvbError, progress
from reference_models.features.graphs import LABELLED
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Array, Regions
from reference_models.storage.json_files import write_json

PROGRESS_FILE = "progress.json"
_SAVE_EVERY = 20  # seconds


def fill(
    folder: Path,
    images: pd.DataFrame,
    read: Callable[[list[pd.DataFrame]], Iterator[list[Regions]]],
    settings: FeatureSettings,
    state: dict[str, Any],
) -> dict[str, Array]:
    """Write the regions that `read` gives for each batch of images, from `state["done"]` on. Returns the arrays.

    Of the `images`, those that are `usable` are read, and those that are `skipped` lose any regions that they had.
    """
    begun = folder.glob("*.npy") if state["done"] or "only" in state else ()
    arrays = {file.stem: np.load(file, mmap_mode="r+") for file in begun if file.stem != "words"}
    left = images[state["done"] :].query("usable")
    batches = [left[start : start + settings.batch_size] for start in range(0, len(left), settings.batch_size)]
    starts, saved_at = np.cumsum([0, *images["tokens"]]), time.monotonic()
    if arrays:
        for row in images.query("skipped").index:
            _clear(arrays, row, slice(starts[row], starts[row + 1]))

    def save() -> None:
        for array in arrays.values():
            array.flush()
        write_json(folder / PROGRESS_FILE, state)

    with progress("Extracting features", " images", initial=state["done"], total=len(images)) as bar:
        try:
            for batch, found in zip(batches, read(batches), strict=True):
                arrays = arrays or _create(
                    folder, len(images), settings.regions, starts[-1], found[0].features.shape[1]
                )
                for row, regions in zip(batch.index, found, strict=True):
                    _put(arrays, row, regions, slice(starts[row], starts[row + 1]))
                state["precisions"] = sorted({*state["precisions"], *(regions.precision for regions in found)})
                state["done"] = int(batch.index[-1]) + 1
                bar.update(len(batch))
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    save()
                    saved_at = time.monotonic()
        finally:
            save()
    return arrays


def _create(folder: Path, images: int, regions: int, tokens: int, width: int) -> dict[str, Any]:
    shapes = {
        "regions": ((images, regions, width), "f2"),
        "boxes": ((images, regions, 4), "f2"),
        "counts": ((images,), "i2"),
        "labels": ((images, min(regions, LABELLED)), "S48"),
        "ocr": ((max(1, tokens), width), "f2"),
    }
    # A full disk would kill the process outright, in the middle of a write to mapped memory.
    needed = sum(np.prod(shape) * np.dtype(kind).itemsize for shape, kind in shapes.values())
    if needed > shutil.disk_usage(folder).free:
        raise CvbError(f"The features need {ceil(needed / 1e6):,} MB, and the disk of {folder} has less free.")
    return {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", kind, tuple(map(int, shape)))
        for name, (shape, kind) in shapes.items()
    }


def _clear(arrays: dict[str, Array], row: int, tokens: slice) -> None:
    for name in ("regions", "boxes", "counts"):
        arrays[name][row] = 0
    arrays["labels"][row] = b""
    arrays["ocr"][tokens] = 0


def _put(arrays: dict[str, Array], row: int, found: Regions, tokens: slice) -> None:
    _clear(arrays, row, tokens)  # of the image that this one may replace
    count = arrays["counts"][row] = min(len(found.boxes), arrays["boxes"].shape[1])
    arrays["regions"][row, :count], arrays["boxes"][row, :count] = found.features[:count], found.boxes[:count]
    labels = [label.encode() for label in found.labels[: min(count, LABELLED)]]
    arrays["labels"][row, : len(labels)] = labels
    ocr = found.ocr[: tokens.stop - tokens.start]
    arrays["ocr"][tokens][: len(ocr)] = ocr
