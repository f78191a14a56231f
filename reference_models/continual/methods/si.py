"""Synaptic Intelligence (Zenke and others, 2017): a penalty on moving the weights that have lowered earlier losses."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.update import Update
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import AboveZero, NonNegative, Section

_IMPORTANCE = "importance.safetensors"


class Si(Method):
    class Settings(Section, frozen=True):
        strength: NonNegative = 100.0  # of the penalty, the paper's c. It was chosen on VQACL's validation rows.
        damping: AboveZero = 0.1  # the paper's xi, which bounds the importance of a weight that has hardly moved

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        """Keep the current weights as the penalty's anchor, load their importance, and begin the path integral."""
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._anchor = {name: weight.detach().float().clone() for name, weight in weights.items()}
        self._importance = _fitted(stage.earlier[-1].load_tensors(_IMPORTANCE), model) if stage.earlier else {}
        stage.state["path_integral"] = {name: torch.zeros_like(anchor) for name, anchor in self._anchor.items()}
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [*self._anchor.values(), *self._importance.values()]

    def before_update(self, update: Update, model: VqaModel) -> None:
        """Note the task's gradient, and then add the gradient of the penalty, strength * importance * move ** 2.

        In `extra_loss`, the penalty would become part of the gradient that the path integral takes.
        """
        strength = update.stage.settings.method.strength
        for name, weight in update.weights.items():
            gradient = cast(Tensor, weight.grad)
            update.scratch[name] = gradient.clone(), weight.clone()
            if name in self._importance:
                gradient.addcmul_(self._importance[name], weight - self._anchor[name], value=2 * strength)

    def after_update(self, update: Update, model: VqaModel) -> None:
        """Credit each weight with its share of the fall in the task's loss, gradient * (old weight - weight)."""
        for name, weight in update.weights.items():
            task_gradient, old_weight = update.scratch[name]
            update.stage.state["path_integral"][name].addcmul_(task_gradient, old_weight.sub_(weight))

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        """Add this task's importance to the earlier tasks'. A sum below 0 would reward moving, so it counts as 0."""
        importance = dict(self._importance)
        for name, path_integral in stage.state["path_integral"].items():
            move = model.get_parameter(name).detach() - self._anchor[name]
            task_importance = path_integral / (move.square() + stage.settings.method.damping)
            importance[name] = (task_importance + importance.get(name, 0)).clamp(min=0)
        stage.save_tensors(_IMPORTANCE, importance)


def _fitted(stored: dict[str, Tensor], model: VqaModel) -> dict[str, Tensor]:
    """Return the stored importance for today's model, which may have been wrapped, or have gained rows with none."""
    weights = dict(model.named_parameters())
    prefixes = [f"{name}." if name else "" for name, _ in model.named_modules()]
    wrapper = max(prefixes, key=lambda prefix: sum(prefix + name in weights for name in stored))
    fitted = {}
    for name, importance in stored.items():
        if wrapper + name in weights:
            fitted[wrapper + name] = importance.new_zeros(weights[wrapper + name].shape)
            old_part = tuple(slice(size) for size in importance.shape)
            fitted[wrapper + name][old_part] = importance
    return fitted
