"""The form of the presets. Their values, and what each means, are in `presets/fewshot/paper.toml`.

A default is what a stored run means by leaving the setting out. It must never change.
"""

from typing import Annotated, Literal

import msgspec

from reference_models.features import OWN, FeatureSettings, backbone, grid, siglip
from reference_models.forms import Amount, Count, Positive, Section, Share

Given = Literal["category", "answer", "both"]


class Maps(Section, frozen=True):
    backbone: str
    side: Annotated[int, msgspec.Meta(ge=32)]
    cells: Positive
    batch_size: Positive

    def as_regions(self) -> FeatureSettings:
        """A map is stored as any other regions are."""
        is_timm = self.backbone not in (grid.NAME, OWN) and not self.backbone.startswith(siglip.PREFIX)
        detector = backbone.PREFIX * is_timm + self.backbone
        return FeatureSettings(detector, self.side, self.cells, 1.0, self.batch_size, "")


class Model(Section, frozen=True):
    given: Given
    width: Annotated[int, msgspec.Meta(ge=8)]
    words: str = ""
    dropout: Share = 0.3
    length: Annotated[int, msgspec.Meta(ge=3)] = 20
    least_count: Positive = 1
    attention_penalty: Amount = 0.0
    init: Literal["authors", "torch"] = "torch"


class Tasks(Section, frozen=True):
    ways: Positive
    shots: Positive
    queries: Positive


class Meta(Section, frozen=True):
    epochs: Count
    updates: Positive
    tasks: Positive
    rate: Amount
    inner_steps: Count
    inner_rate: Amount
    first_order: bool


class Pretraining(Section, frozen=True):
    epochs: Amount
    batch_size: Annotated[int, msgspec.Meta(ge=2)]
    rate: Amount
    weight_decay: Amount
    on_plateau: Share


class Adaptation(Section, frozen=True):
    steps: Count
    rate: Amount
    selection: Literal["fixed", "validation", "best-test-cider"]
    every: Positive
    beams: Positive
    episodes: Count


class Settings(Section, frozen=True):
    features: Maps
    model: Model
    tasks: Tasks
    meta: Meta
    pretraining: Pretraining
    adaptation: Adaptation
