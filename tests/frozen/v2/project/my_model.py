"""A user's model: a bag of words and a thumbnail, through one hidden layer."""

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
    class Settings:
        hidden_size: int = 16
        image_size: int = 2

    default_settings: ClassVar = {"training.lr": 0.05}

    def __init__(self, settings, context):
        super().__init__(settings, context)
        words = sorted({word for sample in context.samples for word in cvb.tokenise(sample.question)})
        self.word_ids = {word: index for index, word in enumerate(words)}
        self.answers = sorted({answer for sample in context.samples for answer in sample.answers})
        self.answer_ids = {answer: index for index, answer in enumerate(self.answers)}
        self.size = (settings.image_size, settings.image_size)
        self.question = nn.Linear(len(words), settings.hidden_size)
        self.image = nn.Linear(3 * settings.image_size**2, settings.hidden_size)
        self.classifier = nn.Linear(settings.hidden_size, len(self.answers))

    def collate(self, samples, rng):
        words = torch.zeros(len(samples), len(self.word_ids))
        for row, sample in zip(words, samples, strict=True):
            row[[self.word_ids[word] for word in cvb.tokenise(sample.question) if word in self.word_ids]] = 1
        pixels = np.stack([sample.image().resize(self.size) for sample in samples]) / 255 - 0.5
        labels = [self.answer_ids.get(rng.choice(sample.answers or [""]), 0) for sample in samples]
        return words, torch.from_numpy(pixels).float().flatten(1), torch.tensor(labels)

    def loss(self, batch):
        return nn.functional.cross_entropy(self.scores(batch)[:, 0], batch[2])

    def generate(self, samples):
        batch = [part.to(self.image.weight.device) for part in self.collate(samples, random.Random(0))]
        return [self.answers[index] for index in self.scores(batch)[:, 0].argmax(-1).tolist()]

    def scores(self, batch):
        words, pixels, _ = batch
        return self.classifier((self.question(words) + self.image(pixels)).relu())[:, None]
