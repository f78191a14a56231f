"""Sentences as integers, and which are compared with which."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.scoring.text.compiled import Array, compiled

ORDERS = 4  # of n-grams


def completed(done: pa.Array, texts: pa.Array, convert: Callable[[str], str]) -> pa.Array:
    """Return `done`, with each null replaced by what `convert` makes of the text in the same place of `texts`."""
    is_left = done.is_null()
    converted = pa.array(map(convert, texts.filter(is_left).to_pylist()), done.type)
    return pc.replace_with_mask(done, is_left, converted)


@dataclass(frozen=True)
class Sentences:
    """Sentence `s` is `tokens[starts[s] : starts[s + 1]]`, and token `t` is `words[t]`."""

    words: list[str]
    tokens: Array
    starts: Array

    @classmethod
    def of(cls, texts: pa.Array) -> "Sentences":
        """Return the sentences of texts whose tokens are joined by single spaces."""
        split = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), " ")
        encoded = split.flatten().dictionary_encode()
        starts = split.offsets.to_numpy().astype(np.int64)
        return cls(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().copy(), starts)


@dataclass(frozen=True)
class Corpus:
    """A corpus holds predictions with their references. `hypotheses`, `references` and `pairs` index `texts`."""

    texts: pa.Array  # of strings
    hypotheses: Array
    references: Array  # those of prediction p are references[bounds[p] : bounds[p + 1]]
    bounds: Array
    episodes: Array  # the bounds of each run of predictions that shares document frequencies

    def __len__(self) -> int:
        return len(self.hypotheses)

    @cached_property
    def sentences(self) -> Sentences:
        return Sentences.of(self.texts)

    @cached_property
    def pairs(self) -> Array:
        """Return an array of (references, 2), whose rows hold a hypothesis and then one of its references."""
        return np.column_stack([np.repeat(self.hypotheses, np.diff(self.bounds)), self.references])

    @cached_property
    def ngrams(self) -> Array:
        """Return an array of (ORDERS, tokens), with an id for the n-gram that starts at each token.

        The n-grams that run past the end of a sentence share one id.
        """
        tokens = self.sentences.tokens
        starts = self.sentences.starts
        word_count = len(self.sentences.words)
        tokens_after = np.repeat(starts[1:], np.diff(starts)) - np.arange(len(tokens)) - 1
        ngrams = np.empty((ORDERS, len(tokens)), np.int32)
        ngrams[0] = tokens
        for order in range(1, ORDERS):
            keys = ngrams[order - 1].astype(np.int64) * word_count + np.roll(tokens, -order)
            keys[tokens_after < order] = -1
            ngrams[order] = pd.factorize(keys)[0]
        return ngrams


@compiled
def places(start: int, end: int, order: int) -> range:
    """Return the places where a sentence's n-grams of one order start. Orders count from 0.

    A range costs a compiled loop less than a slice.
    """
    return range(start, end - order)
