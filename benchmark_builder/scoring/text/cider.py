"""CIDEr-D, with document frequencies from each episode's own references."""

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.corpus import ORDERS, Corpus, of_sentence

_SIGMA = 6.0


def statistics(corpus: Corpus) -> Array:
    """The sentence's score, and 1."""
    starts = corpus.sentences.starts
    predictions = np.repeat(np.arange(len(corpus)), np.diff(corpus.bounds))
    cosines = _cosines(corpus.ngrams, starts, corpus.pairs, predictions, corpus.bounds[corpus.episodes])
    bigrams = np.maximum(np.diff(starts) - 1, 0)[corpus.pairs]  # the official scorer measures length in these
    penalty = np.exp(-((bigrams[:, 0] - bigrams[:, 1]) ** 2) / (2 * _SIGMA**2))
    scores = 10 * np.add.reduceat(cosines * penalty, corpus.bounds[:-1]) / np.diff(corpus.bounds)
    return np.column_stack([scores, np.ones(len(corpus))])


def value(sums: Array) -> Array:
    return sums[..., 0] / sums[..., 1]


@compiled
def _cosines(ngrams: Array, starts: Array, pairs: Array, predictions: Array, episodes: Array) -> Array:
    """For each pair, the clipped cosine of the tf-idf vectors, averaged over the orders."""
    cosines = np.zeros(len(pairs))
    size = ngrams.shape[1]
    documents, own, theirs = np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, np.int32)
    logs = np.log(np.maximum(1, np.arange(len(pairs) + 1)))
    for order in range(ORDERS):
        last_counted = np.full(size, -1, np.int32)
        for episode in range(len(episodes) - 1):
            first, end = episodes[episode], episodes[episode + 1]
            for pair in range(first, end):
                for ngram in of_sentence(ngrams, starts, pairs[pair, 1], order):
                    documents[ngram] += last_counted[ngram] != predictions[pair]
                    last_counted[ngram] = predictions[pair]

            log_size = logs[predictions[end - 1] - predictions[first] + 1]
            for pair in range(first, end):
                hypothesis = of_sentence(ngrams, starts, pairs[pair, 0], order)
                reference = of_sentence(ngrams, starts, pairs[pair, 1], order)
                for ngram in hypothesis:
                    own[ngram] += 1
                for ngram in reference:
                    theirs[ngram] += 1
                # Each occurrence adds its share, so that no set of distinct n-grams is needed.
                product = own_square = their_square = 0.0
                for ngram in hypothesis:
                    own_square += own[ngram] * (log_size - logs[documents[ngram]]) ** 2
                for ngram in reference:
                    weight = (log_size - logs[documents[ngram]]) ** 2
                    their_square += theirs[ngram] * weight
                    product += min(own[ngram], theirs[ngram]) * weight
                if product:
                    cosines[pair] += product / np.sqrt(own_square * their_square) / ORDERS
                for ngram in hypothesis:
                    own[ngram] = 0
                for ngram in reference:
                    theirs[ngram] = 0

            for pair in range(first, end):
                for ngram in of_sentence(ngrams, starts, pairs[pair, 1], order):
                    documents[ngram] = 0
    return cosines
