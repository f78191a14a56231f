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
from reference_models.training.loop import Plan, fit

T = TypeVar("T")

SEP, QUE, ANS, EOS, PAD = "[SEP]", "[que]", "[ans]", "<|endoftext|>", "[pad]"
_LONGEST = 512
_UPDATES_PER_EPOCH, _WARM_UP = 1500, 0.005


class Targets(NamedTuple):
    """They are found on the CPU. On a GPU, finding them would mean waiting for it."""

    places: Tensor  # in the flattened batch, of the positions that predict them
    ids: Tensor


class ReplayLM(nn.Module, Generic[T]):
    """A GPT-2, pretrained or new. A new one knows the words of the tasks that `extend_vocabulary` has been given."""

    def __init__(self, stage: Stage) -> None:
        import transformers  # takes seconds, which the other methods are spared

        super().__init__()
        self.settings = settings = stage.settings.replay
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
            shape = {"n_embd": settings.width, "n_layer": settings.layers, "n_head": 4, "n_positions": 2 * _LONGEST}
            plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu"}
            ends = {"bos_token_id": None, "eos_token_id": self.id(EOS), "initializer_range": 0.06}
            config = transformers.GPT2Config(vocab_size=self.tokenizer.get_vocab_size(), **shape, **plain, **ends)
            self.gpt = transformers.GPT2LMHeadModel(config)
        weights = torch.ones(self.tokenizer.get_vocab_size())
        weights[[self.id(marker) for marker in (SEP, QUE, ANS, OCR)]] = settings.marker_weight
        self.token_weights = nn.Buffer(weights)

    def texts(self, stage: Stage, tasks: Sequence[str]) -> list[str]:
        """All the text that it learns from in these tasks."""
        return [text for task in tasks for one in stage.training[task] for text in (one.question, *one.answers)]

    def extend_vocabulary(self, stage: Stage) -> None:
        """Add the words of the stage's task that it lacks, with new rows in its embeddings."""
        if self.settings.language_model or stage.settings.training.lookahead:
            return
        add_words(self.tokenizer, sorted(count_words(self.tokenizer, self.texts(stage, [stage.task]))))
        size = len(self.tokenizer.get_vocab())
        torch.manual_seed(seed_of(stage.seed, stage.number, "language"))
        self.gpt.resize_token_embeddings(size, mean_resizing=False)
        new_words = size - len(self.token_weights)
        self.token_weights = nn.Buffer(functional.pad(self.token_weights, (0, new_words), value=1.0))

    def id(self, marker: str) -> int:
        return self.tokenizer.token_to_id(marker)

    def start(self, task: str) -> str:
        """The marker that begins a task's sequences."""
        return self._starts[task]

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids[:_LONGEST]

    def text(self, ids: Sequence[int]) -> str:
        pad = self.id(PAD)
        return self.tokenizer.decode([number for number in ids if number != pad], skip_special_tokens=False)

    def padded(self, rows: Sequence[Sequence[int]], side: str = "right") -> Tensor:
        """The rows as one tensor, on the CPU."""
        return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, self.id(PAD), padding_side=side)

    def targets(self, ids: Tensor, after: str | None = None) -> Targets:
        """The ids that a loss counts: those `after` a marker, or all but each row's first."""
        counted = ids != self.id(PAD)
        if after is not None:
            counted &= (found := ids == self.id(after)).cumsum(1) > found
        rows, columns = counted[:, 1:].nonzero().T
        return Targets(rows * ids.shape[1] + columns, ids[rows, columns + 1])

    def hidden(self, embedded: Tensor) -> Tensor:
        """The last layer's output. The mask is given whole, since GPT-2 would wait for the GPU while it made one."""
        visible = embedded.new_ones(1, 1, embedded.shape[1], embedded.shape[1], dtype=torch.bool).tril()
        return self.gpt.transformer(inputs_embeds=embedded, attention_mask=visible, use_cache=False).last_hidden_state

    def token_loss(self, hidden: Tensor, targets: Targets) -> Tensor:
        """The weighted cross-entropy of the targets. Only their logits are computed."""
        logits = in_float32(self.gpt.lm_head, hidden.flatten(0, 1).index_select(0, targets.places))
        return functional.cross_entropy(logits, targets.ids, self.token_weights) if len(logits) else logits.sum()

    def generate(self, prompts: Tensor, tokens: int, embedded: Tensor | None = None, **search: int) -> list[str]:
        """The text that follows each prompt. `search` has the other fields of `Search`."""
        options = Search(tokens, self.id(EOS), self.id(PAD), **search)

        def continued(rows: Sequence[int]) -> list[list[int]]:
            part = slice(rows[0], rows[-1] + 1)
            return decode(
                self.gpt, to_device(prompts[part]), options, None if embedded is None else embedded[part]
            ).tolist()

        with attention_backends(), mixed_precision():
            return [self.text(ids) for batch in self._batches.map(continued, range(len(prompts))) for ids in batch]

    def collate(self, samples: list[T], rng: random.Random) -> Any:
        """A batch on the CPU."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def learn(self, samples: Sequence[T], seed: int, path: Path) -> None:
        """Train on the samples, with the checkpoint at `path`."""
        settings = self.settings
        size = max(settings.least_batch, len(samples) // _UPDATES_PER_EPOCH)
        updates, warm_up = ceil(settings.epochs * len(samples) / size), _WARM_UP * len(samples) / size
        groups = [
            {"params": [one for one in self.parameters() if (one.ndim > 1) == decays], "weight_decay": 0.01 * decays}
            for decays in (True, False)
        ]
        optimizer = torch.optim.AdamW(groups, settings.rate, eps=1e-4, fused=True)
        plan = Plan(updates, size, seed, 1.0, lambda update: min((update + 1) / warm_up, 1 - update / updates))
        fit(self, optimizer, samples, lambda some, rng: to_device(self.collate(some, rng)), self.loss, plan, path)


def question_and_answer(text: str) -> tuple[str, str] | None:
    """Split the text after [que]. Returns None unless it has one [ans], then an end, and no other [que]."""
    body, end, _ = text.partition(EOS)
    if not end or QUE in body or body.count(ANS) != 1:
        return None
    question, _, answer = body.partition(ANS)
    return question.strip(), answer.strip()
