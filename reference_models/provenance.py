"""Fills a run's `provenance/` with its commands, its sweep's file, its manifest's recipe and the user's code."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from benchmark_builder.core import limits
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.core.text import read_text
from benchmark_builder.runs.files import PREDICTIONS_FILE, STAGE_ZERO, SWEEP_COPIES
from benchmark_builder.runs.recipe_copy import keep_recipe
from benchmark_builder.runs.record import Record
from reference_models.own_code import edited_roles
from reference_models.planning import Request
from reference_models.plugins.code_copies import keep_code
from reference_models.registry import ServedModel
from reference_models.runs.commands import command_line, note_command, python_call
from reference_models.storage.secrets import without_secrets


def note_request(
    run: Path, request: Request, stored: Record | None, skip_missing: bool, stage_zero: bool, dashboards: Sequence[str]
) -> None:
    """Write down the command that starts or resumes a run. `stored` is the run's record, if it resumes.

    A command that only scores a finished run again leaves nothing.
    """
    adds_stage_zero = stage_zero and not (run / STAGE_ZERO).exists()
    is_edited = stored is not None and bool(edited_roles(stored, request.setup))
    if (run / PREDICTIONS_FILE).exists() and not adds_stage_zero and not is_edited:
        return
    flags = {
        "skip_missing": skip_missing,
        "stage_zero": stage_zero,
        "accept_changed_code": request.accepts_changed_code,
        "keep_duplicates": request.keeps_duplicates,
    }
    options = {"log": dashboards} | {name: True for name, is_set in flags.items() if is_set}
    line = command_line("eval" if request.method is None else "train")
    note_command(run, line or _equivalent_call(run, request, options))
    keep_recipe(run, request.manifest)
    keep_code(run, request.setup)


def note_sweep(run: Path, file: Path, options: Mapping[str, Any]) -> None:
    """Put a sweep's file and its command into the folder of one of its runs, if that run has begun.

    `options` are the keyword arguments of `sweep`. Calling again adds only a command or a file that is new.
    """
    if not (run / RUN_FILE).exists():
        return
    given = {name: value for name, value in options.items() if value is not False}
    note_command(run, command_line("sweep") or python_call("sweep", [file], given), once=True)
    content = without_secrets(read_text(file, limits.SETTINGS)).encode()
    for number in count(1):
        copy = run / SWEEP_COPIES / (file.name if number == 1 else f"{file.stem}-{number}{file.suffix}")
        if not copy.exists():
            with new_file(copy) as draft:
                draft.write_bytes(content)
        if copy.read_bytes() == content:
            return


def _equivalent_call(run: Path, request: Request, other_options: Mapping[str, Any]) -> str:
    """Return a call of `train` or `evaluate` that makes the request. A class appears as its `file.py:Class`."""
    references = {role: component.reference for role, component in request.setup.components.items()}
    model = request.model
    options: dict[str, Any] = {}
    if isinstance(model, ServedModel):
        options = {"api": "URL", "skip_failed": model.server.skip_failed or None}
        model = model.name
    elif isinstance(model, type):
        model = references.get("model") or references["method"]
    options |= {
        "preset": request.preset,
        "split": None if request.split == "test" else request.split,
        "seed": request.seed,
        "label": request.label,
        "settings": request.changes,
        "sources": request.manifest.images.sources,
        **other_options,
    }
    if request.method is None:
        options |= {"tasks": request.order, "limit": request.limit or None}
        return python_call("evaluate", [model, request.manifest, run], options)
    method = references["method"] if isinstance(request.method, type) else request.method
    return python_call("train", [method, request.manifest, run], {"model": model, "order": request.order} | options)
