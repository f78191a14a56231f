"""The form of a preset's `[features]`."""

from typing import Annotated

import msgspec

from reference_models.forms import Positive, Section, Share


class FeatureSettings(Section, frozen=True):
    detector: str
    side: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    confidence: Share
    batch_size: Positive
    word_vectors: str
