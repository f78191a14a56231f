"""Turns a command's arguments into a run's record, and tells whether a stored run is the one that they ask for."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import CvbError, Manifest
from benchmark_builder.core.errors import a_few
from benchmark_builder.runs.duplicates import with_kept_mark
from benchmark_builder.runs.files import PREDICTIONS_FILE, finished_stages
from benchmark_builder.runs.record import DEFAULT_MODEL, UNTRAINED, Cost, InSweep, MemoryChange, Record
from benchmark_builder.runs.settings import dotted, memory_settings, section_of, without_memory_settings
from reference_models import own_settings, presets
from reference_models.continual.evaluation import set_up_served
from reference_models.continual.questions import with_random_drawn
from reference_models.devices.runtime import log
from reference_models.families import Family, family_of
from reference_models.own_code import code_of, roles_that_may_differ, with_current_code
from reference_models.plugins.components import Setup
from reference_models.registry import ServedModel
from reference_models.runs.folder import another_run, differing_keys, without_paths

_ARGUMENTS = ("seed", "order", "fingerprint", "split", "limit", "keep_duplicates")  # in a run's identity


@dataclass(frozen=True)
class Request:
    """A request holds the arguments of `train` or `evaluate`.

    A new run takes its settings from today's preset. A stored run keeps those in its record.
    """

    method: str | type | None  # None for an evaluation
    model: str | type | ServedModel | None
    manifest: Manifest
    preset: str
    order: str | Sequence[str] | None
    seed: int
    label: str | None
    changes: Mapping[str, Any]
    split: str = "test"
    limit: int = 0
    accepts_changed_code: bool = False
    keeps_duplicates: bool = False
    sweep: InSweep | None = None

    @property
    def family(self) -> Family:
        return family_of(self.manifest, is_evaluation=self.method is None)

    @cached_property
    def setup(self) -> Setup:
        """The method and the model that the request names."""
        if isinstance(self.model, ServedModel):
            return set_up_served(self.model, self.manifest)
        return self.family.set_up(self.method, self.model, self.manifest)

    @cached_property
    def record(self) -> Record:
        """The record of a new run. Making it checks everything that can be checked without any work."""
        setup = self.setup
        manifest = self.manifest
        order = self.order
        if self.method is not None:
            if self.split not in ("val", "test"):
                raise CvbError(f'A trained model is scored on the split "val" or "test", and not on {self.split!r}.')
            order = with_random_drawn(order, manifest, self.seed)
        changes = {**setup.implied, **dict(dotted(self.changes))}
        settings, overrides, tasks = self.family.plan(setup, manifest, self.preset, changes, order, self.split)
        model_name = setup.model.name if setup.model else ""
        method_name = setup.method.name if "method" in setup.components else UNTRAINED
        label = self.label or self._default_label(method_name, model_name)
        return Record(
            label=with_kept_mark(label) if self.keeps_duplicates else label,
            manifest=str(manifest.path.resolve()),
            method=method_name,
            model=model_name,
            preset=self.preset,
            seed=self.seed,
            order=tasks,
            fingerprint=manifest.fingerprint,
            settings=presets.as_json(settings),
            overrides=overrides,
            split=self.split,
            limit=self.limit,
            sweep=self.sweep,
            keep_duplicates=self.keeps_duplicates,
            cost=None if self.method is None else Cost(),
            code=code_of(setup),
        )

    @property
    def typed(self) -> dict[str, Any]:
        """The values of the settings that the request changes, by dotted name."""
        values = own_settings.by_name(self.record.settings)
        return {name: values[name] for name in self.record.overrides or () if name in values}

    def conflicts(self, stored: Record) -> list[str]:
        """Return the keys of the identity in which a stored run is not what the user has typed. Its code is left out.

        A setting that nobody has typed may differ, since a preset or a class's default may have changed. A field
        that an edit has added to a class may have any value, unless a typed setting of the run has moved there.
        """
        new = self.record
        roles = [role for role in ("method", "model") if (role in stored.code) != (role in new.code)]
        if roles:
            return roles
        if (stored.method, stored.model) == (new.method, new.model):
            edited = roles_that_may_differ(stored, self.setup)
            stored = own_settings.with_new_fields(stored, self.setup, edited, self.typed)
        stored = msgspec.structs.replace(own_settings.without(stored, self._foreign_settings(stored)), code=new.code)
        keys = differing_keys(stored, new)
        if "method" in keys or "model" in keys or stored.preset != self.preset:
            return keys

        memory = set(memory_settings(stored.method))
        typed_now = set(new.overrides or ()) - memory
        # Where the record does not say what was typed, its label tells at least a part.
        typed_then = set(stored.settings_in_label() if stored.overrides is None else stored.overrides) - memory
        typed_keys = [key for key in keys if key in _ARGUMENTS or key in typed_now or key in typed_then]
        if stored.overrides is not None and typed_now != typed_then:  # typing a setting can change others
            return typed_keys or keys
        return typed_keys

    def resuming(self, folder: Path, stored: Record) -> Record:
        """Return the record with which the `stored` run in `folder` goes on, or raise a `CvbError` for another run.

        The run keeps its settings, except for the memory settings that this request gives.
        """
        new = self.record
        conflicts = self.conflicts(stored)
        if conflicts:
            self._refuse_other_moved_value(folder, stored, conflicts)
            raise another_run(folder, stored, conflicts)
        record = with_current_code(folder, stored, self.setup, self.accepts_changed_code, self.typed)
        record = self._with_settings_of_classes(folder, record)
        unknown = own_settings.unknown_settings(record, self.setup)
        kept = differing_keys(own_settings.without(record, unknown), new)
        if kept:
            log.info(f"The run in {folder} keeps the settings that it recorded. A new run differs in {a_few(kept)}.")
        record = self._with_memory_changes(record, folder)
        label = own_settings.label_with_stranded(new.label, record, self.setup)
        sweep = self.sweep or record.sweep
        return msgspec.structs.replace(record, label=label, manifest=new.manifest, sweep=sweep, failure="")

    def _foreign_settings(self, stored: Record) -> list[str]:
        """Return the stored run's settings that no command can repeat: those of other methods, and of undone edits."""
        undone = own_settings.undone_settings(stored, self.setup)
        unknown = own_settings.unknown_settings(stored, self.setup)
        return [name for name in unknown if section_of(name) not in self.record.settings or name in undone]

    def _refuse_other_moved_value(self, folder: Path, stored: Record, conflicts: Sequence[str]) -> None:
        """Raise a `CvbError` if the request does not repeat a typed setting that has moved into the method."""
        if "method" in conflicts or "model" in conflicts:
            return
        moved = own_settings.moved_settings(stored, self.setup, roles_that_may_differ(stored, self.setup))
        for old_name, new_name in moved.items():
            if new_name in conflicts or new_name not in self.typed:
                value = own_settings.by_name(stored.settings)[old_name]
                raise CvbError(
                    f"The run in {folder} began with {old_name}={value}, which is now {new_name}. "
                    f"Pass --set {new_name}={value}, or choose another --out."
                )

    def _with_settings_of_classes(self, folder: Path, record: Record) -> Record:
        """Return the record with the settings that the method and the model have, and with all that were typed.

        A record that does not say what was typed keeps all its settings.
        """
        stranded = own_settings.stranded_settings(record, self.setup)
        if stranded and not (folder / PREDICTIONS_FILE).exists():
            log.warning(
                f"The run in {folder} began with {a_few(stranded)}, which its classes no longer have. If your method "
                "reads such a setting, move the setting into the method's `Settings`, and pass --accept-changed-code."
            )
        if record.overrides is not None:
            unknown = own_settings.unknown_settings(record, self.setup)
            record = own_settings.without(record, [name for name in unknown if name not in stranded])
        restored = presets.as_json(own_settings.restored(record, self.setup))
        return own_settings.with_values(record, own_settings.by_name(restored))

    def _with_memory_changes(self, stored: Record, folder: Path) -> Record:
        """Return the stored record with this request's values of the memory settings, and a note of each change."""
        old = dict(dotted(stored.settings))
        new = dict(dotted(self.record.settings))
        overridden = self.record.overrides or ()
        changed = [name for name in overridden if name in memory_settings(stored.method) and old[name] != new[name]]
        settings = deepcopy(stored.settings)
        notes = list(stored.memory_changes)
        for name in changed:
            log.info(f"{name} was {old[name]}, and is {new[name]} from now on.")
            section, key = name.split(".")
            settings[section][key] = new[name]
            notes.append(MemoryChange(name, old[name], new[name], finished_stages(folder)))
        overrides = None if stored.overrides is None else sorted({*stored.overrides, *changed})
        return msgspec.structs.replace(stored, settings=settings, overrides=overrides, memory_changes=notes)

    def _default_label(self, method_name: str, model_name: str) -> str:
        """Return a label that names the method, the model unless it is the default, and the changed settings."""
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
