"""iQAN (Li and others, CVPR 2018): asking and answering as each other's inverse, through one attention and fusion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.base import Lstm, State, VqgNetwork, at_last_word, word_loss
from reference_models.fewshot.settings import NetworkSettings

_RANK, _GLIMPSES = 5, 2


class _Mutan(nn.Module):
    def __init__(self, one: int, other: int, width: int, bias: bool = True) -> None:
        super().__init__()
        self.one, self.other = nn.Linear(one, _RANK * width, bias), nn.Linear(other, _RANK * width)

    def forward(self, one: Tensor, other: Tensor) -> Tensor:
        return (self.one(one) * self.other(other)).unflatten(-1, (_RANK, -1)).sum(-2)


class Iqan(VqgNetwork):
    accepts = ("answer",)

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, channels: int) -> None:
        super().__init__()
        width = settings.width
        narrow, fused, word = (max(16, size * width // 1200) for size in (310, 510, 620))

        def project(inputs: int, outputs: int, bias: bool = True) -> nn.Sequential:
            return nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(inputs, outputs, bias))

        self.words = vocabularies.question_words.table(word, settings.words)
        self.lstm = Lstm(self.words.embedding_dim, width)  # the encoder, and the decoder too
        self.answers = nn.Linear(fused, len(vocabularies.answers) + 1)  # the classifier, whose rows are the embeddings
        # A bias that is the same for all regions would cancel in the softmax.
        self.region, self.attend = project(channels, narrow), _Mutan(narrow, narrow, fused, bias=False)
        self.glimpse_weights = project(fused, _GLIMPSES, bias=False)
        self.glimpses = nn.ModuleList(project(channels, narrow) for _ in range(_GLIMPSES))
        self.fuse = _Mutan(_GLIMPSES * narrow, fused, fused)
        # A cue is projected twice: for the attention, and for the fusion.
        self._cut = [narrow, fused]
        self.from_question, self.from_answer = project(width, narrow + fused), project(fused, narrow + fused)
        self.opening, self.dropout = project(fused, self.words.embedding_dim), nn.Dropout(settings.dropout)
        self.output = nn.Linear(width, len(vocabularies.question_words), bias=False)

    def forward(self, batch: Batch) -> Tensor:
        regions, words = self.region(batch.images).tanh(), self.words(batch.questions)
        question = self.from_question(at_last_word(self.lstm(words), batch.questions))
        answering, question = self._fuse(batch, regions, question)
        asking, answer = self._fuse(batch, regions, self._answer(batch))
        hidden = self.lstm(torch.cat([self._opening(asking), words[:, :-1]], 1))[:, 1:]
        return (
            word_loss(self.output(hidden), batch.questions)
            + functional.cross_entropy(self.answers(self.dropout(answering.tanh())), batch.answer_classes)
            + functional.smooth_l1_loss(answering, answer)
            + functional.smooth_l1_loss(asking, question)
        )

    def begin(self, batch: Batch) -> State:
        asking, _ = self._fuse(batch, self.region(batch.images).tanh(), self._answer(batch))
        zeros = asking.new_zeros(len(asking), 1, self.output.in_features)
        return State((), self.lstm.advance(self.lstm.read(self._opening(asking)), zeros, zeros))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = self.lstm.advance(self.lstm.read(self.words(words)), *state.moving)
        return self.output(h), State((), (h, c))

    def _answer(self, batch: Batch) -> Tensor:
        return self.from_answer(functional.embedding(batch.answer_classes, self.answers.weight))

    def _opening(self, asking: Tensor) -> Tensor:
        return self.opening(asking.tanh()).relu()[:, None]

    def _fuse(self, batch: Batch, regions: Tensor, cue: Tensor) -> tuple[Tensor, Tensor]:
        """The image fused with the cue, and the cue alone, which the other direction should arrive at."""
        attending, cue = cue.split(self._cut, -1)
        weights = self.glimpse_weights(self.attend(regions, attending.tanh()[:, None])).softmax(1)
        pooled = (weights.mT @ batch.images).unbind(1)
        seen = torch.cat([glimpse(one).tanh() for glimpse, one in zip(self.glimpses, pooled, strict=True)], -1)
        return self.fuse(seen, cue.tanh()), cue
