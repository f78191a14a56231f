"""The GPT-2 that SGP and LAMOL-m generate with: its markers, its loss, and its training."""

import random
from collections.abc import Callable, Sequence
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmark_builder import CvbError
from reference_models.continual.method import Stage
from reference_models.hub import pretrained
from reference_models.loop import Plan, fit
from reference_models.runtime import device, mixed_precision, seed_of
from reference_models.scene_graph_parser import OCR
from reference_models.tokenizer import word_tokenizer

T = TypeVar("T")

SEP, QUE, ANS, EOS, PAD = "[SEP]", "[que]", "[ans]", "<|endoftext|>", "[pad]"
_LONGEST = 512
_UPDATES_PER_EPOCH, _WARM_UP = 1500, 0.005


class ReplayLM(nn.Module):
    """A GPT-2, pretrained or new. A new one's vocabulary is the training texts' words, and those of `more_texts`."""

    def __init__(self, stage: Stage, more_texts: Callable[[], list[str]] = list) -> None:
        import transformers  # takes seconds, which the other methods are spared

        super().__init__()
        self.settings = settings = stage.settings.replay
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
            texts = (text for task in stage.training.values() for one in task for text in (one.question, *one.answers))
            self.tokenizer = word_tokenizer([*texts, *more_texts()], markers)
            shape = {"n_embd": settings.width, "n_layer": settings.layers, "n_head": 4, "n_positions": 2 * _LONGEST}
            plain = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "activation_function": "gelu"}
            ends = {"bos_token_id": None, "eos_token_id": self.id(EOS), "initializer_range": 0.06}
            config = transformers.GPT2Config(vocab_size=self.tokenizer.get_vocab_size(), **shape, **plain, **ends)
            self.gpt = transformers.GPT2LMHeadModel(config)
        weights = torch.ones(self.tokenizer.get_vocab_size())
        weights[[self.id(marker) for marker in (SEP, QUE, ANS, OCR)]] = settings.marker_weight
        self.token_weights = nn.Buffer(weights)

    def id(self, marker: str) -> int:
        return self.tokenizer.token_to_id(marker)

    def start(self, task: str) -> str:
        """The marker that begins a task's sequences."""
        return self._starts[task]

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids[:_LONGEST]

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode([number for number in ids if number != self.id(PAD)], skip_special_tokens=False)

    def padded(self, rows: Sequence[Sequence[int]], side: str = "right") -> Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return nn.utils.rnn.pad_sequence(tensors, True, self.id(PAD), padding_side=side).to(device())

    def token_loss(self, hidden: Tensor, ids: Tensor, counted: Tensor) -> Tensor:
        """The weighted cross-entropy of the `counted` ids. Only their logits are computed."""
        counted = counted[:, 1:] & (ids[:, 1:] != self.id(PAD))
        logits = self.gpt.lm_head(hidden[:, :-1][counted]).float()
        return (
            functional.cross_entropy(logits, ids[:, 1:][counted], self.token_weights) if len(logits) else logits.sum()
        )

    def after(self, marker: str, ids: Tensor) -> Tensor:
        """A mask, in the shape of `ids`, of the positions that follow the marker in their row."""
        found = ids == self.id(marker)
        return found.cumsum(1) > found

    @torch.inference_mode()
    def generate(self, tokens: int, **options: Any) -> list[list[int]]:
        """Each row's new ids, `tokens` at most and without its prompt. `options` go to GPT-2's `generate`."""
        ends = {"eos_token_id": self.id(EOS), "pad_token_id": self.id(PAD)}
        with mixed_precision():
            ids = self.gpt.eval().generate(max_new_tokens=tokens, **ends, **options)
        return ids[:, options["input_ids"].shape[1] if "input_ids" in options else 0 :].tolist()

    def learn(
        self, samples: Sequence[T], loss_of: Callable[[list[T], random.Random], Tensor], seed: int, path: Path
    ) -> None:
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
        fit(self, optimizer, samples, lambda batch, rng: (batch, rng), lambda given: loss_of(*given), plan, path)


def question_and_answer(text: str) -> tuple[str, str] | None:
    """Split the text after [que]. Returns None unless it has one [ans], then an end, and no other [que]."""
    body, end, _ = text.partition(EOS)
    if not end or QUE in body or body.count(ANS) != 1:
        return None
    question, _, answer = body.partition(ANS)
    return question.strip(), answer.strip()
