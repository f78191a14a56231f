"""What every network of the few-shot paper has, and the layers that several share."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import PAD
from reference_models.fewshot.settings import Given


class State(NamedTuple):
    """A decoder's state between two words."""

    fixed: tuple[Tensor, ...]  # each (questions, ...), shared by a question's beams
    moving: tuple[Tensor, ...]  # each (questions, beams, width)


class VqgNetwork(nn.Module):
    """Calling it gives the loss, since `torch.func.functional_call` reaches only `forward`."""

    accepts: ClassVar[tuple[Given, ...]] = ("category", "answer", "both")
    trains_backbone: ClassVar[bool] = False  # whether it takes pixels, and not stored feature maps

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def begin(self, batch: Batch) -> State:
        """The decoder's first state, with one beam. It does not read `batch.questions`."""
        raise NotImplementedError

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """From (questions, beams) ids to the (questions, beams, words) logits of the next."""
        raise NotImplementedError


class Lstm(nn.Module):
    """Made of linear layers: cuDNN's LSTM has no second derivative, and keeps a flat copy of its weights."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.read, self.recur = nn.Linear(inputs, 4 * width), nn.Linear(width, 4 * width)

    def advance(self, read: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The next hidden and cell states. `read` is the input, already projected by `self.read`."""
        gates, candidate = (read + self.recur(h)).split(3 * h.shape[-1], -1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, -1)
        c = torch.addcmul(forget_gate * c, input_gate, candidate.tanh())
        return output_gate * c.tanh(), c

    def forward(self, inputs: Tensor, *state: Tensor) -> Tensor:
        """From (batch, steps, inputs) to (batch, steps, width)."""
        h, c = state or [inputs.new_zeros(len(inputs), self.recur.in_features)] * 2
        hidden = []
        for read in self.read(inputs).unbind(1):
            h, c = self.advance(read, h, c)
            hidden.append(h)
        return torch.stack(hidden, 1)


def mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


def at_last_word(hidden: Tensor, ids: Tensor) -> Tensor:
    """From (batch, steps, width) to (batch, width), at each row's last id that is not padding."""
    return hidden.take_along_dim((ids != PAD).sum(1)[:, None, None] - 1, 1)[:, 0]


def word_loss(logits: Tensor, questions: Tensor) -> Tensor:
    """The mean cross-entropy of the questions' words. `logits` are those after each id but the last."""
    return functional.cross_entropy(logits.flatten(0, 1), questions[:, 1:].flatten(), ignore_index=PAD)
