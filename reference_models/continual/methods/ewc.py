"""Elastic Weight Consolidation: a penalty on moving each weight, in proportion to its importance for the loss."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from benchmark_builder import progress
from reference_models.continual.recomputing import checkpointing_as_in_training
from reference_models.continual.schedule import micro_batch_size
from reference_models.data.samples import Sample
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import attention_backends, device
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.continual import Penalty
from reference_models.storage.checkpoints import load_tensors, save_tensors

_IMPORTANCE = "importance.safetensors"


class Ewc(Method):
    _sections: ClassVar = {"penalty": Penalty}

    def objective(self, model: VqaModel, batch: Any, as_authors: bool) -> Tensor:
        """The scalar whose gradient gives the weights' importance."""
        return model.loss(batch)

    def importance(self, gradient: Tensor) -> Tensor:
        return gradient.square()

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        """All weights are handled as one vector, so that the penalty takes a few operations and not hundreds."""
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._anchor = _as_vector(self._weights.values()).detach()
        self._importance = torch.zeros_like(self._anchor)
        self._strength = stage.settings.penalty.strength if stage.earlier else 0.0
        if stage.earlier:
            stored = load_tensors(stage.earlier[-1].folder / _IMPORTANCE)[0]
            parts = (_grown(stored.get(name), weight) for name, weight in self._weights.items())
            self._importance = _as_vector(parts).to(device())
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [self._anchor, self._importance]

    def extra_loss(self, model: VqaModel, batch: Any) -> Tensor | float:
        if not self._strength:
            return 0.0
        moves = _as_vector(self._weights.values()) - self._anchor
        return self._strength * (self._importance * moves.square()).sum()

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        """Add the mean over samples of each one's importance to that of the earlier tasks.

        The authors' code takes the gradient of a whole batch, in which those of the samples mostly cancel, and still
        divides by the number of samples.
        """
        settings, samples, weights = stage.settings.penalty, stage.samples, list(self._weights.values())
        if 0 < settings.samples < len(samples):
            samples = stage.random("importance").sample(samples, settings.samples)
        as_authors, total = settings.importance == "authors", self._importance.clone()
        size = stage.settings.training.batch_size if as_authors else 1
        micro_batches = ShrinkingBatches(micro_batch_size(stage), "measuring importance")
        collate = partial(stage.batch, rng=stage.random("batches"))
        with attention_backends(), checkpointing_as_in_training(model):
            for start in progress("Importance", " batches", range(0, len(samples), size)):
                batch = samples[start : start + size]
                total += self.importance(self._gradient(model, batch, collate, micro_batches, as_authors)) / len(
                    samples
                )
        parts = zip(self._weights.items(), total.split([weight.numel() for weight in weights]), strict=True)
        save_tensors(stage.folder / _IMPORTANCE, {name: part.view_as(one).clone() for (name, one), part in parts})

    def _gradient(
        self,
        model: VqaModel,
        samples: Sequence[Sample],
        collate: Callable[[Sequence[Sample]], Any],
        micro_batches: ShrinkingBatches,
        as_authors: bool,
    ) -> Tensor:
        """The gradient of the objective on these samples as one batch, in one vector. It is computed in parts."""

        def of_part(part: Sequence[Sample]) -> tuple[Tensor, Tensor | int, int]:
            batch = collate(part)
            terms, outputs = (1, 1) if len(part) == len(samples) else self._mean_over(model, batch, len(part))
            objective = self.objective(model, batch, as_authors) * terms * outputs
            gradients = torch.autograd.grad(objective, list(self._weights.values()), materialize_grads=True)
            return _as_vector(gradients), terms, outputs

        parts = micro_batches.map(of_part, samples)
        total, all_terms, most_outputs = next(parts)
        for gradient, terms, outputs in parts:
            total += gradient
            del gradient  # or it would take memory during the next part
            all_terms = all_terms + terms
            most_outputs = max(most_outputs, outputs)
        return total.div_(max(1, int(all_terms)) * most_outputs)

    def _mean_over(self, model: VqaModel, batch: Any, samples: int) -> tuple[Tensor | int, int]:
        """What the authors' objective is a mean over: a number of terms, and the padded number of outputs of each."""
        return model._loss_terms(batch, samples), 1


def _as_vector(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _grown(importance: Tensor | None, weight: Tensor) -> Tensor:
    """A weight's stored importance, with zeros for what has been added to the model since."""
    grown = torch.zeros(weight.shape, dtype=weight.dtype)
    if importance is not None:
        grown[tuple(map(slice, importance.shape))] = importance
    return grown
