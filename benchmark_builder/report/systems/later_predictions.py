"""Recognises the files that `cvb predict` adds to a run's folder. Their names say how they were made."""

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
    """Return the record for a run's control on shuffled images, or for its predictions under other settings.

    The result is the run's record, with those settings and a label that names them. For any other file it is None.
    """
    match = _NAME.fullmatch(file.name)
    if match is None or not file.with_name(RUN_FILE).exists():
        return None
    info = read_run(file.parent)
    has_the_runs_name = match["manifest"] == Path(info.manifest or "").name
    is_on_other_manifest = _OTHER_FINGERPRINT.fullmatch(match["manifest"]) and not has_the_runs_name
    if match["split"] != info.split or is_on_other_manifest:
        return None
    assignments = re.split(r"-(?=\w+=)", match["changes"])[1:]  # the part before the first hyphen is empty
    settings_in_name = dict(assignment.split("=", 1) for assignment in assignments)
    run_settings = info.settings.get(_SECTION, {})
    changes: dict[str, str] = {}
    for key, text in settings_in_name.items():
        if f"{_SECTION}.{key}" not in info.memory_settings() and _value(text) != run_settings.get(key):
            changes[key] = text
    if changes:
        return _with_changes(info, changes, file.resolve().parent.name)
    if match["shuffled"] and not settings_in_name:
        return info
    return None


def is_control(file: Path) -> bool:
    """Return whether the file's name says that it holds predictions on shuffled images."""
    return file.name.endswith("-shuffled.jsonl")


def _with_changes(info: RunInfo, changes: dict[str, str], folder: str) -> RunInfo:
    """Return the record with the `changes` in its settings and label. `folder` stands in for a missing label."""
    label = info.label or folder
    for key, text in changes.items():
        label = re.sub(rf" {_SECTION}\.{key}=\S*", "", label) + f" {_SECTION}.{key}={text}"
    section = info.settings.get(_SECTION, {}) | {key: _value(text) for key, text in changes.items()}
    overrides = None
    if info.overrides is not None:
        changed_names = {f"{_SECTION}.{key}" for key in changes}
        overrides = sorted(changed_names.union(info.overrides))
    settings = info.settings | {_SECTION: section}
    return msgspec.structs.replace(info, label=label, settings=settings, overrides=overrides)


def _value(text: str) -> Any:
    """Return the JSON value that the text spells, such as a number, or else the text itself."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
