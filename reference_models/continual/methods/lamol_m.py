"""LAMOL-m: a language model that generates region features, then a question and an answer about them.

The paper gives only that sentence. This one shares SGP's backbone and schedule, and samples its text as LAMOL does.
"""

import random
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.continual.replay.generative import GenerativeReplay
from reference_models.continual.replay.language_model import ANS, EOS, QUE, ReplayLM, Targets, question_and_answer
from reference_models.data.samples import Sample
from reference_models.devices.runtime import device, in_float32, to_device
from reference_models.interfaces.method import Stage
from reference_models.settings.continual import LamolSettings, Replay


class _Batch(NamedTuple):
    starts: Tensor  # (batch, 1); the tasks' markers
    regions: Tensor
    ids: Tensor
    asking: Targets
    answering: Targets


class _Generator(ReplayLM[Sample]):
    """A language model over the sequence: the task's marker, the regions, [que] question [ans] answer."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._features, self._lamol = stage.features, stage.settings.lamol
        self._shape = (self._lamol.regions, stage.features.width + 4)
        self.read = nn.Linear(self._shape[1], self.gpt.config.n_embd)
        self.write = nn.Linear(self.gpt.config.n_embd, self._shape[1])

    def collate(self, samples: list[Sample], rng: random.Random) -> _Batch:
        starts = self.padded([[self.id(self.start(one.task))] for one in samples])
        regions = torch.from_numpy(np.stack([self._regions_of(sample) for sample in samples]))
        ids = self.padded([self.ids(f"{QUE}{one.question}{ANS}{rng.choice(one.answers)}{EOS}") for one in samples])
        return _Batch(starts, regions, ids, self.targets(ids, QUE), self.targets(ids, ANS))

    def loss(self, batch: _Batch) -> Tensor:
        hidden, count = self.hidden(self._embed(batch.starts, batch.regions, batch.ids)), batch.regions.shape[1]
        drawing = functional.mse_loss(in_float32(self.write, hidden[:, :count]), batch.regions)
        asking, answering = (self.token_loss(hidden[:, count + 1 :], one) for one in (batch.asking, batch.answering))
        return answering + asking + self.settings.scene_weight * drawing

    @torch.inference_mode()
    def replay(self, task: str, count: int) -> list[Sample]:
        """Regression has one answer, so a task's samples share their regions and differ in their text."""
        marker, que = (to_device(self.padded([[self.id(one)]])) for one in (self.start(task), QUE))
        regions = torch.zeros(1, 0, self._shape[1], device=device())
        self.eval()
        while regions.shape[1] < self._shape[0]:
            regions = torch.cat([regions, self.write(self.hidden(self._embed(marker, regions, que[:, :0]))[:, -1:])], 1)
        opening, texts = self._embed(marker, regions, que), []
        for start in range(0, count, self.settings.batch_size):
            inputs = opening.expand(min(self.settings.batch_size, count - start), -1, -1)
            texts += self.generate(
                que.expand(inputs.shape[:2]), self.settings.qa_tokens, inputs, top_k=self._lamol.top_k
            )
        pairs, drawn = filter(None, map(question_and_answer, texts)), regions[0].cpu().numpy()
        return [Sample(task, question, (answer,), regions=drawn) for question, answer in pairs]

    def _regions_of(self, sample: Sample) -> np.ndarray:
        found = sample.regions if sample.photo is None else np.hstack(self._features.regions(sample.photo))
        assert found is not None
        rows = np.zeros(self._shape, np.float32)
        rows[: len(found)] = found[: len(rows)]
        return rows

    def _embed(self, starts: Tensor, regions: Tensor, ids: Tensor) -> Tensor:
        words = self.gpt.get_input_embeddings()
        return torch.cat([words(starts), self.read(regions).float(), words(ids)], 1)


class LamolM(GenerativeReplay[_Generator, Sample]):
    needs = ("reads_regions",)
    _sections: ClassVar = {"replay": Replay, "lamol": LamolSettings}

    def new_generator(self, stage: Stage) -> _Generator:
        return _Generator(stage)

    def real(self, stage: Stage) -> Sequence[Sample]:
        return stage.samples

    def generate(self, generator: _Generator, stage: Stage, earlier: Stage, wanted: int) -> Sequence[Sample]:
        torch.manual_seed(stage.random(f"replay of {earlier.task}").getrandbits(32))
        return generator.replay(earlier.task, wanted + wanted // 2)[:wanted]  # the filter takes some

    def as_sample(self, made: Sample, stage: Stage) -> Sample:
        return made
