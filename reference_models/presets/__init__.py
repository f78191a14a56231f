"""Presets. In each folder, `paper.toml` has every setting, and the other presets' files only what they change."""

import dataclasses
import json
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast

import msgspec

from benchmark_builder import CvbError
from benchmark_builder.core.settings import apply_settings
from benchmark_builder.runs.migration import NEW_NAMES
from benchmark_builder.runs.settings import dotted, section_of

S = TypeVar("S")

PRESETS = ("paper", "small", "tiny", "mcitlib")

_ALIKE = 0.7  # the similarity from which an unknown section counts as a misspelt one
# Each of these stays in proportion to another setting, unless both are set together.
_FOLLOWS = {
    "training.warm_up": "training.steps",
    "training.decay_at": "training.steps",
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
    """Return a run's settings. Each of these sources overrules the sources before it:

    1. In each of the `folders`, `paper.toml` and then the preset's own file. Within a file, a table `[when.X]` applies
       for each X among the `conditions`. Settings that `settings_type` does not have are passed over.
    2. The `defaults` of the model's and the method's classes.
    3. The user's `changes`.

    Where 2 or 3 changes a setting that others follow, as the schedule follows the number of updates, those change too.
    """
    _require_preset(folders, preset)
    known_keys = keys_of(cast(type, settings_type))
    settings = _empty_sections(settings_type)
    for table in _preset_tables(folders, preset, conditions):
        for key, value in dotted(table):
            if key in known_keys:
                section, name = key.split(".")
                settings[section][name] = value
    try:
        settings = as_json(msgspec.convert(settings, settings_type))
    except msgspec.ValidationError as error:
        raise CvbError(f"Every field of a class's `Settings` needs a default: {error}.") from None

    layers = [(class_defaults, "default_settings") for class_defaults in defaults]
    layers.append((changes, "--set"))
    for layer, origin in layers:
        before = dict(dotted(settings))
        layer_changes = dict(dotted(layer))
        refuse_unknown(layer_changes, known_keys, origin)
        settings = as_json(apply_settings(settings, layer_changes, origin, settings_type))
        after = dict(dotted(settings))
        apply_settings(settings, _followers(before, after, layer_changes), origin, settings_type)
    return msgspec.convert(settings, settings_type)


def _require_preset(folders: Sequence[str], preset: str) -> None:
    if preset not in PRESETS:
        raise CvbError(f"Unknown preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    if preset == "mcitlib" and not {"continual", "vlm"} <= set(folders):
        raise CvbError("The preset mcitlib is for a vision-language model that answers questions. Use --model vlm.")


def _preset_tables(folders: Sequence[str], preset: str, conditions: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the tables of the presets' files that apply to a run. A later table overrules an earlier table."""
    file_names = ["paper"] if preset == "paper" else ["paper", preset]
    for folder in folders:
        for file_name in file_names:
            table = _read(folder, file_name)
            yield table
            for condition in conditions:
                yield table.get("when", {}).get(condition, {})


def _followers(before: Mapping[str, Any], after: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return new values for the settings that follow one of the `changes`, and are not among the `changes` themselves.

    The arguments and the result all have dotted names.
    """
    new_values = {}
    for follower, leader in _FOLLOWS.items():
        if follower not in before or follower in changes:
            continue
        if leader in changes and before[leader]:
            new_values[follower] = _scaled(before[follower], after[leader] / before[leader])
    return new_values


def _scaled(value: Any, factor: float) -> Any:
    """Multiply a number, or each number of a list, by the factor. A whole number stays whole, and never falls to 0."""
    if isinstance(value, list):
        return [_scaled(number, factor) for number in value]
    if isinstance(value, int):
        lowest = min(value, 1)
        return max(round(value * factor), lowest)
    return value * factor


def refuse_unknown(
    names: Iterable[str], known: Collection[str], origin: str, owners: str = "This method and model"
) -> None:
    """Raise a `CvbError` for the first of the dotted `names` that is not `known`.

    The error suggests the setting that has another word for the same thing, or else the one that is spelled most alike.
    If the setting's whole section is unknown, the error says that the `owners` of the settings lack that section.
    """
    for name in names:
        if name not in known:
            synonyms = [other for other in sorted(known) if _meaning(other) == _meaning(name)]
            if synonyms:
                raise CvbError(f"{origin}: Unknown setting {name!r}. Did you mean {synonyms[0]!r}?")
            section, _, word = name.partition(".")
            sections = sorted({section_of(other) for other in known})
            if word and not get_close_matches(section, sections, cutoff=_ALIKE):
                namesakes = [other for other in sorted(known) if other.partition(".")[2] == word]
                suggestion = f" Did you mean {namesakes[0]!r}?" if namesakes else ""
                raise CvbError(
                    f"{origin}: Unknown setting {name!r}. {owners} have no section `{section}`, "
                    f"only {', '.join(sections)}.{suggestion}"
                )
            apply_settings(dict.fromkeys(sorted(known)), {name: None}, origin, dict)  # raises the usual error


def _meaning(name: str) -> tuple[str, str]:
    """Return the section of a dotted name, and the usual word for its setting."""
    section, _, word = name.rpartition(".")
    return section, NEW_NAMES.get(word, word)


def amend(
    settings: Mapping[str, Any],
    changes: Mapping[str, Any],
    section: str | None,
    settings_type: type[S],
    others: Sequence[str] = (),
) -> S:
    """Return a stored run's settings with the user's changes, which must be in the `section` or among the `others`."""
    amended = as_json(restore(settings, settings_type))
    before = dict(dotted(amended))
    refuse_unknown(dict(dotted(changes)), before, "--set")
    result = apply_settings(amended, changes, "--set", settings_type)
    changed = [name for name, value in dotted(amended) if value != before.get(name)]
    if any(section_of(name) != section and name not in others for name in changed):
        allowed = [name for name in others if name in before and section_of(name) != section]
        if section is not None:
            allowed.insert(0, f"{section}.*")
        raise CvbError(f"Only {', '.join(allowed)} can change after training.")
    return result


def restore(settings: Mapping[str, Any], settings_type: type[S]) -> S:
    """Return a stored run's settings as an instance of `settings_type`, without the sections that the type lacks.

    A field that the user has added to a class since then gets its default.
    """
    try:
        return msgspec.convert(_empty_sections(settings_type) | dict(settings), settings_type)
    except msgspec.ValidationError as error:
        raise CvbError(f"The run's settings are damaged, or do not fit its classes: {error}.") from None


def as_json(settings: Any) -> dict[str, Any]:
    """Return the settings as they are read back from `run.json`: in dictionaries, and with lists for tuples."""
    sections = settings if isinstance(settings, Mapping) else msgspec.structs.asdict(settings)
    tables: dict[str, Any] = {}
    for name, section in sections.items():
        if dataclasses.is_dataclass(type(section)):
            tables[name] = dataclasses.asdict(section)  # msgspec may skip its defaults
        else:
            tables[name] = section
    return json.loads(json.dumps(msgspec.to_builtins(tables)))


@cache
def _read(folder: str, name: str) -> dict[str, Any]:
    file = files(__package__) / f"{folder}/{name}.toml"
    if not file.is_file():
        return {}
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _empty_sections(settings_type: type) -> dict[str, Any]:
    return {field.name: {} for field in _fields(settings_type)}


def _fields(settings_type: type) -> tuple[Any, ...]:
    return getattr(msgspec.inspect.type_info(settings_type), "fields", ())


@cache
def keys_of(settings_type: type) -> frozenset[str]:
    """Return the dotted names of all the settings that `settings_type` has."""
    sections = _fields(settings_type)
    if not all(hasattr(section.type, "fields") for section in sections):
        raise CvbError("A class's `Settings` must be a dataclass. Put @dataclass above it.")
    keys: list[str] = []
    for section in sections:
        keys += [f"{section.name}.{field.name}" for field in section.type.fields]
    return frozenset(keys)
