"""Turns samples into the tensors that the few-shot networks read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.devices.runtime import to_device
from reference_models.fewshot.data.tasks import TaskSampler
from reference_models.fewshot.data.vocabulary import ANSWER_LENGTH, Vocabularies

ImageLoader = Callable[[Sequence[Sample]], Tensor]  # gives the samples' feature maps, or their pixels


class Batch(NamedTuple):
    images: Tensor  # (batch, cells, width); for a model with a backbone of its own, (batch, 3, side, side)
    answers: Tensor  # (batch, 4)
    answer_classes: Tensor
    categories: Tensor
    questions: Tensor  # (batch, length); empty ones where they are to be written


class Examples:
    """Examples are samples whose texts have been encoded once. Their images are loaded for each batch."""

    def __init__(self, samples: Sequence[Sample], vocabularies: Vocabularies, images: ImageLoader, length: int) -> None:
        self._samples = samples
        self._images = images
        self.tasks = TaskSampler(samples)
        answer_codes, distinct_answers = pd.Series([sample.answer for sample in samples], dtype="str").factorize()
        answers = vocabularies.answer_words.ids(distinct_answers.tolist(), ANSWER_LENGTH)[answer_codes]
        answer_classes = vocabularies.answer_classes(distinct_answers)[answer_codes]
        categories = torch.tensor(pd.Index(vocabularies.categories).get_indexer([sample.task for sample in samples]))
        questions = vocabularies.question_words.ids([sample.question for sample in samples], length)
        self._tensors = (answers, answer_classes, categories, questions)  # in the order of a `Batch`

    def __len__(self) -> int:
        return len(self._samples)

    def batch(self, indices: Sequence[int] | None = None) -> Batch:
        """Return the samples with these indices, or all samples, as a batch on the device."""
        indices = list(range(len(self)) if indices is None else indices)
        samples = [self._samples[index] for index in indices]
        images = to_device(self._images(samples))
        return Batch(images.float(), *(to_device(tensor[indices]) for tensor in self._tensors))

    def stacked(self, groups: Sequence[Sequence[int]]) -> Batch:
        """Return groups of indices as one batch, with a first axis for the groups. All groups have the same size."""
        flat_batch = self.batch([index for group in groups for index in group])
        return Batch._make(tensor.unflatten(0, (len(groups), -1)) for tensor in flat_batch)
