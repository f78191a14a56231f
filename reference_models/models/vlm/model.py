"""A Hugging Face vision-language model, tuned with LoRA."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError
from benchmark_builder.runs.files import VOCABULARY_FILE
from reference_models.data.samples import Sample
from reference_models.interfaces.context import Context
from reference_models.interfaces.method import Stage
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.models.chatting import as_answer, tasks_with_full_stops
from reference_models.models.vlm.chat import LONGEST_FILE, Chat, ChatSettings, load
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.keys import InputEmbedder
from reference_models.models.vlm.lora import Lora
from reference_models.models.vlm.miniature import new_words
from reference_models.models.vlm.outputs import label_logits, prompt_states
from reference_models.models.vlm.parts import language_model
from reference_models.models.vlm.projector import projector_weights_to_train
from reference_models.models.vlm.turns import IGNORED, Turn
from reference_models.settings.types import AboveZero, Fraction, NonNegative, Positive
from reference_models.text.vocabulary import add_words

if TYPE_CHECKING:
    from peft.tuners.lora import LoraLayer

Batch = dict[str, Tensor]  # the network's inputs, and `labels`, which are only as wide as the longest answer


@dataclass(frozen=True)
class _Prompts:
    """This turns samples into conversations. It holds no weights, so a `DataLoader` can send `collate` to workers."""

    chat: Chat
    instruction: str

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Batch:
        conversations = [self.conversation(sample, rng.choice(sample.answers or [""])) for sample in samples]
        batch = self.chat.inputs(conversations)
        labels = batch["labels"]
        longest_answer = int((labels != IGNORED).sum(1).max())
        return batch | {"labels": labels[:, -longest_answer:]}

    def conversation(self, sample: Sample, answer: str | None) -> list[Turn]:
        text = sample.prompt(self.instruction)
        image = None if sample.image_path == "" else sample.image()
        return [Turn(text, image, answer)]

    def check_length(self, samples: Sequence[Sample]) -> None:
        """Encode the longest sample, which raises an error if it passes `model.max_length`."""
        answers = [max(sample.answers, key=len, default=None) for sample in samples]
        texts = [f"{sample.prompt(self.instruction)} {answer}" for sample, answer in zip(samples, answers, strict=True)]
        lengths = [len(ids) for ids in self.chat.token_ids(texts)]
        longest = lengths.index(max(lengths))
        self.chat.inputs([self.conversation(samples[longest], answers[longest])])


class Vlm(VqaModel):
    """This model is a frozen vision-language network with trainable LoRA adapters. It answers in a chat."""

    class Settings(ChatSettings, frozen=True, kw_only=True):
        instruction: str
        lora_rank: Positive
        lora_alpha: AboveZero
        lora_dropout: Fraction
        lora_modules: list[str]
        lora_vision: bool
        projector_lr: NonNegative
        gradient_checkpointing: bool

    answers_by_image = True
    length_setting = "model.max_new_tokens"

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._settings = settings
        self._chat, self.network = load(settings, context)
        self._prompts = _Prompts(self._chat, settings.instruction)
        self._images = ImageCache()
        self._task_limits = {} if settings.max_new_tokens else context.manifest.info.prompting.max_new_tokens
        self._full_stop_tasks = tasks_with_full_stops(context.manifest)
        self._embedder = InputEmbedder(self._chat, self.network)
        self._projector_weights = projector_weights_to_train(self.network) if settings.projector_lr else []
        targets = _lora_targets(self.network, settings)
        self._lora = Lora(targets, settings.lora_rank, settings.lora_alpha, settings.lora_dropout)
        self._adapter_count = 0
        self.add_adapter()
        context.note(adapted_modules=targets)
        if settings.gradient_checkpointing:
            _enable_checkpointing(self.network)
        if context.is_training and settings.max_length:
            training = [sample for samples in context.samples_by_task.values() for sample in samples]
            questions = context.reader.read(context.split, context.order, labelled=False)
            for samples in (training, questions):
                if samples:
                    self._prompts.check_length(samples)

    def extend_vocabulary(self, stage: Stage) -> None:
        """Learn how long the stage's answers are. The miniature model learns words too; a pretrained one knows all."""

        def words() -> list[str]:
            return new_words(self._chat.backend_tokenizer, stage.samples, stage.stages_left)

        def longest_answer() -> int:
            return self._chat.most_tokens({answer for sample in stage.samples for answer in sample.answers})

        if not self._settings.name:
            add_words(self._chat.backend_tokenizer, stage.stored(VOCABULARY_FILE, list[str], words))
        self._chat.allow_replies_of(stage.stored(LONGEST_FILE, int, longest_answer))

    def expect_answers(self, answers: Collection[str]) -> None:
        self._chat.allow_replies_of(self._chat.most_tokens(answers))

    def train(self, mode: bool = True) -> Self:
        """Set the mode, and drop the encoded images, since the weights may change between two rounds of answering."""
        self._images = ImageCache()
        return super().train(mode)

    @property
    def collate(self) -> Collate:
        return self._prompts.collate

    def loss(self, batch: Batch) -> Tensor:
        """Return the mean loss. Answers of any length count the same, so that micro-batches add up to the batch."""
        labels = batch["labels"]
        errors = functional.cross_entropy(self._logits(batch).flatten(0, 1), labels.flatten(), reduction="none")
        return (errors.view_as(labels).sum(1) / (labels != IGNORED).sum(1)).mean()

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        replies: dict[int, str] = {}
        for indices in self.answered_together(samples):
            limit = self._limit(samples[indices[0]])
            conversations = [self._prompts.conversation(samples[index], None) for index in indices]
            texts = self._chat.replies(self.network, conversations, self._images, limit)
            replies.update(zip(indices, texts, strict=True))
        return [as_answer(replies[index], sample, self._full_stop_tasks) for index, sample in enumerate(samples)]

    def answered_together(self, samples: Sequence[Sample]) -> list[list[int]]:
        """Return the indices of each batch. Samples whose tasks have different limits on length are answered apart."""
        indices_by_limit: dict[int, list[int]] = {}
        for index, sample in enumerate(samples):
            indices_by_limit.setdefault(self._limit(sample), []).append(index)
        return list(indices_by_limit.values())

    def _limit(self, sample: Sample) -> int:
        return max(self._chat.max_new_tokens, self._task_limits.get(sample.task, 0))

    def scores(self, batch: Batch) -> Tensor:
        is_padding = batch["labels"] == IGNORED
        real_first = is_padding.byte().argsort(dim=1, stable=True)
        logits = self._logits(batch).masked_fill(is_padding[..., None], -torch.inf)
        return logits.take_along_dim(real_first[..., None], 1)

    def sample_embeddings(self, batch: Batch) -> Tensor:
        """Return the last layer's output at the end of the prompt."""
        return prompt_states(self.network, batch)

    def input_embeddings(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        images = [self._embedder.image(sample) for sample in samples]
        prompts = [self._embedder.text(sample.prompt(self._settings.instruction)) for sample in samples]
        return torch.stack(images), torch.stack(prompts)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Return a group for the adapters, and one for the projector if that trains."""
        projector_weights = set(self._projector_weights)
        trained = [weight for weight in self.parameters() if weight.requires_grad and weight not in projector_weights]
        groups = [{"params": trained, "lr": lr}]
        if projector_weights:
            groups.append({"params": self._projector_weights, "lr": self._settings.projector_lr})
        return groups

    def add_adapter(self) -> None:
        self._adapter_count += 1
        self._lora.add_adapter(self.network, f"task{self._adapter_count}")
        for weight in self._projector_weights:  # peft freezes everything but the adapters
            weight.requires_grad_(True)

    def lora_layers(self) -> list["LoraLayer"]:
        return self._lora.layers(self.network)

    def adapter_inputs(self) -> list[list[Tensor]]:
        return [[matrix.weight for matrix in layer.lora_A.values()] for layer in self.lora_layers()]

    def frozen_to_keep(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if ".lora_" in name]

    def _logits(self, batch: Batch) -> Tensor:
        """Return the logits, as (batch, labels, vocabulary). Each label is predicted at the position before its own."""
        return label_logits(self.network, batch)


def _enable_checkpointing(network: Any) -> None:
    """Have the network recompute its activations in the backward pass."""
    enable = getattr(network, "activation_checkpointing_enable", None)  # the name in later versions of transformers
    if enable is None:
        enable = network.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    network.disable_input_require_grads()  # which would back-propagate through the frozen vision tower


def _lora_targets(network: Any, settings: Vlm.Settings) -> list[str]:
    """Return the full names of the linear layers to adapt. A short name such as `q_proj` is in the vision tower too."""
    adapted_part = network if settings.lora_vision else language_model(network)
    allowed = set(adapted_part.modules()) - {network.get_output_embeddings()}
    linear = [name for name, module in network.named_modules() if isinstance(module, nn.Linear) and module in allowed]
    short_names = list(dict.fromkeys(name.rpartition(".")[2] for name in linear))
    unknown = [name for name in settings.lora_modules if name not in short_names]
    if unknown:
        choices = ", ".join(short_names)
        raise CvbError(f"model.lora_modules names {unknown[0]}, but the linear layers are {choices}.")
    wanted = settings.lora_modules or short_names
    return [name for name in linear if name.rpartition(".")[2] in wanted]
