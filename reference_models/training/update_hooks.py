"""Calls a method's hooks around each update, for the training loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reference_models.devices.runtime import seed_of
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.update import Update


def has_update_hooks(method: Method) -> bool:
    """Return whether the method overrides `before_update` or `after_update`."""
    cls = type(method)
    return cls.before_update is not Method.before_update or cls.after_update is not Method.after_update


def gradient_or_zeros(parameter: Tensor) -> Tensor:
    """Return a parameter's gradient. If this process's samples did not reach the parameter, give it zeros first."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class UpdateHooks:
    """This class calls a method's hooks in one stage. They run without autograd, and alike in every process."""

    def __init__(self, method: Method, stage: Stage, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._method = method
        self._stage = stage
        self._model = model
        trained = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        named = model.named_parameters()
        self._weights = {name: weight for name, weight in named if weight in trained and weight.requires_grad}

    @torch.no_grad()
    def before(
        self, number: int, total: int, gradients_of: Callable[[Sequence[Tensor], Sequence[Any]], list[Tensor]]
    ) -> Update:
        """Call `before_update`, and return the update for `after`. `number` counts from 1 to `total`.

        `gradients_of(weights, samples)` returns the gradients of the model's loss on other samples.
        """
        weights = list(self._weights.values())
        update = Update(self._stage, number, total, self._weights, lambda samples: gradients_of(weights, samples))
        # Training has seeded each process differently. A hook's draws must agree, or the weights would drift apart.
        torch.manual_seed(seed_of(self._stage.seed, self._stage.number, number, "hooks"))
        if type(self._method).before_update is Method.before_update:
            return update
        for weight in weights:
            gradient_or_zeros(weight)
        type(self._method).before_update(self._method, update, self._model)
        for weight in weights:
            # The fused optimizer takes a gradient to have its weight's layout in memory.
            if weight.grad is not None and weight.grad.stride() != weight.stride():
                weight.grad = torch.empty_like(weight).copy_(weight.grad)
        return update

    @torch.no_grad()
    def after(self, update: Update) -> None:
        """Call `after_update`."""
        type(self._method).after_update(self._method, update, self._model)
        update.scratch.clear()  # or it would take memory during the next update
