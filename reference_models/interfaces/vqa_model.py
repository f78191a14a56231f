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
    """A VQA model answers questions about images. Only the model itself deals with tokens and tensors.

    A subclass has `__init__(settings, context)`, `collate`, `loss` and `generate`. The other members are optional.
    """

    reads_graphs: ClassVar[bool] = False  # whether it reads `Sample.graph`
    reads_regions: ClassVar[bool] = False  # whether it reads the feature store's regions, and `Sample.regions`
    answers: Sequence[str]  # a classifier's classes, with "" for a free one. Only `frozen_features` needs them.

    _answers_by_image: ClassVar[bool] = False  # whether an image's test questions should come together
    _length_setting: ClassVar[str] = ""  # the setting that limits an answer's length
    _checkpoint_name: ClassVar[str] = "model.safetensors"

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Any:
        """Return a batch on the CPU: a tensor, or a tuple, list, dictionary or dataclass of tensors.

        cvb moves the batch to the device. Draw anything random from `rng`, such as one of a sample's answers by
        `rng.choice`. This method may run in another thread or process, so it must not use or change the weights. cvb
        never runs it at the same time as `loss`, a method's `extra_loss`, or another call of `collate`.
        """
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        """Return the mean training loss of a batch, as a scalar."""
        raise NotImplementedError

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        """Return one answer for each sample. This method is called in evaluation mode and without gradients."""
        raise NotImplementedError

    def extend_vocabulary(self, stage: "Stage") -> None:
        """Learn the words and answers of `stage.samples`. `context.samples` has only those of the first stage.

        This method is called as each later stage begins, also for finished stages and before predicting. Give the new
        words rows that `__init__` has left free: methods that compare weights between stages need fixed shapes.
        """

    def scores(self, batch: Any) -> Tensor:
        """Return the logits under teacher forcing, as (samples, answer positions, outputs).

        A classifier has one position. Padded positions and outputs come after the real ones, and are -inf.
        """
        raise NotImplementedError

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the probabilities that the model's `scores` stand for, in the same shape."""
        return scores.softmax(-1)

    def sample_embeddings(self, batch: Any) -> Tensor:
        """Return embeddings of shape (samples, width), in which similar samples lie close together."""
        raise NotImplementedError

    def frozen_features(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return the questions' features, the images' features and the targets, for a classifier over `answers`.

        Each tensor is (samples, width), and training must not change it. The features' rows have unit length, and the
        questions' features may be sparse.
        """
        raise NotImplementedError

    def add_adapter(self) -> None:
        """Freeze the LoRA adapters, which stay active, and add a trainable one."""
        raise NotImplementedError

    def adapter_inputs(self) -> list[list[Tensor]]:
        """Return, for each adapted layer, the A matrix (rank, inputs) of each adapter, from oldest to newest."""
        raise NotImplementedError

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups. `lr` is the setting `training.lr`."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [{"params": trained, "lr": lr}]

    def frozen_to_keep(self) -> list[nn.Parameter]:
        """Return the frozen parameters that a checkpoint must hold too, because building does not bring them back."""
        return []

    def _expect_answers(self, answers: Collection[str]) -> None:
        """Allow outputs as long as these reference answers. Only an untrained model gets them, and only for this."""

    def _loss_terms(self, batch: Any, samples: int) -> Tensor | int:
        """Return the number of terms that `loss` is the mean of. `samples` is the size of the batch."""
        return samples

    def _training_collate(self, stage: "Stage") -> Collate:
        """Return the `collate` for one stage's training loop. A model overrides this to augment or cache samples."""
        return self.collate
