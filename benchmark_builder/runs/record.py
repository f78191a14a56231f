"""A run's record, which is the content of its `run.json`."""

import re
from pathlib import PurePath
from typing import Any

import msgspec

from benchmark_builder.runs.duplicates import DuplicateCheck
from benchmark_builder.runs.settings import dotted, memory_settings, without_memory_settings

FORMAT_VERSION = 3
DEFAULT_MODEL = "univqa"
UNTRAINED = "untrained"  # in place of a method, in an evaluation of a VQA model
OWN_LOOP = "own loop"  # in place of a model, in a run that `Recorder` wrote

# A sweep with --select ends the label of a run that it has replaced with one of these marks.
NOT_CHOSEN = "(not chosen)"  # a test run whose settings or code are not the chosen ones
EARLIER_CODE = "(earlier code)"  # a validation run of a class that has since been edited

# Only the trainer's schedule reads these settings, and an evaluation has no schedule.
_SCHEDULE_RULES = ("training.steps_per", "training.exact_epochs", "training.unstretched")


class Code(msgspec.Struct, frozen=True):
    """This describes a user's class, so that a run notices when the class has changed."""

    reference: str = ""  # module:Class or ~/path/file.py:Class. It is only shown to the user, and never imported.
    sha256: str = ""  # of its code; "" if that is not known
    builds_model: bool = True  # whether loading a checkpoint needs it
    covers_imports: bool = True  # whether the hash also covers the user's modules that the class imports


class CodeChange(msgspec.Struct, frozen=True):
    """This notes that the user had edited a class, and told the run to accept the new code."""

    role: str  # "method" or "model"
    before: str  # the hashes
    after: str
    finished_stages: int  # at that time
    added_settings: list[str] = []  # the dotted names of the fields that the edit has added
    covers_imports: bool = True  # as in `Code`, of the hash before the edit


class MemoryChange(msgspec.Struct, frozen=True):
    """This notes that the user, on resuming, changed a memory setting."""

    setting: str
    before: Any
    after: Any
    finished_stages: int  # at that time


class InSweep(msgspec.Struct, frozen=True):
    """This says where a run stands in the sweep that made it. It does not tell one run from another."""

    name: str = ""  # of the sweep's file, without its folder
    position: int = 0  # of the run in the file's order
    settings_tried: int = 0  # on validation, of which this run has the best; 0 if the sweep has selected nothing
    selected_by: str = ""  # the metric on validation


class Cost(msgspec.Struct):
    """This holds the time, the storage and the parameters that a run's training took."""

    training_seconds: float = 0.0  # without extracting features and without testing
    stored_bytes: int | None = None  # the most that the method had of earlier tasks, besides the model
    trained_parameters: int | None = None  # of the model, in the last stage


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A record says what a run is.

    Every field has a default, because a user may write a `run.json` by hand, with as little as a label. A file of
    predictions that belongs to no run has the record with only defaults.
    """

    format_version: int = FORMAT_VERSION
    label: str = ""
    manifest: str = ""  # its folder. `run.json` has it relative to the run; see `locating.py`.
    manifest_was_at: str = ""  # when `run.json` was written, for a run that is moved without its manifest
    earlier_manifest_names: list[str] = []  # of a folder that has been renamed. Files of `cvb predict` have them.
    method: str = ""
    model: str = ""  # "" in a few-shot run, whose method is its model
    preset: str = ""
    seed: int | None = None
    order: list[str] = []
    fingerprint: str = ""
    settings: dict[str, Any] = {}
    overrides: list[str] | None = None  # the settings that are not the preset's; None if that is not known
    memory_changes: list[MemoryChange] = []  # `settings` has the latest values
    split: str = "test"  # that the run is scored on
    limit: int = 0  # of `cvb eval`
    sweep: InSweep | None = None
    code: dict[str, Code] = {}  # for a "method" or "model" that cvb does not ship
    code_changes: list[CodeChange] = []  # `code` has the latest hashes
    environment: dict[str, Any] = {}  # versions, device and precision, when it last did any work
    revisions: dict[str, str] = {}  # the commit of each model from the hub, and a checksum of each local one
    images: dict[str, str] = {}  # for each split, a digest of the image files of the run's questions, if it is known
    skipped_images: str = ""  # the number of blank images and a digest of their paths, as in "3-1a2b3c4d"
    keep_duplicates: bool = False  # whether the user has asked to train on the duplicates of test images
    duplicates: DuplicateCheck | None = (
        None  # None in an evaluation, and in an earlier release's run, which has all rows
    )
    failure: str = ""  # why the run cannot finish, if it has diverged
    notes: dict[str, Any] = {}  # what the model says of itself
    cost: Cost | None = None  # None if cvb has not measured the training from its start

    @property
    def is_vqa_evaluation(self) -> bool:
        """Return whether `cvb eval` made this run of a VQA model, so that the run has no method."""
        return self.method == UNTRAINED and "method" not in self.code

    @property
    def is_replaced(self) -> bool:
        """Return whether a sweep has since put a run with other settings or code in this run's place."""
        return NOT_CHOSEN in self.label or EARLIER_CODE in self.label

    @property
    def manifest_names(self) -> list[str]:
        """Return the names that the manifest's folder has had, with today's name first."""
        return [PurePath(self.manifest).name, *self.earlier_manifest_names]

    @property
    def left_out_digest(self) -> str:
        """Return the digest of the rows that training has left out, or "" if the run has all its rows."""
        return "" if self.duplicates is None else self.duplicates.digest

    def identity(self) -> dict[str, Any]:
        """Return all the values that tell this run from another run, by dotted name. Memory settings do not."""
        fields = ("method", "model", "seed", "order", "fingerprint", "split", "limit")
        values = {name: getattr(self, name) for name in fields}
        if self.keep_duplicates:
            values["keep_duplicates"] = True
        for role, code in self.code.items():
            values[f"{role} code"] = code.sha256
        settings = without_memory_settings(self.settings, self.method)
        return values | dict(dotted(settings))

    def system(self) -> str | None:
        """Return a text that is the same for the seeds, orders and folds of one system, or None without a label.

        A run that has accepted changed code is of one system only with runs that have accepted the same changes.
        Likewise, the runs of one system have left out the same rows.
        """
        if not self.label:
            return None
        settings = self.system_settings()
        hashes = {role: code.sha256 for role, code in self.code.items()}
        earlier_hashes = [change.before for change in self.code_changes]
        description = [self.method, self.model, settings, hashes, earlier_hashes, self.left_out_digest]
        return msgspec.json.encode(description, order="sorted").decode()

    def system_settings(self) -> dict[str, Any]:
        """Return the settings that tell this run's system from another system, by dotted name."""
        settings = dict(dotted(without_memory_settings(self.settings, self.method)))
        settings.pop("training.novel_group", None)  # the fold
        if self.is_vqa_evaluation:
            for name in _SCHEDULE_RULES:
                settings.pop(name, None)
        return settings

    def system_label(self) -> str:
        """Return the label without any memory settings that it names, since those make no other system."""
        names = "|".join(map(re.escape, memory_settings(self.method)))
        return re.sub(rf" (?:{names})=\S*", "", self.label)

    def settings_in_label(self) -> list[str]:
        """Return the dotted names of the settings that the label shows, as in `ewc training.lr=0.1`."""
        return [name for name, _ in dotted(self.settings) if f" {name}=" in self.label]
