"""Keeps the folders of a user's machine out of reports, which are passed on to others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_ROOT = r"(?:~?/|[A-Za-z]:[/\\]|\\\\)"
_FOLDERS = re.compile(rf"""(?<![^\s=(\[,'"]){_ROOT}(?:[^\s/\\]+[/\\]+)+(?=[^\s/\\])""")


def is_absolute(text: str) -> bool:
    """Return whether the text is an absolute path on any system, since a run may come from another system."""
    return bool(re.match(_ROOT, text))


def without_folders(text: str, settings: Mapping[str, Any] | None = None) -> str:
    """Return the text with only the last name of each absolute path.

    A run's `settings` show where a path with spaces ends.
    """
    for path in sorted(_paths_in(settings), key=len, reverse=True):
        names = _names(path)
        if names:
            text = text.replace(path, names[-1])
    return _FOLDERS.sub("", text)


def shortest_endings(paths: Sequence[str]) -> list[str]:
    """Return each path's last names: as few as tell the different paths apart."""
    split_paths = [tuple(_names(path)) for path in paths]
    count = 1
    while len({names[-count:] for names in split_paths}) < len(set(split_paths)):
        count += 1
    return ["/".join(names[-count:]) for names in split_paths]


def differences(paths: Sequence[str]) -> list[str]:
    """Return what tells each path from the others: its shortest ending, without the names that all paths end with."""
    split_paths = [_names(path) for path in paths]
    _drop_shared_names(split_paths, position=-1)
    endings = shortest_endings(["/".join(names) for names in split_paths])
    split_endings = [ending.split("/") for ending in endings]
    _drop_shared_names(split_endings, position=0)
    return ["/".join(names) for names in split_endings]


def _drop_shared_names(split_paths: list[list[str]], position: int) -> None:
    """Delete the name at `position` from each path, for as long as all paths have the same name there."""
    while all(split_paths) and len({names[position] for names in split_paths}) == 1:
        for names in split_paths:
            del names[position]


def _paths_in(value: Any) -> list[str]:
    """Return the absolute paths in a setting's value, or in nested dictionaries of settings."""
    if isinstance(value, Mapping):
        return [path for inner_value in value.values() for path in _paths_in(inner_value)]
    if isinstance(value, str) and is_absolute(value):
        return [value]
    return []


def _names(path: str) -> list[str]:
    return [name for name in re.split(r"[/\\]", path) if name]
