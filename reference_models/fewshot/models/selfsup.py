"""SelfSup-FSVQG: the model without scaling and shifting, on a backbone that also learns to tell a photo's rotation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.features.backbone import Backbone
from reference_models.fewshot.examples import Batch
from reference_models.fewshot.models.fsvqg_noss import FsvqgNoss
from reference_models.fewshot.settings import Model
from reference_models.fewshot.words import Lexicon

ROTATED = 4  # photos per update, each in all four rotations


class SelfSup(FsvqgNoss):
    def __init__(self, settings: Model, lexicon: Lexicon, backbone: Backbone) -> None:
        super().__init__(settings, lexicon, backbone.width)
        self.backbone = backbone
        self.rotation = nn.Sequential(nn.Linear(backbone.width, 64), nn.Flatten(), nn.Linear(64 * backbone.cells, 4))

    def see(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return super().see(batch._replace(photos=self.backbone(batch.photos)))

    def rotation_loss(self, pixels: Tensor) -> Tensor:
        turned = torch.cat([pixels.rot90(turns, (2, 3)) for turns in range(4)])
        turns = torch.arange(len(turned), device=pixels.device) // len(pixels)
        return functional.cross_entropy(self.rotation(self.backbone(turned)), turns)
