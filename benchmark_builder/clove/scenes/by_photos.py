"""Scenes from the photos themselves: zero-shot SUN397 classification with an image-text model.

The cache holds vectors, not verdicts. A new threshold, prompt or scene therefore never opens a photo again.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.clove.recipe import Scenes
from benchmark_builder.clove.scenes.taxonomy import Taxonomy
from benchmark_builder.clove.scenes.vector_cache import VectorCache
from benchmark_builder.console import progress
from benchmark_builder.errors import CvbError, counted
from benchmark_builder.sources.files import SourceFile
from benchmark_builder.sources.photos import open_photo, unreadable

if TYPE_CHECKING:
    from benchmark_builder.clove.scenes.encoder import Encoder


def by_photos(
    files: Mapping[str, SourceFile | None], taxonomy: Taxonomy, settings: Scenes, skip_missing: bool = False
) -> pd.DataFrame:
    """Verdicts on the photos that can be read."""

    @cache
    def encoder() -> "Encoder":
        try:
            from benchmark_builder.clove.scenes.encoder import Encoder

            return Encoder(settings.model)
        except ImportError:
            raise CvbError(
                "Classifying photos needs the `models` extra: pip install 'cvb[models]', "
                "or pass --set scenes.classifier=objects."
            ) from None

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

    def encode_photos(photos: list[str]) -> Iterator[tuple[list[str], NDArray[Any]]]:
        with ThreadPoolExecutor() as pool:
            for batch in _batches(photos, settings.batch_size, "photos"):
                pixels = pool.map(lambda photo: encoder().pixels(open_photo(new[photo])), batch)
                yield [stamps[photo] for photo in batch], encoder().photos(list(pixels))

    prompts = [prompt for prompts in taxonomy.prompts for prompt in prompts]
    texts = [template.replace("{}", prompt) for prompt in prompts for template in settings.templates]
    text_store = VectorCache(settings.model, "texts")
    unseen = [text for text in dict.fromkeys(texts) if text not in text_store]
    if unseen or new.keys() - faults.keys():
        encoder()  # once, before the threads ask for it
    text_store.fill((batch, encoder().texts(batch)) for batch in _batches(unseen, settings.batch_size, "prompts"))
    store.fill(encode_photos([photo for photo in new if photo not in faults]))

    labels = _ensemble(text_store.get(texts).reshape(len(prompts), len(settings.templates), -1))
    logits = store.get([stamps[photo] for photo in usable]) @ labels.T
    return taxonomy.verdicts(usable, _by_category(logits, [len(prompts) for prompts in taxonomy.prompts]))


def _batches(items: list[str], size: int, what: str) -> Iterator[list[str]]:
    with progress(f"Encoding {what}", f" {what}", total=len(items)) as bar:
        for start in range(0, len(items), size):
            yield (batch := items[start : start + size])
            bar.update(len(batch))


def _ensemble(vectors: NDArray[Any]) -> NDArray[Any]:
    """(prompts, templates, width) to (prompts, width): the mean direction, at the length that sets the temperature."""
    mean = vectors.mean(axis=1)
    return mean * np.linalg.norm(vectors[:, 0], axis=1, keepdims=True) / np.linalg.norm(mean, axis=1, keepdims=True)


def _by_category(logits: NDArray[Any], prompt_counts: list[int]) -> NDArray[Any]:
    """A softmax over the categories, each as strong as its best prompt. More prompts thus give no head start."""
    best = np.maximum.reduceat(logits, np.cumsum([0, *prompt_counts[:-1]]), axis=1)
    odds = np.exp(best - best.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
