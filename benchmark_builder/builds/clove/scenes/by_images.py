"""Zero-shot SUN397 classification of the images with an image-text model.

The cache holds embeddings, not classes, so a new threshold, prompt or scene never needs an image encoded again.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.recipe import Scenes
from benchmark_builder.builds.clove.scenes.taxonomy import Taxonomy
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.console import progress
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.files import SourceFile
from benchmark_builder.images.embedding_cache import EmbeddingCache, image_keys
from benchmark_builder.images.missing import BUILD_WITHOUT_IMAGES, SKIP_ADVICE, missing_images_error
from benchmark_builder.images.opening import unreadable
from benchmark_builder.sources.readers import gqa

if TYPE_CHECKING:
    from benchmark_builder.images.encoder import Encoder

T = TypeVar("T")


def by_images(
    files: Mapping[str, SourceFile | None],
    taxonomy: Taxonomy,
    settings: Scenes,
    skip_missing: bool = False,
    cluster: Cluster | None = None,
    folder: Path | str = "the sources folder",
) -> pd.DataFrame:
    """Return `scene`, `confidence` and `category` by image id. `files` has each id's file, or None if it is missing.

    Missing and unreadable images are an error, or with `skip_missing` are left out of the result.
    `folder` is where the files were looked for, and is named in that error.
    """
    image_store = EmbeddingCache(settings.model, "photos")  # the folder of existing caches
    cache_keys, new_files = _usable_images(files, image_store, skip_missing, folder)

    prompts = [prompt for category_prompts in taxonomy.prompts for prompt in category_prompts]
    texts = [template.replace("{}", prompt) for prompt in prompts for template in settings.templates]
    text_store = EmbeddingCache(settings.model, "texts")
    new_texts = [text for text in dict.fromkeys(texts) if text not in text_store]
    encoder = cache(partial(_encoder, settings.model))  # loads the model on its first call

    def encode_texts(batches: list[list[str]]) -> Iterator[NDArray[Any]]:
        return map(encoder().encode_texts, batches)

    def encode_images(batches: list[list[SourceFile]]) -> Iterator[NDArray[Any]]:
        if cluster is None:
            return encoder().encode_images(batches)
        revision = _encoder_module().revision_of(settings.model)  # another node may have another revision cached
        return cluster.map(partial(_shard_encoder, settings.model, revision), batches)

    text_store.fill(_encoded(new_texts, new_texts, encode_texts, settings, "prompts"))
    image_store.fill(_encoded(list(new_files), list(new_files.values()), encode_images, settings, "images"))

    prompt_embeddings = _ensemble(text_store.get(texts).reshape(len(prompts), len(settings.templates), -1))
    logits = image_store.get(list(cache_keys.values())) @ prompt_embeddings.T
    prompt_counts = [len(category_prompts) for category_prompts in taxonomy.prompts]
    return taxonomy.predict_scenes(list(cache_keys), _by_category(logits, prompt_counts))


def _usable_images(
    files: Mapping[str, SourceFile | None], store: EmbeddingCache, skip_missing: bool, folder: Path | str
) -> tuple[dict[str, str], dict[str, SourceFile]]:
    """Return the cache key of each usable image, by id, and the usable files that `store` lacks, by cache key.

    Raise an error for missing and unreadable images, unless `skip_missing` is set and some images are usable.
    """
    present = {image: file for image, file in files.items() if file is not None}
    faults = [image for image in files if image not in present]
    cache_keys: dict[str, str] = {}
    uncached: dict[str, SourceFile] = {}
    if skip_missing or not faults:  # otherwise the build stops anyway, and reading the images would take minutes
        cache_keys = image_keys(present, store)
        uncached = {image: file for image, file in present.items() if cache_keys[image] not in store}
        faults += unreadable(uncached)
    faulty = set(faults)
    usable = [image for image in files if image not in faulty]
    if faults and not (skip_missing and usable):
        remedies = [f"Restore them: GQA's images.zip can lie unopened under gqa/. {SKIP_ADVICE}", BUILD_WITHOUT_IMAGES]
        raise missing_images_error([gqa.image_path(image) for image in faults], [folder], remedies)
    usable_keys = {image: cache_keys[image] for image in usable}
    new_files = {cache_keys[image]: file for image, file in uncached.items() if image not in faulty}
    return usable_keys, new_files


def _encoder(model: str, revision: str | None = None) -> "Encoder":
    return _encoder_module().Encoder(model, revision)


def _encoder_module() -> ModuleType:
    """Return the module that needs torch. It is imported only once an image or a prompt has to be encoded."""
    try:
        return importlib.import_module("benchmark_builder.images.encoder")
    except ImportError:
        raise CvbError(
            "Classifying images needs the `models` extra: pip install 'cvb[models]', "
            "or pass --set scenes.classifier=objects."
        ) from None


def _shard_encoder(model: str, revision: str | None) -> Callable[[list[SourceFile]], NDArray[Any]]:
    """Load the model on a Ray worker, and return the function that encodes one batch of files."""
    encoder = _encoder(model, revision)
    return lambda files: next(encoder.encode_images([files]))


def _encoded(
    keys: list[str],
    items: list[T],
    encode: Callable[[list[list[T]]], Iterator[NDArray[Any]]],
    settings: Scenes,
    what: str,
) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """Encode `items` in batches, and yield each batch's `keys` and embeddings. With no items, no model is loaded."""
    parts = [slice(start, start + settings.batch_size) for start in range(0, len(items), settings.batch_size)]
    with progress(f"Encoding {what}", f" {what}", total=len(items)) as bar:
        if not items:
            return
        batches = [items[part] for part in parts]
        for part, embeddings in zip(parts, encode(batches), strict=True):
            yield keys[part], embeddings
            bar.update(len(embeddings))


def _ensemble(embeddings: NDArray[Any]) -> NDArray[Any]:
    """Average (prompts, templates, dimensions) over the templates. The norm is kept, as it is the logit scale."""
    mean = embeddings.mean(axis=1)
    return mean * np.linalg.norm(embeddings[:, 0], axis=1, keepdims=True) / np.linalg.norm(mean, axis=1, keepdims=True)


def _by_category(logits: NDArray[Any], prompt_counts: list[int]) -> NDArray[Any]:
    """Return (images, categories) probabilities from (images, prompts) logits.

    A category's logit is the maximum over its prompts, so that having more prompts is no advantage.
    """
    first_prompts = np.cumsum([0, *prompt_counts[:-1]])
    best = np.maximum.reduceat(logits, first_prompts, axis=1)
    odds = np.exp(best - best.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
