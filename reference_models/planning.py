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
from reference_models.components import Setup, already_loaded
from reference_models.context import Model
from reference_models.continual import run as continual
from reference_models.continual.method import Method
from reference_models.fewshot import run as fewshot
from reference_models.memory_settings import memory_settings, without_memory_settings
from reference_models.runs import (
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
)
from reference_models.runtime import log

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
        code = new.code if stored.code else {}
        resumed = self._with_memory_changes(stored, folder)
        return msgspec.structs.replace(resumed, label=new.label, manifest=new.manifest, code=code)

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
        old, new = (
            [one.method, one.model, *(code.sha256 for code in one.code.values() if stored.format_version > 1)]
            for one in (stored, self.record)
        )
        return old == new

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
            names = [setup.method.name, *[f"model={shown}"] * (shown not in ("", DEFAULT_MODEL))]
        return Record(
            label=self.label or " ".join([*names, *changed]),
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


def stored_setup(run: Path, record: Record, manifest: Manifest, model: str | type | None) -> Setup:
    """The classes that load a run's checkpoints. `model` says where a user's class is now, if it has moved."""
    family = FAMILIES[manifest.kind]
    if record.model == OWN_LOOP:
        raise CvbError(f"{run} was recorded from a loop of your own, so it has no checkpoint to predict from.")
    if (family is continual) != bool(record.order):
        raise CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    given: dict[str, Any] = {"method": record.method, "model": record.model or None}
    if family is continual and (record.method not in family.METHODS or "method" in record.code):
        given["method"] = None  # a user's method, which has left nothing but weights
    own = "model" if family is continual else "method"
    if model is not None and own not in record.code:
        raise CvbError(f"--model says where a class of your own has moved, and {run} uses none.")
    for role, code in record.code.items():
        if code.builds_model:
            base, name = Method if role != own else Model, getattr(record, role)
            given[role] = (model if role == own else None) or already_loaded(base, name, code.sha256) or code.reference
    setup: Setup = family.set_up(given["method"], given["model"], manifest)
    for role, code in record.code.items():
        if code.builds_model and setup.components[role].sha256 != code.sha256:
            raise CvbError(f"The code of {getattr(record, role)} has changed since {run} was trained. Restore it.")
    return setup
