"""Memory Aware Synapses: EWC's penalty, with a weight's importance taken from the output and not from the loss."""

from typing import Any

import torch
from torch import Tensor

from reference_models.continual.distillation import MASKED
from reference_models.continual.methods.ewc import Ewc
from reference_models.interfaces.vqa_model import VqaModel


class Mas(Ewc):
    needs = ("scores",)

    def objective(self, model: VqaModel, batch: Any, as_authors: bool) -> Tensor:
        """The squared length of the model's probabilities, as a mean over the real positions.

        The authors take a softmax whatever the model, and the mean over the outputs too.
        """
        scores = model.scores(batch)
        real, scores = scores.isfinite().any(-1), scores.clamp(min=MASKED)
        lengths = scores.softmax(-1).square().mean(-1) if as_authors else model.probabilities(scores).square().sum(-1)
        return (lengths * real).sum() / real.sum().clamp(min=1)

    def importance(self, gradient: Tensor) -> Tensor:
        return gradient.abs()

    @torch.no_grad()
    def _mean_over(self, model: VqaModel, batch: Any, samples: int) -> tuple[Tensor, int]:
        scores = model.scores(batch)
        return scores.isfinite().any(-1).sum(), scores.shape[-1]
