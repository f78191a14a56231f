"""FS-VQG without scaling and shifting: the side information goes to the LSTM, beside each word."""

import torch
from torch import Tensor, nn

from reference_models.fewshot.asker import mlp
from reference_models.fewshot.examples import Batch
from reference_models.fewshot.models.fsvqg import AnswerEncoder, AttentionAsker
from reference_models.fewshot.settings import Model
from reference_models.fewshot.words import Lexicon

_CATEGORY = 8


class FsvqgNoss(AttentionAsker):
    def __init__(self, settings: Model, lexicon: Lexicon, channels: int) -> None:
        width, given = settings.width, settings.given
        super().__init__(settings, lexicon, width, _CATEGORY if given == "category" else width)
        self.narrow, self.sides = nn.Linear(channels, width), nn.ModuleDict()
        if given != "category":
            self.sides["answers"] = AnswerEncoder(settings, lexicon)
        if given != "answer":
            table = nn.Embedding(len(lexicon.categories), width)
            self.sides["categories"] = nn.Sequential(table, nn.Linear(width, _CATEGORY), nn.ReLU())
        self.merge = nn.Sequential(*[mlp(width + _CATEGORY, width * 3 // 2, width), nn.ReLU()] * (given == "both"))

    def see(self, batch: Batch) -> tuple[Tensor, Tensor]:
        sides = [side(getattr(batch, name)) for name, side in self.sides.items()]
        return self.narrow(batch.photos), self.merge(torch.cat(sides, -1))
