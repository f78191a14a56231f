"""The interface between a VQA model and the continual methods: samples go in, and strings come out."""

import random
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from reference_models.data.samples import Sample
from reference_models.interfaces.context import Model

if TYPE_CHECKING:
    from reference_models.interfaces.method import Stage

Collate = Callable[[Sequence[Sample], random.Random], Any]

REQUIRED = ("collate", "loss", "generate")
# The optional members that a method can name in its `needs`, and what each one offers.
OPTIONAL = {
    "scores": "gives scores under teacher forcing",
    "sample_embeddings": "embeds each sample",
    "frozen_features": "has frozen features of question and image",
    "add_adapter": "has LoRA adapters",
    "reads_graphs": "reads scene graphs as text",
    "reads_regions": "reads region features",
}


class VqaModel(Model, nn.Module):
    """A model that answers questions about images. Tokens and tensors are its own business.

    A subclass has `__init__(settings, context)`, `collate`, `loss` and `generate`. The other members are optional.
    """

    reads_graphs: ClassVar[bool] = False  # whether it reads `Sample.graph`
    reads_regions: ClassVar[bool] = False  # whether it reads the feature store's regions, and `Sample.regions`
    answers: Sequence[str]  # a classifier's classes, with "" for a free one. Only `frozen_features` needs them.

    _answers_by_image: ClassVar[bool] = False  # whether an image's test questions should come together
    _length_setting: ClassVar[str] = ""  # the setting that limits an answer's length
    _checkpoint_name: ClassVar[str] = "model.safetensors"

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Any:
        """A batch on the CPU: a tensor, or a tuple, list, dictionary or dataclass of them. cvb moves it to the device.

        Draw anything random from `rng`, such as one of a sample's answers by `rng.choice`. It may run in another
        thread or process, so it must not use or change the weights. cvb never runs it at the same time as `loss`, a
        method's `extra_loss`, or itself.
        """
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        """The mean training loss of a batch, as a scalar."""
        raise NotImplementedError

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        """One answer for each sample. It is called in evaluation mode and without gradients."""
        raise NotImplementedError

    def extend_vocabulary(self, stage: "Stage") -> None:
        """Learn the words and answers of `stage.samples`. `context.samples` has only those of the first stage.

        It is called as each later stage begins, also for finished stages and before predicting. Give the new words rows
        that `__init__` has left free: methods that compare weights between stages need their shapes to stay.
        """

    def scores(self, batch: Any) -> Tensor:
        """The logits under teacher forcing: (samples, answer positions, outputs). A classifier has one position.

        Padded positions and outputs come after the real ones, and are -inf.
        """
        raise NotImplementedError

    def probabilities(self, scores: Tensor) -> Tensor:
        """What the model takes its `scores` to mean, in the same shape."""
        return scores.softmax(-1)

    def sample_embeddings(self, batch: Any) -> Tensor:
        """(samples, width), in which similar samples lie close together."""
        raise NotImplementedError

    def frozen_features(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """For a classifier over `answers`: the questions' features, the images', and the targets.

        Each is (samples, width). Training must not change them. The features' rows have unit length, and the questions'
        may be sparse.
        """
        raise NotImplementedError

    def add_adapter(self) -> None:
        """Freeze the LoRA adapters, which stay active, and add a trainable one."""
        raise NotImplementedError

    def adapter_inputs(self) -> list[list[Tensor]]:
        """For each adapted layer, the A matrix of each adapter, (rank, inputs), from the oldest to the newest."""
        raise NotImplementedError

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The optimizer's groups, given `training.lr`."""
        return [{"params": [one for one in self.parameters() if one.requires_grad], "lr": lr}]

    def frozen_to_keep(self) -> list[nn.Parameter]:
        """Frozen parameters that a checkpoint must hold too, because building the model does not bring them back."""
        return []

    def _expect_answers(self, answers: Collection[str]) -> None:
        """Allow outputs as long as these references. Only an untrained model is told them, and only for that."""

    def _loss_terms(self, batch: Any, samples: int) -> Tensor | int:
        """How many terms `loss` is the mean of, in a batch of so many samples."""
        return samples

    def _training_collate(self, stage: "Stage") -> Collate:
        """The `collate` of one stage's training loop, for a model that augments or caches its samples."""
        return self.collate
