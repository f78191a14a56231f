"""A manifest's rows as tensors, and the tasks drawn from them."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from benchmark_builder import CvbError
from reference_models.fewshot.settings import Tasks
from reference_models.fewshot.words import ANSWER_LENGTH, Lexicon
from reference_models.runtime import to_device

Photos = Callable[[list[Any]], Tensor]  # from image paths to their maps, or their pixels


class Batch(NamedTuple):
    photos: Tensor  # (batch, cells, width); for a model with a backbone of its own, (batch, 3, side, side)
    answers: Tensor  # (batch, 4)
    answer_classes: Tensor
    categories: Tensor
    questions: Tensor  # (batch, length); empty ones where they are to be written


class Examples:
    """Rows with `image_path`, `answer` and `task`. Queries come without their `question`."""

    def __init__(self, rows: pd.DataFrame, lexicon: Lexicon, photos: Photos, length: int) -> None:
        self._photos, self._paths = photos, rows["image_path"].tolist()
        answers, distinct = rows["answer"].fillna("").factorize()
        self._tensors = (
            lexicon.answer_words.ids(distinct.tolist(), ANSWER_LENGTH)[answers],
            torch.tensor(pd.Index(lexicon.answers).get_indexer(distinct)[answers] + 1),
            torch.tensor(pd.Index(lexicon.categories).get_indexer(rows["task"])),
            lexicon.question_words.ids(rows["question"].tolist() if "question" in rows else [""] * len(rows), length),
        )
        self._by_category = rows.groupby("task").indices

    def __len__(self) -> int:
        return len(self._paths)

    def batch(self, rows: Sequence[int] | None = None) -> Batch:
        rows = list(range(len(self)) if rows is None else rows)
        photos = to_device(self._photos([self._paths[row] for row in rows]))
        return Batch(photos.float(), *(to_device(tensor[rows]) for tensor in self._tensors))

    def categories(self, shape: Tasks) -> list[str]:
        """Those that are large enough for a task."""
        names = [name for name, rows in self._by_category.items() if len(rows) > shape.shots]
        if len(names) < shape.ways:
            raise CvbError(
                f"A task needs {shape.ways} categories with more than {shape.shots} questions, and there are "
                f"{len(names)}. Lower tasks.ways or tasks.shots."
            )
        return names

    def task(self, shape: Tasks, rng: random.Random) -> tuple[list[int], list[int]]:
        """Support and query rows, drawn without replacement."""
        support, query = [], []
        for name in rng.sample(self.categories(shape), shape.ways):
            rows = self._by_category[name]
            drawn = rows[rng.sample(range(len(rows)), min(len(rows), shape.shots + shape.queries))].tolist()
            support += drawn[: shape.shots]
            query += drawn[shape.shots :]
        return support, query
