"""What a command asks to be trained, and whether a stored run is that."""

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
    """The arguments of `train` or `evaluate`. Presets change between releases, so it can stand for several settings."""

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
        return FAMILIES[self.manifest.kind].set_up(self.method, self.model, self.manifest)

    @cached_property
    def record(self) -> Record:
        """A new run's record. Making it checks everything that can be checked without any work."""
        return self._record(version_1=False)

    def made(self, stored: Record) -> bool:
        """Whether the stored run has today's settings, or was started by this request under an earlier preset.

        The settings that only spare memory may differ.
        """
        old, new = identity(self._comparable(stored)), identity(self.record)
        if old == new:
            return True
        if stored.preset != self.preset or not self._same_classes(stored):
            return False
        if stored.overrides is None:
            return old == identity(self._record(version_1=True))
        may_differ = set(memory_settings(stored.method))
        same_overrides = set(stored.overrides) - may_differ == set(self.record.overrides or ()) - may_differ
        asked = ["seed", "order", "fingerprint", "split", "limit", *stored.overrides]
        return same_overrides and all(old.get(key) == new.get(key) for key in asked)

    def resuming(self, folder: Path) -> Record:
        """The record to go on with in a run's folder: it has the settings that the run started with.

        Of the settings that only spare memory, those that this request gives replace the stored ones.
        """
        stored, new = read_record(folder), self.record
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
        """The stored record with this request's values of the settings that only spare memory, and a note of each."""
        old = dict(presets.dotted(presets.completed(stored.settings, self.setup.settings_type)))
        new = dict(presets.dotted(self.record.settings))
        given = [name for name in self.record.overrides or () if name in memory_settings(stored.method)]
        changed = [name for name in given if old[name] != new[name]]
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
        """Version 1 has no hashes of code, so there the names must do."""
        if (stored.method, stored.model) != (self.record.method, self.record.model):
            return False
        if stored.format_version == 1 and not stored.code:
            return True
        return stored.code.keys() == self.record.code.keys() and all(
            has_hash(self.setup.components[role].cls, code.sha256, stored.format_version)
            for role, code in stored.code.items()
        )

    def _comparable(self, stored: Record) -> Record:
        """The stored record, with the settings and hashes that did not exist when it was written."""
        if not self._same_classes(stored):
            return stored
        settings = presets.completed(stored.settings, self.setup.settings_type)
        return msgspec.structs.replace(stored, settings=settings, code=self.record.code)

    def _record(self, version_1: bool) -> Record:
        setup, manifest = self.setup, self.manifest
        changes = {**setup.implied, **presets.canonical(self.changes, setup.settings_type)}
        plan = FAMILIES[manifest.kind].plan
        settings, overrides, tasks = plan(setup, manifest, self.preset, changes, self.order, self.split, version_1)
        model = setup.model.name if setup.model else ""
        changed = [f"{key}={to}" for key, to in without_memory_settings(self.changes, setup.method.name).items()]
        shown = setup.implied.get("model.name", model)
        if self.method is None:
            names = [shown or setup.method.name]
        else:
            names = [setup.method.name]
            if shown not in ("", DEFAULT_MODEL):
                names.append(f"model={shown}")
        return Record(
            label=self.label or " ".join(map(without_paths, [*names, *changed])),
            manifest=str(manifest.path.resolve()),
            method=setup.method.name,
            model=model,
            preset=self.preset,
            seed=self.seed,
            order=tasks,
            fingerprint=manifest.fingerprint,
            settings=presets.as_json(settings),
            overrides=overrides,
            split=self.split,
            limit=self.limit,
            cost=msgspec.UNSET if self.method is None else Cost(),
            code={
                role: Code(
                    one.reference, one.sha256, issubclass(one.cls, Model) or one.overrides(Method, "extend_model")
                )
                for role, one in setup.components.items()
                if not one.shipped
            },
        )


def stored_setup(run: Path, record: Record, manifest: Manifest, given: Mapping[str, str | type | None]) -> Setup:
    """The classes that load a run's checkpoints. `given` has the user's "method" and "model", or None for each.

    A run may come from a stranger, so nothing that its record names is imported.
    """
    family = FAMILIES[manifest.kind]
    if record.model == OWN_LOOP:
        raise CvbError(f"{run} was recorded from a loop of your own, so it has no checkpoint to predict from.")
    if (family is continual) != bool(record.order):
        raise CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    if family is fewshot:  # its method is its model, so either flag may name the class
        given = {"method": given["method"] or given["model"]}
    shipped = {"method": family.METHODS, "model": MODELS}

    chosen: dict[str, str | type | None] = {"method": None, "model": None}
    for role, choice in given.items():
        name, code = getattr(record, role), record.code.get(role)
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
    """The user's class for the run's "method" or "model", if this process or an installed plug-in has it."""
    name, code = getattr(record, role), record.code[role]
    for cls in trusted_classes(base, name):
        if has_hash(cls, code.sha256, record.format_version):
            return cls
    raise CvbError(
        f"{run} needs the class {name!r} as it was in training, and cvb imports no code that a run names. "
        f"If you trust that code, name it with --{role} file.py:Class. The run found it at {code.reference!r}."
    )
