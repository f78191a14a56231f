"""The abilities that a model may have beyond answering. A method names those that it uses in its `needs`.

A model has an ability if it has the protocol's methods. It does not inherit from the protocol.
"""

import inspect
import random
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor

from reference_models.data.samples import Sample
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.vqa_model import VqaModel

if TYPE_CHECKING:
    from peft.tuners.lora import LoraLayer

Need = type | str  # a protocol, or the name of one method or flag of a model


class Trainable(Protocol):
    """Every method needs this ability. `VqaModel` says what each of its members does."""

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Any: ...

    def loss(self, batch: Any) -> Tensor: ...

    def generate(self, samples: Sequence[Sample]) -> list[str]: ...


class GivesScores(Trainable, Protocol):
    """The model scores every possible output at each position of an answer."""

    def scores(self, batch: Any) -> Tensor:
        """Return the logits under teacher forcing, as (samples, answer positions, outputs).

        A classifier has one position. Padded positions and outputs come after the real ones, and are -inf.
        """

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the probabilities that the scores stand for. A `VqaModel` inherits the softmax."""


class EmbedsSamples(Trainable, Protocol):
    """The model represents each sample as a vector."""

    def sample_embeddings(self, batch: Any) -> Tensor:
        """Return embeddings of shape (samples, width), in which similar samples lie close together."""


class HasFrozenFeatures(Trainable, Protocol):
    """The model is a classifier, and has features that training does not change."""

    answers: Sequence[str]  # the classes, with "" for a free one

    def frozen_features(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return the questions' features, the images' features and the targets, for a classifier over `answers`.

        Each tensor is (samples, width). The features' rows have unit length, and the questions' features may be sparse.
        """


class HasAdapters(Trainable, Protocol):
    """The model is built with one trainable LoRA adapter, and can take more. Its `frozen_to_keep` lists them all."""

    def add_adapter(self) -> None:
        """Freeze the LoRA adapters, which stay active, and add a trainable one."""

    def adapter_inputs(self) -> list[list[Tensor]]:
        """Return, for each adapted layer, the A matrix (rank, inputs) of each adapter, from oldest to newest."""


class HasPeftLayers(HasAdapters, Protocol):
    """The model's adapters are peft's, so a method can do with them whatever peft can."""

    def lora_layers(self) -> list["LoraLayer"]:
        """Return the adapted layers.

        A layer has each adapter's matrices in `lora_A[name]` and `lora_B[name]`, from oldest to newest, and the factor
        on their product in `scaling[name]`. `layer.set_adapter(names)` turns all other adapters off.
        """


class EmbedsInputs(Trainable, Protocol):
    """The model can embed a question before it answers, with weights that training leaves frozen."""

    def input_embeddings(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """Return the embeddings of the images and those of the prompts, each as (samples, width), on the device.

        A sample without an image gets zeros for it. A sample's embeddings do not depend on the other samples.
        """

    def answered_together(self, samples: Sequence[Sample]) -> list[list[int]]:
        """Return the samples' indices in groups, each of which `generate` passes through the network as one batch."""


# What a model with each of these members does, in the words of an error message.
_DESCRIPTIONS = {
    "scores": "gives scores under teacher forcing",
    "sample_embeddings": "embeds each sample",
    "frozen_features": "has frozen features of question and image",
    "add_adapter": "has LoRA adapters",
    "lora_layers": "has LoRA layers from peft",
    "input_embeddings": "embeds images and prompts with frozen weights",
    "reads_graphs": "reads scene graphs as text",
    "reads_regions": "reads region features",
}
_PLACEHOLDERS = (Answerer.generate, VqaModel.collate, VqaModel.loss)


def missing_members(model_class: type, needs: Iterable[Need]) -> list[str]:
    """Return the names of the members that the needs ask for, and that the model's class lacks or has set to False."""
    missing: list[str] = []
    for need in needs:
        for name in _members_of(need):
            member = getattr(model_class, name, None)
            if member in (None, False, *_PLACEHOLDERS) and name not in missing:
                missing.append(name)
    return missing


def describe(members: Iterable[str]) -> str:
    """Return the words that follow "a model that" for a model with these members."""
    phrases: list[str] = []
    for name in members:
        if name in _DESCRIPTIONS:
            phrases.append(f"{_DESCRIPTIONS[name]} (`{name}`)")
        else:
            phrases.append(f"has `{name}`")
    return " and ".join(phrases)


def _members_of(need: Need) -> list[str]:
    if isinstance(need, str):
        return [need]
    functions = inspect.getmembers(need, inspect.isfunction)
    return [name for name, _ in functions if not name.startswith("_")]
