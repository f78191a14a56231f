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
    """A network writes questions one word at a time, with `begin` and `step`.

    Calling the network gives its loss, since `torch.func.functional_call` reaches only `forward`.
    """

    accepts: ClassVar[tuple[Given, ...]] = ("category", "answer", "both")
    trains_backbone: ClassVar[bool] = False  # whether it takes pixels, and not stored feature maps

    def forward(self, batch: Batch) -> Tensor:
        """Return the loss on the batch."""
        raise NotImplementedError

    def begin(self, batch: Batch) -> State:
        """Return the decoder's first state, with one beam. The state does not depend on `batch.questions`."""
        raise NotImplementedError

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        """Read (questions, beams) ids. Return the next word's logits, as (questions, beams, words), and the state."""
        raise NotImplementedError


class Lstm(nn.Module):
    """This LSTM is made of linear layers.

    cuDNN's LSTM has no second derivative, and keeps a flat copy of its weights.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.read = nn.Linear(inputs, 4 * width)
        self.recur = nn.Linear(width, 4 * width)

    def advance(self, read: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next hidden and cell states. `read` is the input, already projected by `self.read`."""
        gates, candidate = (read + self.recur(h)).split(3 * h.shape[-1], -1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, -1)
        c = torch.addcmul(forget_gate * c, input_gate, candidate.tanh())
        return output_gate * c.tanh(), c

    def forward(self, inputs: Tensor, *state: Tensor) -> Tensor:
        """Read (batch, steps, inputs), and return the hidden states as (batch, steps, width).

        `state` is the first hidden state and the first cell state. Both are zero by default.
        """
        if not state:
            zeros = inputs.new_zeros(len(inputs), self.recur.in_features)
            state = (zeros, zeros)
        h, c = state
        hidden = []
        for read in self.read(inputs).unbind(1):
            h, c = self.advance(read, h, c)
            hidden.append(h)
        return torch.stack(hidden, 1)


def mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


def at_last_word(hidden: Tensor, ids: Tensor) -> Tensor:
    """Return each row's state at its last id that is not padding: (batch, width) from (batch, steps, width)."""
    lengths = (ids != PAD).sum(1)
    return hidden.take_along_dim(lengths[:, None, None] - 1, 1)[:, 0]


def word_loss(logits: Tensor, questions: Tensor) -> Tensor:
    """Return the mean cross-entropy of the questions' words. `logits` are those after each id but the last."""
    return functional.cross_entropy(logits.flatten(0, 1), questions[:, 1:].flatten(), ignore_index=PAD)
