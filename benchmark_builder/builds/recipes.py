"""Recipes: a benchmark's shipped TOML file, with the user's file and settings laid over it."""

import shlex
from collections.abc import Mapping
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.settings import apply_settings, read_toml
from benchmark_builder.steps.duplicates import Duplicates
from benchmark_builder.steps.sections import Section

SHIPPED = Path(str(files("benchmark_builder.splits")))

Letter = Annotated[str, msgspec.Meta(pattern="^[a-z]$")]


class Recipe(Section, frozen=True, kw_only=True, omit_defaults=True):
    """What every recipe has, whether it is shipped or a user's."""

    seed: int
    duplicates: Duplicates


class ShippedRecipe(Recipe, frozen=True, kw_only=True):
    """What every shipped recipe has. A benchmark's subclass adds the sections of its steps, and its own."""

    citations: list[str] = []  # noqa: RUF012
    letters: dict[str, Letter] = {}  # noqa: RUF012 (the tasks in order, if the benchmark has letters for them)

    def __post_init__(self) -> None:
        if len(set(self.letters.values())) < len(self.letters):
            raise ValueError("two tasks have the same letter")


R = TypeVar("R", bound=ShippedRecipe)


def resolve(name: str, recipe_type: type[R], file: Path | None, settings: Mapping[str, Any], sample: bool) -> R:
    """Return the recipe of the benchmark `name`, validated as a `recipe_type`.

    Later layers win: the shipped recipe, its `[sample]` table if `sample`, the user's `file`, `settings`.
    """
    recipe = read_toml(SHIPPED / f"{name}.toml")
    sample_changes = recipe.pop("sample")
    layers = [("the shipped recipe", sample_changes if sample else {})]
    if file is not None:
        user_changes = read_toml(file)
        user_sample_changes = user_changes.pop("sample", {})
        # The user's [sample] table is validated even without --sample.
        apply_settings(deepcopy(recipe), user_sample_changes, f"{file}: `sample`", recipe_type)
        layers.append((str(file), user_changes))
        layers.append((str(file), user_sample_changes if sample else {}))
    for origin, layer in layers:
        apply_settings(recipe, layer, origin, recipe_type)
    return apply_settings(recipe, settings, "--set", recipe_type)


def recorded(name: str, recipe_type: type[R], file: Path, recipe: Mapping[str, Any], settings: Mapping[str, Any]) -> R:
    """Return the `recipe` that the manifest in `file` has recorded for the benchmark `name`, changed by `settings`.

    A key that is newer than the manifest gets the value that gives the earlier behaviour.
    """
    shipped = read_toml(SHIPPED / f"{name}.toml")
    del shipped["sample"]
    shipped["duplicates"]["enabled"] = False
    if "types" in shipped:
        shipped["types"] = "paper"
    merged = shipped | deepcopy(dict(recipe))
    if "episodes" in shipped and isinstance(merged["episodes"], dict):
        merged["episodes"].setdefault("released", "")
    apply_settings(merged, {}, f"The recipe in {file}", recipe_type)
    resolved = apply_settings(merged, settings, "--set", recipe_type)
    if "scenes" in shipped and merged["scenes"]["classifier"] == "images":
        model = merged["scenes"]["model"]
        is_asked_for = "scenes.model" in settings or "model" in settings.get("scenes", {})
        if model != shipped["scenes"]["model"] and not is_asked_for:
            refuse_unasked_download(file, "scenes.model", model)
    return resolved


def refuse_unasked_download(file: Path, key: str, address: str) -> None:
    """Raise the `CvbError` for a recorded recipe whose `key` names something to download."""
    raise CvbError(
        f"The recipe in {file} names {address!r}, and cvb downloads nothing that only a manifest names. "
        f"If you trust it, pass --set {shlex.quote(f'{key}={address}')}. You may also give that key a local path."
    )
