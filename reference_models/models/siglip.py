"""A small classifier on frozen SigLIP embeddings of the image and a bag of the question's words."""

import random
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import tokenise
from reference_models.data.samples import Sample
from reference_models.devices.runtime import in_float32, to_device
from reference_models.features.siglip import Embeddings
from reference_models.features.store import Array
from reference_models.interfaces.context import Context
from reference_models.interfaces.method import Stage
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.runs.record import VOCABULARY_FILE
from reference_models.settings.types import Count, Fraction, Positive, Section
from reference_models.text.vocabulary import newcomers

_OPENING = 4  # words. A question's first two, three and four words each count as one more term.
_COMPONENTS = 128


class _Vocabulary(msgspec.Struct):
    terms: list[str]
    answers: list[str]


class Batch(NamedTuple):
    terms: Tensor  # (batch, longest); 0 is padding
    images: Tensor  # (batch, regions * width)
    targets: Tensor  # (batch, answers); each answer's share of the annotators
    fixed_terms: Tensor  # like `terms`, with ids that are the same at every stage


class SiglipHead(VqaModel):
    class Settings(Section, frozen=True):
        hidden_size: Positive
        dropout: Fraction
        answers: Positive
        min_count: Positive
        terms: Count = 0

    _sections: ClassVar = {"features": Embeddings}

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._settings, self._features, self._lookahead = settings, context.features, context.lookahead

        def first_vocabulary() -> _Vocabulary:
            if context.lookahead:
                return _vocabulary_of(context.samples, settings)
            return _extended(_Vocabulary([], []), context.samples, settings, context.stages)

        self._use(context.stored(VOCABULARY_FILE, _Vocabulary, first_vocabulary))
        inputs, width = self._features.maps([0]).size, settings.hidden_size
        self.mean, self.deviation = nn.Buffer(torch.zeros(inputs)), nn.Buffer(torch.ones(inputs))
        self.components = nn.Buffer(torch.zeros(inputs, _COMPONENTS))
        if context.is_training:
            self._measure(sorted({one.photo or 0 for one in context.samples}))

        terms = len(self._term_ids) if context.lookahead else settings.terms
        self.words = nn.EmbeddingBag(terms + 1, width, mode="sum", padding_idx=0)
        nn.init.normal_(self.words.weight[1:], std=0.05)
        self.question = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
        self.image = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(inputs, width))
        self.fuse = nn.Sequential(nn.Linear(2 * width, width), nn.GELU())
        self.classifier = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(width, len(self.answers)))

    def extend_vocabulary(self, stage: Stage) -> None:
        def extended() -> _Vocabulary:
            return _extended(self._vocabulary, stage.samples, self._settings, stage.stages_left)

        self._use(stage.stored(VOCABULARY_FILE, _Vocabulary, extended))

    def _use(self, vocabulary: _Vocabulary) -> None:
        """Take these terms and answers. A class that has no answer yet is "", and is never chosen."""
        self._vocabulary = vocabulary
        self._term_ids = {term: at for at, term in enumerate(vocabulary.terms, 1)}
        self._answer_ids = {answer: at for at, answer in enumerate(vocabulary.answers)}
        free = 0 if self._lookahead else self._settings.answers - len(vocabulary.answers)
        self.answers = vocabulary.answers + [""] * free

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Batch:
        asked = list(map(_terms, samples))
        terms = _padded([[self._term_ids[term] for term in one if term in self._term_ids] for one in asked])
        fixed_terms = terms
        if not self._lookahead:
            rows = max(1, self._settings.terms)
            fixed_terms = _padded([[1 + zlib.crc32(term.encode()) % rows for term in one] for one in asked])
        targets = np.zeros((len(samples), len(self.answers)), np.float32)
        for row, sample in enumerate(samples):
            for answer in map(_plain, sample.answers):
                if answer in self._answer_ids:
                    targets[row, self._answer_ids[answer]] += 1 / len(sample.answers)
        images = self._features.maps([one.photo or 0 for one in samples])
        images[[one.photo is None for one in samples]] = 0
        return Batch(*map(torch.from_numpy, (terms, images.reshape(len(samples), -1), targets, fixed_terms)))

    def frozen_features(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The bag of terms; and the image's principal components, each multiplied by its standard deviation."""
        bag = self.mean.new_zeros(len(batch.terms), self.words.num_embeddings).scatter_(1, batch.fixed_terms, 1)[:, 1:]
        image = self._standardised(batch.images) @ self.components
        return functional.normalize(bag).to_sparse(), functional.normalize(image), batch.targets

    def sample_embeddings(self, batch: Batch) -> Tensor:
        question = self.question(self.words(batch.terms))
        return self.fuse(torch.cat([question, question * self.image(self._standardised(batch.images))], -1))

    def scores(self, batch: Batch) -> Tensor:
        return in_float32(self.classifier, self.sample_embeddings(batch))[:, None]

    def loss(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(self.scores(batch)[:, 0], batch.targets)

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        scores = self.scores(to_device(self.collate(samples, random.Random(0))))[:, 0]
        best = scores[:, : max(1, len(self._answer_ids))].argmax(-1)
        return [self.answers[at] for at in best.tolist()]

    def _measure(self, rows: list[int]) -> None:
        """Take the statistics of these images. They stay as they are in later stages."""
        images = torch.from_numpy(self._features.maps(rows)).flatten(1).float()
        self.mean[:], self.deviation[:] = images.mean(0), images.std(0, correction=0) + 1e-2
        _, lengths, axes = torch.svd_lowrank(self._standardised(images), min(_COMPONENTS, *images.shape))
        self.components[:, : len(lengths)] = axes * lengths / len(images) ** 0.5

    def _standardised(self, images: Tensor) -> Tensor:
        """A sample without an image has zeros, which stay zeros and so stand for the mean image."""
        return (images.float() - self.mean) / self.deviation * images.any(-1, keepdim=True)


def _terms(sample: Sample) -> list[str]:
    words = list(tokenise(sample.question))
    return [*words, *(" ".join(words[:length]) for length in range(2, min(_OPENING, len(words)) + 1))]


def _padded(ids: Sequence[Sequence[int]]) -> Array:
    rows = np.zeros((len(ids), max(1, *map(len, ids))), np.int64)
    for row, its_ids in zip(rows, ids, strict=True):
        row[: len(its_ids)] = its_ids
    return rows


def _plain(answer: str) -> str:
    return " ".join(answer.lower().split())


def _extended(
    known: _Vocabulary, training: Sequence[Sample], settings: SiglipHead.Settings, stages_left: int
) -> _Vocabulary:
    """The known terms and answers, followed by the most frequent new ones of a stage's samples."""
    terms = Counter(term for one in training for term in _terms(one))
    frequent_terms = {term: count for term, count in terms.items() if count >= settings.min_count}
    answers: dict[str, float] = {}
    for sample in training:
        for answer in filter(None, map(_plain, sample.answers)):
            answers[answer] = answers.get(answer, 0) + 1 / len(sample.answers)
    return _Vocabulary(
        known.terms + newcomers(frequent_terms, known.terms, settings.terms, stages_left),
        known.answers + newcomers(answers, known.answers, settings.answers, stages_left),
    )


def _vocabulary_of(training: Sequence[Sample], settings: SiglipHead.Settings) -> _Vocabulary:
    """The terms and answers of all tasks at once, for `training.lookahead`."""
    terms, answers = Counter(term for one in training for term in _terms(one)), Counter[str]()
    answers.update(_plain(one.answer) for one in training)
    return _Vocabulary(
        sorted(term for term, count in terms.items() if count >= settings.min_count),
        sorted(answers, key=lambda answer: (-answers[answer], answer))[: settings.answers],
    )
