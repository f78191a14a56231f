"""BLEU-4 as the COCO scorer has it: the closest reference length, and no smoothing but two tiny constants."""

import numpy as np

from benchmark_builder.scoring.text.compiled import Array, compiled
from benchmark_builder.scoring.text.corpus import ORDERS, Corpus, of_sentence

_TINY, _SMALL = 1e-15, 1e-9


def statistics(corpus: Corpus) -> Array:
    """Matched n-grams of each order, n-grams of each order, and the reference's length."""
    return _count(corpus.ngrams, corpus.sentences.starts, corpus.hypotheses, corpus.references, corpus.bounds)


def value(sums: Array) -> Array:
    matched, total, reference = sums[..., :ORDERS], sums[..., ORDERS:-1], sums[..., -1]
    ratio = (total[..., 0] + _TINY) / (reference + _SMALL)
    precision = ((matched + _TINY) / (total + _SMALL)).prod(axis=-1) ** (1 / ORDERS)
    return precision * np.exp(np.minimum(0, 1 - 1 / ratio))


@compiled
def _count(ngrams: Array, starts: Array, hypotheses: Array, references: Array, bounds: Array) -> Array:
    rows = np.zeros((len(hypotheses), 2 * ORDERS + 1), np.int32)
    seen, allowed = np.zeros(ngrams.shape[1], np.int32), np.zeros(ngrams.shape[1], np.int32)  # zero between uses
    for row, hypothesis in enumerate(hypotheses):
        its_references = references[bounds[row] : bounds[row + 1]]
        length = starts[hypothesis + 1] - starts[hypothesis]
        closest = -1
        for reference in its_references:
            other = starts[reference + 1] - starts[reference]
            if closest < 0 or (abs(other - length), other) < (abs(closest - length), closest):
                closest = other
        rows[row, -1] = closest

        for order in range(ORDERS):
            own = of_sentence(ngrams, starts, hypothesis, order)
            for reference in its_references:
                theirs = of_sentence(ngrams, starts, reference, order)
                for ngram in theirs:
                    seen[ngram] += 1
                for ngram in own:
                    allowed[ngram] = max(allowed[ngram], seen[ngram])
                for ngram in theirs:
                    seen[ngram] = 0
            for ngram in own:
                rows[row, order] += allowed[ngram] > 0
                allowed[ngram] -= 1
            for ngram in own:
                allowed[ngram] = 0
            rows[row, ORDERS + order] = len(own)
    return rows
