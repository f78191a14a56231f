"""SelfSup-FSVQG: the model without scaling and shifting, on a backbone that also learns to tell an image's rotation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_models.features.backbone import Backbone
from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import Vocabularies
from reference_models.fewshot.networks.fsvqg_noss import FsvqgNoss
from reference_models.fewshot.settings import NetworkSettings

ROTATED = 4  # images per update, each in all four rotations


class SelfSup(FsvqgNoss):
    trains_backbone = True

    def __init__(self, settings: NetworkSettings, vocabularies: Vocabularies, backbone: Backbone) -> None:
        super().__init__(settings, vocabularies, backbone.width)
        self.backbone = backbone
        self.rotation = nn.Sequential(nn.Linear(backbone.width, 64), nn.Flatten(), nn.Linear(64 * backbone.cells, 4))

    def encode_image(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return super().encode_image(batch._replace(images=self.backbone(batch.images)))

    def rotation_loss(self, pixels: Tensor) -> Tensor:
        """Return the cross-entropy of telling by how many quarter turns each image has been rotated."""
        rotated = torch.cat([pixels.rot90(turns, (2, 3)) for turns in range(4)])
        labels = torch.arange(len(rotated), device=pixels.device) // len(pixels)
        return functional.cross_entropy(self.rotation(self.backbone(rotated)), labels)
