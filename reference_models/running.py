"""Starts or resumes the run that `train` or `evaluate` asks for, and keeps its record up to date."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

import benchmark_builder as cvb
from benchmark_builder.runs.duplicates import write_left_out
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import dotted
from reference_models import own_settings, presets
from reference_models.data.duplicates import warning_of
from reference_models.data.samples import SampleReader
from reference_models.devices import processes
from reference_models.devices.out_of_memory import explained
from reference_models.devices.runtime import attention_backends, environment, log
from reference_models.interfaces.context import Context, open_images
from reference_models.output_check import require_same_outputs
from reference_models.own_code import edited_model_classes
from reference_models.planning import Request
from reference_models.provenance import note_request
from reference_models.runs.duplicates import KEEP_FLAG, check_new_run, stored_left_out
from reference_models.runs.folder import has_begun, open_run, read_run, write_scores
from reference_models.runs.inputs import (
    images_of_training,
    inputs_of,
    require_same_weights,
    with_inputs,
)
from reference_models.runs.suitability import check_options, check_rules, rules_of_begun_run
from reference_models.settings.memory import remedy
from reference_models.settings.types import Settings
from reference_models.storage import hub
from reference_models.training.dashboards import DASHBOARDS
from reference_models.training.monitoring import Monitor


@attention_backends()
def start_or_resume(
    request: Request, out: Path, skip_missing: bool, stage_zero: bool = False, dashboards: Sequence[str] = ()
) -> cvb.Score:
    """Start or resume the run that `train` or `evaluate` asks for, and return its score."""
    setup = request.setup
    manifest = request.manifest
    cvb.check_output(out)
    stored = read_run(out) if has_begun(out) else None
    if stored is not None and stored.duplicates is None:  # an earlier release's run has all its rows in any case
        request = replace(request, keeps_duplicates=False)
    record = request.record if stored is None else request.resuming(out, stored)
    family = request.family
    settings = own_settings.restored(record, setup)
    check_rules(manifest, record.split, record.order, has_begun=stored is not None)
    check_options(setup, manifest)
    family.check(setup, manifest, settings)
    require_same_weights(out, record)

    is_evaluation = request.method is None
    needed_images = family.images_needed(record, manifest, record.split) if is_evaluation else None
    opened_images = needed_images if is_evaluation else images_of_training(record, manifest)
    with hub.pinned(dict(record.revisions)):  # a store that has been deleted is made again as it was
        reader = open_images(setup.model_class, settings, manifest, skip_missing, opened_images)
    record = with_inputs(out, record, inputs_of(reader, record, record.split, needed_images))
    if not is_evaluation:
        record, reader = _without_duplicates(out, record, reader, is_new=stored is None)

    edited = [] if stored is None else edited_model_classes(stored, setup)
    if edited:
        with explained_lack_of_memory("predicting", record, settings):
            require_same_outputs(out, record, setup, edited, manifest, skip_missing)

    marks = {"skipped_images": record.skipped_images} if record.skipped_images else {}
    activity = "evaluating" if is_evaluation else "training"
    with (
        _recording(out, record, stored, family.MIXED_PRECISION, dashboards) as note,
        explained_lack_of_memory(activity, record, settings),
    ):
        if not processes.rank():
            write_left_out(out, reader.left_out)
            note_request(out, request, stored, skip_missing, stage_zero, dashboards)
        assert record.seed is not None
        context = Context(
            reader, settings, record.order, out, record.seed, lambda: reader, note, notes=record.notes, marks=marks
        )
        family.run(setup, record, replace(context, split=record.split), stage_zero)
        processes.wait()
        if processes.rank():
            return cvb.score(out, manifest, split=record.split, accuracy=rules_of_begun_run(manifest, record.split))
        return write_scores(out, manifest, record.split)


def _without_duplicates(out: Path, record: Record, reader: SampleReader, is_new: bool) -> tuple[Record, SampleReader]:
    """Return the record with its check for duplicates of test images, and the reader with the rows to leave out."""
    stored_checksums = None if reader.features is None else reader.features.image_checksums
    with processes.main_first():  # so that only the first process searches
        if is_new:
            duplicates = check_new_run(record, reader.manifest, stored_checksums)
            record = msgspec.structs.replace(record, duplicates=duplicates.check)
            left_out = duplicates.left_out
        else:
            left_out = stored_left_out(out, record, reader.manifest, stored_checksums)
    if record.duplicates is not None and record.duplicates.notes:
        log.warning(warning_of(record.duplicates, KEEP_FLAG))
    return record, replace(reader, left_out=left_out)


def explained_lack_of_memory(activity: str, record: Record, settings: Settings) -> AbstractContextManager[None]:
    """Return a context manager that turns a lack of memory into a `CvbError` with the settings that may help."""
    values = dict(dotted(presets.as_json(settings)))
    return explained(activity, remedy(values, record.method, is_training=activity == "training"))


@contextmanager
def _recording(
    out: Path, record: Record, stored: Record | None, mixed: bool, dashboards: Sequence[str]
) -> Iterator[Callable[..., None]]:
    """Open the run, and keep its environment, hub revisions and cost in `run.json`. Yield `Context.note`.

    `stored` is the record that the folder had, if the run resumes.
    """
    revisions = dict(record.revisions)
    notes = dict(record.notes)
    with ExitStack() as stack:
        update: Callable[..., None]
        with processes.main_first():
            update = _skip_update if processes.rank() else stack.enter_context(open_run(out, record, replaces=stored))
        if not (out / PREDICTIONS_FILE).exists():
            update(environment=environment(mixed))
        stack.enter_context(hub.pinned(revisions, lambda: update(revisions=revisions), out))
        if not processes.rank():
            open_dashboards = [DASHBOARDS[name](out, record) for name in dashboards]
            monitor = Monitor(record.cost, lambda cost: update(cost=cost), open_dashboards)
            stack.enter_context(monitor.active())

        def note(**new_notes: Any) -> None:
            notes.update(new_notes)
            update(notes=notes)

        yield note


def _skip_update(**fields: Any) -> None:
    """Do nothing, because only the first process writes `run.json`."""
