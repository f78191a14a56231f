"""The family of continual runs: it pairs a method with a model, and hands the two to the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.files import PREDICTIONS_FILE, finished_stages
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import memory_settings
from reference_models import presets
from reference_models.continual import questions, trainer
from reference_models.continual.answering import protocol, repeatable_answers
from reference_models.continual.hooks import refuse_unknown_hooks
from reference_models.continual.methods import METHODS
from reference_models.continual.predicted_graphs import with_first_tasks_graphs
from reference_models.continual.settings import settings_of_features, settings_of_run, settings_type_of
from reference_models.features import FeatureSettings
from reference_models.interfaces.abilities import Trainable, describe, missing_members
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context
from reference_models.interfaces.method import Method
from reference_models.interfaces.outputs import Repeatable
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.plugins.components import Component, Setup, find, name_of
from reference_models.registry import find_model, models_that_meet
from reference_models.runs.suitability import require_validation
from reference_models.settings.types import Settings

MIXED_PRECISION = True

images_needed = questions.images_needed


def set_up(method: str | type | None, model: str | type | None, manifest: Manifest) -> Setup:
    """Find the method's and the model's classes, and refuse a pair that does not fit.

    `method` is None for a stored run whose method has left nothing but weights, which plain `finetune` can load.
    """
    if method is None:
        method = "finetune"
    unknown = f"{name_of(method)!r} is no method for answering questions, as {manifest.name} needs"
    chosen_method = find(method, Method, METHODS, unknown)
    chosen_model, implied = find_model(model, VqaModel, manifest)
    _refuse_unmet_needs(chosen_method, chosen_model)
    components = {"model": chosen_model, "method": chosen_method}
    return Setup(components, settings_type_of(chosen_model, chosen_method), implied)


def _refuse_unmet_needs(method: Component, model: Component) -> None:
    """Raise a `CvbError` that names what the model lacks for this method, and the shipped models that fit."""
    needs = [Trainable, *method.cls.needs]
    missing = missing_members(model.cls, needs)
    if not missing:
        return
    message = f"{method.name} needs a model that {describe(missing)}, and {model.name} does not."
    fitting_models = " or ".join(models_that_meet(needs))
    if fitting_models:
        message += f" Use --model {fitting_models}."
    raise CvbError(message)


def plan(
    setup: Setup,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    split: str,
) -> tuple[Settings, list[str], list[str]]:
    """Return the run's settings, the names of the settings that are not the preset's, and the tasks in order."""
    refuse_unknown_hooks(setup)
    if split == "val":
        require_validation(manifest, order)
    tasks = questions.chosen_tasks(manifest, order, ["train", split], "--order")
    settings, overrides = settings_of_run(setup, manifest, preset, changes, tasks)
    return settings, overrides, tasks


def feature_settings(
    model: str | type | None, manifest: Manifest, preset: str, changes: Mapping[str, Any], own: bool
) -> FeatureSettings:
    """Return the settings of the features that `cvb features` extracts for a model.

    `own` says whether the user brings their own region features.
    """
    answerer, implied = find_model(model, Answerer, manifest)
    setup = Setup({"model": answerer}, settings_type_of(answerer), implied)
    return settings_of_features(setup, preset, changes, own)


def check(setup: Setup, manifest: Manifest, settings: Settings) -> None:
    """Raise a `CvbError` if the method cannot run with this manifest and these settings."""
    setup.method.cls().check(manifest, settings)


def repeatable(setup: Setup, record: Record, context: Context) -> Repeatable | None:
    """Return some answers of the last finished stage, to be repeated from its checkpoint; or None without a stage."""
    stage = finished_stages(context.folder)
    if not stage:
        return None
    pools_tasks = _pools_tasks(setup, record, context.folder)
    context = with_first_tasks_graphs(setup.model_class, replace(context, pools_tasks=pools_tasks))
    model = trainer.restore(setup.method.cls(), setup.model_class, context, stage)
    samples = context.reader.read(record.split, context.order, labelled=False)
    return repeatable_answers(model, samples, context, context.folder / f"stage-{stage}" / PREDICTIONS_FILE)


def run(setup: Setup, record: Record, context: Context, stage_zero: bool) -> None:
    """Train the run's unfinished stages. With `stage_zero`, test the untrained model first."""
    pools_tasks = setup.method.cls.pools_tasks
    if pools_tasks:
        context.note(pools_tasks=True)
    context = with_first_tasks_graphs(setup.model_class, replace(context, pools_tasks=pools_tasks))
    trainer.train(setup.method.cls(), setup.model_class, context, record.split, stage_zero)


def prediction_settings(setup: Setup, record: Record, stage: int | None, changes: Mapping[str, Any]) -> Settings:
    """Return a stored run's settings with the `changes`, leaving out the sections of a user's unloaded method."""
    return presets.amend(record.settings, changes, None, setup.settings_type, memory_settings(record.method))


def predict(
    setup: Setup, record: Record, context: Context, split: str, stage: int | None, shuffle_images: bool, out: Path
) -> None:
    """Write the model's answers on a split to `out`. The model has the weights of `stage` (by default, the last)."""
    pools_tasks = _pools_tasks(setup, record, context.folder)
    context = with_first_tasks_graphs(setup.model_class, replace(context, pools_tasks=pools_tasks))
    samples, label = questions.questions_to_answer(record, context.reader, split)
    label |= protocol(context)
    model = trainer.restore(setup.method.cls(), setup.model_class, context, stage or context.stages)
    # The novel-composition test leaves out the first task, which a scorer would take to be the manifest's.
    is_reordered = [task for task in context.manifest.tasks if task in record.order] != record.order
    if protocol(context) and is_reordered and context.manifest.fingerprint == record.fingerprint:
        label["trained_on"] = record.order if pools_tasks else record.order[:stage]
    questions.write_predictions(model, samples, label, record, context, shuffle_images, out)


def _pools_tasks(setup: Setup, record: Record, run: Path) -> bool:
    """Return whether a stored run has one stage for all its tasks.

    A user's method may not be loaded. If that method pooled the tasks, the run notes so, or has finished in one stage.
    """
    if setup.method.cls.pools_tasks or record.notes.get("pools_tasks"):
        return True
    is_finished = (run / PREDICTIONS_FILE).exists()
    return is_finished and [folder.name for folder in run.glob("stage-*")] == ["stage-1"]
