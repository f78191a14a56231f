"""Reads a user's recipe: the defaults, then the file, then `--set`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from benchmark_builder.builds.own.mistakes import Key, Mistake, line_of, written
from benchmark_builder.builds.own.recipe import Fallbacks, OwnRecipe, check_recipe
from benchmark_builder.builds.recipes import SHIPPED
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.settings import parse_value, read_toml
from benchmark_builder.core.text import read_text

_RECIPE_TYPE = inspect.type_info(OwnRecipe)
_TYPE_NAMES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [ ]",
    "object": "a table",
}
_HOW_TO_ADD = {
    "name": 'Add a line such as name = "my-benchmark" above the first table.',
    "sources": 'Add a table [[sources]] with path = "FILE". To change a shipped benchmark, pass this file as --recipe.',
}


@dataclass(frozen=True)
class RecipeFile:
    """A user's recipe at `path`, with the changes of `--set` by their keys."""

    path: Path
    changes: Mapping[Key, Any]
    is_shipped: bool = False

    @classmethod
    def of(cls, path: Path, settings: Mapping[str, Any]) -> "RecipeFile":
        """Return the recipe at `path`. `settings` may have dotted keys, such as `sources[0].path`, or nested ones."""
        if not path.is_file():
            raise CvbError(f"There is no recipe {path}. `cvb new TABLE` writes one.")
        return cls(path, dict(_changes(settings)))

    @classmethod
    def shipped(cls, name: str, file: Path | None, settings: Mapping[str, Any], sample: bool) -> "RecipeFile":
        """Return the shipped recipe `name`.

        Later changes win: its `[sample]` table if `sample`, the user's `file`, that file's `[sample]`, `settings`.
        """
        path = SHIPPED / f"{name}.toml"
        user_changes = {} if file is None else read_toml(file)
        user_sample_changes = user_changes.pop("sample", {})
        layers = [user_changes, settings]
        if sample:
            layers = [read_toml(path)["sample"], user_changes, user_sample_changes, settings]
        return cls(path, {key: value for layer in layers for key, value in _changes(layer)}, is_shipped=True)

    def read(self) -> tuple[OwnRecipe, Fallbacks]:
        """Return the validated recipe, and the defaults that depend on the data. Call it within `located`."""
        given = read_toml(self.path)
        if self.is_shipped:
            del given["sample"]
        recipe, fallbacks = self._with_changes_and_defaults(given)
        given_keys: set[Key] = {(name,) for name in given}
        given_keys |= {(name, key) for name, section in given.items() if isinstance(section, dict) for key in section}
        check_recipe(recipe, given_keys)
        return recipe, fallbacks

    def read_resolved(self, resolved: dict[str, Any]) -> tuple[OwnRecipe, Fallbacks]:
        """Return what `read` does, for the recipe that a manifest has recorded, which also has keys without effect."""
        recipe, fallbacks = self._with_changes_and_defaults(resolved)
        check_recipe(recipe, given=set())
        return recipe, fallbacks

    def _with_changes_and_defaults(self, given: dict[str, Any]) -> tuple[OwnRecipe, Fallbacks]:
        """Apply the changes to `given` in place. Return it as a recipe with all its defaults, and the fallbacks."""
        _refuse_unknown_keys(given, _RECIPE_TYPE, ())
        for key, value in self.changes.items():
            _set(given, key, value)
        _refuse_unknown_keys(given, _RECIPE_TYPE, ())
        defaults = read_toml(SHIPPED / "own-defaults.toml")
        fallbacks = msgspec.convert(defaults.pop("fallbacks"), Fallbacks)
        merged = defaults | given
        for name, section in defaults.items():
            if isinstance(section, dict) and isinstance(given.get(name), dict):
                merged[name] = section | given[name]
        try:
            return msgspec.convert(merged, OwnRecipe), fallbacks
        except msgspec.ValidationError as error:
            raise _explained(error) from None

    @contextmanager
    def located(self) -> Iterator[None]:
        """Put the file, the line and the key before the message of a `Mistake` in the block."""
        try:
            yield
        except Mistake as mistake:
            raise CvbError(f"{self._place(mistake.key)}: {mistake}") from None

    def _place(self, key: Key) -> str:
        for changed_key in self.changes:
            if key[: len(changed_key)] == changed_key or (len(key) > 1 and changed_key[: len(key)] == key):
                return f"--set {written(key)}"
        if self.is_shipped:
            return f"The recipe {self.path.stem}, `{written(key)}`"
        if self.path.suffix.lower() == ".json":
            return f"The recipe in {self.path}, `{written(key)}` (which --set changes)"
        line = line_of(read_text(self.path), key)
        place = str(self.path) if line is None else f"{self.path}, line {line}"
        return f"{place}, `{written(key)}`"


def _changes(settings: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in settings.items():
        key = (*prefix, name) if prefix else _parsed_key(name)
        if isinstance(value, Mapping) and value:
            yield from _changes(value, key)
        else:
            yield key, os.fspath(value) if isinstance(value, os.PathLike) else deepcopy(value)


def _parsed_key(text: str) -> Key:
    """Return the parts of a key such as `sources[0].path` or `sources.0.path`."""
    parts: list[str | int] = list(re.sub(r"\[(\d+)\]", r".\1", text).split("."))
    if parts[0] == "sources" and len(parts) > 1 and str(parts[1]).isdecimal():
        parts[1] = int(parts[1])
    return tuple(parts)


def _alternatives(form: inspect.Type) -> tuple[inspect.Type, ...]:
    return form.types if isinstance(form, inspect.UnionType) else (form,)


def _member_type(form: inspect.Type, key: Key) -> inspect.Type | None:
    """Return the type of the last part of `key` within a value of the type `form`, or None if it has no parts."""
    part = key[-1]
    for alternative in _alternatives(form):
        if isinstance(alternative, inspect.ListType) and isinstance(part, int):
            return alternative.item_type
        if isinstance(alternative, inspect.DictType) and isinstance(part, str):
            return alternative.value_type
        if isinstance(alternative, inspect.StructType) and isinstance(part, str):
            fields = {field.name: field.type for field in alternative.fields}
            if part not in fields:
                raise Mistake(key, _unknown_key(part, list(fields)))
            return fields[part]
    return None


def _unknown_key(name: str, known: list[str]) -> str:
    """Return the message for a key that its table does not have. A key of another table is sent there."""
    assert isinstance(_RECIPE_TYPE, inspect.StructType)
    for section in _RECIPE_TYPE.fields:
        if name == section.name:
            return "This key belongs to no table. Move it to the top of the file, above the first [table]."
    for section in _RECIPE_TYPE.fields:
        for form in _alternatives(section.type):
            inner = form.item_type if isinstance(form, inspect.ListType) else form
            if isinstance(inner, inspect.StructType) and any(field.name == name for field in inner.fields):
                header = f"[{section.name}]" if inner is form else f"[[{section.name}]]"
                return f"{unknown('key', name, known)} Or move it under {header}."
    return str(unknown("key", name, known))


def _refuse_unknown_keys(value: Any, form: inspect.Type, key: Key) -> None:
    if key == ("sources",) and isinstance(value, dict):
        raise Mistake(key, "A recipe has a list of sources. Write [[sources]], with two brackets.")
    if not isinstance(value, dict | list):
        return
    for part, member in value.items() if isinstance(value, dict) else enumerate(value):
        member_type = _member_type(form, (*key, part))
        if member_type is not None:
            _refuse_unknown_keys(member, member_type, (*key, part))


def _set(recipe: dict[str, Any], key: Key, value: Any) -> None:
    """Set one key in the nested `recipe`. Text from the command line is converted to the key's type."""
    form: inspect.Type = _RECIPE_TYPE
    table: Any = recipe
    for depth, part in enumerate(key, 1):
        member_type = _member_type(form, key[:depth])
        if member_type is None or not isinstance(table, list if isinstance(part, int) else dict):
            raise Mistake(key, f"`{written(key[: depth - 1])}` has no such part. The first source is sources[0].")
        if isinstance(part, int) and part >= len(table):
            raise Mistake(key, f"The recipe's last source is sources[{len(table) - 1}].")
        form = member_type
        if depth < len(key):
            table = table.setdefault(part, {}) if isinstance(table, dict) else table[int(part)]
    table[key[-1]] = _parsed(value, form) if isinstance(value, str) else value


def _parsed(text: str, form: inspect.Type) -> Any:
    kinds = {type(alternative) for alternative in _alternatives(form)}
    takes_text = bool(kinds & {inspect.StrType, inspect.LiteralType})
    if inspect.ListType in kinds and (not takes_text or text.startswith('["')):
        return parse_value(text, like=[])
    if takes_text:
        return text
    return parse_value(text, like=False if inspect.BoolType in kinds else 0)


def _explained(error: msgspec.ValidationError) -> Mistake:
    """Return msgspec's error as a mistake, in a recipe's words."""
    problem, _, path = str(error).partition(" - at `$")
    path, _, _ = path.removesuffix("`").partition("[...]")
    key = _parsed_key(path.removeprefix(".")) if path else ()
    absent = re.fullmatch(r"Object missing required field `(\w+)`", problem)
    if absent:
        return Mistake((*key, absent[1]), f"This key is missing. {_HOW_TO_ADD.get(absent[1], 'Add it.')}")
    if problem.startswith("Invalid enum value"):
        form: Any = _RECIPE_TYPE
        for depth in range(1, len(key) + 1):
            form = _member_type(form, key[:depth])
        value = problem.removeprefix("Invalid enum value ").strip("'")
        return Mistake(key, str(unknown("value", value, form.values)))

    def in_words(types: re.Match[str]) -> str:
        return " or ".join(_TYPE_NAMES.get(name, name) for name in types[1].split(" | ") if name != "null")

    problem = re.sub(r"`([\w |]+)`", in_words, problem).replace("Expected", "It must be").replace(", got", ", not")
    return Mistake(key, f"{problem}.")
