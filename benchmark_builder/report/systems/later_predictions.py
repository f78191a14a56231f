"""Recognises the files that `cvb predict` adds to a run's folder. Their names say how they were made."""

import re
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.migration import NEW_NAMES
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import memory_settings

_NAME = re.compile(
    r"predictions-(?P<manifest>.+)-(?P<split>train|val|test)(?P<changes>(?:-\w+=.+?)*)(?P<shuffled>-shuffled)?\.jsonl"
)
_OTHER_FINGERPRINT = re.compile(r".+-[0-9a-f]{8}")  # follows the name of a manifest that is not the run's
_SECTION = "adaptation"  # the only one whose settings `cvb predict` changes


def later_record(file: Path, split: str | None = None) -> Record | None:
    """Return the record for a run's control on shuffled images, or for its predictions under other settings.

    The result is the run's record, with those settings and a label that names them. For any other file it is None.
    With another `split` than the run's, the run's files on that split count too, also the one without any change.
    """
    match = _NAME.fullmatch(file.name)
    if match is None or not file.with_name(RUN_FILE).exists():
        return None
    record = read_record(file.parent)
    has_the_runs_name = match["manifest"] in record.manifest_names
    is_on_other_manifest = _OTHER_FINGERPRINT.fullmatch(match["manifest"]) and not has_the_runs_name
    if match["split"] not in (record.split, split) or is_on_other_manifest:
        return None
    is_on_other_split = match["split"] != record.split
    record = msgspec.structs.replace(record, split=match["split"])
    assignments = re.split(r"-(?=\w+=)", match["changes"])[1:]  # the part before the first hyphen is empty
    settings_in_name: dict[str, str] = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        settings_in_name[NEW_NAMES.get(key, key)] = text  # an earlier release may have named the file
    run_settings = record.settings.get(_SECTION, {})
    changes: dict[str, str] = {}
    for key, text in settings_in_name.items():
        if f"{_SECTION}.{key}" not in memory_settings(record.method) and _value(text) != run_settings.get(key):
            changes[key] = text
    if changes:
        return _with_changes(record, changes, file.resolve().parent.name)
    if (match["shuffled"] or is_on_other_split) and not settings_in_name:
        return record
    return None


def is_control(file: Path) -> bool:
    """Return whether the file's name says that it holds predictions on shuffled images."""
    return file.name.endswith("-shuffled.jsonl")


def _with_changes(record: Record, changes: dict[str, str], folder: str) -> Record:
    """Return the record with the `changes` in its settings and label. `folder` stands in for a missing label."""
    label = record.system_label() or folder
    for key, text in changes.items():
        label = re.sub(rf" {_SECTION}\.{key}=\S*", "", label) + f" {_SECTION}.{key}={text}"
    section = record.settings.get(_SECTION, {}) | {key: _value(text) for key, text in changes.items()}
    overrides = None
    if record.overrides is not None:
        changed_names = {f"{_SECTION}.{key}" for key in changes}
        overrides = sorted(changed_names.union(record.overrides))
    settings = record.settings | {_SECTION: section}
    return msgspec.structs.replace(record, label=label, settings=settings, overrides=overrides)


def _value(text: str) -> Any:
    """Return the JSON value that the text spells, such as a number, or else the text itself."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
