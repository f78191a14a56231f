"""A user's continual method, which replays the samples that the model found hardest."""

import json
from dataclasses import dataclass
from typing import ClassVar

import torch

import reference_models

FILE_NAME = "hardest.json"


class HardestReplay(reference_models.Method):
    @dataclass
    class Settings:
        repeats: int = 1

    default_settings: ClassVar = {"training.lr": 0.05, "memory.share": 0.5}

    def after_task(self, stage, model):
        with torch.no_grad():
            losses = torch.stack([model.loss(batch) for batch in stage.batches(stage.samples, size=1)])
        (stage.folder / FILE_NAME).write_text(json.dumps(losses.argsort(descending=True).tolist()))

    def before_task(self, stage, model):
        samples = []
        for earlier in stage.earlier:
            hardest = json.loads((earlier.folder / FILE_NAME).read_text())
            count = stage.quota(stage.settings.memory.share, earlier)
            samples += [earlier.samples[index] for index in hardest[:count]]
        return samples * stage.settings.method.repeats
