"""Ridge regression on fixed random features of question and image, as in RanPAC (McDonnell and others, 2023).

It keeps two sums and no sample. They add up over the tasks, so the result equals joint training on the same features.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder import progress
from reference_models.data.samples import Sample
from reference_models.devices.runtime import device, mixed_precision, seed_of, to_device
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import AboveZero, Positive, Section
from reference_models.storage.checkpoints import load_tensors, save_tensors

_SUMS = "sums.safetensors"
_BATCH = 2048


class _Regression(VqaModel):
    """A linear classifier on random features of another model's frozen ones. That model's own head goes unused."""

    def __init__(self, base: VqaModel, features: int, seed: int) -> None:
        nn.Module.__init__(self)
        self.base, self.weight = base.requires_grad_(False), nn.Buffer(torch.zeros(features, len(base.answers)))
        question, image, _ = base.frozen_features(to_device(self.collate([Sample("", "")], random.Random(0))))
        normal = np.random.RandomState(seed).standard_normal  # the same in every NumPy, so no checkpoint need hold them
        self.of_question, self.of_image = (
            nn.Buffer(torch.from_numpy(normal(shape)).float(), persistent=False)
            for shape in ((question.shape[1], features), (image.shape[1], features * 3 // 5))
        )

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Any:
        return self.base.collate(samples, rng)

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        with mixed_precision(False):
            features, _ = self.features_and_targets(to_device(self.collate(samples, random.Random(0))))
            named = [at for at, answer in enumerate(self.base.answers) if answer != ""] or [0]
            best = (features @ self.weight)[:, named].argmax(-1)
            return [self.base.answers[named[at]] for at in best.tolist()]

    def features_and_targets(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Two fifths of the features project the question. The rest are products of that and the image's projection.

        RanPAC's ReLU of one projection could hardly let the question choose what to read from the image.
        """
        question, image, targets = self.base.frozen_features(batch)
        features, products = question @ self.of_question, self.of_image.shape[1]
        features[:, :products] *= image @ self.of_image
        return features / features.shape[1] ** 0.5, targets


class Ridge(Method):
    needs = ("frozen_features",)

    class Settings(Section, frozen=True):
        features: Positive = 6000
        penalty: AboveZero = 1.5  # on the squared weights. It is fixed, because a tuned one would depend on the order.

    def extend_model(self, stage: Stage, model: VqaModel) -> VqaModel:
        if isinstance(model, _Regression):
            return model
        return _Regression(model, stage.settings.method.features, seed_of(stage.seed, "ridge"))

    def before_task(self, stage: Stage, model: _Regression) -> Sequence[Sample]:
        """Solves for the weights. The model has nothing left for the trainer to learn."""
        gram, correlation = _sums(stage, model)
        if stage.number < len(stage.order):
            save_tensors(stage.folder / _SUMS, {"gram": gram, "correlation": correlation})
        for earlier in stage.earlier[:-1]:  # they are large
            (earlier.folder / _SUMS).unlink(missing_ok=True)
        gram.diagonal().add_(stage.settings.method.penalty)
        model.weight.copy_(torch.cholesky_solve(correlation, torch.linalg.cholesky(gram)))
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return filter(Path.exists, [stage.earlier[-1].folder / _SUMS])


def _sums(stage: Stage, model: _Regression) -> tuple[Tensor, Tensor]:
    """XᵀX and XᵀY in float64, over the features X and targets Y of the tasks up to this one."""
    if stage.earlier and (path := stage.earlier[-1].folder / _SUMS).exists():
        stored = load_tensors(path)[0]
        gram, correlation = stored["gram"].to(device()), stored["correlation"].to(device())
    elif stage.earlier:
        gram, correlation = _sums(stage.earlier[-1], model)
    else:
        gram, correlation = (
            torch.zeros(len(model.weight), size, device=device()).double() for size in model.weight.shape
        )

    def in_float64(batch: Any) -> list[Tensor]:
        return [part.double() for part in model.features_and_targets(batch)]

    for features, targets in progress("Summing", " batches", stage.map_batches(in_float64, stage.samples, _BATCH)):
        gram.addmm_(features.T, features)
        correlation.addmm_(features.T, targets)
    return gram, correlation
