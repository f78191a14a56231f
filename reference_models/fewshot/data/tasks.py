"""Draws N-way K-shot tasks from samples."""

import random
from collections.abc import Sequence

from benchmark_builder import CvbError
from reference_models.data.samples import Sample
from reference_models.fewshot.settings import Tasks


class TaskSampler:
    """A sampler knows the samples of each category, and draws tasks as indices into the samples."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._by_category: dict[str, list[int]] = {}
        for index, sample in enumerate(samples):
            self._by_category.setdefault(sample.task, []).append(index)

    def categories(self, shape: Tasks) -> list[str]:
        """Return the names of the categories that are large enough for a task."""
        names = sorted(name for name, indices in self._by_category.items() if len(indices) > shape.shots)
        if len(names) < shape.ways:
            raise CvbError(
                f"A task needs {shape.ways} categories with more than {shape.shots} questions, and there are "
                f"{len(names)}. Lower tasks.ways or tasks.shots."
            )
        return names

    def draw(self, shape: Tasks, rng: random.Random) -> tuple[list[int], list[int]]:
        """Return the indices of a task's support and of its queries, drawn without replacement."""
        support: list[int] = []
        query: list[int] = []
        for name in rng.sample(self.categories(shape), shape.ways):
            indices = self._by_category[name]
            drawn = rng.sample(indices, min(len(indices), shape.shots + shape.queries))
            support += drawn[: shape.shots]
            query += drawn[shape.shots :]
        return support, query
