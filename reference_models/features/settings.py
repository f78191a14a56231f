"""The settings that decide a feature store's content."""

from typing import Annotated, Any

import msgspec

from reference_models.settings.types import Fraction, Positive, Section


class FeatureSettings(Section, frozen=True):
    detector: str
    side: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    confidence: Fraction
    batch_size: Positive
    word_vectors: str
    attributes: str = ""
    same_name_relations: bool = True

    def for_store(self) -> "FeatureSettings":
        return self

    def identity(self) -> dict[str, Any]:
        """What decides a store's content. A setting at its default is left out, so a new one renames no store."""
        defaults = {field.name: field.default for field in msgspec.structs.fields(self)}
        chosen = msgspec.structs.asdict(self) | {"batch_size": 1}
        return {name: value for name, value in chosen.items() if value != defaults[name]}
