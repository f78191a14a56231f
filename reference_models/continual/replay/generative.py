"""What SGP and LAMOL-m share: a generator that goes from task to task, replaying the earlier ones to itself too."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from reference_models.continual.memory import quota
from reference_models.continual.replay.language_model import ReplayLM
from reference_models.data.samples import Sample
from reference_models.devices.runtime import device, log, seed_of
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.storage.checkpoints import load_tensors, load_weights
from reference_models.storage.json_files import write_lines

G = TypeVar("G", bound=ReplayLM[Any])
T = TypeVar("T")

GENERATOR_FILE = "generator.safetensors"


class GenerativeReplay(Method, Generic[G, T]):
    """This method replays generated records, of type `T`, from a language model of type `G`. It keeps no sample."""

    _generator: G | None = None

    def new_generator(self, stage: Stage) -> G:
        """Return the language model as it is before any task."""
        raise NotImplementedError

    def real(self, stage: Stage) -> Sequence[T]:
        """Return the current task's training samples, as records for the generator to learn from."""
        raise NotImplementedError

    def generate(self, generator: G, stage: Stage, earlier: Stage, wanted: int) -> Sequence[T]:
        """Return up to `wanted` generated records of the `earlier` stage's task."""
        raise NotImplementedError

    def as_sample(self, made: T, stage: Stage) -> Sample:
        """Return a generated record as a sample for the VQA model."""
        raise NotImplementedError

    def own_replay(self, stage: Stage) -> int:
        """Return how many generated records of each earlier task go into the generator's own training."""
        return stage.settings.replay.own_replay

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        if self._generator is None:
            self._generator = self.new_generator(stage).to(device())
            for earlier in stage.earlier:
                self._generator.extend_vocabulary(earlier)
        generator = self._generator
        if stage.earlier:
            load_weights(generator, load_tensors(stage.earlier[-1].folder / GENERATOR_FILE)[0])
        wanted_by_generator = self.own_replay(stage) if stage.number < len(stage.order) else 0
        samples: list[Sample] = []
        self._made: list[T] = []
        for earlier in stage.earlier:
            wanted = quota(stage, earlier, stage.settings.replay.ratio, stage.settings.replay.samples)
            records = self.generate(generator, stage, earlier, max(wanted, wanted_by_generator))
            if len(records) < wanted:
                log.warning(f"{earlier.task} is replayed with {len(records):,} samples, not {wanted:,}.")
            samples += [self.as_sample(record, stage) for record in records[:wanted]]
            self._made += records[:wanted_by_generator]
        save_replayed(stage, samples)
        return samples

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [stage.earlier[-1].folder / GENERATOR_FILE]

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        generator: Any = self._generator
        seed = seed_of(stage.seed, stage.number, "generator")
        generator.extend_vocabulary(stage)
        generator.learn([*self.real(stage), *self._made], seed, stage.folder / GENERATOR_FILE)


def save_replayed(stage: Stage, samples: Sequence[Sample]) -> None:
    """List the samples in the stage's `replayed.jsonl`, for people to read."""
    if stage.earlier:
        records = (
            {"task": sample.task, "question": sample.question, "answer": sample.answers[0], "graph": sample.graph}
            for sample in samples
        )
        write_lines(stage.folder / "replayed.jsonl", records)
