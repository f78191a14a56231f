"""LAMOL-m: a language model that generates region features, then a question and an answer about them.

The paper gives only that sentence. This one shares SGP's backbone and schedule, and samples its text as LAMOL does.
"""

import random
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.continual.method import Stage
from reference_models.continual.replay.generative import GenerativeReplay
from reference_models.continual.replay.language_model import ANS, EOS, QUE, ReplayLM, question_and_answer
from reference_models.continual.settings import LamolSettings, Replay
from reference_models.runtime import device
from reference_models.samples import Sample


class _Generator(ReplayLM):
    """A language model over the sequence: the task's marker, the regions, [que] question [ans] answer."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._features, self._lamol = stage.features, stage.settings.lamol
        self._shape = (self._lamol.regions, stage.features.width + 4)
        self.read = nn.Linear(self._shape[1], self.gpt.config.n_embd)
        self.write = nn.Linear(self.gpt.config.n_embd, self._shape[1])

    def loss(self, samples: list[Sample], rng: random.Random) -> Tensor:
        regions = torch.from_numpy(np.stack([self._regions_of(sample) for sample in samples])).to(device())
        ids = self.padded([self.ids(f"{QUE}{one.question}{ANS}{rng.choice(one.answers)}{EOS}") for one in samples])
        hidden, count = self._hidden(self._embed([one.task for one in samples], regions, ids)), regions.shape[1]
        drawing = functional.mse_loss(self.write(hidden[:, :count]).float(), regions)
        asking = self.token_loss(hidden[:, count + 1 :], ids, self.after(QUE, ids))
        answering = self.token_loss(hidden[:, count + 1 :], ids, self.after(ANS, ids))
        return answering + asking + self.settings.scene_weight * drawing

    @torch.inference_mode()
    def replay(self, task: str, count: int) -> list[Sample]:
        """Regression has one answer, so a task's samples share their regions and differ in their text."""
        que, regions = self.padded([[self.id(QUE)]]), torch.zeros(1, 0, self._shape[1], device=device())
        self.eval()
        while regions.shape[1] < self._shape[0]:
            regions = torch.cat(
                [regions, self.write(self._hidden(self._embed([task], regions, que[:, :0]))[:, -1:])], 1
            )
        opening, texts = self._embed([task], regions, que), []
        for start in range(0, count, self.settings.batch_size):
            inputs = opening.expand(min(self.settings.batch_size, count - start), -1, -1)
            options = {"inputs_embeds": inputs, "attention_mask": torch.ones_like(inputs[..., 0]).long()}
            texts += self.generate(self.settings.qa_tokens, do_sample=True, top_k=self._lamol.top_k, **options)
        pairs, drawn = filter(None, map(question_and_answer, map(self.text, texts))), regions[0].cpu().numpy()
        return [Sample(task, question, (answer,), regions=drawn) for question, answer in pairs]

    def _regions_of(self, sample: Sample) -> np.ndarray:
        found = sample.regions if sample.photo is None else np.hstack(self._features.regions(sample.photo))
        assert found is not None
        rows = np.zeros(self._shape, np.float32)
        rows[: len(found)] = found[: len(rows)]
        return rows

    def _embed(self, tasks: list[str], regions: Tensor, ids: Tensor) -> Tensor:
        starts, words = self.padded([[self.id(self.start(task))] for task in tasks]), self.gpt.get_input_embeddings()
        return torch.cat([words(starts), self.read(regions).float(), words(ids)], 1)

    def _hidden(self, inputs: Tensor) -> Tensor:
        return self.gpt.transformer(inputs_embeds=inputs, use_cache=False).last_hidden_state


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
