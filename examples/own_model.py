"""A model of your own: a bag of words and a thumbnail, through one hidden layer.

Usage: cvb train der++ --model examples/own_model.py:Thumbnail --manifest MANIFEST --out OUT --set model.hidden_size=64
"""

import random
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn

import benchmark_builder as cvb
import reference_models


class Thumbnail(reference_models.VqaModel):
    @dataclass
    class Settings:  # the section `model`, for --set, sweeps and run.json
        hidden_size: int = 128
        image_size: int = 8
        words: int = 256  # the most that all tasks may have
        answers: int = 512

    default_settings: ClassVar = {"training.lr": 5e-3}

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.settings = settings
        self.word_ids, self.answer_ids = {}, {}
        self.add_words(context.samples)  # the first task's
        self.size = (settings.image_size, settings.image_size)
        self.question = nn.Linear(settings.words, settings.hidden_size)
        self.image = nn.Linear(3 * settings.image_size**2, settings.hidden_size)
        self.classifier = nn.Linear(settings.hidden_size, settings.answers)

    def extend_vocabulary(self, stage):
        self.add_words(stage.samples)  # a later task's

    def add_words(self, samples):
        """Give an id to each new word and each new answer of the samples."""
        for sample in samples:
            for word in cvb.tokenise(sample.question):
                self.word_ids.setdefault(word, len(self.word_ids))
            for answer in sample.answers:
                self.answer_ids.setdefault(answer, len(self.answer_ids))
        if len(self.word_ids) > self.settings.words or len(self.answer_ids) > self.settings.answers:
            needed = f"model.words={len(self.word_ids)} and model.answers={len(self.answer_ids)}"
            raise cvb.CvbError(f"The tasks so far need at least {needed}.")

    def collate(self, samples, rng):
        """Return the samples as a batch: their bags of words, their thumbnails' pixels, and their answers' ids."""
        words = torch.zeros(len(samples), self.settings.words)
        for row, sample in zip(words, samples, strict=True):
            row[[self.word_ids[word] for word in cvb.tokenise(sample.question) if word in self.word_ids]] = 1
        pixels = np.stack([sample.image().resize(self.size) for sample in samples]) / 255 - 0.5
        labels = [self.answer_ids.get(rng.choice(sample.answers or [""]), 0) for sample in samples]
        return words, torch.from_numpy(pixels).float().flatten(1), torch.tensor(labels)

    def loss(self, batch):
        return nn.functional.cross_entropy(self.scores(batch)[:, 0], batch[2])

    def generate(self, samples):
        """Return the known answer with the highest score for each sample."""
        batch = [part.to(self.image.weight.device) for part in self.collate(samples, random.Random(0))]
        answers = list(self.answer_ids)
        return [answers[at] for at in self.scores(batch)[:, 0, : len(answers)].argmax(-1).tolist()]

    # The rest is optional. MAS, LwF, DER++ and question replay need the scores, and Real-kmeans the embeddings.

    def scores(self, batch):
        """Return the logits of the answers, as (samples, 1, answers)."""
        return self.classifier(self.sample_embeddings(batch))[:, None]

    def sample_embeddings(self, batch):
        """Return the hidden layer, as (samples, hidden_size)."""
        words, pixels, _ = batch
        return (self.question(words) + self.image(pixels)).relu()
