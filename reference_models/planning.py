"""Turns a command's arguments into a run's record, and tells whether a stored run is the one that they ask for."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from benchmark_builder import CvbError, Manifest
from reference_models import presets
from reference_models.continual import run as continual
from reference_models.devices.runtime import log
from reference_models.fewshot import run as fewshot
from reference_models.interfaces.context import Model
from reference_models.interfaces.method import Method
from reference_models.plugins.components import Setup, has_hash, trusted_classes
from reference_models.runs.record import (
    DEFAULT_MODEL,
    OWN_LOOP,
    PREDICTIONS_FILE,
    Code,
    Cost,
    MemoryChange,
    Record,
    identity,
    read_record,
    require_same,
    without_paths,
)
from reference_models.settings.memory import memory_settings, without_memory_settings

FAMILIES: dict[str, Any] = {"answering": continual, "asking": fewshot}  # by a manifest's kind
# The shipped classes by name, for users to subclass.
METHODS: Mapping[str, type[Any]] = MappingProxyType(continual.METHODS | fewshot.METHODS)
MODELS: Mapping[str, type[Any]] = MappingProxyType(continual.MODELS)


@dataclass(frozen=True)
class Request:
    """A request holds the arguments of `train` or `evaluate`.

    Presets change between releases, so the same request can stand for different settings.
    """

    method: str | type | None  # None for an untrained model
    model: str | type | None
    manifest: Manifest
    preset: str
    order: str | Sequence[str] | None
    seed: int
    label: str | None
    changes: Mapping[str, Any]
    split: str = "test"
    limit: int = 0

    @cached_property
    def setup(self) -> Setup:
        """The method and the model that the request names."""
        return FAMILIES[self.manifest.kind].set_up(self.method, self.model, self.manifest)

    @cached_property
    def record(self) -> Record:
        """The record of a new run. Making it checks everything that can be checked without any work."""
        return self._record(version_1=False)

    def made(self, stored: Record) -> bool:
        """Return whether the stored run has today's settings, or was started by this request under an earlier preset.

        The settings that only spare memory may differ.
        """
        old = identity(self._comparable(stored))
        new = identity(self.record)
        if old == new:
            return True
        if stored.preset != self.preset or not self._same_classes(stored):
            return False
        if stored.overrides is None:
            return old == identity(self._record(version_1=True))
        may_differ = set(memory_settings(stored.method))
        old_overrides = set(stored.overrides) - may_differ
        new_overrides = set(self.record.overrides or ()) - may_differ
        if old_overrides != new_overrides:
            return False
        requested_keys = ["seed", "order", "fingerprint", "split", "limit", *stored.overrides]
        return all(old.get(key) == new.get(key) for key in requested_keys)

    def resuming(self, folder: Path) -> Record:
        """Return the record with which the run in `folder` goes on. It has the settings that the run started with.

        Of the settings that only spare memory, those that this request gives replace the stored ones.
        """
        stored = read_record(folder)
        new = self.record
        comparable = self._comparable(stored)
        if not self.made(stored):
            if stored.overrides is None and self._same_classes(stored):  # name the user's change, not the preset's
                require_same(folder, comparable, self._record(version_1=True))
            require_same(folder, comparable, new)
        if identity(comparable) != identity(new):
            log.info(f"The preset has changed since {folder} began. The run keeps the settings that it recorded.")
        if new.code and not stored.code:
            log.warning(f"{folder} has no hash of {stored.method}. If you have edited it since, choose another --out.")
        resumed = self._with_memory_changes(stored, folder)
        return msgspec.structs.replace(resumed, label=new.label, manifest=new.manifest, code=new.code, failure="")

    def _with_memory_changes(self, stored: Record, folder: Path) -> Record:
        """Return the stored record with this request's values of the settings that only spare memory.

        The record gets a note of each value that has changed.
        """
        old = dict(presets.dotted(presets.completed(stored.settings, self.setup.settings_type)))
        new = dict(presets.dotted(self.record.settings))
        overridden = self.record.overrides or ()
        changed = [name for name in overridden if name in memory_settings(stored.method) and old[name] != new[name]]
        finished_stages = len(list(folder.glob(f"stage-[1-9]*/{PREDICTIONS_FILE}")))
        settings = deepcopy(stored.settings)
        notes = list(stored.memory_changes)
        for name in changed:
            log.info(f"{name} was {old[name]}, and is {new[name]} from now on.")
            section, key = name.split(".")
            settings.setdefault(section, {})[key] = new[name]
            notes.append(MemoryChange(name, old[name], new[name], finished_stages))
        overrides = None if stored.overrides is None else sorted({*stored.overrides, *changed})
        return msgspec.structs.replace(stored, settings=settings, overrides=overrides, memory_changes=notes)

    def _same_classes(self, stored: Record) -> bool:
        """Return whether the stored run has this request's method and model, with the same code.

        Version 1 has no hashes of code, so there only the names are compared.
        """
        if (stored.method, stored.model) != (self.record.method, self.record.model):
            return False
        if stored.format_version == 1 and not stored.code:
            return True
        if stored.code.keys() != self.record.code.keys():
            return False
        return all(
            has_hash(self.setup.components[role].cls, code.sha256, stored.format_version)
            for role, code in stored.code.items()
        )

    def _comparable(self, stored: Record) -> Record:
        """Return the stored record, with the settings and hashes that did not exist when it was written."""
        if not self._same_classes(stored):
            return stored
        settings = presets.completed(stored.settings, self.setup.settings_type)
        return msgspec.structs.replace(stored, settings=settings, code=self.record.code)

    def _record(self, version_1: bool) -> Record:
        """Return the record of a new run, under today's presets or under those of version 1."""
        setup = self.setup
        manifest = self.manifest
        changes = {**setup.implied, **presets.canonical(self.changes, setup.settings_type)}
        plan = FAMILIES[manifest.kind].plan
        settings, overrides, tasks = plan(setup, manifest, self.preset, changes, self.order, self.split, version_1)
        model_name = setup.model.name if setup.model else ""
        return Record(
            label=self.label or self._default_label(model_name),
            manifest=str(manifest.path.resolve()),
            method=setup.method.name,
            model=model_name,
            preset=self.preset,
            seed=self.seed,
            order=tasks,
            fingerprint=manifest.fingerprint,
            settings=presets.as_json(settings),
            overrides=overrides,
            split=self.split,
            limit=self.limit,
            cost=msgspec.UNSET if self.method is None else Cost(),
            code=_code_of_own_classes(setup),
        )

    def _default_label(self, model_name: str) -> str:
        """Return a label that names the method, the model unless it is the default, and the changed settings."""
        method_name = self.setup.method.name
        shown_model = self.setup.implied.get("model.name", model_name)
        if self.method is None:
            words = [shown_model or method_name]
        else:
            words = [method_name]
            if shown_model not in ("", DEFAULT_MODEL):
                words.append(f"model={shown_model}")
        for key, value in without_memory_settings(self.changes, method_name).items():
            words.append(f"{key}={value}")
        return " ".join(without_paths(word) for word in words)


def _code_of_own_classes(setup: Setup) -> dict[str, Code]:
    """Return what a record keeps about each of the user's classes, by its role: "model" or "method"."""
    code: dict[str, Code] = {}
    for role, component in setup.components.items():
        if not component.shipped:
            builds_model = issubclass(component.cls, Model) or component.overrides(Method, "extend_model")
            code[role] = Code(component.reference, component.sha256, builds_model)
    return code


def stored_setup(run: Path, record: Record, manifest: Manifest, choices: Mapping[str, str | type | None]) -> Setup:
    """Return the classes that load a run's checkpoints.

    `choices` has the user's "method" and "model", each of which may be None. A run may come from a stranger, so nothing
    that its record names is imported.
    """
    family = FAMILIES[manifest.kind]
    if record.model == OWN_LOOP:
        raise CvbError(f"{run} was recorded from a loop of your own, so it has no checkpoint to predict from.")
    is_continual_run = bool(record.order)
    if is_continual_run != (family is continual):
        raise CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    if family is fewshot:  # its method is its model, so either flag may name the class
        choices = {"method": choices["method"] or choices["model"]}
    shipped = {"method": family.METHODS, "model": MODELS}

    chosen: dict[str, str | type | None] = {"method": None, "model": None}
    for role, choice in choices.items():
        name = getattr(record, role)
        code = record.code.get(role)
        is_model = role == "model" or family is fewshot
        if code is None:
            if choice is not None:
                raise CvbError(f"--{role} names a class of your own, and the {role} of {run} is none.")
            if name in shipped[role]:
                chosen[role] = name
            elif is_model:
                raise CvbError(f"{run} has the {role} {name!r}, which this cvb does not ship.")
        elif choice is not None:
            chosen[role] = choice
        elif is_model or code.builds_model:  # any other method has left nothing but weights
            chosen[role] = _trusted_class(run, record, role, Model if is_model else Method)

    setup: Setup = family.set_up(chosen["method"], chosen["model"], manifest)
    for role, component in setup.components.items():
        code = record.code.get(role)
        if code and chosen[role] and not has_hash(component.cls, code.sha256, record.format_version):
            raise CvbError(f"The code of {getattr(record, role)} has changed since {run} was trained. Restore it.")
    return setup


def _trusted_class(run: Path, record: Record, role: str, base: type) -> type:
    """Return the user's class for the run's "method" or "model", if this process or an installed plug-in has it."""
    name = getattr(record, role)
    code = record.code[role]
    for cls in trusted_classes(base, name):
        if has_hash(cls, code.sha256, record.format_version):
            return cls
    raise CvbError(
        f"{run} needs the class {name!r} as it was in training, and cvb imports no code that a run names. "
        f"If you trust that code, name it with --{role} file.py:Class. The run found it at {code.reference!r}."
    )
