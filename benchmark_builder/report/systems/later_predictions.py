"""The files that `cvb predict` adds to a run's folder. Their names say how they were made."""

import re
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.scoring.reading.run_folders import RunInfo, read_run

_NAME = re.compile(
    r"predictions-(?P<manifest>.+)-(?P<split>train|val|test)(?P<changes>(?:-\w+=.+?)*)(?P<shuffled>-shuffled)?\.jsonl"
)
_OTHER_FINGERPRINT = re.compile(r".+-[0-9a-f]{8}")  # follows the name of a manifest that is not the run's
_SECTION = "adaptation"  # the only one whose settings `cvb predict` changes


def later_info(file: Path) -> RunInfo | None:
    """The record of the run's control on shuffled images, or of its predictions under other settings.

    It is the run's record, with those settings and a label that names them. Any other file has None.
    """
    name = _NAME.fullmatch(file.name)
    if name is None or not file.with_name(RUN_FILE).exists():
        return None
    info = read_run(file.parent)
    has_the_runs_name = name["manifest"] == Path(info.manifest or "").name
    if name["split"] != info.split or (_OTHER_FINGERPRINT.fullmatch(name["manifest"]) and not has_the_runs_name):
        return None
    given = dict(change.split("=", 1) for change in re.split(r"-(?=\w+=)", name["changes"])[1:])
    before = info.settings.get(_SECTION, {})
    changes = {
        key: text
        for key, text in given.items()
        if f"{_SECTION}.{key}" not in info.memory_settings() and _value(text) != before.get(key)
    }
    if changes:
        return _with_changes(info, changes, file.resolve().parent.name)
    return info if name["shuffled"] and not given else None


def is_control(file: Path) -> bool:
    return file.name.endswith("-shuffled.jsonl")


def _with_changes(info: RunInfo, changes: dict[str, str], folder: str) -> RunInfo:
    label = info.label or folder
    for key, text in changes.items():
        label = re.sub(rf" {_SECTION}\.{key}=\S*", "", label) + f" {_SECTION}.{key}={text}"
    section = info.settings.get(_SECTION, {}) | {key: _value(text) for key, text in changes.items()}
    overrides = None
    if info.overrides is not None:
        overrides = sorted({*info.overrides, *(f"{_SECTION}.{key}" for key in changes)})
    settings = info.settings | {_SECTION: section}
    return msgspec.structs.replace(info, label=label, settings=settings, overrides=overrides)


def _value(text: str) -> Any:
    """A number, or else the text."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
