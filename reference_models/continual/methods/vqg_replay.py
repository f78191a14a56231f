"""VQG replay: keeps a few photos with their answers and tasks, and has a question generator write their questions again.

The paper gives no more. This one uses IQ, with the task as the category, and Real-rnd's memory.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from statistics import mode

import numpy as np
import torch
from torch import Tensor

from benchmark_builder import tokenise
from reference_models.checkpoints import load_tensors, load_weights
from reference_models.continual.generative import save_replayed
from reference_models.continual.method import Method, Stage
from reference_models.continual.methods.real_rnd import remembered
from reference_models.continual.samples import Sample
from reference_models.continual.univqa import UniVQA
from reference_models.fewshot.iq import IQ
from reference_models.fewshot.words import ANSWER_LENGTH, QUESTION_LENGTH, Words
from reference_models.fitting import Plan, fit
from reference_models.runtime import device, seed_of

_WEIGHTS = "generator.safetensors"
_BATCH, _RATE = 128, 1e-3


class VqgReplay(Method):
    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        texts = (text for task in stage.training.values() for one in task for text in (one.question, mode(one.answers)))
        self._words = Words.of(map(tokenise, texts))
        torch.manual_seed(seed_of(stage.seed, stage.number, "iq"))
        self._iq = IQ(stage.features.width, len(self._words), len(stage.order), stage.settings.vqg.width).to(device())
        self._replayed: list[Sample] = []
        if stage.earlier:
            load_weights(self._iq, load_tensors(stage.earlier[-1].folder / _WEIGHTS)[0])
        if kept := remembered(stage, stage.settings.memory.share):
            questions = map(self._words.text, self._iq.eval().generate(*self._inputs(kept, stage)).tolist())
            self._replayed = [replace(one, question=question) for one, question in zip(kept, questions, strict=True)]
        save_replayed(stage, self._replayed)
        return self._replayed

    def after_task(self, stage: Stage, model: UniVQA) -> None:
        def loss_of(batch: list[Sample], rng: random.Random) -> Tensor:
            questions = self._words.ids([tokenise(one.question) for one in batch], QUESTION_LENGTH)
            return self._iq.loss(*self._inputs(batch, stage), questions.to(device()))

        samples = [*stage.samples, *self._replayed]
        plan = Plan(
            stage.settings.vqg.epochs * ceil(len(samples) / _BATCH), _BATCH, seed_of(stage.seed, stage.number, "iq")
        )
        fit(self._iq, torch.optim.Adam(self._iq.parameters(), _RATE), samples, loss_of, plan, stage.folder / _WEIGHTS)

    def _inputs(self, samples: Sequence[Sample], stage: Stage) -> tuple[Tensor, Tensor, Tensor]:
        """A photo is the mean of its regions."""
        regions = [stage.features.regions(one.photo or 0)[0] for one in samples]
        photos = np.stack([rows.sum(axis=0, dtype=np.float32) / max(1, len(rows)) for rows in regions])
        answers = self._words.ids([tokenise(mode(one.answers)) for one in samples], ANSWER_LENGTH)
        tasks = torch.tensor([stage.order.index(one.task) for one in samples])
        return torch.from_numpy(photos).to(device()), answers.to(device()), tasks.to(device())
