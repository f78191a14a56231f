"""The question-only baseline's classifier: a logistic regression for each answer, on tf-idf of words and word pairs.

It is scikit-learn's `SGDClassifier` with its defaults, but all answers share one pass, which is ten times as fast.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmark_builder.scoring.text.compiled import Array, compiled

_EPOCHS, _PENALTY, _BIAS_RATE = 10, 1e-4, 0.01
_FIRST_RATE = _PENALTY**-0.25


def classify(questions: Sequence[str], labels: Array, asked: Sequence[str]) -> Array:
    """A label for each question `asked`, learnt from the `labels` of `questions`, which count from 0."""
    words, rng = TfidfVectorizer(ngram_range=(1, 2)), np.random.default_rng(0)
    known = words.fit_transform(questions)
    order = np.concatenate([rng.permutation(len(labels)) for _ in range(_EPOCHS)])
    weights, biases = np.zeros((known.shape[1], labels.max() + 1)), np.zeros(labels.max() + 1)
    scale = _descend(known.indptr, known.indices, known.data, labels, order, weights, biases)
    return (words.transform(asked) @ weights * scale + biases).argmax(axis=1)


@compiled
def _descend(
    starts: Array, terms: Array, values: Array, labels: Array, order: Array, weights: Array, biases: Array
) -> float:
    """Take a step for each row of `order`. Returns a factor on the `weights`, which stands for their decay."""
    scale, steps = 1.0, np.empty(len(biases))
    for number, row in enumerate(order):
        rate = 1 / (1 / _FIRST_RATE + _PENALTY * number)
        steps[:] = 0
        for at in range(starts[row], starts[row + 1]):
            for label in range(len(steps)):
                steps[label] += values[at] * weights[terms[at], label]
        for label in range(len(steps)):
            steps[label] = rate * ((label == labels[row]) - 1 / (1 + np.exp(-scale * steps[label] - biases[label])))
            biases[label] += _BIAS_RATE * steps[label]
        scale *= 1 - rate * _PENALTY
        for at in range(starts[row], starts[row + 1]):
            term, value = terms[at], values[at] / scale
            for label in range(len(steps)):
                weights[term, label] += value * steps[label]
    return scale
