"""Extracts the features of a manifest's images into a store."""

import io
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from PIL import Image

from benchmark_builder import Cluster, CvbError, Manifest
from reference_models import hub
from reference_models.features import backbone, grid, siglip
from reference_models.features.graphs import predict_graphs, training_graphs
from reference_models.features.ocr_embeddings import clean, describe_words, read_vectors
from reference_models.features.own import OwnFeatures
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import (
    FORMAT_VERSION,
    SUMMARY_FILE,
    UNRECORDED,
    Array,
    Features,
    Regions,
    checksums,
)
from reference_models.features.store_writer import PROGRESS_FILE, fill
from reference_models.json_files import write_json
from reference_models.missing_images import refuse_lacking_features, refuse_unusable
from reference_models.out_of_memory import explained
from reference_models.runtime import attention_backends, log

Reader = Callable[[pd.DataFrame], list[Regions]]
Extractor = Callable[[list[Image.Image], list[Array]], list[Regions]]


def extract(
    manifest: Manifest,
    settings: FeatureSettings,
    folder: Path,
    skip_missing: bool,
    own: Path | None,
    cluster: Cluster | None,
) -> None:
    """Write a store into `folder`, from the images or from the user's features in `own`. Calling again resumes."""
    images = _images(manifest)
    words = sorted({clean(token) for tokens in images["ocr_tokens"] for token in tokens})
    vectors = read_vectors(Path(settings.word_vectors), set(words)) if settings.word_vectors else None
    given = None if own is None else OwnFeatures(own)

    progress_file, origin = folder / PROGRESS_FILE, str(own and own.resolve())
    state = json.loads(progress_file.read_bytes()) if progress_file.exists() else {}
    state = state if state.get("origin") == origin else {"origin": origin, "done": 0, "skipped": []}
    state.setdefault("precisions", [UNRECORDED] if state["done"] else [])
    revisions = state.setdefault("revisions", {})
    left = images["image_path"][state["done"] :]
    left = left[left.isin(state["only"])] if "only" in state else left
    if own is None and not skip_missing and "only" not in state:
        manifest.require_images(left, can_skip=True)
    unusable = given.lacking(left) if given else manifest.unusable_images(left)
    may_skip = (skip_missing or "only" in state) and len(unusable) < len(images)
    if own is None:
        refuse_unusable(manifest, unusable, may_skip)
    else:
        refuse_lacking_features(own, unusable, may_skip)
    state["skipped"] = sorted(set(state["skipped"]) - set(left) | set(unusable))
    images["usable"] = images["image_path"].isin(set(left) - set(unusable))
    if state["skipped"]:
        log.warning(f"{len(state['skipped']):,} images get no regions. {folder / SUMMARY_FILE} lists them.")

    def read(batches: list[pd.DataFrame]) -> Iterator[list[Regions]]:
        if given or cluster is None:
            return map(given.read if given else _reader(manifest, settings, revisions), batches)
        for name in _pretrained_names(settings):  # chosen here, so that all workers load the same commit
            hub.revision_of(name)
        return cluster.map(partial(_reader, manifest, settings, revisions), batches)

    remedy = f"Run the command again to go on, with --set to lower features.batch_size (now {settings.batch_size})."
    if settings.batch_size == 1:
        remedy = "features.batch_size is 1 already: free the device's memory, or use smaller images or a smaller model."
    with hub.pinned(revisions), explained("extracting features", remedy):
        arrays = fill(folder, images, read, settings, state)
    graphs = given and given.graphs(images["image_path"])
    if not graphs:
        known = training_graphs(manifest)
        rows = {path: row for row, path in enumerate(images["image_path"])}
        labels = [[label.decode(errors="ignore") for label in row] for row in arrays["labels"]]
        if settings.detector == grid.NAME:
            labels = grid.tag(
                arrays["regions"], {rows[path]: graph for path, graph in known.items()}, settings.confidence
            )
        graphs = predict_graphs(labels, arrays["boxes"], known.values(), settings.same_name_relations)
    np.save(buffer := io.BytesIO(), describe_words(words, vectors))  # NumPy's own write does not name a full disk
    (folder / "words.npy").write_bytes(buffer.getbuffer())
    pd.DataFrame({"word": pd.Series(words, dtype="str")}).to_parquet(folder / "words.parquet")
    images[["image_path", "tokens"]].assign(graph=graphs).to_parquet(folder / "photos.parquet")
    summary = {"format_version": FORMAT_VERSION, "settings": msgspec.to_builtins(settings), "crc32": checksums(folder)}
    write_json(folder / SUMMARY_FILE, summary | {key: state[key] for key in ("skipped", "revisions", "precisions")})
    if len(set(state["precisions"]) - {UNRECORDED}) > 1:
        log.warning(f"{folder} has features of several precisions: {', '.join(state['precisions'])}.")
    progress_file.unlink(missing_ok=True)


def reopen(features: Features) -> None:
    """Turn a finished store into an unfinished one, in which `extract` has only the skipped images left to do."""
    state = {"origin": str(None), "done": 0, "revisions": features.revisions, "precisions": features.precisions}
    write_json(features.folder / PROGRESS_FILE, state | {"skipped": features.skipped, "only": features.skipped})
    (features.folder / SUMMARY_FILE).unlink()


def _images(manifest: Manifest) -> pd.DataFrame:
    columns = [name for name in ("image_path", "ocr_tokens", "ocr_boxes") if name in manifest.columns()]
    rows = pd.concat([manifest.table(split, columns=columns) for split in ("train", "val", "test")])
    if rows["image_path"].isna().any():
        raise CvbError(f"{manifest.name} has rows without an image_path. Import a table that has that column.")
    rows = rows.reindex(columns=["image_path", "ocr_tokens", "ocr_boxes"]).astype(
        {"ocr_tokens": object, "ocr_boxes": object}
    )
    images = rows.groupby("image_path").first().reset_index()
    tokens = [list(cell) if isinstance(cell, np.ndarray) else [] for cell in images["ocr_tokens"]]
    boxes = [
        np.array(list(cell) if isinstance(cell, np.ndarray) else [], np.float32).reshape(-1, 4)
        for cell in images["ocr_boxes"]
    ]
    return images.assign(ocr_tokens=tokens, ocr_boxes=pd.Series(boxes, dtype=object), tokens=list(map(len, tokens)))


def extractor(settings: FeatureSettings) -> Extractor:
    """The function from images, and each one's OCR boxes, to their regions."""
    if settings.detector == grid.NAME:
        return grid.Grid(settings)
    if settings.detector.startswith(backbone.PREFIX):
        return backbone.Cells(settings)
    if settings.detector.startswith(siglip.PREFIX):
        return siglip.SiglipRegions(settings)
    from reference_models.features.detector import Detector

    return Detector(settings)


def _pretrained_names(settings: FeatureSettings) -> list[str]:
    """The models that `extractor` loads, as their names on the hub or their folders."""
    if settings.detector == grid.NAME:
        return []
    if settings.detector.startswith(backbone.PREFIX):
        name = settings.detector.removeprefix(backbone.PREFIX)
        return [] if name == grid.NAME else [backbone.home_of(name)]
    if settings.detector.startswith(siglip.PREFIX):
        return [settings.detector.removeprefix(siglip.PREFIX)]
    return list(filter(None, [settings.detector, settings.attributes]))


def _reader(manifest: Manifest, settings: FeatureSettings, revisions: dict[str, str]) -> Reader:
    """The function from a batch of images to their regions, in any process. Its models load at the `revisions`."""
    with hub.pinned(revisions):
        extract_regions = extractor(settings)

    def read(images: pd.DataFrame) -> list[Regions]:
        with ThreadPoolExecutor() as pool, hub.pinned(revisions), attention_backends():  # a tokenizer may load late
            return extract_regions(list(pool.map(manifest.image, images["image_path"])), images["ocr_boxes"].tolist())

    return read
