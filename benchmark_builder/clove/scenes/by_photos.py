"""Scenes from the photos themselves: zero-shot SUN397 classification with an image-text model.

The cache holds vectors, not verdicts. A new threshold, prompt or scene therefore never opens a photo again.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.clove.recipe import Scenes
from benchmark_builder.clove.scenes.taxonomy import Taxonomy
from benchmark_builder.clove.scenes.vector_cache import VectorCache
from benchmark_builder.cluster import Cluster
from benchmark_builder.console import progress
from benchmark_builder.errors import CvbError, counted
from benchmark_builder.sources.files import SourceFile
from benchmark_builder.sources.photos import unreadable

if TYPE_CHECKING:
    from benchmark_builder.clove.scenes.encoder import Encoder

T = TypeVar("T")


def by_photos(
    files: Mapping[str, SourceFile | None],
    taxonomy: Taxonomy,
    settings: Scenes,
    skip_missing: bool = False,
    cluster: Cluster | None = None,
) -> pd.DataFrame:
    """Verdicts on the photos that can be read."""
    store = VectorCache(settings.model, "photos")
    stamps = {photo: file.stamp for photo, file in files.items() if file is not None}
    new = {photo: file for photo, file in files.items() if file is not None and stamps[photo] not in store}
    faults = {photo: "missing" for photo in files if photo not in stamps} | dict.fromkeys(unreadable(new), "unreadable")
    usable = [photo for photo in files if photo not in faults]
    if faults and not (skip_missing and usable):
        listing = "".join(f"\n  {files[photo] or photo}: {fault}" for photo, fault in faults.items())
        raise CvbError(
            f"{counted(len(faults), 'photo')} cannot be used. Restore them, or pass --skip-missing:{listing}"
        )

    prompts = [prompt for prompts in taxonomy.prompts for prompt in prompts]
    texts = [template.replace("{}", prompt) for prompt in prompts for template in settings.templates]
    text_store = VectorCache(settings.model, "texts")
    unseen = [text for text in dict.fromkeys(texts) if text not in text_store]
    encoder = cache(partial(_encoder, settings.model))
    text_store.fill(_encoded(unseen, unseen, lambda batches: map(encoder().texts, batches), settings, "prompts"))
    waiting = {stamps[photo]: file for photo, file in new.items() if photo not in faults}

    def encode(batches: list[list[SourceFile]]) -> Iterator[NDArray[Any]]:
        if cluster is None:
            return encoder().photos(batches)
        return cluster.map(partial(_shard_encoder, settings.model), batches)

    store.fill(_encoded(list(waiting), list(waiting.values()), encode, settings, "photos"))

    labels = _ensemble(text_store.get(texts).reshape(len(prompts), len(settings.templates), -1))
    logits = store.get([stamps[photo] for photo in usable]) @ labels.T
    return taxonomy.verdicts(usable, _by_category(logits, [len(prompts) for prompts in taxonomy.prompts]))


def _encoder(model: str) -> "Encoder":
    try:
        from benchmark_builder.clove.scenes.encoder import Encoder

        return Encoder(model)
    except ImportError:
        raise CvbError(
            "Classifying photos needs the `models` extra: pip install 'cvb[models]', "
            "or pass --set scenes.classifier=objects."
        ) from None


def _shard_encoder(model: str) -> Callable[[list[SourceFile]], NDArray[Any]]:
    encoder = _encoder(model)
    return lambda files: next(encoder.photos([files]))


def _encoded(
    keys: list[str],
    items: list[T],
    encode: Callable[[list[list[T]]], Iterator[NDArray[Any]]],
    settings: Scenes,
    what: str,
) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """Batches of keys with their items' vectors. With nothing to do, no model is loaded."""
    parts = [slice(start, start + settings.batch_size) for start in range(0, len(items), settings.batch_size)]
    with progress(f"Encoding {what}", f" {what}", total=len(items)) as bar:
        for part, vectors in zip(parts, encode([items[part] for part in parts]) if parts else [], strict=True):
            yield keys[part], vectors
            bar.update(len(vectors))


def _ensemble(vectors: NDArray[Any]) -> NDArray[Any]:
    """(prompts, templates, width) to (prompts, width): the mean direction, at the length that sets the temperature."""
    mean = vectors.mean(axis=1)
    return mean * np.linalg.norm(vectors[:, 0], axis=1, keepdims=True) / np.linalg.norm(mean, axis=1, keepdims=True)


def _by_category(logits: NDArray[Any], prompt_counts: list[int]) -> NDArray[Any]:
    """A softmax over the categories, each as strong as its best prompt. More prompts thus give no head start."""
    best = np.maximum.reduceat(logits, np.cumsum([0, *prompt_counts[:-1]]), axis=1)
    odds = np.exp(best - best.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
