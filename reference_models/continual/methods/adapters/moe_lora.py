"""MoELoRA, from CoIN (Chen and others, 2024): the rank is split among experts, which a gate mixes for each token.

The experts and the gates all train on every task, so the method keeps nothing of earlier tasks.
"""

from typing import TYPE_CHECKING, cast

from torch import Tensor, nn

from benchmark_builder import CvbError, Manifest
from reference_models.interfaces.abilities import HasPeftLayers
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import Positive, Section
from reference_models.settings.types import Settings as RunSettings

if TYPE_CHECKING:
    from peft.tuners.lora import LoraLayer


class _Gate(nn.Module):
    """A gate mixes the experts of one adapted layer. An expert is a run of A's rows, with those columns of B.

    So the sum of the experts' weighted outputs is B times A's output, with each expert's part of that output weighted.
    """

    def __init__(self, layer: "LoraLayer", experts: int) -> None:
        super().__init__()
        [matrix_a] = layer.lora_A.values()
        _require_equal_experts(matrix_a.out_features, experts)
        self.linear = nn.Linear(matrix_a.in_features, experts, bias=False)
        self._expert_rank = matrix_a.out_features // experts
        self._shares: list[Tensor] = []  # between the start of the layer and the end of its A
        cast(nn.Module, layer).register_forward_pre_hook(self._choose_shares)
        matrix_a.register_forward_hook(self._weigh_experts)

    def _choose_shares(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """The gate reads the layer's input before dropout, which A reads after dropout."""
        logits = self.linear(inputs[0].to(self.linear.weight.dtype))
        self._shares = [logits.softmax(-1)]

    def _weigh_experts(self, matrix_a: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        shares = self._shares.pop().to(output.dtype)  # (..., experts)
        by_expert = output.unflatten(-1, (-1, self._expert_rank))
        return (by_expert * shares[..., None]).flatten(-2)


class MoeLora(Method):
    needs = (HasPeftLayers,)

    class Settings(Section, frozen=True):
        experts: Positive = 4  # which must divide the rank

    def check(self, manifest: Manifest, settings: RunSettings) -> None:
        rank = getattr(getattr(settings, "model", None), "lora_rank", None)
        if rank is not None:
            _require_equal_experts(rank, settings.method.experts)

    def extend_model(self, stage: Stage, model: VqaModel) -> VqaModel:
        if stage.number == 1:
            for layer in cast(HasPeftLayers, model).lora_layers():
                cast(nn.Module, layer).add_module("lora_gate", _Gate(layer, stage.settings.method.experts))
        return model

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return []


def _require_equal_experts(rank: int, experts: int) -> None:
    if rank % experts:
        raise CvbError(f"{experts} experts cannot share a rank of {rank}. Set method.experts to a divisor of the rank.")
