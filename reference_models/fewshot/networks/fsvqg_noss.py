"""FS-VQG without scaling and shifting: the side information goes to the LSTM, beside each word."""

import torch
from torch import Tensor, nn

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.base import mlp
from reference_models.fewshot.networks.fsvqg import AnswerEncoder, AttentionDecoder
from reference_models.fewshot.settings import NetworkSettings

_CATEGORY = 8


class FsvqgNoss(AttentionDecoder):
    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, channels: int) -> None:
        width, given = settings.width, settings.given
        super().__init__(settings, vocabularies, width, _CATEGORY if given == "category" else width)
        self.narrow, self.sides = nn.Linear(channels, width), nn.ModuleDict()
        if given != "category":
            self.sides["answers"] = AnswerEncoder(settings, vocabularies)
        if given != "answer":
            table = nn.Embedding(len(vocabularies.categories), width)
            self.sides["categories"] = nn.Sequential(table, nn.Linear(width, _CATEGORY), nn.ReLU())
        self.merge = nn.Sequential(*[mlp(width + _CATEGORY, width * 3 // 2, width), nn.ReLU()] * (given == "both"))

    def encode_image(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = [side(getattr(batch, name)) for name, side in self.sides.items()]
        return self.narrow(batch.images), self.merge(torch.cat(sides, -1))
