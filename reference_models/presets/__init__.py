"""Presets, in one folder per family of models. `paper.toml` has every setting, and the others only what they change."""

import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib.resources import files
from typing import Any, TypeVar

from benchmark_builder import CvbError, apply_settings

S = TypeVar("S")

_PRESETS = ("paper", "small", "tiny")


def resolve(family: str, preset: str, circumstances: Sequence[str], changes: Mapping[str, Any], form: type[S]) -> S:
    """A preset's `[when.X]` tables apply for each X among the `circumstances`. The user's `changes` come last."""
    if preset not in _PRESETS:
        raise CvbError(f"Unknown preset {preset!r}. Choose from {', '.join(_PRESETS)}.")
    settings: dict[str, Any] = {}
    for name in dict.fromkeys(["paper", preset]):
        own = tomllib.loads((files(__package__) / family / f"{name}.toml").read_text(encoding="utf-8"))
        when = own.pop("when", {})
        settings = settings or own
        for layer in (own, *(when.get(circumstance, {}) for circumstance in circumstances)):
            apply_settings(settings, layer, f"the preset {name}", form)
    return apply_settings(settings, changes, "--set", form)


def amend(settings: Mapping[str, Any], changes: Mapping[str, Any], section: str, form: type[S]) -> S:
    """A run's settings, with changes to one section."""
    amended = deepcopy(dict(settings))
    result = apply_settings(amended, changes, "--set", form)
    if any(amended[name] != settings[name] for name in settings if name != section):
        raise CvbError(f"Only {section}.* can change after training.")
    return result
