"""Settings as users give them, in a TOML file or with `--set`, laid over those that cvb ships."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.text import read_text

S = TypeVar("S")

_LONG_KEY = re.compile(rf"(?:\.[^.,=#\n]+){{{limits.NESTING}}}")  # tomllib's memory grows with the square of its length


def apply_settings(settings: dict[str, Any], layer: object, origin: str, form: type[S]) -> S:
    """Override `settings` in place with `layer`, and return them validated and converted to the type `form`.

    `layer` is a mapping with nested or dotted keys, all of which `settings` must have. Errors name `origin`.
    """
    try:
        for key, value in _leaves(layer):
            _set(settings, key, value)
        return msgspec.convert(settings, form)
    except (CvbError, msgspec.ValidationError) as error:
        raise CvbError(f"{origin}: {error}".replace("`$.", "`")) from None


def read_toml(file: Path) -> dict[str, Any]:
    """Parse a user's TOML file, in UTF-8, UTF-16 or UTF-32. Bad syntax or an oversized file raises `CvbError`."""
    text = read_text(file, limits.SETTINGS)
    too_deep = CvbError(f"{file} nests more than {limits.NESTING} levels deep.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        content = tomllib.loads(text)
        if _depth(content) > limits.NESTING:
            raise too_deep
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise _syntax_error(file, text, error) from None
    return content


def _syntax_error(file: Path, text: str, error: ValueError) -> CvbError:
    """Return the error for a file that is not valid TOML. It quotes the line of `text` that tomllib names, if any."""
    problem = f"{file} is not valid TOML: {error}"
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if not line:
        return CvbError(f"{problem}.")
    hint = " Write a Windows path in single quotes." if "\\" in line else ""
    return CvbError(f"{problem}: {line[:100]!r}.{hint}")  # the repr shows characters that an editor hides


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, children), default=0)


def _leaves(table: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting in a nested mapping."""
    if not isinstance(table, Mapping):
        raise CvbError("`sample` must be a table of settings.")
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _set(settings: dict[str, Any], key: str, value: Any) -> None:
    known = dict(_leaves(settings))
    if key not in known:
        raise unknown("setting", key, known)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and not isinstance(known[key], str):
        value = _parse(value, like=known[key])
    *sections, leaf = key.split(".")
    for section in sections:
        settings = settings[section]
    settings[leaf] = value


def _parse(text: str, like: object) -> Any:
    """Convert text from the command line to the type of `like`, the setting's current value."""
    toml_text = text.lower() if isinstance(like, bool) else text
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {toml_text}")["value"]
        if isinstance(value, list) == isinstance(like, list):
            return value
    if isinstance(like, list):  # the shell has removed the quotes, or there were none
        words = [word.strip(" '\"") for word in text.strip("[]").split(",") if word.strip()]
        if like and not isinstance(like[0], str):
            return [_parse(word, like[0]) for word in words]
        return words
    with suppress(ValueError):
        return float(text)  # TOML does not take ".8"
    return text
