"""Nearest: for each query, the support question that agrees best with those of similar images and answers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from benchmark_builder import tokenise
from reference_models.data.samples import Sample
from reference_models.features.siglip import Embeddings
from reference_models.features.store import Array
from reference_models.interfaces.context import Context
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.settings.types import AboveZero, NonNegative, Section


class Nearest(QuestionGenerator):
    class Settings(Section, frozen=True):
        temperature: AboveZero
        answer_weight: NonNegative

    _presets = "nearest"
    _model_name = "siglip"
    _sections: ClassVar = {"features": Embeddings}

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, self._features = settings, context.features

    def generate(self, support: Sequence[Sample], query: Sequence[Sample], seed: int) -> list[str]:
        """Only the support of a query's own category votes, and only its questions are candidates."""
        same_category = _equal([one.task for one in query], [one.task for one in support])
        same_answer = _equal([one.answer for one in query], [one.answer or None for one in support])
        likeness = self._embeddings(query) @ self._embeddings(support).T + self._settings.answer_weight * same_answer
        likeness = np.where(same_category, likeness, -np.inf) / self._settings.temperature
        votes = np.exp(likeness - likeness.max(1, keepdims=True)) @ _agreement([one.question for one in support])
        return [support[at].question for at in np.where(same_category, votes, -1).argmax(1)]

    def _embeddings(self, samples: Sequence[Sample]) -> Array:
        rows = self._features.maps([one.photo for one in samples]).reshape(len(samples), -1).astype(np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)


def _equal(rows: Sequence[object], columns: Sequence[object]) -> Array:
    return np.array(rows, object)[:, None] == np.array(columns, object)


def _agreement(questions: list[str]) -> Array:
    """(questions, questions): the cosine of two questions' n-grams, summed over n from 1 to 4, as in CIDEr."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    tokens, total = list(map(tokenise, questions)), np.zeros((len(questions), len(questions)))
    for n in range(1, min(4, max(map(len, tokens))) + 1):
        ngrams = [[" ".join(words[at : at + n]) for at in range(len(words) - n + 1)] for words in tokens]
        vectors = TfidfVectorizer(analyzer=list).fit_transform(ngrams)
        total += (vectors @ vectors.T).toarray()
    return total
