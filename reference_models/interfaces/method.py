"""What a continual method may add to plain training."""

import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from benchmark_builder import Manifest
from reference_models.data.samples import Sample
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import seed_of, to_device
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.models.univqa.dataset import QuestionDataset
from reference_models.plugins.components import Configurable
from reference_models.settings.types import Settings
from reference_models.storage.json_files import read_json, write_json

R = TypeVar("R")

_COLLATING = threading.RLock()


def collated(collate: Collate, samples: Sequence[Sample], rng: random.Random) -> Any:
    """`collate`'s batch, on the device. Threads take turns here, so a model's `collate` need not be safe for them."""
    with _COLLATING:
        batch = collate(samples, rng)
    return to_device(batch)


@dataclass(frozen=True)
class Stage:
    """The part of a run that trains on one task, as a method sees it."""

    number: int  # from 1
    order: Sequence[str]
    training: Mapping[str, Sequence[Sample]]  # by task. What a method takes of earlier ones is its memory.
    run: Path
    seed: int
    settings: Settings
    manifest: Manifest
    features: Any = None  # the model's feature store and vocabulary, if it has them
    vocabulary: Any = None
    collate: Collate | None = field(default=None, repr=False)  # the model's; by default, UniVQA's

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

    @property
    def stages_left(self) -> int:
        """How many stages are still to be trained, with this one."""
        return len(self.order) - self.number + 1

    def stored(self, name: str, kind: type[R], make: Callable[[], R]) -> R:
        """The content of a JSON file in the stage's folder. `make` gives it the first time."""
        if not (self.folder / name).exists():
            write_json(self.folder / name, make())
        return read_json(self.folder / name, kind)

    def batch(self, samples: Sequence[Sample], rng: random.Random | None = None) -> Any:
        """These samples as one of the model's batches, on the device. Any thread may call it."""
        collate = self.collate or self.dataset([]).collate_samples
        return collated(collate, samples, rng or self.random("batches"))

    def batches(self, samples: Sequence[Sample], size: int | None = None) -> Iterator[Any]:
        """One pass over the samples, in order, in batches of `size`: by default, `training.eval_batch_size`."""
        rng, size = self.random("batches"), size or self.settings.training.eval_batch_size
        return (self.batch(samples[start : start + size], rng) for start in range(0, len(samples), size))

    def map_batches(
        self,
        work: Callable[[Any], R],
        samples: Sequence[Sample],
        size: int | None = None,
        rng: random.Random | None = None,
    ) -> Iterator[R]:
        """`work`'s result for each of the `batches`. When memory runs out, it goes on with batches of half the size."""
        batches = ShrinkingBatches(size or self.settings.training.eval_batch_size, f"going through {self.task}")
        draws = rng or self.random("batches")
        return batches.map(lambda some: work(self.batch(some, draws)), samples)

    def dataset(self, samples: Sequence[Sample], image_masking: float = 0.0) -> QuestionDataset:
        """The samples as a torch `Dataset`, for UniVQA only."""
        return QuestionDataset(samples, self.features, self.vocabulary, self.settings, image_masking)

    def quota(self, share: float, earlier: "Stage") -> int:
        """How many samples an earlier task gets of a memory of `share` times this task's size. It never grows."""
        stages = [*self.earlier, self][earlier.number :]
        return min(ceil(share * len(stage.samples) / (stage.number - 1)) for stage in stages)

    def random(self, purpose: str) -> random.Random:
        """A generator that depends only on the run's seed, the stage and the purpose."""
        return random.Random(seed_of(self.seed, self.number, purpose))


class Method(Configurable):
    """As it stands, this is Finetune. A method overrides what differs.

    A resumed run makes a new instance and skips the finished stages. So keep what must last in `stage.folder`, and draw
    from `stage.random`; or in `extra_loss` from torch, which is seeded for each update.
    """

    needs: ClassVar[Sequence[str]] = ()  # optional members of `VqaModel`. A model that lacks one is refused.
    pools_tasks = False  # one stage, with the samples of all tasks

    def check(self, manifest: Manifest, settings: Settings) -> None:
        """Raise a `CvbError`, before any work, if it cannot run on these."""

    def extend_model(self, stage: Stage, model: Any) -> VqaModel:
        """The model for this stage, with any new layers. Also called for finished stages, and before predicting."""
        return model

    def before_task(self, stage: Stage, model: Any) -> Sequence[Sample]:
        """Samples to train on besides the task's own. The model has the weights that the last stage left."""
        return []

    def extra_loss(self, model: Any, batch: Any) -> Tensor | float:
        """What to add to the loss of a batch."""
        return 0.0

    def after_task(self, stage: Stage, model: Any) -> None:
        """Keep what later tasks need. Not called after the last."""

    def stored_between_tasks(self, stage: Stage, model: Any) -> Stored | None:
        """The samples, tensors and files that it has of earlier tasks, for the size in reports; None if not known.

        It is called after `before_task`, from the second stage on.
        """
        return [] if type(self) is Method else None
