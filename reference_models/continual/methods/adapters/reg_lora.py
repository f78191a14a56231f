"""RegLoRA, from SEFE (Chen and others, 2025): a new adapter must leave alone what earlier adapters changed most.

After each task the adapter is frozen, and stays on. The largest entries of its update BA mark the positions to protect.
"""

from math import ceil
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.devices.runtime import in_float32
from reference_models.interfaces.abilities import HasPeftLayers
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import Fraction, NonNegative, Section

if TYPE_CHECKING:
    from peft.tuners.lora import LoraLayer


class RegLora(Method):
    needs = (HasPeftLayers,)

    class Settings(Section, frozen=True):
        share: Fraction = 0.02  # of a matrix's positions, which each task protects
        strength: NonNegative = 2500.0  # of the penalty

    def extend_model(self, stage: Stage, model: VqaModel) -> VqaModel:
        if stage.number > 1:
            cast(HasPeftLayers, model).add_adapter()
        return model

    def before_task(self, stage: Stage, model: HasPeftLayers) -> list[Sample]:
        """Find the protected positions. They follow from the frozen adapters, so no file needs to hold them."""
        settings = stage.settings.method
        self._strength = settings.strength
        self._protected: list[tuple[LoraLayer, Tensor]] = []
        if stage.earlier and settings.share:
            self._protected = [(layer, _protected_positions(layer, settings.share)) for layer in model.lora_layers()]
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [weight for weight in model.frozen_to_keep() if not weight.requires_grad]  # the earlier adapters

    def extra_loss(self, model: HasPeftLayers, batch: Any) -> Tensor | float:
        """Return the penalty on the new update's mean size at the protected positions, averaged over the matrices."""
        if not self._protected:
            return 0.0
        sizes: list[Tensor] = []
        for layer, positions in self._protected:
            *_, new_adapter = layer.lora_A
            sizes.append(_update(layer, new_adapter).index_select(0, positions).abs().mean())
        return self._strength * torch.stack(sizes).mean()


@torch.no_grad()
def _protected_positions(layer: "LoraLayer", share: float) -> Tensor:
    """Return each position that is among the largest `share` of a frozen adapter's update, once."""
    *frozen_adapters, _ = layer.lora_A
    positions: list[Tensor] = []
    for adapter in frozen_adapters:
        sizes = _update(layer, adapter).abs()
        positions.append(sizes.topk(ceil(share * len(sizes)), sorted=False).indices)
    return torch.cat(positions).unique().int()


def _update(layer: "LoraLayer", adapter: str) -> Tensor:
    """Return an adapter's product BA, flattened, and without LoRA's factor."""
    return in_float32(torch.mm, layer.lora_B[adapter].weight, layer.lora_A[adapter].weight).flatten()
