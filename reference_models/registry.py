"""The shipped VQA models by name, and the way from a user's choice of model to its class."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.record import DEFAULT_MODEL
from reference_models.interfaces.abilities import Need, missing_members
from reference_models.interfaces.answerer import Answerer
from reference_models.models.served.model import Served
from reference_models.models.served.server import Server
from reference_models.models.siglip import SiglipHead
from reference_models.models.univqa.model import UniVQA
from reference_models.models.vlm import split_hub_name
from reference_models.models.vlm.model import Vlm
from reference_models.plugins.components import Component, find, name_of

MODELS: dict[str, type[Answerer]] = {"univqa": UniVQA, "siglip": SiglipHead, "vlm": Vlm}
SERVED = "served"  # the model in the record of a run with `--api`. Only that flag chooses it, so it is not in `MODELS`.


@dataclass(frozen=True)
class ServedModel:
    """This stands for `MODEL --api URL`. The name is the server's, whatever else it may name on this machine."""

    name: str
    server: Server

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise CvbError("With --api, MODEL is the name by which the server knows the model, and cannot be empty.")


def find_model(model: str | type | None, base: type[Answerer], manifest: Manifest) -> tuple[Component, dict[str, Any]]:
    """Return the model, which must be a subclass of `base`, and the settings that its name implies.

    None stands for the default model.
    """
    name_or_class, implied = split_hub_name(model or DEFAULT_MODEL)
    purpose = "for answering questions" if base is Answerer else "that can be trained to answer questions"
    unknown = f"{name_of(name_or_class)!r} is no model {purpose}, as {manifest.name} needs"
    return find(name_or_class, base, MODELS, unknown), implied


def find_served_model(model: ServedModel, manifest: Manifest) -> tuple[Component, dict[str, Any]]:
    """Return the class that asks a server, and the settings that the model's name implies."""
    if manifest.kind != "answering":
        raise CvbError(
            f"--api is for answering questions, and {manifest.name} has few-shot episodes of writing questions, "
            "which cvb runs only on a local model. Give the model's name on the hub or its folder, without --api."
        )
    return Component(SERVED, Served, SERVED, shipped=True), {"model.name": model.name.strip()}


def models_that_meet(needs: Iterable[Need]) -> list[str]:
    """Return the names of the shipped models that have everything that a method needs."""
    needs = list(needs)
    return [name for name, model_class in MODELS.items() if not missing_members(model_class, needs)]
