"""The GPT-2 that SGP and LAMOL-m generate with: its markers, its loss, and its training."""

import random
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError
from reference_models.continual.replay.decoding import Search, decode
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import attention_backends, in_float32, mixed_precision, seed_of, to_device
from reference_models.interfaces.method import Stage
from reference_models.storage.hub import pretrained
from reference_models.text.scene_graphs import OCR
from reference_models.text.tokenizer import word_tokenizer
from reference_models.text.vocabulary import add_words, count_words
from reference_models.training.loop import fit
from reference_models.training.plan import Plan

T = TypeVar("T")

SEP = "[SEP]"
QUE = "[que]"
ANS = "[ans]"
EOS = "<|endoftext|>"
PAD = "[pad]"

_LONGEST = 512
_UPDATES_PER_EPOCH = 1500
_WARM_UP = 0.005


class Targets(NamedTuple):
    """Targets are the ids that a loss counts. They are found on the CPU, since on a GPU that would mean waiting."""

    places: Tensor  # in the flattened batch, of the positions that predict them
    ids: Tensor


class ReplayLM(nn.Module, Generic[T]):
    """This is a GPT-2, pretrained or new. A new GPT-2 knows the words of the tasks given to `extend_vocabulary`."""

    def __init__(self, stage: Stage) -> None:
        import transformers  # takes seconds, which the other methods are spared

        super().__init__()
        settings = stage.settings.replay
        self.settings = settings
        self._batches = ShrinkingBatches(settings.batch_size, "generating")
        self._starts = {task: f"[task{number}]" for number, task in enumerate(stage.manifest.tasks)}
        markers = [SEP, QUE, ANS, OCR, EOS, PAD, *self._starts.values()]
        torch.manual_seed(seed_of(stage.seed, "language"))
        if settings.language_model:
            self.tokenizer = pretrained("AutoTokenizer", settings.language_model).backend_tokenizer
            self.tokenizer.add_special_tokens(markers)
            self.gpt = pretrained("AutoModelForCausalLM", settings.language_model)
            if self.gpt.config.model_type != "gpt2":
                raise CvbError(f"replay.language_model must be a GPT-2, and {settings.language_model} is not.")
            self.gpt.resize_token_embeddings(self.tokenizer.get_vocab_size(), mean_resizing=False)
        else:
            texts = self.texts(stage, stage.order) if stage.settings.training.lookahead else []
            self.tokenizer = word_tokenizer(texts, markers)
            shape = {
                "n_embd": settings.hidden_size,
                "n_layer": settings.layers,
                "n_head": 4,
                "n_positions": 2 * _LONGEST,
            }
            plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu"}
            ends = {"bos_token_id": None, "eos_token_id": self.id(EOS), "initializer_range": 0.06}
            config = transformers.GPT2Config(vocab_size=self.tokenizer.get_vocab_size(), **shape, **plain, **ends)
            self.gpt = transformers.GPT2LMHeadModel(config)
        weights = torch.ones(self.tokenizer.get_vocab_size())
        weights[[self.id(marker) for marker in (SEP, QUE, ANS, OCR)]] = settings.marker_weight
        self.token_weights = nn.Buffer(weights)

    def texts(self, stage: Stage, tasks: Sequence[str]) -> list[str]:
        """Return all the texts that the model learns from in these tasks."""
        texts: list[str] = []
        for task in tasks:
            for sample in stage.training[task]:
                texts += [sample.question, *sample.answers]
        return texts

    def extend_vocabulary(self, stage: Stage) -> None:
        """Add the new words of the stage's task to the tokenizer, and give them new rows in the embeddings."""
        if self.settings.language_model or stage.settings.training.lookahead:
            return
        word_counts = count_words(self.tokenizer, self.texts(stage, [stage.task]))
        add_words(self.tokenizer, sorted(word_counts))
        size = len(self.tokenizer.get_vocab())
        torch.manual_seed(seed_of(stage.seed, stage.number, "language"))
        self.gpt.resize_token_embeddings(size, mean_resizing=False)
        new_words = size - len(self.token_weights)
        self.token_weights = nn.Buffer(functional.pad(self.token_weights, (0, new_words), value=1.0))

    def id(self, marker: str) -> int:
        """Return a marker's token id."""
        return self.tokenizer.token_to_id(marker)

    def start(self, task: str) -> str:
        """Return the marker that begins a task's sequences."""
        return self._starts[task]

    def ids(self, text: str) -> list[int]:
        """Return a text's token ids. A very long text is cut."""
        return self.tokenizer.encode(text, add_special_tokens=False).ids[:_LONGEST]

    def text(self, ids: Sequence[int]) -> str:
        """Return the text that the ids spell, with its markers but without padding."""
        pad_id = self.id(PAD)
        return self.tokenizer.decode([token_id for token_id in ids if token_id != pad_id], skip_special_tokens=False)

    def padded(self, rows: Sequence[Sequence[int]], side: str = "right") -> Tensor:
        """Return the rows of ids as one tensor on the CPU, padded on this `side`."""
        tensors = [torch.tensor(row) for row in rows]
        return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=self.id(PAD), padding_side=side)

    def targets(self, ids: Tensor, after: str | None = None) -> Targets:
        """Return the ids that a loss counts: those `after` a marker, or else all but each row's first."""
        counted = ids != self.id(PAD)
        if after is not None:
            is_marker = ids == self.id(after)
            counted &= is_marker.cumsum(1) > is_marker  # the first marker itself does not count
        rows, columns = counted[:, 1:].nonzero().T
        return Targets(rows * ids.shape[1] + columns, ids[rows, columns + 1])

    def hidden(self, embedded: Tensor) -> Tensor:
        """Return the last layer's output. The mask is given whole, since GPT-2 would wait for the GPU to make one."""
        visible = embedded.new_ones(1, 1, embedded.shape[1], embedded.shape[1], dtype=torch.bool).tril()
        return self.gpt.transformer(inputs_embeds=embedded, attention_mask=visible, use_cache=False).last_hidden_state

    def token_loss(self, hidden: Tensor, targets: Targets) -> Tensor:
        """Return the weighted cross-entropy of the targets. Only the targets' logits are computed."""
        logits = in_float32(self.gpt.lm_head, hidden.flatten(0, 1).index_select(0, targets.places))
        if not len(logits):
            return logits.sum()  # a zero that has a gradient
        return functional.cross_entropy(logits, targets.ids, self.token_weights)

    def generate(self, prompts: Tensor, tokens: int, embedded: Tensor | None = None, **search: int) -> list[str]:
        """Return the text that follows each prompt. `search` has the other fields of `Search`."""
        options = Search(tokens, self.id(EOS), self.id(PAD), **search)

        def continued(rows: Sequence[int]) -> list[list[int]]:
            part = slice(rows[0], rows[-1] + 1)
            embedded_part = None if embedded is None else embedded[part]
            return decode(self.gpt, to_device(prompts[part]), options, embedded_part).tolist()

        with attention_backends(), mixed_precision():
            return [self.text(ids) for batch in self._batches.map(continued, range(len(prompts))) for ids in batch]

    def collate(self, samples: list[T], rng: random.Random) -> Any:
        """Return the samples as a batch on the CPU."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def learn(self, samples: Sequence[T], seed: int, path: Path) -> None:
        """Train on the samples, with the checkpoint at `path`."""
        settings = self.settings
        batch_size = max(settings.least_batch, len(samples) // _UPDATES_PER_EPOCH)
        updates = ceil(settings.epochs * len(samples) / batch_size)
        warm_up = _WARM_UP * len(samples) / batch_size

        def lr_factor(update: int) -> float:
            return min((update + 1) / warm_up, 1 - update / updates)

        def collate_on_device(batch: list[T], rng: random.Random) -> Any:
            return to_device(self.collate(batch, rng))

        matrices = [parameter for parameter in self.parameters() if parameter.ndim > 1]
        vectors = [parameter for parameter in self.parameters() if parameter.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0.0}]
        optimizer = torch.optim.AdamW(groups, settings.lr, eps=1e-4, fused=True)
        plan = Plan(updates, batch_size, seed, clip=1.0, lr_factor=lr_factor)
        fit(self, optimizer, samples, collate_on_device, self.loss, plan, path)


def question_and_answer(text: str) -> tuple[str, str] | None:
    """Split the text after [que] into a question and an answer.

    Return None unless the text has one [ans], then an end, and no other [que].
    """
    body, end, _ = text.partition(EOS)
    if not end or QUE in body or body.count(ANS) != 1:
        return None
    question, _, answer = body.partition(ANS)
    return question.strip(), answer.strip()
