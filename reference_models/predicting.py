"""The public function `predict`, which has a stored run answer again, or answer other questions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import benchmark_builder as cvb
from benchmark_builder.core.user_code import is_reference
from benchmark_builder.images.model_files import PREFIX, local_revision
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import dotted, memory_settings, without_memory_settings
from reference_models import own_settings, presets
from reference_models.api import PathLike
from reference_models.continual.evaluation import set_up_served
from reference_models.data.samples import SampleReader
from reference_models.devices import processes
from reference_models.devices.runtime import attention_backends
from reference_models.families import family_of
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context, open_images
from reference_models.interfaces.method import Method
from reference_models.interfaces.question_generator import QuestionGenerator
from reference_models.models.served.server import Server, server_at
from reference_models.output_check import require_same_outputs
from reference_models.own_code import edited_model_classes, edited_roles, with_current_code
from reference_models.plugins.code_copies import keep_code
from reference_models.plugins.components import Setup
from reference_models.registry import SERVED, ServedModel
from reference_models.running import explained_lack_of_memory
from reference_models.runs.duplicates import stored_left_out
from reference_models.runs.folder import read_run, replace_record
from reference_models.runs.inputs import (
    inputs_of,
    marks_of_predictions,
    other_images,
    require_same_features,
    require_same_weights,
)
from reference_models.runs.overlap import refuse_overlap
from reference_models.runs.suitability import check_options
from reference_models.settings.types import Settings
from reference_models.storage import hub
from reference_models.stored_classes import stored_setup


@attention_backends()
def predict(
    run: PathLike,
    *,
    manifest: PathLike | cvb.Manifest | None = None,
    split: str | None = None,
    stage: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    sources: PathLike | None = None,
    skip_missing: bool = False,
    shuffle_images: bool = False,
    model: str | type[Answerer] | type[QuestionGenerator] | None = None,
    method: str | type[Method] | type[QuestionGenerator] | None = None,
    allow_overlap: bool = False,
    accept_changed_code: bool = False,
    api: str | None = None,
    parallel: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    skip_failed: int | None = None,
) -> Path:
    """Write a run's predictions for a split, by default the run's own, and return the file's path.

    For a continual run, `stage` chooses an earlier checkpoint. For a few-shot one, `settings` change `adaptation.*`.
    For any run, they may change the settings that only spare memory, such as `training.eval_batch_size`.
    `shuffle_images` gives each question another image, as a control: a model that uses its images then scores lower.
    `model` and `method` name the run's classes of your own, unless this process or a plug-in has them already.
    Another `manifest` that asks the run's training questions is refused, unless `allow_overlap` is set.
    `accept_changed_code` takes a class of your own although it has been edited, and records that in the run. The
    class must still repeat the run's predictions, and `settings` may give values to its new fields.
    The run of a served model needs `api` again, since it stores no URL. The arguments after it are as for `evaluate`.
    """
    server = server_at(api, parallel=parallel, timeout=timeout, retries=retries, skip_failed=skip_failed)
    run = Path(run).expanduser()
    record = read_run(run)
    split = split or record.split

    @cache
    def own_manifest() -> cvb.Manifest:
        return cvb.load(record.manifest, fingerprint=record.fingerprint, sources=sources)

    manifest = cvb.load(manifest or own_manifest(), sources=sources)
    is_own_manifest = manifest.fingerprint == record.fingerprint
    family = family_of(manifest, record.is_vqa_evaluation)
    setup = _setup(run, record, manifest, {"method": method, "model": model}, server)
    check_options(setup, manifest, roles=["model"])
    changes = dict(dotted(settings or {}))
    new_values = _values_of_new_fields(record, setup, changes)
    updated_record = with_current_code(run, record, setup, accept_changed_code, new_values)
    recorded = own_settings.by_name(updated_record.settings)
    changes = {
        name: value for name, value in changes.items() if name not in new_values or new_values[name] != recorded[name]
    }
    moved_record = _with_moved_model(run, own_settings.without_undone(updated_record, setup))
    run_settings = family.prediction_settings(setup, moved_record, stage, changes)

    default_out = run / _predictions_name(record, manifest, split, stage, changes, shuffle_images)
    out = default_out if out is None else Path(out).expanduser()
    is_default_out = out.resolve() == default_out.resolve()
    if not is_default_out:
        _check_predictions_file(out, manifest, [model, method])
    require_same_weights(run, record)
    needed_images = family.images_needed(record, manifest, split)
    may_overlap = not is_own_manifest and split != "train" and _is_trained(setup, record)
    if may_overlap and not allow_overlap:
        refuse_overlap(_training_manifest(record), record.order, manifest, split, needed_images)

    with hub.pinned(dict(record.revisions), run=run), explained_lack_of_memory("predicting", record, run_settings):
        reader = open_images(setup.model_class, run_settings, manifest, skip_missing, needed_images)
        inputs = inputs_of(reader, record, split, needed_images)
        require_same_features(run, record, inputs)
        changed_splits = other_images(record, inputs) if is_own_manifest else []
        if changed_splits and is_default_out:  # reports take the files with such names for the run's own
            raise cvb.CvbError(
                f"The {' and '.join(changed_splits)} images are not those that the run in {run} was made on. "
                "Restore them, or name a file for the predictions on these images with --out."
            )

        if is_own_manifest:
            stored_checksums = None if reader.features is None else reader.features.image_checksums
            reader = replace(reader, left_out=stored_left_out(run, record, manifest, stored_checksums))

        edited = edited_model_classes(record, setup)
        if edited:
            checked_record = own_settings.with_values(updated_record, _memory_values(record, run_settings))
            checked_manifest = (
                manifest if is_own_manifest else cvb.load(record.manifest, fingerprint=record.fingerprint)
            )
            require_same_outputs(run, checked_record, setup, edited, checked_manifest, skip_missing)

        def training_reader() -> SampleReader:
            if is_own_manifest:
                return reader
            return SampleReader(own_manifest(), left_out=stored_left_out(run, record, own_manifest()))

        has_same_images = is_own_manifest and split in record.images and not changed_splits
        marks = marks_of_predictions(record, inputs, has_same_images)
        if may_overlap and allow_overlap:
            marks = marks | {"allow_overlap": True}
        assert record.seed is not None
        context = Context(
            reader,
            run_settings,
            record.order,
            run,
            record.seed,
            training_reader,
            is_training=False,
            notes=record.notes,
            marks=marks,
            inputs_digest=inputs.digest,
        )
        family.predict(setup, updated_record, context, split, stage, shuffle_images, out)
    # Only now, so that code which cannot predict leaves no mark on the run.
    if updated_record.code_changes != record.code_changes and not processes.rank():
        replace_record(run, record, updated_record)
        keep_code(run, setup)
    return out


def _setup(
    run: Path, record: Record, manifest: cvb.Manifest, choices: Mapping[str, str | type | None], server: Server | None
) -> Setup:
    """Return the classes that predict for a run. `choices` has the user's "method" and "model", as far as given."""
    if record.model != SERVED or "model" in record.code:
        if server is not None:
            raise cvb.CvbError(f"--api is for a run of `cvb eval --api`, and {run} is none.")
        return stored_setup(run, record, manifest, choices)
    name = str(own_settings.by_name(record.settings).get("model.name", ""))
    if server is None:
        raise cvb.CvbError(f"{run} has asked a server for {name}, and stores no URL. Name the server with --api URL.")
    if any(choices.values()):
        raise cvb.CvbError(f"--model and --method name classes of your own, and {run} has asked a server for {name}.")
    return set_up_served(ServedModel(name, server), manifest)


def _with_moved_model(run: Path, record: Record) -> Record:
    """Return the record with the new place of its model's folder, if that has been moved together with the run.

    The folder is looked for above the run, and must have the recorded checksum.
    """
    name = str(own_settings.by_name(record.settings).get("model.name", ""))
    revision = record.revisions.get(name, "")
    if not revision.startswith(PREFIX) or local_revision(name) is not None:
        return record
    parts = Path(name).parts
    for parent in run.resolve().parents:
        for start in range(len(parts)):
            folder = str(parent.joinpath(*parts[start:]))
            if local_revision(folder) == revision:
                return own_settings.with_values(record, {"model.name": folder})
    return record


def _values_of_new_fields(record: Record, setup: Setup, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `changes` that are for fields which an edit has added, each in its field's type."""
    names = [name for name in own_settings.new_fields(record, setup, edited_roles(record, setup)) if name in changes]
    if not names:
        return {}
    stored = own_settings.without_undone(record, setup).settings
    amended = presets.amend(stored, {name: changes[name] for name in names}, None, setup.settings_type, names)
    values = own_settings.by_name(presets.as_json(amended))
    return {name: values[name] for name in names}


def _memory_values(record: Record, settings: Settings) -> dict[str, Any]:
    """Return the values that the run's memory settings have in `settings`."""
    values = own_settings.by_name(presets.as_json(settings))
    return {name: values[name] for name in memory_settings(record.method) if name in values}


def _check_predictions_file(out: Path, manifest: cvb.Manifest, classes: Sequence[object]) -> None:
    """Refuse an `out` that is a folder, a file of any manifest or run, or the file of one of the user's `classes`."""
    class_files = [str(reference).rpartition(":")[0] for reference in classes if is_reference(reference)]
    cvb.check_output(out, [manifest.path, *class_files])
    if out.is_dir():
        raise cvb.CvbError(f"{out} is a folder. Name a file with --out.")


def _is_trained(setup: Setup, record: Record) -> bool:
    """Return whether the run has learnt from training rows. A run of `cvb eval` has not."""
    if setup.model is None:
        return setup.method.overrides(QuestionGenerator, "fit")
    return not record.is_vqa_evaluation


def _training_manifest(record: Record) -> cvb.Manifest:
    """Return the run's own manifest with its own images, whatever --sources says for another manifest."""
    try:
        return cvb.load(record.manifest, fingerprint=record.fingerprint)
    except cvb.CvbError:
        raise cvb.CvbError(
            f"The manifest that the run was trained on is no longer at {record.manifest}, so cvb cannot tell whether "
            "this one asks the training questions. Put it there or under manifests/, or pass --allow-overlap."
        ) from None


def _predictions_name(
    record: Record, manifest: cvb.Manifest, split: str, stage: int | None, changes: Mapping[str, Any], shuffled: bool
) -> str:
    """Return a file name that differs whenever the predictions may differ by more than rounding."""
    deciding_changes = without_memory_settings(changes, record.method)
    shown_keys = [key for key in changes if key in deciding_changes or key == "adaptation.at_once"]
    parts = ["predictions", manifest.path.resolve().name]
    if manifest.fingerprint != record.fingerprint:
        parts.append(manifest.fingerprint[:8])
    parts.append(split)
    if stage:
        parts.append(str(stage))
    for key in sorted(shown_keys):
        short_key = key.split(".")[-1]
        parts.append(f"{short_key}={changes[key]}")
    if shuffled:
        parts.append("shuffled")
    return re.sub(r"[/\\:]", "_", "-".join(parts)) + ".jsonl"
