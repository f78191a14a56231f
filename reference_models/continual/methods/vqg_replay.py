"""VQG replay: keeps a few images with their answers and tasks, and has a generator write their questions again.

The paper gives no more. This version uses IQ, with the task as the category, and Real-rnd's memory.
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
from reference_models.training.loop import fit
from reference_models.training.plan import Plan

_BATCH = 128
_RATE = 1e-3
_LENGTH = 20
_DECODED_AT_ONCE = 1024


class VqgReplay(Method):
    needs = ("reads_regions",)
    takes_options = False
    setting_sections: ClassVar = {"vqg": VqgSettings}

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        earlier_tasks = [earlier.task for earlier in stage.earlier]
        self._build(stage, earlier_tasks or [stage.task])
        self._replayed: list[Sample] = []
        if stage.earlier:
            load_weights(self._iq, load_tensors(stage.earlier[-1].folder / GENERATOR_FILE)[0])
        kept = remembered(stage, stage.settings.memory.share, stage.settings.memory.samples)
        if kept:
            questions = self._questions_for(kept, stage)
            for sample, question in zip(kept, questions, strict=True):
                self._replayed.append(replace(sample, question=question))
        save_replayed(stage, self._replayed)
        return self._replayed

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        without_questions = [replace(sample, question="") for sample in self._replayed]
        return [*without_questions, stage.earlier[-1].folder / GENERATOR_FILE]

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        """Give the generator this task's words, and train it on this task's samples and the replayed ones."""
        old_weights = self._iq.state_dict()
        self._build(stage, stage.order[: stage.number])
        iq = self._iq
        for name, weight in iq.state_dict().items():
            old_part = tuple(slice(size) for size in old_weights[name].shape)  # the new words' rows come last
            weight[old_part] = old_weights[name]
        examples = self._examples([*stage.samples, *self._replayed], stage)
        updates = 0
        if len(examples) > 1:  # a batch norm cannot train on one sample
            updates = stage.settings.vqg.epochs * ceil(len(examples) / _BATCH)
        plan = Plan(updates, _BATCH, seed_of(stage.seed, stage.number, "iq"), mixed_precision=False)
        optimizer = torch.optim.Adam(iq.parameters(), _RATE, fused=True)
        path = stage.folder / GENERATOR_FILE
        fit(iq, optimizer, range(len(examples)), lambda rows, _: examples.batch(rows), iq, plan, path)

    def _build(self, stage: Stage, tasks: Sequence[str]) -> None:
        """Make an untrained generator that knows these tasks' words."""
        parts = [stage.training[task] for task in tasks]
        if stage.settings.training.lookahead:
            parts = [[sample for samples in stage.training.values() for sample in samples]]
        self._vocabularies = _vocabularies_of(parts, stage.order)
        torch.manual_seed(seed_of(stage.seed, stage.number, "iq"))
        settings = NetworkSettings("both", stage.settings.vqg.hidden_size)
        self._iq = Iq(settings, self._vocabularies, stage.features.width).to(device())

    def _questions_for(self, samples: Sequence[Sample], stage: Stage) -> list[str]:
        """Return the question that the generator writes for each sample's image, answer and task."""
        examples = self._examples(samples, stage)

        def decode(rows: Sequence[int]) -> list[list[int]]:
            return beam_search(self._iq, examples.batch(rows), 1, _LENGTH).tolist()

        decoded = ShrinkingBatches(_DECODED_AT_ONCE, "writing questions").map(decode, range(len(examples)))
        return [self._vocabularies.question_words.text(ids) for batch in decoded for ids in batch]

    def _examples(self, samples: Sequence[Sample], stage: Stage) -> Examples:
        def mean_regions(batch: Sequence[Sample]) -> Tensor:
            """Return the mean of each image's regions, as (samples, 1, width)."""
            means: list[np.ndarray] = []
            for sample in batch:
                regions, _ = stage.features.regions(sample.feature_row)
                means.append(regions.sum(0, np.float32) / max(1, len(regions)))
            return torch.from_numpy(np.stack([[mean] for mean in means]))

        return Examples(samples, self._vocabularies, mean_regions, _LENGTH)


def _vocabularies_of(parts: Sequence[Sequence[Sample]], tasks: Sequence[str]) -> Vocabularies:
    """Return the vocabularies of the samples. Words come part by part, so that a further part changes no word's id."""
    by_part: list[Vocabularies] = []
    for samples in parts:
        questions = [sample.question for sample in samples]
        answers = [sample.answer for sample in samples]
        by_part.append(Vocabularies.of(questions, answers, tasks))
    question_words = dict.fromkeys(word for part in by_part for word in part.question_words.words)
    answer_words = dict.fromkeys(word for part in by_part for word in part.answer_words.words)
    return Vocabularies(
        Vocabulary(list(question_words)), Vocabulary(list(answer_words)), by_part[0].answers, list(tasks)
    )
