"""A question generator's vocabulary."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import torch
from torch import Tensor

PAD, START, END, UNKNOWN = range(4)
QUESTION_LENGTH, ANSWER_LENGTH = 20, 4  # ids, the markers included
_MARKERS = ["<pad>", "<start>", "<end>", "<unk>"]


class Words:
    def __init__(self, words: Sequence[str]) -> None:
        self._words = [*_MARKERS, *words]
        self._ids = {word: at for at, word in enumerate(self._words)}

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]]) -> "Words":
        return cls(sorted({word for sentence in sentences for word in sentence} - set(_MARKERS)))

    def __len__(self) -> int:
        return len(self._words)

    def ids(self, sentences: Sequence[Sequence[str]], most: int) -> Tensor:
        """(sentences, longest). One that is too long loses its end."""
        rows = [[START, *(self._ids.get(word, UNKNOWN) for word in sentence), END][:most] for sentence in sentences]
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=PAD)

    def text(self, ids: Iterable[int]) -> str:
        return " ".join(self._words[at] for at in takewhile(lambda at: at != END, ids) if at not in (PAD, START))
