"""What METEOR knows of single words: stems, synonyms and function words."""

import struct
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

# The package's factory prefers PyStemmer, whose newer rules stem "university" and others differently.
from snowballstemmer.english_stemmer import EnglishStemmer

from benchmark_builder.scoring.text.compiled import Array
from benchmark_builder.scoring.text.meteor.resources import jar_lines

_SWAPS = "s: ses:s xes:x zes:z ches:ch shes:sh men:man ies:y es:e es: ed:e ed: ing:e ing: er: est: er:e est:e"
_ENDINGS = [swap.split(":") for swap in _SWAPS.split()]


class Lexicon(NamedTuple):
    """A lexicon holds arrays that are indexed by word.

    Quirk: words and stems are known by Java's hash, so strings that collide are equal.
    """

    key: Array
    stem: Array
    is_function: Array
    synsets: Array  # sorted, from synset_starts[word] on
    synset_starts: Array
    sketch: Array  # (words, 4): a bit for each synset's number modulo 256, which rules most pairs of words out


def lexicon_of(words: Sequence[str]) -> Lexicon:
    """Return the lexicon in which word number `i` is `words[i]`."""
    function_words = set(jar_lines("function/english.words"))
    stemmer = EnglishStemmer()
    synsets = list(map(_synsets, words))
    bits = np.zeros((len(words), 256), np.bool_)
    for row, numbers in zip(bits, synsets, strict=True):
        row[np.array(numbers, np.intp) % 256] = True
    return Lexicon(
        np.array([_java_hash(word) for word in words], np.uint32),
        np.array([_java_hash(stemmer.stemWord(word)) for word in words], np.uint32),
        np.array([word in function_words for word in words], np.int32),
        np.fromiter(chain.from_iterable(synsets), np.int32),
        np.cumsum([0, *map(len, synsets)]),
        np.packbits(bits, axis=1).view(np.uint64),
    )


def _synsets(word: str) -> list[int]:
    """Return the sorted numbers of the synsets of a word and of its base forms."""
    synsets_of, irregular = _wordnet()
    bases = irregular.get(word)
    if bases is None and len(word) > 2 and not word.endswith("ss"):
        guesses = (word.removesuffix(old) + new for old, new in _ENDINGS if word.endswith(old))
        bases = [guess for guess in guesses if guess in synsets_of][:1]
    numbers: set[int] = set()
    for form in [word, *(bases or [])]:
        numbers.update(int(number) for number in synsets_of.get(form, "").split())
    return sorted(numbers)


@cache
def _wordnet() -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return each word's synset numbers, and each irregular form's bases."""
    synsets = jar_lines("synonym/english.synsets")
    exceptions = jar_lines("synonym/english.exceptions")
    irregular: dict[str, list[str]] = {}
    for base, forms in zip(exceptions[::2], exceptions[1::2], strict=True):
        for form in forms.split():
            irregular.setdefault(form, []).append(base)
    return dict(zip(synsets[::2], synsets[1::2], strict=True)), irregular


def _java_hash(text: str) -> int:
    result = 0
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le")):
        result = (31 * result + unit) % 2**32
    return result
