"""Keeps the folders of a user's machine out of reports, which are passed on to others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_ROOT = r"(?:~?/|[A-Za-z]:[/\\]|\\\\)"
_FOLDERS = re.compile(rf"""(?<![^\s=(\[,'"]){_ROOT}(?:[^\s/\\]+[/\\]+)+(?=[^\s/\\])""")


def is_absolute(text: str) -> bool:
    """Whether the text is an absolute path on any system, since a run may come from another one."""
    return bool(re.match(_ROOT, text))


def without_folders(text: str, settings: Mapping[str, Any] | None = None) -> str:
    """The text with only the last name of each absolute path. A run's `settings` show where one with spaces ends."""
    for path in sorted(_paths_in(settings), key=len, reverse=True):
        if names := _names(path):
            text = text.replace(path, names[-1])
    return _FOLDERS.sub("", text)


def shortest_endings(paths: Sequence[str]) -> list[str]:
    """Each path's last names: as few as tell the different paths apart."""
    names = [_names(path) for path in paths]
    count = 1
    while len({tuple(its[-count:]) for its in names}) < len(set(map(tuple, names))):
        count += 1
    return ["/".join(its[-count:]) for its in names]


def differences(paths: Sequence[str]) -> list[str]:
    """What tells each path from the others: `shortest_endings`, without the names that all paths end with."""
    names = [_names(path) for path in paths]
    while all(names) and len({its[-1] for its in names}) == 1:
        for its in names:
            del its[-1]
    endings = [ending.split("/") for ending in shortest_endings(["/".join(its) for its in names])]
    while all(endings) and len({its[0] for its in endings}) == 1:
        for its in endings:
            del its[0]
    return ["/".join(its) for its in endings]


def _paths_in(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [path for one in value.values() for path in _paths_in(one)]
    return [value] if isinstance(value, str) and is_absolute(value) else []


def _names(path: str) -> list[str]:
    return [name for name in re.split(r"[/\\]", path) if name]
