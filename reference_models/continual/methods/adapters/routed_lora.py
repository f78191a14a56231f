"""An adapter and a key for each task. A question mixes the adapters by how similar the question is to the keys.

With keys of text alone, this is DISCO (Guo and others, 2025). Here a key has the image too, both parts come from the
frozen model itself, and each question has its own mixture.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError, Manifest
from benchmark_builder.core.console import progress
from reference_models.data.samples import Sample
from reference_models.devices.runtime import in_float32
from reference_models.interfaces.abilities import EmbedsInputs, HasPeftLayers
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.settings.types import AboveZero, Count, Section
from reference_models.settings.types import Settings as RunSettings

_KEY_FILE = "key.json"


class Routed(VqaModel):
    """This model trains its base model's newest adapter alone, and answers with a mixture of all the adapters."""

    def __init__(self, base: Any, tasks: int, temperature: float) -> None:
        nn.Module.__init__(self)
        self.base = base
        self._temperature = temperature
        for name in ("answers_by_image", "length_setting", "checkpoint_name"):
            setattr(self, name, getattr(base, name))
        image, text = base.input_embeddings([Sample("", "?")])  # for their widths
        self.image_keys = nn.Buffer(torch.zeros(tasks, image.shape[1]))
        self.text_keys = nn.Buffer(torch.zeros(tasks, text.shape[1]))

    def add_adapter(self) -> None:
        """Add a trainable adapter, and turn the earlier adapters off."""
        self.base.add_adapter()
        for layer in self.base.lora_layers():
            layer.set_adapter(self._adapters()[-1])

    def mixtures(self, samples: Sequence[Sample]) -> Tensor:
        """Return the weight of each adapter for each sample, as (samples, adapters). A sample's task has no part."""
        adapters = len(self._adapters())
        if adapters == 1:
            return self.text_keys.new_ones(len(samples), 1)
        image, text = self.base.input_embeddings(samples)
        image_cosines = in_float32(_cosines, image, self.image_keys[:adapters])
        text_cosines = in_float32(_cosines, text, self.text_keys[:adapters])
        has_image = image.any(1, keepdim=True)
        cosines = torch.where(has_image, (image_cosines + text_cosines) / 2, text_cosines)
        return (cosines / self._temperature).softmax(1)

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        mixtures = self.mixtures(samples)
        answers: dict[int, str] = {}
        for indices in self.base.answered_together(samples):
            with self._mixing(mixtures[indices]):
                texts = self.base.generate([samples[index] for index in indices])
            answers.update(zip(indices, texts, strict=True))
        return [answers[index] for index in range(len(samples))]

    @contextmanager
    def _mixing(self, mixtures: Tensor) -> Iterator[None]:
        """Within the block, every adapter is on, with its weight for each row of the batch."""
        adapters = self._adapters()
        with ExitStack() as undo:
            for layer in self.base.lora_layers():
                layer.set_adapter(adapters, inference_mode=True)
                undo.callback(layer.set_adapter, adapters[-1])
                for adapter, weights in zip(adapters, mixtures.T, strict=True):
                    undo.enter_context(layer.lora_A[adapter].register_forward_hook(partial(_weighted, weights)))
            yield

    def _adapters(self) -> list[str]:
        """Return the adapters' names, from oldest to newest."""
        return list(self.base.lora_layers()[0].lora_A)

    # Training is the base model's.

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Any:
        return self.base.collate(samples, rng)

    def training_collate(self, stage: Stage) -> Collate:
        return self.base.training_collate(stage)

    def loss(self, batch: Any) -> Tensor:
        return self.base.loss(batch)

    def count_loss_terms(self, batch: Any, samples: int) -> Tensor | int:
        return self.base.count_loss_terms(batch, samples)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return self.base.parameter_groups(lr)

    def frozen_to_keep(self) -> list[nn.Parameter]:
        return self.base.frozen_to_keep()


class RoutedLora(Method):
    needs = (HasPeftLayers, EmbedsInputs)

    class Settings(Section, frozen=True):
        temperature: AboveZero = 0.05  # of the softmax over the cosines
        key_samples: Count = 2000  # of a task, that its key is the mean of; 0 for all

    def check(self, manifest: Manifest, settings: RunSettings) -> None:
        if getattr(getattr(settings, "model", None), "lora_vision", False):
            raise CvbError("routed-lora takes its keys from a frozen vision tower. Leave model.lora_vision false.")

    def extend_model(self, stage: Stage, model: VqaModel) -> VqaModel:
        if stage.number == 1:
            return Routed(model, len(stage.order), stage.settings.method.temperature)
        cast(Routed, model).add_adapter()
        return model

    def before_task(self, stage: Stage, model: Routed) -> list[Sample]:
        image_key, text_key = stage.stored(_KEY_FILE, list[list[float]], partial(_key, stage, model.base))
        model.image_keys[stage.number - 1] = torch.tensor(image_key)
        model.text_keys[stage.number - 1] = torch.tensor(text_key)
        return []

    def stored_between_tasks(self, stage: Stage, model: Routed) -> Stored:
        earlier_adapters = [weight for weight in model.frozen_to_keep() if not weight.requires_grad]
        earlier_tasks = len(stage.earlier)
        return [*earlier_adapters, model.image_keys[:earlier_tasks], model.text_keys[:earlier_tasks]]

    def measure(self, stage: Stage, model: Routed, samples: Sequence[Sample]) -> dict[str, float]:
        """Return the percentage of questions whose own task's adapter has the most weight, as a mean over tasks."""
        accuracies: list[float] = []
        for adapter, task in enumerate(stage.order[: stage.number]):
            questions = [sample for sample in samples if sample.task == task]
            chosen = torch.cat([model.mixtures(part).argmax(1) for part in _parts(stage, questions, "Routing")])
            accuracies.append(100 * (chosen == adapter).float().mean().item())
        return {"router accuracy": sum(accuracies) / len(accuracies)}


@torch.no_grad()
def _key(stage: Stage, model: EmbedsInputs) -> list[list[float]]:
    """Return the mean embedding of the task's images, and that of the task's prompts."""
    count = min(stage.settings.method.key_samples or len(stage.samples), len(stage.samples))
    samples = stage.random("key").sample(stage.samples, count)
    embeddings = [model.input_embeddings(part) for part in _parts(stage, samples, "Embedding")]
    images = torch.cat([image for image, _ in embeddings])
    texts = torch.cat([text for _, text in embeddings])
    return [images.mean(0).tolist(), texts.mean(0).tolist()]  # the zeros of a row without an image change no cosine


def _parts(stage: Stage, samples: Sequence[Sample], work: str) -> Iterator[Sequence[Sample]]:
    """Yield the samples in batches, and show the progress of the `work`."""
    size = stage.settings.training.eval_batch_size
    for start in progress(work, " batches", range(0, len(samples), size)):
        yield samples[start : start + size]


def _cosines(embeddings: Tensor, keys: Tensor) -> Tensor:
    return functional.normalize(embeddings) @ functional.normalize(keys).T


def _weighted(weights: Tensor, matrix_a: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    """Return A's output with each row of the batch weighted. Some layers have the batch and its tokens on one axis."""
    by_row = output.reshape(len(weights), -1)
    return (by_row * weights.to(output.dtype)[:, None]).view_as(output)
