"""Presets. In each folder, `paper.toml` has every setting, and `small.toml` and `tiny.toml` only what they change.

A new setting's default is the behaviour from before the setting existed. So a stored run, which lacks the setting,
stays what it was, and only the presets turn the new behaviour on.
"""

import dataclasses
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast

import msgspec

from benchmark_builder import CvbError, apply_settings

S = TypeVar("S")

VERSION_1 = "version-1"  # the folder with the presets as they were for runs of format version 1

_PRESETS = ("paper", "small", "tiny")
# The field's words, and the words that the stored keys have for them.
_ALIASES = {
    "lr": "rate",
    "learning_rate": "rate",
    "inner_lr": "inner_rate",
    "pretrained_lr": "pretrained_rate",
    "steps": "updates",
    "hidden_size": "width",
    "image_size": "side",
    "min_count": "least_count",
}
# Each of these stays in proportion to another setting, unless both are set together.
_FOLLOWS = {
    "training.warm_up": "training.updates",
    "training.decay_at": "training.updates",
    "model.lora_alpha": "model.lora_rank",
}


def resolve(
    folders: Sequence[str],
    preset: str,
    conditions: Sequence[str],
    defaults: Sequence[Mapping[str, Any]],
    changes: Mapping[str, Any],
    settings_type: type[S],
) -> S:
    """A run's settings. Each of these overrules what comes before it:

    1. In each of the `folders`, `paper.toml` and then the preset's own file. Within a file, a table `[when.X]` applies
       for each X among the `conditions`. Settings that `settings_type` does not have are passed over.
    2. The `defaults` of the model's and the method's classes.
    3. The user's `changes`.

    Where 2 or 3 changes a setting that others follow, as the schedule follows the number of updates, those change too.
    """
    if preset not in _PRESETS:
        raise CvbError(f"Unknown preset {preset!r}. Choose from {', '.join(_PRESETS)}.")
    known, settings = keys_of(cast(type, settings_type)), _empty_sections(settings_type)
    for table in (_read(folder, name) for folder in folders for name in dict.fromkeys(["paper", preset])):
        for layer in (table, *(table.get("when", {}).get(condition, {}) for condition in conditions)):
            for key, value in dotted(layer):
                if key in known:
                    section, name = key.split(".")
                    settings[section][name] = value
    try:
        settings = as_json(msgspec.convert(settings, settings_type))
    except msgspec.ValidationError as error:
        raise CvbError(f"Every field of a class's `Settings` needs a default: {error}.") from None
    is_version_1 = any(folder.startswith(VERSION_1) for folder in folders)
    for layer, origin in [*((one, "default_settings") for one in defaults), (changes, "--set")]:
        before, given = dict(dotted(settings)), canonical(layer, settings_type)
        settings = as_json(apply_settings(settings, given, origin, settings_type))
        if not is_version_1:
            apply_settings(settings, _followers(before, dict(dotted(settings)), given), origin, settings_type)
    return msgspec.convert(settings, settings_type)


def _followers(before: Mapping[str, Any], after: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """New values for the settings that are not `given` and follow one that is. All are by dotted name."""
    found = {}
    for name, leader in _FOLLOWS.items():
        if name in before and name not in given and leader in given and before[leader]:
            found[name] = _scaled(before[name], after[leader] / before[leader])
    return found


def _scaled(value: Any, factor: float) -> Any:
    """A number, or each of a list, times the factor. A whole number stays whole, and does not fall to 0."""
    if isinstance(value, list):
        return [_scaled(one, factor) for one in value]
    return max(round(value * factor), min(value, 1)) if isinstance(value, int) else value * factor


def canonical(changes: Mapping[str, Any], settings_type: type) -> dict[str, Any]:
    """Nested or dotted changes under their stored keys: `training.lr` becomes `training.rate`."""
    known, given, result = keys_of(settings_type), dict[str, str](), {}
    for key, value in dotted(changes):
        section, _, name = key.rpartition(".")
        alias = f"{section}.{_ALIASES.get(name)}"
        stored = alias if key not in known and alias in known else key
        if given.setdefault(stored, key) != key:
            raise CvbError(f"{given[stored]} and {key} are the same setting. Give only one.")
        result[stored] = value
    return result


def amend(
    settings: Mapping[str, Any],
    changes: Mapping[str, Any],
    section: str | None,
    settings_type: type[S],
    others: Sequence[str] = (),
) -> S:
    """A stored run's settings with the user's changes, which must lie in the `section` or be among the `others`."""
    before = dict(dotted(completed(settings, settings_type)))
    amended = completed(settings, settings_type)
    result = apply_settings(amended, canonical(changes, settings_type), "--set", settings_type)
    changed = [name for name, value in dotted(amended) if value != before.get(name)]
    if any(name.partition(".")[0] != section and name not in others for name in changed):
        allowed = [name for name in others if name in before and name.partition(".")[0] != section]
        if section is not None:
            allowed.insert(0, f"{section}.*")
        raise CvbError(f"Only {', '.join(allowed)} can change after training.")
    return result


def completed(settings: Mapping[str, Any], settings_type: type) -> dict[str, Any]:
    """A copy of a stored run's settings in which every absent one has its default."""
    try:
        return as_json(msgspec.convert(_empty_sections(settings_type) | dict(settings), settings_type))
    except msgspec.ValidationError as error:
        raise CvbError(f"The run's settings are damaged, or come from a newer cvb: {error}.") from None


def as_json(settings: Any) -> dict[str, Any]:
    """Settings as they are read back from `run.json`: in dictionaries, and with lists for tuples."""
    given = settings if isinstance(settings, Mapping) else msgspec.structs.asdict(settings)
    sections = {
        name: dataclasses.asdict(one) if dataclasses.is_dataclass(type(one)) else one  # msgspec may skip its defaults
        for name, one in given.items()
    }
    return json.loads(json.dumps(msgspec.to_builtins(sections)))


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, under names such as `training.rate`."""
    for key, value in table.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


@cache
def _read(folder: str, name: str) -> dict[str, Any]:
    file = files(__package__) / f"{folder}/{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def _empty_sections(settings_type: type) -> dict[str, Any]:
    return {field.name: {} for field in _fields(settings_type)}


def _fields(settings_type: type) -> tuple[Any, ...]:
    return getattr(msgspec.inspect.type_info(settings_type), "fields", ())


@cache
def keys_of(settings_type: type) -> frozenset[str]:
    sections = _fields(settings_type)
    if not all(hasattr(section.type, "fields") for section in sections):
        raise CvbError("A class's `Settings` must be a dataclass. Put @dataclass above it.")
    return frozenset(f"{section.name}.{field.name}" for section in sections for field in section.type.fields)
