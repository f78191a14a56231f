"""Holds a run to the code of the user's classes, unless the user accepts that the code has changed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import CvbError
from benchmark_builder.core.places import without_home
from benchmark_builder.runs.files import PREDICTIONS_FILE, finished_stages
from benchmark_builder.runs.record import Code, CodeChange, Record
from benchmark_builder.runs.settings import section_of
from reference_models import own_settings, presets
from reference_models.devices.runtime import log
from reference_models.interfaces.context import Model
from reference_models.interfaces.method import Method
from reference_models.plugins.code_copies import reference_of_copy
from reference_models.plugins.components import Setup, has_code


def code_of(setup: Setup) -> dict[str, Code]:
    """Return what a record keeps about each of the user's classes, by its role: "model" or "method"."""
    code: dict[str, Code] = {}
    for role, component in setup.components.items():
        if not component.shipped:
            builds_model = issubclass(component.cls, Model) or component.overrides(Method, "extend_model")
            code[role] = Code(without_home(component.reference), component.sha256, builds_model)
    return code


def edited_roles(record: Record, setup: Setup) -> list[str]:
    """Return the roles of the user's classes in `setup` whose code is not the code that the run has recorded."""
    roles = []
    for role, component in setup.components.items():
        if not component.shipped and not has_code(component.cls, record.code[role]):
            roles.append(role)
    return roles


def roles_with_new_code(record: Record, setup: Setup) -> list[str]:
    """Return those of the `edited_roles` whose code the run has not had at any earlier time either."""
    roles = []
    for role in edited_roles(record, setup):
        changes = [change for change in record.code_changes if change.role == role]
        earlier_codes = [Code(sha256=change.before, covers_imports=change.covers_imports) for change in changes]
        if not any(has_code(setup.components[role].cls, code) for code in earlier_codes):
            roles.append(role)
    return roles


def roles_that_may_differ(record: Record, setup: Setup) -> list[str]:
    """Return the `edited_roles`, and the roles of the user's classes of which the run has no hash."""
    without_hash = [role for role in code_of(setup) if not record.code[role].sha256]
    return [*edited_roles(record, setup), *without_hash]


def edited_model_classes(record: Record, setup: Setup) -> list[str]:
    """Return the names of the classes with new code that build the run's model, or built it before the edit."""
    current = code_of(setup)
    roles = roles_with_new_code(record, setup)
    return [
        setup.components[role].name for role in roles if current[role].builds_model or record.code[role].builds_model
    ]


def with_current_code(
    folder: Path, record: Record, setup: Setup, accepts_changes: bool, typed: Mapping[str, Any]
) -> Record:
    """Return the record of the run in `folder` with the code of the classes in `setup`, and a note of each edit.

    A class with code that the run has never had is a `CvbError`, unless `accepts_changes` is true. A field that is new
    to a class takes its value in `typed`, or else its default.
    """
    current = code_of(setup)
    new_roles = roles_with_new_code(record, setup)
    if new_roles:
        if not accepts_changes:
            copy = reference_of_copy(folder, record.code[new_roles[0]])
            note_of_copy = f" The run has a copy of its code, which you can name instead: {copy}" if copy else ""
            raise CvbError(
                f"The code of {setup.components[new_roles[0]].name} has changed since the run in {folder} began. "
                "Restore it, or start a new run in another --out. Or pass --accept-changed-code: the run then records "
                f"the change, and reports show it.{note_of_copy}"
            )
        _refuse_lost_settings(folder, record, setup)

    notes = list(record.code_changes)
    for role in edited_roles(record, setup):
        old = record.code[role]
        added = own_settings.new_fields(record, setup, [role])
        stages = finished_stages(folder)
        notes.append(CodeChange(role, old.sha256, current[role].sha256, stages, added, old.covers_imports))
        if role not in new_roles:
            log.info(f"The run in {folder} goes back to earlier code of {setup.components[role].name}.")
    for role in current:
        if not record.code[role].sha256:
            name = setup.components[role].name
            log.warning(f"{folder} has no hash of {name}. If you have edited it since, choose another --out.")

    roles = roles_that_may_differ(record, setup)
    updated = own_settings.with_new_fields(record, setup, roles, typed)
    untyped_fields = own_settings.new_fields(updated, setup, roles)
    has_no_hash = "method" in current and not record.code["method"].sha256
    if "method" in new_roles or (has_no_hash and untyped_fields):  # without a hash, only a new field shows an edit
        _refuse_stranded_settings(folder, updated, setup)
    if untyped_fields:
        defaults = own_settings.by_name(presets.as_json(own_settings.restored(updated, setup)))
        updated = own_settings.with_values(updated, {name: defaults[name] for name in untyped_fields})
    return msgspec.structs.replace(updated, code=record.code | current, code_changes=notes)


def _refuse_lost_settings(folder: Path, record: Record, setup: Setup) -> None:
    """Raise a `CvbError` if an edit has removed or renamed a setting, whose recorded value would then be ignored."""
    own_sections = {"model"} if setup.model is None else code_of(setup).keys()
    typed = own_settings.stranded_settings(record, setup)
    untyped_additions = [name for name in own_settings.undone_settings(record, setup) if name not in typed]
    for name in own_settings.unknown_settings(record, setup):
        if section_of(name) in own_sections and name not in untyped_additions:
            raise CvbError(
                f"The run in {folder} has the setting {name}, and the edited class does not. "
                "Put that field back into its `Settings`, or start a new run in another --out."
            )


def _refuse_stranded_settings(folder: Path, record: Record, setup: Setup) -> None:
    """Raise a `CvbError` if an unfinished run has a typed setting that its edited method lacks."""
    stranded = own_settings.stranded_settings(record, setup)
    if stranded and not (folder / PREDICTIONS_FILE).exists():
        name, value = next(iter(stranded.items()))
        key = name.partition(".")[2]
        raise CvbError(
            f"The run in {folder} began with {name}={value}, and {setup.method.name} has no such setting now. To go on "
            f"with that value, give its `Settings` a field `{key}`, and pass --set method.{key}={value}."
        )
