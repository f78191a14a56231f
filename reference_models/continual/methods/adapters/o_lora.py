"""O-LoRA (Wang and others, 2023): one LoRA adapter per task, each kept orthogonal to the frozen ones before it."""

from typing import Any, cast

import torch
from torch import Tensor

from reference_models.devices.runtime import in_float32
from reference_models.interfaces.abilities import HasAdapters
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import NonNegative, Section


class OLora(Method):
    needs = (HasAdapters,)

    class Settings(Section, frozen=True):
        strength: NonNegative = 0.5  # of the penalty

    def extend_model(self, stage: Stage, model: VqaModel) -> VqaModel:
        self._strength = stage.settings.method.strength
        if stage.number > 1:
            cast(HasAdapters, model).add_adapter()
        return model

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [weight for weight in model.frozen_to_keep() if not weight.requires_grad]  # the earlier adapters

    def extra_loss(self, model: HasAdapters, batch: Any) -> Tensor | float:
        """Return the penalty on the squared dot products between the new adapter's input directions and the old."""
        overlaps: list[Tensor] = []
        for *old_matrices, new_matrix in model.adapter_inputs():
            if old_matrices:
                products = in_float32(torch.mm, torch.cat(old_matrices), new_matrix.T)
                overlaps.append(products.square().sum())
        if not overlaps:
            return 0.0
        return self._strength * torch.stack(overlaps).sum()
