"""IQ (Krishna, Bernstein and Fei-Fei, CVPR 2019): a question from a latent that is tied to the answer and its category."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from reference_models.fewshot.words import PAD, QUESTION_LENGTH, START

_LATENT = 100
_WEIGHT, _CATEGORY_PRIOR_WEIGHT = 1e-3, 1e-4


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class _Latent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.moments = nn.Sequential(_mlp(2 * width, width, width), nn.Linear(width, 2 * _LATENT))

    def forward(self, photo: Tensor, side: Tensor) -> Normal:
        mean, log_variance = self.moments(torch.cat([photo, side], -1)).float().chunk(2, -1)
        return Normal(mean, (log_variance / 2).exp(), validate_args=False)


class IQ(nn.Module):
    def __init__(self, photo_width: int, words: int, categories: int, width: int) -> None:
        super().__init__()
        self.photo = nn.Sequential(nn.Linear(photo_width, width), nn.BatchNorm1d(width))
        self.answer_words, self.answer = nn.Embedding(words, width), nn.LSTM(width, width, batch_first=True)
        self.category = nn.Sequential(nn.Embedding(categories, width), nn.Linear(width, width))
        self.of_answer, self.of_category = _Latent(width), _Latent(width)
        self.to_photo, self.to_answer = _mlp(_LATENT, width, width), _mlp(_LATENT, width, width)
        self.from_latent, self.first_state = nn.Linear(_LATENT, width), _mlp(width, width, width)
        self.words = nn.Sequential(nn.Embedding(words, width), nn.Dropout(0.3))
        self.decoder, self.output = nn.LSTM(width, width, batch_first=True), nn.Linear(width, words)

    def loss(self, photos: Tensor, answers: Tensor, categories: Tensor, questions: Tensor) -> Tensor:
        """The original takes a second step for the reconstruction. Its inputs are detached, so here it is one more term."""
        photo, answer = self.photo(photos), self._answer(answers)
        z, t = self.of_answer(photo, answer), self.of_category(photo, self.category(categories))
        hidden, _ = self.decoder(self.words(questions[:, :-1]), self._state(photo, z.rsample()))
        asking = functional.cross_entropy(
            self.output(hidden).flatten(0, 1), questions[:, 1:].flatten(), ignore_index=PAD
        )

        prior = Normal(0.0, 1.0, validate_args=False)
        distances = _WEIGHT * (kl_divergence(z, prior) + kl_divergence(z, t)) + _CATEGORY_PRIOR_WEIGHT * kl_divergence(
            t, prior
        )
        photo, answer = photo.detach(), answer.detach()
        again = self.of_answer(photo, answer).rsample()
        rebuilding = functional.mse_loss(self.to_photo(again), photo) + functional.mse_loss(
            self.to_answer(again), answer
        )
        return asking + distances.sum(-1).mean() + _WEIGHT * rebuilding

    @torch.inference_mode()
    def generate(self, photos: Tensor, answers: Tensor, categories: Tensor) -> Tensor:
        """Greedy, from a sample of the answer's latent."""
        photo = self.photo(photos)
        state = self._state(photo, self.of_answer(photo, self._answer(answers)).sample())
        ids = torch.full_like(categories, START)[:, None]
        for _ in range(QUESTION_LENGTH):
            hidden, state = self.decoder(self.words(ids[:, -1:]), state)
            ids = torch.cat([ids, self.output(hidden).argmax(-1)], 1)
        return ids

    def _answer(self, ids: Tensor) -> Tensor:
        hidden, _ = self.answer(self.answer_words(ids))
        return hidden[torch.arange(len(ids)), (ids != PAD).sum(1) - 1]

    def _state(self, photo: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        state = self.first_state(photo + self.from_latent(latent))[None]
        return state, state
