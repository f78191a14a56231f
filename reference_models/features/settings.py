"""The settings that decide a feature store's content."""

from typing import Annotated, Any

import msgspec

from reference_models.settings.types import Fraction, Positive, Section


class FeatureSettings(Section, frozen=True):
    """This is the section `features` of a model that reads regions. The presets say what each setting means."""

    detector: str
    side: Annotated[int, msgspec.Meta(ge=32)]
    regions: Positive
    confidence: Fraction
    batch_size: Positive
    word_vectors: str
    attributes: str = ""
    same_name_relations: bool = True

    def for_store(self) -> "FeatureSettings":
        """Return the settings of the feature store. Every type of the section `features` has this method."""
        return self

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide a store's content.

        A setting at its default is left out, so that a new setting renames no store.
        """
        defaults = {field.name: field.default for field in msgspec.structs.fields(self)}
        chosen = msgspec.structs.asdict(self) | {"batch_size": 1}
        return {name: value for name, value in chosen.items() if value != defaults[name]}
