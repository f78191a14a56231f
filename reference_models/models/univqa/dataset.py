"""Samples as UniVQA's tensors."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from reference_models.data.samples import Sample
from reference_models.devices.runtime import to_device
from reference_models.features import Features
from reference_models.features.ocr_embeddings import PHOC_WIDTH, VECTOR_WIDTH, clean
from reference_models.features.store import Array
from reference_models.models.univqa.vocabulary import END, START, Vocabulary
from reference_models.settings.types import Settings

WORD_WIDTH = VECTOR_WIDTH + PHOC_WIDTH


class Padded(NamedTuple):
    values: Tensor  # (batch, slots, ...)
    mask: Tensor  # (batch, slots); True where a slot is filled
    filled: Tensor  # where the flattened mask is True. On a GPU, finding that out would mean waiting for it.


class Batch(NamedTuple):
    question: Padded
    graph: Padded
    knowledge: Padded
    regions: Padded  # features, then the box
    ocr: Padded  # word vector, PHOC, appearance, then the box
    previous: Padded  # the decoder's inputs; the mask has the steps that the loss counts
    targets: Tensor  # (batch, steps, words + OCR slots)
    filled: Tensor  # likewise, of all the input slots side by side

    def to(self, device: torch.device) -> "Batch":
        def move(tensor: Tensor) -> Tensor:
            return to_device(tensor) if device.type == "cuda" else tensor.to(device)

        return Batch._make(Padded(*map(move, part)) if isinstance(part, Padded) else move(part) for part in self)


@dataclass(frozen=True)
class Example:
    """A sample's tokens and targets. Its features stay on disk until it is in a batch."""

    sample: Sample
    texts: tuple[Array, ...]  # the ids of question, graph and knowledge
    encodings: list[tuple[int, ...]]  # of all its answers, each as often as it was given
    first_words: dict[int, float]  # with the best accuracy that each can lead to


class QuestionDataset(Dataset[Example]):
    """Samples for UniVQA: `DataLoader(dataset, batch_size=32, collate_fn=dataset.collate)`.

    A batch is padded to its own longest sample. `image_masking` is the chance that a sample's regions are zeroed.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        features: Features,
        vocabulary: Vocabulary,
        settings: Settings,
        image_masking: float = 0.0,
    ) -> None:
        self._samples, self._features, self._vocabulary = samples, features, vocabulary
        self._limits, self._regions, self._image_masking = settings.model, settings.features.regions, image_masking
        self._masked = slice(None if settings.training.masks_boxes else -4)
        self._examples: dict[int, Example] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Example:
        return self._example(self._samples[index])

    def collate_samples(self, samples: Sequence[Sample], rng: random.Random) -> Batch:
        """Like `collate`, from any samples. Each is encoded once in this dataset's life."""
        return self.collate(list(map(self._example, samples)), rng)

    def collate(self, examples: Sequence[Example], rng: random.Random | None = None) -> Batch:
        """A batch on the CPU. Each time, one of a sample's encoded answers is drawn for teacher forcing."""
        rng = rng or random.Random(int(torch.randint(2**31, ())))
        regions, masked = self._regions_of([one.sample for one in examples]), self._image_masking
        regions.values.numpy()[[rng.random() < masked for _ in examples], :, self._masked] = 0
        ocr = self._ocr_of([one.sample for one in examples])

        drawn = [
            (*rng.choice(one.encodings), END)[: self._limits.most_steps] if one.encodings else () for one in examples
        ]
        previous = _pad([(START, *ids)[: len(ids)] for ids in drawn], least=1)
        targets = np.zeros((*previous.mask.shape, len(self._vocabulary.words) + ocr.mask.shape[1]), np.float32)
        for row, (one, ids) in enumerate(zip(examples, drawn, strict=True)):
            for word, accuracy in one.first_words.items():
                targets[row, 0, word] = accuracy
            for step, word in enumerate(ids[1:], 1):
                targets[row, step, word] = 1
        question, graph, knowledge = (
            _pad([one.texts[part] for one in examples], least=int(not part)) for part in range(3)
        )
        inputs = question, graph, knowledge, regions, ocr
        summary = np.ones((len(examples), int(self._limits.summary_slot)), bool)
        filled = np.flatnonzero(np.hstack([summary, *(part.mask.numpy() for part in inputs)]))
        return Batch(*inputs, previous, torch.from_numpy(targets), torch.from_numpy(filled))

    def _example(self, sample: Sample) -> Example:
        if id(sample) not in self._examples:  # the example holds on to its sample, so no other can get that id
            self._examples[id(sample)] = self._encode(sample)
        return self._examples[id(sample)]

    def _encode(self, sample: Sample) -> Example:
        limits, vocabulary = self._limits, self._vocabulary
        texts = (
            (sample.question, limits.question),
            (" [SEP] ".join(sample.graph), limits.graph),
            (sample.fact, limits.knowledge),
        )
        answers = Counter(map(clean, sample.answers * 10 if len(sample.answers) == 1 else sample.answers))
        encodings: list[tuple[int, ...]] = []
        first_words: dict[int, float] = {}
        for answer, count in answers.items():
            for ids in vocabulary.encodings(answer, sample.ocr[: limits.ocr]):
                encodings += [ids] * count
                first_words[ids[0]] = max(first_words.get(ids[0], 0), min(1, 0.3 * count))
        return Example(
            sample, tuple(np.array(vocabulary.text_ids(*text), np.int64) for text in texts), encodings, first_words
        )

    def _regions_of(self, samples: Sequence[Sample]) -> Padded:
        """They are most of a batch's bytes, so each is copied once, from the store to its place."""
        found = list(map(self._features_and_boxes, samples))
        lengths = [self._regions if parts is None else len(parts[0]) for parts in found]
        values = np.empty((len(samples), max(lengths), self._features.width + 4), np.float16)
        for rows, parts, length in zip(values, found, lengths, strict=True):
            if parts is not None:
                rows[:length, :-4], rows[:length, -4:] = parts
            rows[0 if parts is None else length :] = 0
        return _padded(values, lengths)

    def _features_and_boxes(self, sample: Sample) -> tuple[Array, Array] | None:
        if sample.photo is not None:
            return self._features.regions(sample.photo)
        return None if sample.regions is None else (sample.regions[:, :-4], sample.regions[:, -4:])

    def _ocr_of(self, samples: Sequence[Sample]) -> Padded:
        lengths = [min(len(sample.ocr), self._limits.ocr) for sample in samples]
        values = np.zeros((len(samples), max(lengths), WORD_WIDTH + self._features.width + 4), np.float16)
        for rows, sample, length in zip(values, samples, lengths, strict=True):
            if length:
                rows[:length, :WORD_WIDTH] = list(map(self._features.word, sample.ocr[:length]))
            if length and sample.photo is not None:
                appearance, boxes = self._features.ocr_appearance(sample.photo)[:length], sample.ocr_boxes[:length]
                rows[: len(appearance), WORD_WIDTH:-4], rows[: len(boxes), -4:] = appearance, np.reshape(boxes, (-1, 4))
        return _padded(values, lengths)


def _pad(rows: Sequence[Array | tuple[int, ...]], least: int = 0) -> Padded:
    """Ids, with zeros after them."""
    lengths = list(map(len, rows))
    values = np.zeros((len(rows), max(least, *lengths)), np.int64)
    for row, ids in enumerate(rows):
        if len(ids):
            values[row, : len(ids)] = ids
    return _padded(values, lengths)


def _padded(values: Array, lengths: Sequence[int]) -> Padded:
    mask = np.arange(values.shape[1]) < np.array(lengths)[:, None]
    return Padded._make(map(torch.from_numpy, (values, mask, np.flatnonzero(mask))))
