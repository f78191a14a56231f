"""Memory Aware Synapses: EWC's penalty, with a weight's importance taken from the output and not from the loss."""

from torch import Tensor

from reference_models.continual.dataset import Batch
from reference_models.continual.methods.ewc import Ewc
from reference_models.continual.univqa import UniVQA


class Mas(Ewc):
    def objective(self, model: UniVQA, batch: Batch, as_authors: bool) -> Tensor:
        """The squared length of the output, which is each word's own probability. The authors take a softmax."""
        if as_authors:
            return model(batch).softmax(-1).square().mean()
        return model(batch).sigmoid().square().sum(-1).mean()

    def importance(self, gradient: Tensor) -> Tensor:
        return gradient.abs()
