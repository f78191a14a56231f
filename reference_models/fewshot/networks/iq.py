"""IQ (Krishna, Bernstein and Fei-Fei, CVPR 2019): a question from a latent that is tied to the answer and category."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.base import Lstm, State, VqgNetwork, at_last_word, mlp, word_loss
from reference_models.fewshot.settings import NetworkSettings

_LATENT = 100
_WEIGHT, _CATEGORY_PRIOR_WEIGHT = 1e-3, 1e-4


class _Answer(nn.Module):
    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies) -> None:
        super().__init__()
        self.words = vocabularies.answer_words.table(settings.width, settings.words)
        self.lstm = Lstm(self.words.embedding_dim, settings.width)

    def forward(self, ids: Tensor) -> Tensor:
        return at_last_word(self.lstm(self.words(ids)), ids)


class Iq(VqgNetwork):
    """It has one latent for the answer and one for the category, and decodes from the answer's if it is given one."""

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, channels: int) -> None:
        super().__init__()
        width, self.sides = settings.width, nn.ModuleDict()
        self.photo = nn.Sequential(nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width))
        if settings.given != "category":
            self.sides["answers"] = _Answer(settings, vocabularies)
            self.rebuild = nn.ModuleList(mlp(_LATENT, width, width) for _ in ("image", "answer"))
        if settings.given != "answer":
            self.sides["categories"] = nn.Sequential(
                nn.Embedding(len(vocabularies.categories), width), nn.Linear(width, width)
            )
        self.moments = nn.ModuleDict(
            {name: nn.Sequential(mlp(2 * width, width, width), nn.Linear(width, 2 * _LATENT)) for name in self.sides}
        )
        self.from_latent, self.first_state = nn.Linear(_LATENT, width), mlp(width, width, width)
        table = vocabularies.question_words.table(width, settings.words)
        self.words, self.lstm = nn.Sequential(table, nn.Dropout(settings.dropout)), Lstm(table.embedding_dim, width)
        self.output = nn.Linear(width, len(vocabularies.question_words))

    def forward(self, batch: Batch) -> Tensor:
        """The original takes a second step for the reconstruction. Its inputs are detached, so here it is a term."""
        image, prior = self.photo(batch.images.mean(1)), Normal(0.0, 1.0, validate_args=False)
        sides = {name: side(getattr(batch, name)) for name, side in self.sides.items()}
        latents = {name: self._latent(name, image, side) for name, side in sides.items()}
        first = self._first(image, next(iter(latents.values())))
        loss = word_loss(self.output(self.lstm(self.words(batch.questions[:, :-1]), first, first)), batch.questions)

        if t := latents.get("categories"):
            loss = loss + _CATEGORY_PRIOR_WEIGHT * kl_divergence(t, prior).sum(-1).mean()
        if z := latents.get("answers"):
            loss = loss + _WEIGHT * sum(kl_divergence(z, other).sum(-1).mean() for other in (prior, t) if other)
            inputs = image.detach(), sides["answers"].detach()
            again = _sample(self._latent("answers", *inputs))
            for rebuild, target in zip(self.rebuild, inputs, strict=True):
                loss = loss + _WEIGHT * functional.mse_loss(rebuild(again), target)
        return loss

    def begin(self, batch: Batch) -> State:
        image, (name, side) = self.photo(batch.images.mean(1)), next(iter(self.sides.items()))
        first = self._first(image, self._latent(name, image, side(getattr(batch, name))))[:, None]
        return State((), (first, first))

    def step(self, words: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = self.lstm.advance(self.lstm.read(self.words(words)), *state.moving)
        return self.output(h), State((), (h, c))

    def _latent(self, name: str, image: Tensor, side: Tensor) -> Normal:
        mean, log_variance = self.moments[name](torch.cat([image, side], -1)).chunk(2, -1)
        return Normal(mean, (log_variance / 2).exp(), validate_args=False)

    def _first(self, image: Tensor, latent: Normal) -> Tensor:
        return self.first_state(image + self.from_latent(_sample(latent)))


def _sample(latent: Normal) -> Tensor:
    """As `rsample`, which cannot draw apart for the copies of a stacked network."""
    return latent.loc + torch.randn_like(latent.loc) * latent.scale
