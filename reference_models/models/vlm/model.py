"""A Hugging Face vision-language model, tuned with LoRA."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError
from reference_models.data.samples import Sample
from reference_models.interfaces.context import Context
from reference_models.interfaces.method import Stage
from reference_models.interfaces.vqa_model import Collate, VqaModel
from reference_models.models.vlm.chat import (
    IGNORED,
    LONGEST_FILE,
    Chat,
    ChatSettings,
    Turn,
    last_logits,
    load,
    network_inputs,
)
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.miniature import new_words
from reference_models.runs.record import VOCABULARY_FILE
from reference_models.settings.types import AboveZero, Fraction, Positive
from reference_models.text.vocabulary import add_words

Batch = dict[str, Tensor]  # the network's inputs, and `labels`, which are only as wide as the longest answer


@dataclass(frozen=True)
class _Prompts:
    """Samples as conversations. It holds no weights, so a `DataLoader` can send `collate` to its workers."""

    chat: Chat
    instruction: str

    def collate(self, samples: Sequence[Sample], rng: random.Random) -> Batch:
        batch = self.chat.inputs([self.conversation(one, rng.choice(one.answers or [""])) for one in samples])
        return batch | {"labels": batch["labels"][:, -int((batch["labels"] != IGNORED).sum(1).max()) :]}

    def conversation(self, sample: Sample, answer: str | None) -> list[Turn]:
        return [Turn(self._text(sample), None if sample.image_path == "" else sample.image(), answer)]

    def check_length(self, samples: Sequence[Sample]) -> None:
        """Encode the longest sample, which raises an error if it passes `model.max_length`."""
        pairs = [(one, max(one.answers, key=len, default=None)) for one in samples]
        lengths = list(map(len, self.chat.token_ids([f"{self._text(one)} {answer}" for one, answer in pairs])))
        self.chat.inputs([self.conversation(*pairs[lengths.index(max(lengths))])])

    def _text(self, sample: Sample) -> str:
        """LLaVA-1.5's wording, as in `cvb export`, with the fact that a knowledge question needs."""
        hints = {"Reference OCR token": ", ".join(sample.ocr), "Fact": sample.fact}
        lines = [sample.question, *(f"{kind}: {hint}" for kind, hint in hints.items() if hint)]
        return "\n".join([*lines, self.instruction]).strip()


class Vlm(VqaModel):
    class Settings(ChatSettings, frozen=True, kw_only=True):
        instruction: str
        lora_rank: Positive
        lora_alpha: AboveZero
        lora_dropout: Fraction
        lora_modules: list[str]
        lora_vision: bool
        gradient_checkpointing: bool

    _answers_by_image = True
    _length_setting = "model.max_new_tokens"

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._settings, (self._chat, self.network) = settings, load(settings, context)
        self._prompts, self._images = _Prompts(self._chat, settings.instruction), ImageCache()
        self._targets, self._adapters = _lora_targets(self.network, settings), list[str]()
        self.add_adapter()
        context.note(adapted_modules=self._targets)
        if settings.gradient_checkpointing:
            renamed = getattr(self.network, "activation_checkpointing_enable", None)  # in later transformers
            (renamed or self.network.gradient_checkpointing_enable)({"use_reentrant": False})
            self.network.disable_input_require_grads()  # which would back-propagate through the frozen vision tower
        if context.is_training and settings.max_length:
            training = [one for samples in context._training.values() for one in samples]
            for samples in filter(None, (training, context.reader.read("test", context.order, labelled=False))):
                self._prompts.check_length(samples)

    def extend_vocabulary(self, stage: Stage) -> None:
        """A pretrained model knows all words, and learns only how long an answer can be. The miniature learns both."""

        def words() -> list[str]:
            return new_words(self._chat.backend_tokenizer, stage.samples, stage.stages_left)

        def longest_answer() -> int:
            return self._chat.most_tokens({answer for sample in stage.samples for answer in sample.answers})

        if not self._settings.name:
            add_words(self._chat.backend_tokenizer, stage.stored(VOCABULARY_FILE, list[str], words))
        self._chat.allow_replies_of(stage.stored(LONGEST_FILE, int, longest_answer))

    def _expect_answers(self, answers: Collection[str]) -> None:
        self._chat.allow_replies_of(self._chat.most_tokens(answers))

    def train(self, mode: bool = True) -> Self:
        """The weights may change between two rounds of answering, so no encoded image is kept."""
        self._images = ImageCache()
        return super().train(mode)

    @property
    def collate(self) -> Collate:
        return self._prompts.collate

    def loss(self, batch: Batch) -> Tensor:
        """Each answer counts the same, however many tokens it has, so that micro-batches add up to the whole one."""
        labels = batch["labels"]
        errors = functional.cross_entropy(self._logits(batch).flatten(0, 1), labels.flatten(), reduction="none")
        return (errors.view_as(labels).sum(1) / (labels != IGNORED).sum(1)).mean()

    def generate(self, samples: Sequence[Sample]) -> list[str]:
        """A full stop at the end is dropped: a chat model adds it to any answer."""
        replies = self._chat.replies(
            self.network, [self._prompts.conversation(one, None) for one in samples], self._images
        )
        return [type(reply)(reply.removesuffix(".")) for reply in replies]  # a `CutText` stays one

    def scores(self, batch: Batch) -> Tensor:
        real = batch["labels"] != IGNORED
        real_first = (~real).byte().argsort(dim=1, stable=True)
        return self._logits(batch).masked_fill(~real[..., None], -torch.inf).take_along_dim(real_first[..., None], 1)

    def sample_embeddings(self, batch: Batch) -> Tensor:
        """The last layer's output at the end of the prompt."""
        inputs = network_inputs(self.network, batch)
        hidden = self.network.base_model(**inputs, use_cache=False).last_hidden_state
        return hidden[range(len(hidden)), -1 - (batch["labels"] != IGNORED).sum(1)]

    def add_adapter(self) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        settings, name = self._settings, f"task{len(self._adapters) + 1}"
        shape = {"r": settings.lora_rank, "lora_alpha": settings.lora_alpha, "lora_dropout": settings.lora_dropout}
        vars(self.network).pop("peft_config", None)  # or peft warns of the earlier adapters
        inject_adapter_in_model(LoraConfig(target_modules=self._targets, **shape), self.network, name)
        self._adapters.append(name)
        for layer in self._lora_layers():
            layer.set_adapter(list(self._adapters))
            for matrices in (layer.lora_A, layer.lora_B):
                matrices.requires_grad_(False)
                matrices[name].float().requires_grad_(True)  # small updates would vanish in bfloat16

    def adapter_inputs(self) -> list[list[Tensor]]:
        return [[layer.lora_A[name].weight for name in self._adapters] for layer in self._lora_layers()]

    def frozen_to_keep(self) -> list[nn.Parameter]:
        return [one for name, one in self.named_parameters() if ".lora_" in name]

    def _lora_layers(self) -> list[Any]:
        return list(map(self.network.get_submodule, self._targets))

    def _logits(self, batch: Batch) -> Tensor:
        """(batch, labels, vocabulary). Each label is predicted at the position before its own."""
        return last_logits(self.network, batch, batch["labels"].shape[1] + 1)[:, :-1]


def _lora_targets(network: Any, settings: Vlm.Settings) -> list[str]:
    """The full names of the linear layers to adapt. A short name such as `q_proj` is in the vision tower too."""
    allowed = set((network if settings.lora_vision else network.get_decoder()).modules())
    allowed -= {network.get_output_embeddings()}
    linear = [name for name, module in network.named_modules() if isinstance(module, nn.Linear) and module in allowed]
    short_names = dict.fromkeys(name.rpartition(".")[2] for name in linear)
    if absent := [name for name in settings.lora_modules if name not in short_names]:
        raise CvbError(f"model.lora_modules names {absent[0]}, but the linear layers are {', '.join(short_names)}.")
    return [name for name in linear if name.rpartition(".")[2] in (settings.lora_modules or short_names)]
