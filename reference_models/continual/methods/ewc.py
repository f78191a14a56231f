"""Elastic Weight Consolidation: holds each weight near its last value, as firmly as the loss depended on it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reference_models.checkpoints import load_tensors, save_tensors
from reference_models.continual.dataset import Batch
from reference_models.continual.method import Method, Stage
from reference_models.continual.samples import Sample
from reference_models.continual.univqa import UniVQA
from reference_models.runtime import device

_IMPORTANCE = "importance.safetensors"


class Ewc(Method):
    def objective(self, model: UniVQA, batch: Batch) -> Tensor:
        return model.loss(batch)

    def importance(self, gradient: Tensor) -> Tensor:
        return gradient.square()

    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        summed = load_tensors(stage.earlier[-1].folder / _IMPORTANCE)[0] if stage.earlier else {}
        self._strength = stage.settings.penalty.strength
        self._importance = {name: summed[name].to(device()) for name in sorted(summed)}
        self._anchor = {name: model.get_parameter(name).detach().clone() for name in summed}
        return []

    def extra_loss(self, model: UniVQA, batch: Batch) -> Tensor | float:
        weights = dict(model.named_parameters())
        moves = (
            (firm * (weights[name] - self._anchor[name]).square()).sum() for name, firm in self._importance.items()
        )
        return self._strength * sum(moves)

    def after_task(self, stage: Stage, model: UniVQA) -> None:
        """As in the authors' code, gradients are a batch's, and their sum is divided by the number of samples."""
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        summed = {name: self._importance.get(name, torch.zeros_like(weight)) for name, weight in weights.items()}
        for batch in stage.batches(stage.samples, stage.settings.training.batch_size):
            gradients = torch.autograd.grad(
                self.objective(model, batch), list(weights.values()), materialize_grads=True
            )
            for total, gradient in zip(summed.values(), gradients, strict=True):
                total += self.importance(gradient) / len(stage.samples)
        save_tensors(stage.folder / _IMPORTANCE, summed)
