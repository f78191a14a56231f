"""What a continual method may add to plain training."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

from torch import Tensor

from benchmark_builder import Manifest
from reference_models.continual.dataset import Batch, QuestionDataset
from reference_models.continual.samples import Sample
from reference_models.continual.settings import Settings
from reference_models.continual.univqa import UniVQA
from reference_models.continual.vocabulary import Vocabulary
from reference_models.features import Features
from reference_models.runtime import device, seed_of

_PASS_BATCH = 64


@dataclass(frozen=True)
class Stage:
    """One task's turn."""

    number: int  # from 1
    order: Sequence[str]
    training: Mapping[str, Sequence[Sample]]  # by task. What a method takes of earlier ones is its memory.
    run: Path
    seed: int
    settings: Settings
    manifest: Manifest
    features: Features
    vocabulary: Vocabulary

    @property
    def task(self) -> str:
        return self.order[self.number - 1]

    @property
    def samples(self) -> Sequence[Sample]:
        return self.training[self.task]

    @property
    def earlier(self) -> list["Stage"]:
        return [replace(self, number=number) for number in range(1, self.number)]

    @property
    def folder(self) -> Path:
        return self.run / f"stage-{self.number}"

    def random(self, purpose: str) -> random.Random:
        return random.Random(seed_of(self.seed, self.number, purpose))

    def dataset(self, samples: Sequence[Sample], image_masking: float = 0.0) -> QuestionDataset:
        return QuestionDataset(samples, self.features, self.vocabulary, self.settings, image_masking)

    def batches(self, samples: Sequence[Sample], size: int = _PASS_BATCH) -> Iterator[Batch]:
        """One pass, in order, on the device."""
        dataset, rng = self.dataset(samples), self.random("batches")
        for start in range(0, len(samples), size):
            examples = [dataset[at] for at in range(start, min(start + size, len(samples)))]
            yield dataset.collate(examples, rng).to(device())

    def quota(self, share: float, earlier: "Stage") -> int:
        """An earlier task's part of `share` times this task's size. It never grows: what was let go is gone."""
        stages = [*self.earlier, self][earlier.number :]
        return min(ceil(share * len(stage.samples) / (stage.number - 1)) for stage in stages)


class Method:
    """As it stands, this is Finetune. A method overrides what differs.

    A resumed run makes a new instance and skips the finished stages. So keep what must last in `stage.folder`, and draw
    from `stage.random`.
    """

    pools_tasks = False

    def check(self, manifest: Manifest, settings: Settings) -> None:
        """Raise a `CvbError`, before any work, if it cannot run on these."""

    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        """Samples to train on besides the task's own."""
        return []

    def extra_loss(self, model: UniVQA, batch: Batch) -> Tensor | float:
        return 0.0

    def after_task(self, stage: Stage, model: UniVQA) -> None:
        """Keep what later tasks need. Not called after the last."""
