"""The form of a preset's `[features]`."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a preset."""


class FeatureSettings(Section, frozen=True):
    detector: str
    side: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    confidence: Share
    batch_size: Positive
    word_vectors: str
