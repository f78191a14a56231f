"""FS-VQG (the paper's section 3): side information scales and shifts an image's map, and an attention LSTM reads it."""

import torch
from torch import Tensor, nn

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.base import Lstm, State, VqgNetwork, word_loss
from reference_models.fewshot.settings import NetworkSettings


class AnswerEncoder(nn.Module):
    """Encodes an answer's words as one vector. It reads the padding too, as the authors' does."""

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies) -> None:
        super().__init__()
        self.words = vocabularies.answer_words.table(settings.width, settings.words)
        self.lstm = Lstm(self.words.embedding_dim, settings.width)
        if settings.init == "authors" and not settings.words:
            nn.init.kaiming_uniform_(self.words.weight, nonlinearity="relu")

    def forward(self, ids: Tensor) -> Tensor:
        return self.lstm(self.words(ids))[:, -1]


class AttentionDecoder(VqgNetwork):
    """An LSTM with attention. A subclass encodes the image as cells `cell_width` wide, and a vector `side` wide."""

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, cell_width: int, side: int) -> None:
        super().__init__()
        width, self._penalty = settings.width, settings.attention_penalty
        self.words = vocabularies.question_words.table(width, settings.words)
        self.first_state = nn.Linear(cell_width, 2 * width)
        self.key, self.query = nn.Linear(cell_width, width), nn.Linear(width, width)
        self.energy, self.gate = nn.Linear(width, 1, bias=False), nn.Linear(width, cell_width)
        # One LSTM over [word, context, side], with its input weights in three parts: only one changes with the state.
        self.lstm, self.read_context = (
            Lstm(self.words.embedding_dim, width),
            nn.Linear(cell_width, 4 * width, bias=False),
        )
        self.read_side = nn.Linear(side, 4 * width, bias=False) if side else None
        self.output = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(width, len(vocabularies.question_words)))
        if settings.init == "authors":  # as the parts of one matrix in torch's LSTM cell
            for part in filter(None, (self.lstm.read, self.read_context, self.read_side)):
                nn.init.uniform_(part.weight, -(width**-0.5), width**-0.5)

    def encode_image(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        state, hidden, attention = self.begin(batch), [], []
        for read in self.lstm.read(self.words(batch.questions[:, :-1])).split(1, 1):
            state, weights = self._advance(read, state)
            hidden.append(state.moving[0])
            attention.append(weights)
        uneven = (1 - torch.cat(attention, 1).sum(1)).square().mean()
        return word_loss(self.output(torch.cat(hidden, 1)), batch.questions) + self._penalty * uneven

    def begin(self, batch: Batch) -> State:
        cells, side = self.encode_image(batch)
        sides = [] if self.read_side is None else [self.read_side(side)[:, None]]
        return State(
            (cells, self.key(cells), *sides), self.first_state(cells.mean(1, keepdim=True)).tanh().chunk(2, -1)
        )

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        distinct, places = words.unique(return_inverse=True)  # an episode's beams have few different words
        state, _ = self._advance(self.lstm.read(self.words(distinct))[places], state)
        return self.output(state.moving[0]), state

    def _advance(self, read: Tensor, state: State) -> tuple[State, Tensor]:
        """The next state, and the attention weights: (questions, beams, cells)."""
        (cells, keys, *sides), (h, c) = state
        weights = self.energy((keys[:, None] + self.query(h)[:, :, None]).tanh_())[..., 0].softmax(-1)
        context = self.gate(h).sigmoid() * (weights @ cells)
        return State(state.fixed, self.lstm.advance(sum(sides, read + self.read_context(context)), h, c)), weights


class Fsvqg(AttentionDecoder):
    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, channels: int) -> None:
        super().__init__(settings, vocabularies, channels, 0)
        width, self.sides = settings.width, nn.ModuleDict()  # each gives a scale and a shift
        alone = settings.given != "both"  # else a batch norm follows, and a bias before one gets no gradient
        if settings.given != "answer":
            self.sides["categories"] = nn.Sequential(
                nn.Embedding(len(vocabularies.categories), width),
                *(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, channels // 2), nn.ReLU()),
                nn.Linear(channels // 2, 2 * channels, bias=alone),
            )
        if settings.given != "category":
            self.sides["answers"] = nn.Sequential(
                AnswerEncoder(settings, vocabularies), nn.Linear(width, 2 * channels, bias=alone)
            )
        self.merge_scales, self.merge_shifts = (nn.Identity() if alone else _merging(channels) for _ in range(2))

    def encode_image(self, batch: Batch) -> tuple[Tensor, None]:
        scales, shifts = zip(
            *(side(getattr(batch, name)).chunk(2, -1) for name, side in self.sides.items()), strict=True
        )
        scale, shift = self.merge_scales(torch.cat(scales, -1)), self.merge_shifts(torch.cat(shifts, -1))
        return torch.addcmul(shift[:, None], scale[:, None], batch.images), None


def _merging(channels: int) -> nn.Sequential:
    widths = (2 * channels, channels * 3 // 2), (channels * 3 // 2, channels)
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU()) for a, b in widths))
