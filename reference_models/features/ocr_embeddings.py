"""An OCR token's text as numbers: a word vector, then PHOC."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmark_builder import CvbError, progress

VECTOR_WIDTH, PHOC_WIDTH = 300, 604

_SYMBOLS = "abcdefghijklmnopqrstuvwxyz0123456789"
_BIGRAMS = "thheineranreesonstntenatedndtooreatiartengalitasishaetseouoflesaverorarihinemedecotaecsillsonalilael"
_BIGRAM_BITS = {_BIGRAMS[at : at + 2]: at // 2 for at in range(0, len(_BIGRAMS), 2)}


def clean(text: str) -> str:
    """An OCR token or an answer, normalised as M4C does."""
    return text.lower().replace(",", "").replace("?", "").replace("'s", " 's").strip()


def describe_words(words: Sequence[str], vectors: Mapping[str, NDArray[Any]] | None) -> NDArray[np.float16]:
    """Each word's vector and PHOC, both of unit length.

    Without `vectors`, hashed n-grams stand in for the first. A word that `vectors` lacks gets zeros.
    """
    rows = np.zeros((len(words), VECTOR_WIDTH + PHOC_WIDTH), np.float16)
    for row, word in zip(rows, words, strict=True):
        vector = _hashed_ngrams(word) if vectors is None else vectors.get(word, np.zeros(VECTOR_WIDTH))
        row[:] = np.concatenate([part / (np.linalg.norm(part) or 1) for part in (vector, phoc(word))])
    return rows


def phoc(word: str) -> NDArray[np.float64]:
    """The pyramidal histogram of characters: which symbols lie, by half or more, in which part of the word."""
    word, bits = re.sub("[^a-z0-9]", "", word.lower()), np.zeros(PHOC_WIDTH)

    def lies_in(start: int, span: int, part: int, level: int) -> bool:  # in whole units of 1 / (length * level)
        return (
            2 * (min((start + span) * level, (part + 1) * len(word)) - max(start * level, part * len(word)))
            >= span * level
        )

    parts = [(part, level) for level in range(2, 6) for part in range(level)]
    for at, symbol in enumerate(word):
        for region, (part, level) in enumerate(parts):
            if lies_in(at, 1, part, level):
                bits[36 * region + _SYMBOLS.index(symbol)] = 1
        for part in range(2):
            if word[at : at + 2] in _BIGRAM_BITS and lies_in(at, 2, part, 2):
                bits[36 * len(parts) + 50 * part + _BIGRAM_BITS[word[at : at + 2]]] = 1
    return bits


def read_vectors(path: Path, wanted: Collection[str]) -> dict[str, NDArray[Any]]:
    """The wanted words of a fastText file in text form."""
    vectors = {}
    with path.open("rb") as file:
        if file.readline(100).split()[1:] != [b"%d" % VECTOR_WIDTH]:
            raise CvbError(f"{path} is not a fastText .vec file of width {VECTOR_WIDTH}, such as wiki.en.vec.")
        for number, line in enumerate(progress("Reading word vectors", " words", file), 2):
            word, _, numbers = line.partition(b" ")
            if (text := word.decode(errors="replace")) in wanted:
                try:
                    vectors[text] = np.array(numbers.split(), float).reshape(VECTOR_WIDTH)
                except ValueError:
                    raise CvbError(f"{path}, line {number}: expected a word and {VECTOR_WIDTH} numbers.") from None
    return vectors


def _hashed_ngrams(word: str) -> NDArray[np.float64]:
    """A vector from a word's character n-grams. Like spellings get like vectors, which carry no meaning."""
    vector, padded = np.zeros(VECTOR_WIDTH), f"<{word}>"
    for size in (2, 3, 4):
        for at in range(len(padded) - size + 1):
            code = zlib.crc32(padded[at : at + size].encode())
            vector[code // 2 % VECTOR_WIDTH] += 1 if code % 2 else -1
    return vector
