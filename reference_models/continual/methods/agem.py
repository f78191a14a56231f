"""A-GEM (Chaudhry and others, 2019): a gradient that conflicts with the memory's is projected, so that it does not."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from reference_models.continual.memory import remembered
from reference_models.data.samples import Sample
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.update import Update
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import Count, Section


class Agem(Method):
    class Settings(Section, frozen=True):
        reference_samples: Count = 0  # drawn from the memory for each update; 0 for `training.batch_size`

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        self._memory = remembered(stage, stage.settings.memory.share, stage.settings.memory.samples)
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return self._memory

    def before_update(self, update: Update, model: VqaModel) -> None:
        """Where the gradient g and the memory's gradient r have g·r < 0, replace g by g - (g·r / r·r) r."""
        if not self._memory:
            return
        settings = update.stage.settings
        size = min(settings.method.reference_samples or settings.training.batch_size, len(self._memory))
        references = update.gradients(update.random("reference").sample(self._memory, size))
        gradients: dict[str, Any] = {name: weight.grad for name, weight in update.weights.items()}

        reference = _as_vector(references.values())
        product = (_as_vector(gradients.values()) * reference).sum()
        # An `if` on the product would make the processor wait for the GPU.
        factor = torch.where(product < 0, product / reference.square().sum(), 0)
        for name, gradient in gradients.items():
            gradient.addcmul_(references[name], factor, value=-1)


def _as_vector(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors]).float()
