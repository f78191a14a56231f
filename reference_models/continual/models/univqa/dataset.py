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

from reference_models.config_types import Settings
from reference_models.continual.models.univqa.vocabulary import END, START, Vocabulary
from reference_models.features import Features
from reference_models.features.ocr_embeddings import PHOC_WIDTH, VECTOR_WIDTH, clean
from reference_models.features.store import Array
from reference_models.runtime import to_device
from reference_models.samples import Sample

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
        regions = [self._regions_of(one.sample) for one in examples]
        for rows in regions:
            if rng.random() < self._image_masking:
                rows[:, self._masked] = 0
        ocr = _pad([self._ocr_of(one.sample) for one in examples])

        drawn = [(*rng.choice(one.encodings), END)[: self._limits.steps] if one.encodings else () for one in examples]
        previous = _pad([np.array((START, *ids)[: len(ids)], np.int64) for ids in drawn], least=1)
        targets = np.zeros((*previous.mask.shape, len(self._vocabulary.words) + ocr.mask.shape[1]), np.float32)
        for target, one, ids in zip(targets, examples, drawn, strict=True):
            target[0, list(one.first_words)] = list(one.first_words.values())
            target[range(1, len(ids)), ids[1:]] = 1
        question, graph, knowledge = (
            _pad([one.texts[part] for one in examples], least=int(not part)) for part in range(3)
        )
        inputs = question, graph, knowledge, _pad(regions), ocr
        summary = torch.ones(len(examples), int(self._limits.summary_slot), dtype=torch.bool)
        filled = _filled(torch.cat([summary, *(part.mask for part in inputs)], 1))
        return Batch(*inputs, previous, torch.from_numpy(targets), filled)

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

    def _regions_of(self, sample: Sample) -> Array:
        if sample.photo is not None:
            return np.hstack(self._features.regions(sample.photo))
        if sample.regions is not None:
            return sample.regions.astype(np.float16)
        return np.zeros((self._regions, self._features.width + 4), np.float16)

    def _ocr_of(self, sample: Sample) -> Array:
        tokens = sample.ocr[: self._limits.ocr]
        rows = np.zeros((len(tokens), WORD_WIDTH + self._features.width + 4), np.float16)
        for row, token in zip(rows, tokens, strict=True):
            row[:WORD_WIDTH] = self._features.word(token)
        if tokens and sample.photo is not None:
            appearance, boxes = self._features.ocr_appearance(sample.photo)[: len(rows)], sample.ocr_boxes[: len(rows)]
            rows[: len(appearance), WORD_WIDTH:-4], rows[: len(boxes), -4:] = appearance, np.reshape(boxes, (-1, 4))
        return rows


def _pad(rows: Sequence[Array], least: int = 0) -> Padded:
    lengths = np.array([len(row) for row in rows])
    values = np.zeros((len(rows), max(least, lengths.max()), *rows[0].shape[1:]), rows[0].dtype)
    for padded, row in zip(values, rows, strict=True):
        padded[: len(row)] = row
    mask = torch.from_numpy(np.arange(values.shape[1]) < lengths[:, None])
    return Padded(torch.from_numpy(values), mask, _filled(mask))


def _filled(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]
