"""The family of `cvb eval` on a VQA manifest: build an `Answerer`, and have it answer. There is no method or stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from benchmark_builder import CvbError, Manifest
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.record import Record
from benchmark_builder.runs.settings import memory_settings
from reference_models import presets
from reference_models.continual import questions
from reference_models.continual.answering import protocol, repeatable_answers
from reference_models.continual.hooks import refuse_unknown_hooks
from reference_models.continual.predicted_graphs import with_first_tasks_graphs
from reference_models.continual.settings import settings_of_run, settings_type_of
from reference_models.devices.runtime import device, log
from reference_models.interfaces.abilities import missing_members
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context, build_model
from reference_models.interfaces.outputs import Repeatable
from reference_models.plugins.components import Setup
from reference_models.registry import ServedModel, find_model, find_served_model
from reference_models.settings.types import Settings
from reference_models.storage.json_files import read_lines

MIXED_PRECISION = True

images_needed = questions.images_needed


@dataclass(frozen=True)
class _ServedSetup(Setup):
    """This is the setup of a run with `--api`. The server is here and not in the settings, because no run stores it."""

    served: ServedModel


def set_up_served(model: ServedModel, manifest: Manifest) -> Setup:
    """Return the setup that asks a served model. It takes the place of `set_up`."""
    answerer, implied = find_served_model(model, manifest)
    return _ServedSetup({"model": answerer}, settings_type_of(answerer), implied, model)


def set_up(method: object, model: str | type | None, manifest: Manifest) -> Setup:
    """Find the model's class. An evaluation has no `method`."""
    answerer, implied = find_model(model, Answerer, manifest)
    if missing_members(answerer.cls, ["generate"]):
        raise CvbError(f"{answerer.name} has no `generate`, which returns an answer for each sample.")
    return Setup({"model": answerer}, settings_type_of(answerer), implied)


def plan(
    setup: Setup,
    manifest: Manifest,
    preset: str,
    changes: Mapping[str, Any],
    order: str | Sequence[str] | None,
    split: str,
) -> tuple[Settings, list[str], list[str]]:
    """Return the run's settings, the names of the settings that are not the preset's, and the tasks to answer."""
    refuse_unknown_hooks(setup)
    tasks = questions.chosen_tasks(manifest, order, [split], "--tasks")
    settings, overrides = settings_of_run(setup, manifest, preset, changes, tasks)
    return settings, overrides, tasks


def check(setup: Setup, manifest: Manifest, settings: Settings) -> None:
    """Warn if the model is a shipped one without pretrained weights."""
    model = setup.components["model"]
    if model.shipped and model.name != "vlm" and not isinstance(setup, _ServedSetup):
        log.warning(f"Untrained, {model.name} answers at random. `cvb train offline` gives its upper bound.")


def repeatable(setup: Setup, record: Record, context: Context) -> Repeatable | None:
    """Return some of the run's answers, to be repeated; or None if the run has not finished."""
    file = context.folder / PREDICTIONS_FILE
    if not file.exists():
        return None
    context = with_first_tasks_graphs(setup.model_class, replace(context, pools_tasks=True))
    samples, _ = questions.questions_to_answer(record, context.reader, record.split)
    return repeatable_answers(_built(setup, record, context, record.split), samples, context, file)


def run(setup: Setup, record: Record, context: Context, stage_zero: bool = False) -> None:
    """Write the model's predictions into the run's folder, unless they are already there."""
    out = context.folder / PREDICTIONS_FILE
    if not out.exists():
        predict(setup, record, context, record.split, None, False, out)


def prediction_settings(setup: Setup, record: Record, stage: int | None, changes: Mapping[str, Any]) -> Settings:
    """Return a stored run's settings with the `changes`, which must only spare memory."""
    if stage:
        raise CvbError("--stage chooses a checkpoint, and a run of `cvb eval` has none.")
    return presets.amend(record.settings, changes, None, setup.settings_type, memory_settings(record.method))


def predict(
    setup: Setup, record: Record, context: Context, split: str, stage: int | None, shuffle_images: bool, out: Path
) -> None:
    """Build the model, and write its answers on a split to `out`."""
    context = with_first_tasks_graphs(setup.model_class, replace(context, pools_tasks=True))
    samples, label = questions.questions_to_answer(record, context.reader, split)
    label |= protocol(context) | {"trained_on": []}
    is_control = shuffle_images and split == record.split and context.manifest.fingerprint == record.fingerprint
    if is_control and record.notes.get("skipped_questions"):  # a control must cover the same questions as its run
        answered = {(line["task"], line["question_id"]) for line in read_lines(context.folder / PREDICTIONS_FILE)}
        samples = [sample for sample in samples if (sample.task, sample.question_id) in answered]
        label["subset"] = True
    model = _built(setup, record, context, split)
    questions.write_predictions(model, samples, label, record, context, shuffle_images, out)


def _built(setup: Setup, record: Record, context: Context, split: str) -> Answerer:
    """Return the model on its device, ready to answer the split's questions."""
    model: Answerer
    if isinstance(setup, _ServedSetup):
        model = setup.model_class(context.settings.model, context, setup.served.server)
    else:
        model = build_model(setup.model_class, context)
    if isinstance(model, nn.Module):
        model.to(device())
    references = context.reader.read(split, questions.tasks_to_answer(record, context.manifest))
    model.expect_answers({answer for sample in references for answer in sample.answers})
    return model
