"""One update of the weights, as a method's hooks `before_update` and `after_update` see it."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from benchmark_builder import CvbError
from reference_models.data.samples import Sample

if TYPE_CHECKING:
    from reference_models.interfaces.method import Stage


@dataclass(frozen=True)
class Update:
    """An update is one step of the optimizer. Both hooks of an update get the same object."""

    stage: "Stage"
    number: int  # from 1 in each stage
    total: int  # the stage's number of updates
    weights: Mapping[str, Tensor] = field(repr=False)  # the parameters that the optimizer trains, by name
    _gradients_of: Callable[[Sequence[Sample]], list[Tensor]] = field(repr=False)  # in the order of `weights`
    scratch: dict[str, Any] = field(default_factory=dict, repr=False)  # what `before_update` leaves for `after_update`

    def random(self, purpose: str) -> random.Random:
        """Return a random generator that depends only on the run's seed, the stage, the update and the purpose."""
        return self.stage.random(f"{purpose}, update {self.number}")

    def gradients(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        """Return the gradient of the model's mean loss on the samples, for each of the `weights`. `.grad` is kept.

        The gradient is computed as in training: in micro-batches, in mixed precision, and shared among the processes.
        So every process must ask for the same samples. The method's `extra_loss` is not included.
        """
        if not samples:
            raise CvbError("`update.gradients` got no samples. Leave the call out while the memory is empty.")
        return dict(zip(self.weights, self._gradients_of(samples), strict=True))
