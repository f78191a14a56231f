"""Extracts the features of a manifest's images into a store."""

import io
import shutil
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from PIL import Image

from benchmark_builder import Cluster, CvbError, Manifest, new_file
from reference_models.devices.out_of_memory import explained
from reference_models.devices.runtime import attention_backends, log
from reference_models.features import backbone, grid, siglip
from reference_models.features.graphs import predict_graphs, training_graphs
from reference_models.features.missing_images import refuse_lacking_features, refuse_unusable
from reference_models.features.ocr_embeddings import clean, describe_words, read_vectors
from reference_models.features.own import OwnFeatures
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import (
    FORMAT_VERSION,
    IMAGES_FILE,
    OWN,
    SUMMARY_FILE,
    UNRECORDED,
    Array,
    Features,
    Regions,
    checksums,
    read_image_checksums,
)
from reference_models.features.store_writer import PROGRESS_FILE, fill
from reference_models.storage import hub
from reference_models.storage.file_checksums import changed_files, local_revision
from reference_models.storage.image_checksums import MISSING, image_checksums
from reference_models.storage.json_files import read_json, write_json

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

    present = image_checksums(manifest, images["image_path"])
    state = _state(folder, images["image_path"].tolist(), present, settings)
    revisions = state["revisions"]
    left = images["image_path"][state["done"] :]
    left = left[left.isin(state["only"])] if "only" in state else left
    still_skipped = set(state["skipped"]) - set(left)
    if own is None and not skip_missing:
        manifest.require_images([*sorted(still_skipped), *left], can_skip=True)
    unusable = given.lacking(left) if given else manifest.unusable_images(left)
    state["skipped"] = sorted(still_skipped.union(unusable))
    may_skip = skip_missing and len(state["skipped"]) < len(images)
    if own is None:
        refuse_unusable(manifest, state["skipped"], may_skip)
    else:
        refuse_lacking_features(own, unusable, may_skip)
    images["usable"] = images["image_path"].isin(set(left) - set(unusable))
    images["skipped"] = images["image_path"].isin(unusable)

    # In this order, so that no crash leaves an image's new checksum beside its old features.
    write_json(folder / PROGRESS_FILE, state)
    earlier = {} if given else read_image_checksums(folder) | dict.fromkeys(unusable, MISSING)
    of_images = earlier | present
    write_json(folder / IMAGES_FILE, {path: of_images[path] for path in images["image_path"] if path in of_images})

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
    graphs = given and given.graphs(images["image_path"], state["skipped"])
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
    (folder / PROGRESS_FILE).unlink(missing_ok=True)


def reopen(features: Features) -> None:
    """Turn a finished store into an unfinished one, in which `extract` has only the changed images left to do."""
    for file in features.folder.glob("*.npy"):  # a run that has mapped the old file goes on reading that
        with new_file(file) as draft:
            shutil.copyfile(file, draft)
    state = {"done": 0, "revisions": features.revisions, "precisions": features.precisions}
    write_json(features.folder / PROGRESS_FILE, state | {"skipped": features.skipped, "only": []})
    (features.folder / SUMMARY_FILE).unlink()


def local_revisions(settings: FeatureSettings) -> dict[str, str]:
    """The checksums of the models' folders and of the file of word vectors, of those that `settings` name."""
    detector = settings.detector.removeprefix(siglip.PREFIX).removeprefix(backbone.PREFIX)
    names = {detector, settings.attributes, settings.word_vectors} - {"", grid.NAME, OWN}
    return {name: revision for name in sorted(names) if (revision := local_revision(name))}


def _state(folder: Path, paths: list[str], present: dict[str, str], settings: FeatureSettings) -> dict[str, Any]:
    """What is left to do: the images from row `done` on, and of those perhaps `only` some.

    Unfinished work is kept as far as its inputs are unchanged. `present` has the checksums of the images' files.
    A user's own features are always read from the start, since their files may have changed.
    """
    listing = f"{zlib.crc32(msgspec.json.encode(paths)):08x}"
    state = read_json(folder / PROGRESS_FILE, dict[str, Any]) if (folder / PROGRESS_FILE).exists() else {}
    is_outdated = state.get("paths", listing) != listing or changed_files(state.get("revisions", {}))
    if is_outdated or settings.detector == OWN or not (state.get("done") or "only" in state):
        pins = hub.pinned_revisions()  # of the run that needs this store
        revisions = {name: pins[name] for name in _pretrained_names(settings) if name in pins} if pins else {}
        state = {"done": 0, "skipped": [], "revisions": revisions | local_revisions(settings), "precisions": []}
        return state | {"paths": listing}

    known = dict.fromkeys(state["skipped"], MISSING) | read_image_checksums(folder)
    changed = {path for path, checksum in present.items() if known.get(path, checksum) != checksum}
    state["done"] = min([state["done"], *(row for row, path in enumerate(paths) if path in changed)])
    if "only" in state:
        state["only"] = sorted(changed.union(state["only"]))
    return {"revisions": {}, "precisions": [UNRECORDED]} | state | {"paths": listing}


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
    if settings.detector in (grid.NAME, OWN):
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
