"""VQG replay: keeps a few images with their answers and tasks, and has a generator write their questions again.

The paper gives no more. This one uses IQ, with the task as the category, and Real-rnd's memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from reference_models.continual.memory import remembered
from reference_models.continual.replay.generative import GENERATOR_FILE, save_replayed
from reference_models.data.samples import Sample
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import device, seed_of
from reference_models.fewshot.data.examples import Examples
from reference_models.fewshot.data.vocabulary import Vocabularies, Vocabulary
from reference_models.fewshot.networks.beam_search import beam_search
from reference_models.fewshot.networks.iq import Iq
from reference_models.fewshot.settings import NetworkSettings
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.continual import VqgSettings
from reference_models.storage.checkpoints import load_tensors, load_weights
from reference_models.training.loop import Plan, fit

_BATCH, _RATE, _LENGTH = 128, 1e-3, 20
_DECODED_AT_ONCE = 1024


class VqgReplay(Method):
    needs = ("reads_regions",)
    _sections: ClassVar = {"vqg": VqgSettings}

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        self._build(stage, [one.task for one in stage.earlier] or [stage.task])
        self._replayed: list[Sample] = []
        if stage.earlier:
            load_weights(self._iq, load_tensors(stage.earlier[-1].folder / GENERATOR_FILE)[0])
        if kept := remembered(stage, stage.settings.memory.share, stage.settings.memory.samples):
            questions = self._questions_for(kept, stage)
            self._replayed = [replace(one, question=question) for one, question in zip(kept, questions, strict=True)]
        save_replayed(stage, self._replayed)
        return self._replayed

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [*(replace(one, question="") for one in self._replayed), stage.earlier[-1].folder / GENERATOR_FILE]

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        learnt = self._iq.state_dict()
        self._build(stage, stage.order[: stage.number])
        for name, weight in self._iq.state_dict().items():  # the new words' rows come last
            weight[tuple(map(slice, learnt[name].shape))] = learnt[name]
        examples = self._examples([*stage.samples, *self._replayed], stage)
        updates = stage.settings.vqg.epochs * ceil(len(examples) / _BATCH) if len(examples) > 1 else 0  # a batch norm
        plan, iq = Plan(updates, _BATCH, seed_of(stage.seed, stage.number, "iq"), mixed_precision=False), self._iq
        optimizer, path = torch.optim.Adam(iq.parameters(), _RATE, fused=True), stage.folder / GENERATOR_FILE
        fit(iq, optimizer, range(len(examples)), lambda rows, _: examples.batch(rows), iq, plan, path)

    def _build(self, stage: Stage, tasks: Sequence[str]) -> None:
        """Make an untrained generator that knows these tasks' words."""
        parts = [stage.training[task] for task in tasks]
        if stage.settings.training.lookahead:
            parts = [[sample for samples in stage.training.values() for sample in samples]]
        self._vocabularies = _vocabularies_of(parts, stage.order)
        torch.manual_seed(seed_of(stage.seed, stage.number, "iq"))
        settings = NetworkSettings("both", stage.settings.vqg.width)
        self._iq = Iq(settings, self._vocabularies, stage.features.width).to(device())

    def _questions_for(self, samples: Sequence[Sample], stage: Stage) -> list[str]:
        """The question that the generator writes for each sample's image, answer and task."""
        examples = self._examples(samples, stage)

        def decode(rows: Sequence[int]) -> list[list[int]]:
            return beam_search(self._iq, examples.batch(rows), 1, _LENGTH).tolist()

        found = ShrinkingBatches(_DECODED_AT_ONCE, "writing questions").map(decode, range(len(examples)))
        return [self._vocabularies.question_words.text(ids) for batch in found for ids in batch]

    def _examples(self, samples: Sequence[Sample], stage: Stage) -> Examples:
        def mean_regions(some: Sequence[Sample]) -> Tensor:
            regions = [stage.features.regions(one.photo)[0] for one in some]
            return torch.from_numpy(np.stack([[rows.sum(0, np.float32) / max(1, len(rows))] for rows in regions]))

        return Examples(samples, self._vocabularies, mean_regions, _LENGTH)


def _vocabularies_of(parts: Sequence[Sequence[Sample]], tasks: Sequence[str]) -> Vocabularies:
    """The words of the samples, part by part, so that a further part changes no word's id."""
    each = [Vocabularies.of([one.question for one in part], [one.answer for one in part], tasks) for part in parts]
    question_words = dict.fromkeys(word for one in each for word in one.question_words.words)
    answer_words = dict.fromkeys(word for one in each for word in one.answer_words.words)
    return Vocabularies(Vocabulary(list(question_words)), Vocabulary(list(answer_words)), each[0].answers, list(tasks))
