"""Samples as the few-shot networks' tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.devices.runtime import to_device
from reference_models.fewshot.data.tasks import TaskSampler
from reference_models.fewshot.data.vocabulary import ANSWER_LENGTH, Vocabularies

ImageLoader = Callable[[Sequence[Sample]], Tensor]  # gives their feature maps, or their pixels


class Batch(NamedTuple):
    images: Tensor  # (batch, cells, width); for a model with a backbone of its own, (batch, 3, side, side)
    answers: Tensor  # (batch, 4)
    answer_classes: Tensor
    categories: Tensor
    questions: Tensor  # (batch, length); empty ones where they are to be written


class Examples:
    """Encodes samples' texts once. Their images are loaded for each batch."""

    def __init__(self, samples: Sequence[Sample], vocabularies: Vocabularies, images: ImageLoader, length: int) -> None:
        self._samples, self._images, self.tasks = samples, images, TaskSampler(samples)
        answers, distinct = pd.Series([one.answer for one in samples], dtype="str").factorize()
        self._tensors = (
            vocabularies.answer_words.ids(distinct.tolist(), ANSWER_LENGTH)[answers],
            vocabularies.answer_classes(distinct)[answers],
            torch.tensor(pd.Index(vocabularies.categories).get_indexer([one.task for one in samples])),
            vocabularies.question_words.ids([one.question for one in samples], length),
        )

    def __len__(self) -> int:
        return len(self._samples)

    def batch(self, indices: Sequence[int] | None = None) -> Batch:
        """These samples, or all, on the device."""
        indices = list(range(len(self)) if indices is None else indices)
        images = to_device(self._images([self._samples[at] for at in indices]))
        return Batch(images.float(), *(to_device(tensor[indices]) for tensor in self._tensors))

    def stacked(self, groups: Sequence[Sequence[int]]) -> Batch:
        """Batches of one size as one, with a first axis for the groups."""
        whole = self.batch([at for group in groups for at in group])
        return Batch._make(part.unflatten(0, (len(groups), -1)) for part in whole)
