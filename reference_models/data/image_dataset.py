"""A manifest's images, questions and answers as a torch `Dataset`, for a training loop of your own."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset

import benchmark_builder as cvb
from reference_models.data.samples import SampleReader


class ImageDataset(Dataset[dict[str, Any]]):
    """This dataset holds the questions of a split, or of some of the split's tasks.

    An item has `image` (upright, in RGB, or what `transform` makes of that), `question`, `answer`, `answers` (one per
    annotator), `question_id` and `task`. Give a `DataLoader` `collate_fn=ImageDataset.collate`.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str] | cvb.Manifest,
        split: str = "train",
        tasks: str | Sequence[str] | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        self._samples = SampleReader(cvb.load(manifest)).read(split, tasks)
        self._transform = transform

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self._samples[index]
        image = sample.image() if self._transform is None else self._transform(sample.image())
        return {
            "image": image,
            "answers": list(sample.answers),
            "question": sample.question,
            "answer": sample.answer,
            "question_id": sample.question_id,
            "task": sample.task,
        }

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return a batch with a list of the items' values for each key. Images that are tensors are stacked."""
        batch: dict[str, Any] = {}
        for key in items[0]:
            batch[key] = [item[key] for item in items]
        if torch.is_tensor(batch["image"][0]):
            batch["image"] = torch.stack(batch["image"])
        return batch
