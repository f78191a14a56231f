"""C3VQG (Uppal and others, 2020): a question from a latent that clusters by category, checked by a classifier."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.base import Lstm, State, VqgNetwork, at_last_word, mlp, word_loss
from reference_models.fewshot.settings import NetworkSettings

_LATENT, _CATEGORY = 64, 4
_CENTRE_RATE = 0.5


class C3vqg(VqgNetwork):
    accepts = ("category",)

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, channels: int) -> None:
        super().__init__()
        width, half, words, count = (
            settings.width,
            settings.width // 2,
            vocabularies.question_words,
            len(vocabularies.categories),
        )
        self.photo = nn.Sequential(nn.Linear(channels, half, bias=False), nn.BatchNorm1d(half))
        self.category = nn.Sequential(nn.Embedding(count, 8), mlp(8, 8, _CATEGORY))
        self.moments = nn.Sequential(mlp(half + _CATEGORY, 128, _LATENT), nn.Linear(_LATENT, 2 * _LATENT))
        self.alpha, self.centres = nn.Parameter(torch.randn(_LATENT)), nn.Buffer(torch.randn(count, _LATENT))
        self.from_latent, self.first_state = nn.Linear(_LATENT, half), nn.Linear(half, width)
        self.words, self.dropout = words.table(width, settings.words), nn.Dropout(settings.dropout)
        self.lower, self.upper = Lstm(self.words.embedding_dim, width), Lstm(width, width)
        self.output = nn.Linear(width, len(words))
        self.reread = nn.Sequential(nn.Embedding(len(words), half), Lstm(half, half), Lstm(half, half))
        self.classify = mlp(half, count, count)
        self.rebuild = nn.ModuleList([mlp(_LATENT, width, half, 0.3), mlp(_LATENT, half, _CATEGORY, 0.3)])

    def forward(self, batch: Batch) -> Tensor:
        """The original takes a second step for the reconstruction. Its inputs are detached, so here it is a term."""
        image, category = self.photo(batch.images.mean(1)), self.category(batch.categories)
        latent, mean, log_variance = self._latent(image, category)
        first = self._first(image, latent)
        hidden = self.lower(self.dropout(self.words(batch.questions[:, :-1])), first, first)
        logits = self.output(self.upper(self.dropout(hidden), first, first))

        precision = self.alpha.square()
        divergence = -(1 + log_variance + precision.log() - precision * (mean.square() + log_variance.exp())).sum() / 2
        offsets = latent - self.centres[batch.categories]
        if self.training:  # one step of SGD on the centres' own loss
            self.centres.index_add_(0, batch.categories, offsets.detach(), alpha=2 * _CENTRE_RATE / len(offsets))
        guess = self.classify(at_last_word(self.reread(logits.argmax(-1)), batch.questions[:, 1:]))
        again, *_ = self._latent(image.detach(), category.detach())
        return (
            2 * word_loss(logits, batch.questions)
            + 3 * divergence
            + 2 * (1 / self.alpha - 1).square().mean()
            + 2 * offsets.square().sum(-1).mean()
            + 2 * functional.cross_entropy(guess, batch.categories)
            + functional.mse_loss(self.rebuild[0](again), image.detach())
            + 2 * functional.mse_loss(self.rebuild[1](again), category.detach())
        )

    def begin(self, batch: Batch) -> State:
        image = self.photo(batch.images.mean(1))
        return State((), (self._first(image, self._latent(image, self.category(batch.categories))[0])[:, None],) * 4)

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        lower = self.lower.advance(self.lower.read(self.words(words)), *state.moving[:2])
        upper = self.upper.advance(self.upper.read(lower[0]), *state.moving[2:])
        return self.output(upper[0]), State((), (*lower, *upper))

    def _latent(self, image: Tensor, category: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A sample, its mean and its log-variance."""
        mean, log_variance = self.moments(torch.cat([image, category], -1)).chunk(2, -1)
        return mean + (log_variance / 2).exp() * torch.randn_like(mean) / self.alpha.detach().abs(), mean, log_variance

    def _first(self, image: Tensor, latent: Tensor) -> Tensor:
        return self.first_state(image + self.from_latent(latent))
