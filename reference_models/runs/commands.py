"""Writes down the commands that have made a run. They are text for a reader, and cvb never runs them."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from benchmark_builder import Manifest
from benchmark_builder.core.atomic import new_file
from benchmark_builder.runs.files import COMMANDS_FILE
from reference_models.storage.secrets import without_secrets

_PLACEHOLDERS = {"api": "URL", "address": "HOST:PORT"}  # for the arguments that name a machine


def note_command(run: Path, command: str, *, once: bool = False) -> None:
    """Add a line to the run's commands. With `once`, a line that the run has already is not added again."""
    file = run / COMMANDS_FILE
    lines = file.read_text(encoding="utf-8", errors="replace").splitlines() if file.exists() else []
    line = " ".join(without_secrets(command).splitlines())
    if not (once and line in lines):
        with new_file(file) as draft:
            draft.write_text("\n".join([*lines, line, ""]), encoding="utf-8", errors="backslashreplace")


def command_line(name: str) -> str | None:
    """Return the command line of `cvb NAME` if this process is running that command, and otherwise None.

    The line is made from the parsed options and not from `sys.argv`, so no spelling of an option hides an address.
    """
    context = click.get_current_context(silent=True)
    if context is None or context.command.name != name or context.command.callback.__module__ != "reference_models.cli":
        return None
    words = ["cvb", name]
    for parameter in context.command.params:
        key = parameter.name or ""
        if context.get_parameter_source(key) != ParameterSource.COMMANDLINE:
            continue
        value = _PLACEHOLDERS.get(key, context.params[key])
        if isinstance(parameter, click.Option) and parameter.is_flag:
            words.append(parameter.opts[0] if value or not parameter.secondary_opts else parameter.secondary_opts[0])
            continue
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(parameter, click.Option):
                words.append(parameter.opts[0])
            words.append(str(item))
    return shlex.join(words)


def python_call(function: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> str:
    """Return the text of a call of one of the public functions. The options that are None or empty are left out."""
    words = [repr(_plain(argument)) for argument in arguments]
    for name, value in options.items():
        plain_value = _plain(value)
        if plain_value not in (None, [], {}):
            words.append(f"{name}={_PLACEHOLDERS.get(name, plain_value)!r}")
    return f"reference_models.{function}({', '.join(words)})"


def _plain(value: Any) -> Any:
    """Return the value as numbers, texts, lists and dictionaries."""
    if isinstance(value, Manifest):
        return str(value.path)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)
