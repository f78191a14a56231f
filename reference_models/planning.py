"""What a command asks to be trained, and whether a stored run is that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import CvbError, Manifest
from reference_models import presets
from reference_models.continual import family as continual
from reference_models.continual.method import Method
from reference_models.fewshot import family as fewshot
from reference_models.runs import Record, identity, read_record, require_same
from reference_models.runtime import log

FAMILIES: dict[str, Any] = {"answering": continual, "asking": fewshot}


@dataclass(frozen=True)
class Request:
    """The arguments of `train`. Presets change between releases, so one request can stand for several settings."""

    method: str | type[Method]
    manifest: Manifest
    preset: str
    order: str | Sequence[str] | None
    seed: int
    label: str | None
    changes: Mapping[str, Any]

    @cached_property
    def record(self) -> Record:
        """A new run's. Making it checks everything that can be checked without any work."""
        return self._record("")

    def made(self, stored: Record) -> bool:
        """Whether the stored run has today's settings, or was started by this request under an earlier preset."""
        old, new = identity(self._completed(stored)), identity(self.record)
        if old == new:
            return True
        if stored.preset != self.preset:
            return False
        if stored.overrides is None:
            return old == identity(self._record(presets.VERSION_1))
        asked = ["method", "seed", "order", "fingerprint", *stored.overrides]
        return stored.overrides == self.record.overrides and all(old.get(key) == new[key] for key in asked)

    def resuming(self, folder: Path) -> Record:
        """The record to go on with in a run's folder: it has the settings that the run started with."""
        stored = read_record(folder)
        completed = self._completed(stored)
        if not self.made(stored):
            if stored.overrides is None:  # name what the user changed, before what the preset did
                require_same(folder, completed, self._record(presets.VERSION_1))
            require_same(folder, completed, self.record)
        if identity(completed) != identity(self.record):
            log.info(f"The preset has changed since {folder} began. The run keeps the settings that it recorded.")
        return msgspec.structs.replace(stored, label=self.record.label, manifest=self.record.manifest)

    def _completed(self, stored: Record) -> Record:
        form = FAMILIES["answering" if stored.order else "asking"].Settings
        return msgspec.structs.replace(stored, settings=presets.completed(stored.settings, form))

    def _record(self, edition: str) -> Record:
        manifest, method, family = self.manifest, self.method, FAMILIES[self.manifest.kind]
        name = method.lower() if isinstance(method, str) else method.__name__
        if not (name in family.METHODS if isinstance(method, str) else family is continual):
            choices = ", ".join(family.METHODS)
            raise CvbError(f"{name!r} is no method for {manifest.kind} questions, as {manifest.name} needs: {choices}.")
        settings, overrides, tasks = family.plan(name, manifest, self.preset, self.changes, self.order, edition)
        return Record(
            label=self.label or " ".join([name, *(f"{key}={value}" for key, value in self.changes.items())]),
            manifest=str(manifest.path.resolve()),
            method=name,
            preset=self.preset,
            seed=self.seed,
            order=tasks,
            fingerprint=manifest.fingerprint,
            settings=msgspec.to_builtins(settings),
            overrides=overrides,
        )
