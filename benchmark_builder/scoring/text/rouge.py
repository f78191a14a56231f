"""ROUGE-L: a mean over sentences, each with its best precision and its best recall among the references."""

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.corpus import Corpus

_BETA = 1.2


def statistics(corpus: Corpus) -> Array:
    """The sentence's score, and 1."""
    sentences = corpus.sentences
    shared = _longest_common(sentences.tokens, sentences.starts, corpus.pairs)
    shares = shared[:, None] / np.maximum(1, np.diff(sentences.starts)[corpus.pairs])
    precision, recall = np.maximum.reduceat(shares, corpus.bounds[:-1]).T
    scores = (1 + _BETA**2) * precision * recall / np.where(recall > 0, recall + _BETA**2 * precision, 1)
    return np.column_stack([scores, np.ones(len(corpus))])


def value(sums: Array) -> Array:
    return sums[..., 0] / sums[..., 1]


@compiled
def _longest_common(tokens: Array, starts: Array, pairs: Array) -> Array:
    lengths = np.zeros(len(pairs), np.int32)
    row = np.zeros(np.diff(starts).max() + 1, np.int32)
    for pair, (one, other) in enumerate(pairs):
        across = tokens[starts[other] : starts[other + 1]]
        row[: len(across) + 1] = 0
        for word in tokens[starts[one] : starts[one + 1]]:
            diagonal = 0
            for at, against in enumerate(across):
                above = row[at + 1]
                row[at + 1] = diagonal + 1 if word == against else max(above, row[at])
                diagonal = above
        lengths[pair] = row[len(across)]
    return lengths
