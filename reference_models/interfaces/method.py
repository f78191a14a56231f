"""The base class of continual methods, with the hooks that add to plain training, and the stage that a hook gets."""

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
from reference_models.devices.runtime import device, seed_of, to_device
from reference_models.interfaces.abilities import Need
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.update import Update
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.plugins.components import Configurable
from reference_models.settings.types import Settings
from reference_models.storage.checkpoints import load_tensors, save_tensors
from reference_models.storage.json_files import read_json, write_json

R = TypeVar("R")

_COLLATING = threading.RLock()


def collated(collate: Collate, samples: Sequence[Sample], rng: random.Random) -> Any:
    """Return `collate`'s batch, on the device. Threads take turns here, so `collate` need not be thread-safe."""
    with _COLLATING:
        batch = collate(samples, rng)
    return to_device(batch)


@dataclass(frozen=True)
class Stage:
    """A stage is the part of a run that trains on one task, as a method sees it."""

    number: int  # from 1
    order: Sequence[str]
    training: Mapping[str, Sequence[Sample]]  # by task. What a method takes of earlier ones is its memory.
    run: Path
    seed: int
    settings: Settings
    manifest: Manifest
    features: Any = None  # the model's feature store, if it has one
    collate: Collate | None = field(default=None, repr=False)  # the model's
    # What the method builds up during this stage's updates. Checkpoints hold it. It is empty in an `earlier` stage.
    state: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def task(self) -> str:
        return self.order[self.number - 1]

    @property
    def samples(self) -> Sequence[Sample]:
        return self.training[self.task]

    @property
    def earlier(self) -> list["Stage"]:
        """Return the stages before this one, in order."""
        return [replace(self, number=number, state={}) for number in range(1, self.number)]

    @property
    def folder(self) -> Path:
        return self.run / f"stage-{self.number}"

    @property
    def stages_left(self) -> int:
        """Return the number of stages that are still to be trained, including this one."""
        return len(self.order) - self.number + 1

    def stored(self, name: str, kind: type[R], make: Callable[[], R]) -> R:
        """Return the content of a JSON file in the stage's folder. A missing file is first written from `make()`."""
        if not (self.folder / name).exists():
            write_json(self.folder / name, make())
        return read_json(self.folder / name, kind)

    def save_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        """Write the tensors to a safetensors file in the stage's folder."""
        save_tensors(self.folder / name, tensors)

    def load_tensors(self, name: str) -> dict[str, Tensor]:
        """Return the tensors of a file that `save_tensors` has written, on the device."""
        tensors, _ = load_tensors(self.folder / name)
        return {key: tensor.to(device()) for key, tensor in tensors.items()}

    def batch(self, samples: Sequence[Sample], rng: random.Random | None = None) -> Any:
        """Return the samples as one of the model's batches, on the device. Any thread may call this method."""
        assert self.collate is not None
        return collated(self.collate, samples, rng or self.random("batches"))

    def batches(self, samples: Sequence[Sample], size: int | None = None) -> Iterator[Any]:
        """Go through the samples once, in order, in batches of `size` (by default, `training.eval_batch_size`)."""
        rng = self.random("batches")
        size = size or self.settings.training.eval_batch_size
        return (self.batch(samples[start : start + size], rng) for start in range(0, len(samples), size))

    def map_batches(
        self,
        work: Callable[[Any], R],
        samples: Sequence[Sample],
        size: int | None = None,
        rng: random.Random | None = None,
    ) -> Iterator[R]:
        """Yield `work`'s result for each of the `batches`. When memory runs out, go on with half the batch size."""
        batches = ShrinkingBatches(size or self.settings.training.eval_batch_size, f"going through {self.task}")
        batch_rng = rng or self.random("batches")
        return batches.map(lambda batch_samples: work(self.batch(batch_samples, batch_rng)), samples)

    def quota(self, share: float, earlier: "Stage") -> int:
        """Return how many samples an earlier task gets of a memory of `share` times this task's size.

        A task's quota never grows from one stage to the next.
        """
        later_stages = [*self.earlier, self][earlier.number :]
        return min(ceil(share * len(stage.samples) / (stage.number - 1)) for stage in later_stages)

    def random(self, purpose: str) -> random.Random:
        """Return a random generator that depends only on the run's seed, the stage and the purpose."""
        return random.Random(seed_of(self.seed, self.number, purpose))


class Method(Configurable):
    """This base class is the method Finetune. Any other method overrides the hooks in which it differs.

    A resumed run makes a new instance and skips the finished stages. So keep what later stages need in
    `stage.folder`, and what the updates of one stage build up in `stage.state`. Draw random numbers from
    `stage.random` or `update.random`, or, during an update, from torch, which is seeded for each update.
    """

    needs: ClassVar[Sequence[Need]] = ()  # the model's abilities that it uses. A model that lacks one is refused.
    pools_tasks = False  # one stage, with the samples of all tasks
    takes_options: ClassVar[bool] = True  # whether the samples that it replays keep their `choices` and `hint`

    def check(self, manifest: Manifest, settings: Settings) -> None:
        """Raise a `CvbError`, before any work, if the method cannot run with this manifest and these settings."""

    def extend_model(self, stage: Stage, model: Any) -> VqaModel:
        """Return the model for this stage, with any new layers.

        This hook is also called for finished stages, and before predicting.
        """
        return model

    def before_task(self, stage: Stage, model: Any) -> Sequence[Sample]:
        """Return samples to train on besides the task's own. The model has the weights that the last stage left."""
        return []

    def parameter_groups(self, stage: Stage, model: Any) -> list[dict[str, Any]]:
        """Return the parameter groups of this stage's AdamW. The schedule scales each group's learning rate.

        This hook is called after `before_task`. Each parameter that the model trains must be in exactly one group.
        """
        return model.parameter_groups(stage.settings.training.lr)

    def extra_loss(self, model: Any, batch: Any) -> Tensor | float:
        """Return the term to add to the loss of a batch."""
        return 0.0

    def before_update(self, update: Update, model: Any) -> None:
        """Read or change the gradients, which are the `.grad` of each of `update.weights`.

        This hook is called once for each update, without autograd. The gradients are those of the whole batch, over all
        micro-batches and processes, with `extra_loss`. They are clipped afterwards.
        """

    def after_update(self, update: Update, model: Any) -> None:
        """Read or change the weights that the optimizer has just updated. This hook is called without autograd."""

    def after_task(self, stage: Stage, model: Any) -> None:
        """Keep what later tasks need. This hook is not called after the last task."""

    def stored_between_tasks(self, stage: Stage, model: Any) -> Stored | None:
        """Return the samples, tensors and files that the method keeps of earlier tasks, or None if they are not known.

        Reports show their size. This hook is called after `before_task`, from the second stage on.
        """
        return [] if type(self) is Method else None

    def measure(self, stage: Stage, model: Any, samples: Sequence[Sample]) -> Mapping[str, float]:
        """Return the method's own figures by name, such as its router's accuracy. Reports give the last stage's.

        This hook is called after each stage, without gradients. The `samples` are the questions that the run is scored
        on, without their answers. A method must not learn from them.
        """
        return {}
