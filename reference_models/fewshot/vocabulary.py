"""A question generator's vocabularies."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from benchmark_builder import progress, tokenise
from reference_models.hub import pretrained
from reference_models.runtime import device

PAD, START, END, UNKNOWN = range(4)
ANSWER_LENGTH = 4  # ids, the markers included

_MARKERS = ["<pad>", "<start>", "<end>", "<unk>"]
_ANSWER_CLASSES = 2000
_BERT_BATCH = 256


class Vocabulary(msgspec.Struct, frozen=True, dict=True):
    words: list[str]

    @classmethod
    def of(cls, words: Iterable[str]) -> "Vocabulary":
        return cls([*_MARKERS, *sorted(set(words) - set(_MARKERS))])

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.words) if at >= len(_MARKERS)}

    def ids(self, texts: Sequence[str], length: int) -> Tensor:
        """The texts' word ids, as (texts, length). A text that is too long loses its end."""
        rows = np.full((len(texts), length), PAD)
        for row, text in zip(rows, texts, strict=True):
            ids = [START, *(self._ids.get(word, UNKNOWN) for word in tokenise(text)), END][:length]
            row[: len(ids)] = ids
        return torch.from_numpy(rows)

    def text(self, ids: Iterable[int]) -> str:
        return " ".join(self.words[at] for at in takewhile(lambda at: at != END, ids) if at not in (PAD, START))

    def table(self, width: int, bert: str) -> nn.Embedding:
        """Word embeddings to be learnt. With `bert` they are frozen: its last layer's mean over each word's pieces."""
        if not bert:
            return nn.Embedding(len(self), width)
        tokenizer, model = pretrained("AutoTokenizer", bert), pretrained("AutoModel", bert).to(device()).eval()
        rows = []
        for start in progress("Embedding words", " batches", range(0, len(self), _BERT_BATCH)):
            words = self.words[start : start + _BERT_BATCH]
            tokens = tokenizer(words, padding=True, return_special_tokens_mask=True, return_tensors="pt").to(device())
            own = 1 - tokens.pop("special_tokens_mask")[..., None]
            with torch.no_grad():
                rows.append((model(**tokens).last_hidden_state * own).sum(1) / own.sum(1).clamp(min=1))
        return nn.Embedding.from_pretrained(torch.cat(rows).cpu(), freeze=True)


class Vocabularies(msgspec.Struct, frozen=True):
    """The question words, answer words, answers and categories, as in `vocabulary.json`."""

    question_words: Vocabulary
    answer_words: Vocabulary
    answers: list[str]  # iQAN's classes. One more stands for the rest.
    categories: list[str]

    @classmethod
    def of(
        cls, questions: Iterable[str], answers: Sequence[str], categories: Iterable[str], least_count: int = 1
    ) -> "Vocabularies":
        counts, classes = Counter(word for text in questions for word in tokenise(text)), Counter(answers)
        answer_words = {word for answer in classes for word in tokenise(answer)}
        return cls(
            Vocabulary.of(answer_words | {word for word, count in counts.items() if count >= least_count}),
            Vocabulary.of(answer_words),
            sorted(classes, key=lambda answer: (-classes[answer], answer))[:_ANSWER_CLASSES],
            list(categories),
        )
