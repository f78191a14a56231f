"""Finds the classes that load a stored run, without importing anything that the run names."""

from collections.abc import Mapping
from pathlib import Path

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.record import OWN_LOOP, Record
from reference_models.continual.methods import METHODS as CONTINUAL_METHODS
from reference_models.families import MODELS, family_of
from reference_models.fewshot.methods import METHODS as FEW_SHOT_METHODS
from reference_models.interfaces.context import Model
from reference_models.interfaces.method import Method
from reference_models.plugins.code_copies import reference_of_copy
from reference_models.plugins.components import Setup, has_code, trusted_classes


def stored_setup(run: Path, record: Record, manifest: Manifest, choices: Mapping[str, str | type | None]) -> Setup:
    """Return the classes that load a run's checkpoints.

    `choices` has the user's "method" and "model", each of which may be None. A run may come from a stranger, so nothing
    that its record names is imported.
    """
    is_few_shot = manifest.kind == "asking"
    if record.model == OWN_LOOP:
        raise CvbError(f"{run} was recorded from a loop of your own, so it has no checkpoint to predict from.")
    is_continual_run = bool(record.order)
    if is_continual_run == is_few_shot:
        raise CvbError(f"{manifest.name} is for {manifest.kind} questions, and {record.method} is not.")
    if is_few_shot:  # its method is its model, so either flag may name the class
        choices = {"method": choices["method"] or choices["model"]}
    shipped: dict[str, Mapping[str, type]] = {
        "method": FEW_SHOT_METHODS if is_few_shot else CONTINUAL_METHODS,
        "model": MODELS,
    }

    chosen: dict[str, str | type | None] = {"method": None, "model": None}
    for role, choice in choices.items():
        name = getattr(record, role)
        code = record.code.get(role)
        is_model = role == "model" or is_few_shot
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

    family = family_of(manifest, record.is_vqa_evaluation)
    setup = family.set_up(chosen["method"], chosen["model"], manifest)
    for role, component in setup.components.items():
        if chosen[role] and component.name != getattr(record, role):
            raise CvbError(f"The {role} of {run} is {getattr(record, role)}, and --{role} names {component.name}.")
    return setup


def _trusted_class(run: Path, record: Record, role: str, base: type) -> type:
    """Return the user's class for the run's "method" or "model", if this process or an installed plug-in has it."""
    name = getattr(record, role)
    code = record.code[role]
    for cls in trusted_classes(base, name):
        if has_code(cls, code):
            return cls
    copy = reference_of_copy(run, code)
    note_of_copy = f"\nThe run has a copy of the code. Read it, and then pass: --{role} {copy}" if copy else ""
    raise CvbError(
        f"{run} needs the class {name!r} as it was in training, and cvb imports no code that a run names. "
        f"If you trust that code, name it with --{role} file.py:Class. The run found it at {code.reference!r}. "
        f"If you have edited it since, also pass --accept-changed-code.{note_of_copy}"
    )
