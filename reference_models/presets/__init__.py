"""Presets, in one folder per family of models. `paper.toml` has every setting, and the others only what they change.

A new setting gets a default in its form, and that default is the behaviour from before the setting existed. So a
stored run, which lacks the setting, stays what it was, and only the presets turn the new behaviour on.
"""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import msgspec

from benchmark_builder import CvbError, apply_settings

S = TypeVar("S")

VERSION_1 = "version-1/"  # before a family's name: its presets as they were for runs of format version 1

_PRESETS = ("paper", "small", "tiny")


def resolve(family: str, preset: str, circumstances: Sequence[str], changes: Mapping[str, Any], form: type[S]) -> S:
    """A preset's `[when.X]` tables apply for each X among the `circumstances`. The user's `changes` come last."""
    if preset not in _PRESETS:
        raise CvbError(f"Unknown preset {preset!r}. Choose from {', '.join(_PRESETS)}.")
    settings: dict[str, Any] = {}
    for name in dict.fromkeys(["paper", preset]):
        own = tomllib.loads((files(__package__) / f"{family}/{name}.toml").read_text(encoding="utf-8"))
        when = own.pop("when", {})
        settings = settings or completed(own, form)
        for layer in (own, *(when.get(circumstance, {}) for circumstance in circumstances)):
            apply_settings(settings, layer, f"the preset {name}", form)
    return apply_settings(settings, changes, "--set", form)


def amend(settings: Mapping[str, Any], changes: Mapping[str, Any], section: str, form: type[S]) -> S:
    """A run's settings, with changes to one section."""
    before, amended = completed(settings, form), completed(settings, form)
    result = apply_settings(amended, changes, "--set", form)
    if any(amended[name] != before[name] for name in before if name != section):
        raise CvbError(f"Only {section}.* can change after training.")
    return result


def completed(settings: Mapping[str, Any], form: type) -> dict[str, Any]:
    """A copy in which every absent setting has its default."""
    try:
        return msgspec.to_builtins(msgspec.convert(settings, form))
    except msgspec.ValidationError as error:
        raise CvbError(f"The run's settings are damaged, or come from a newer cvb: {error}.") from None


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, under names such as `training.rate`."""
    for key, value in table.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
