"""Recipes: a benchmark's shipped TOML file, with the user's file and settings laid over it."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from benchmark_builder.errors import CvbError, unknown
from benchmark_builder.tables.text import read_text

SHIPPED = Path(str(files("benchmark_builder.splits")))

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

R = TypeVar("R")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a recipe."""


def resolve(name: str, form: type[R], file: Path | None, settings: Mapping[str, Any], sample: bool) -> R:
    """Later layers win: the shipped recipe, its `[sample]` table, the user's file, `settings`."""
    recipe = read_toml(SHIPPED / f"{name}.toml")
    miniature = recipe.pop("sample")
    layers = [("the shipped recipe", miniature if sample else {})]
    if file is not None:
        own = read_toml(file)
        own_miniature = own.pop("sample", {})
        apply_settings(deepcopy(recipe), own_miniature, str(file), form)  # its mistakes count without --sample too
        layers += [(str(file), own), (str(file), own_miniature if sample else {})]
    for origin, layer in layers:
        apply_settings(recipe, layer, origin, form)
    return apply_settings(recipe, settings, "--set", form)


def apply_settings(recipe: dict[str, Any], layer: object, origin: str, form: type[R]) -> R:
    """Lay nested or dotted settings over `recipe`, in place, and check it as a `form`. Errors name `origin`."""
    try:
        for key, value in _leaves(layer):
            _set(recipe, key, value)
        return msgspec.convert(recipe, form)
    except (CvbError, msgspec.ValidationError) as error:
        raise CvbError(f"{origin}: {error}".replace("`$.", "`")) from None


def read_toml(file: Path) -> dict[str, Any]:
    """A user's file, in any Unicode encoding."""
    try:
        return tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CvbError(f"{file} is not valid TOML: {error}.") from None


def _leaves(table: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(table, Mapping):
        raise CvbError("`sample` must be a table of settings.")
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _set(recipe: dict[str, Any], key: str, value: Any) -> None:
    known = dict(_leaves(recipe))
    if key not in known:
        raise unknown("setting", key, known)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and not isinstance(known[key], str):
        value = _parse(value, like=known[key])
    *sections, leaf = key.split(".")
    for section in sections:
        recipe = recipe[section]
    recipe[leaf] = value


def _parse(text: str, like: object) -> Any:
    """Text from the command line, as a value of the kind that the setting has."""
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text.lower() if isinstance(like, bool) else text}")["value"]
        if isinstance(value, list) == isinstance(like, list):
            return value
    if isinstance(like, list):  # the shell has eaten the quotes, or there were none
        words = [word.strip(" '\"") for word in text.strip("[]").split(",") if word.strip()]
        return [_parse(word, like[0]) for word in words] if like and not isinstance(like[0], str) else words
    with suppress(ValueError):
        return float(text)  # TOML does not take ".8"
    return text
